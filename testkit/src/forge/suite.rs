//! What holds of every forge behind the port. [`forge_suite!`](crate::forge_suite) makes tests of it.

use std::time::Duration;

use sar_actors::repository::forge::{NewPull, Setback};
use sar_protocols::{Code, Timestamp};
use secrecy::ExposeSecret;
use serde_json::Value;

use super::{Driver, LOGIN, Login, TestForge, failure, new_pull};
use crate::PATIENCE;

/// A test for each promise, with the attributes given. `$forge` points to a [`TestForge`].
#[macro_export]
macro_rules! forge_suite {
    ($forge:expr $(, #[$attribute:meta])*) => {
        $crate::forge_suite!(@each [$(#[$attribute])*] $forge;
            a_repository_is_private_and_created_once
            a_repository_of_another_run_is_not_taken_over
            a_push_can_be_repeated_but_is_never_forced
            a_fetch_brings_objects_and_moves_no_ref
            each_marker_has_one_pull_request_whatever_became_of_it
            a_quoted_marker_finds_nothing
            titles_bodies_and_branches_stay_text
            a_pull_request_is_merged_once
            only_the_pinned_commit_is_merged
            a_conflict_fails_with_its_paths_until_it_is_resolved
            a_closed_pull_request_is_not_merged
            a_call_that_is_cut_off_at_any_moment_has_one_effect
            a_wrong_token_is_refused_everywhere
            a_web_login_gives_tokens_that_work_and_can_be_refreshed
            a_web_login_needs_its_verifier
        );
    };
    (@each $attributes:tt $forge:expr; $($name:ident)*) => {
        $($crate::forge_suite!(@one $attributes $forge; $name);)*
    };
    (@one [$($attribute:tt)*] $forge:expr; $name:ident) => {
        #[test]
        $($attribute)*
        fn $name() {
            $crate::forge::suite::$name(&*$forge);
        }
    };
}

fn shown_pull(site: &dyn TestForge, run: &Driver, number: u64) -> Option<Value> {
    site.api("GET", &format!("repos/{LOGIN}/{}/pulls/{number}", run.name), None)
}

fn pull_count(site: &dyn TestForge, run: &Driver) -> usize {
    (1..).map_while(|number| shown_pull(site, run, number)).count()
}

pub fn a_repository_is_private_and_created_once(site: &dyn TestForge) {
    let run = Driver::new(site);
    let remote = run.create("run 1/ü").unwrap();
    assert_eq!(remote.full_name, format!("{LOGIN}/{}", run.name));
    assert_eq!(run.create("run 1/ü").unwrap(), remote);
    let is_private =
        |name: &str| site.api("GET", &format!("repos/{name}"), None).unwrap()["private"] == true;
    assert!(is_private(&remote.full_name));

    let public = run.wait(run.forge.create_repository(&format!("{}.open", run.name), false, "run"));
    assert!(!is_private(&public.unwrap().unwrap().full_name));
}

pub fn a_repository_of_another_run_is_not_taken_over(site: &dyn TestForge) {
    let mut run = Driver::new(site);
    run.create("run-12").unwrap();
    assert!(failure(run.create("run-1")).message.contains("is not this run's"));
    run.name = "../user".into();
    assert_eq!(failure(run.create("run")).code, Code::ValidationFailed);
}

pub fn a_push_can_be_repeated_but_is_never_forced(site: &dyn TestForge) {
    let run = Driver::started(site);
    let next = run.commit(&run.root, "a", "next");
    for commit in [&next, &next, &run.root] {
        run.push(commit, "main").unwrap();
    }
    let rival = run.commit(&run.root, "a", "rival");
    assert_eq!(failure(run.push(&rival, "main")).code, Code::Conflict);
    assert_eq!(failure(run.push(&rival, "main/beneath")).code, Code::Conflict);
    assert_eq!(failure(run.push(&String::new(), "main")).code, Code::NotFound);
    assert_eq!(run.fetch("main").unwrap(), Some(next));
}

pub fn a_fetch_brings_objects_and_moves_no_ref(site: &dyn TestForge) {
    let (writer, mut reader) = (Driver::started(site), Driver::new(site));
    reader.remote = writer.remote.clone();
    let commit = writer.commit(&writer.root, "a", "news");
    writer.push(&commit, "main").unwrap();
    writer.push(&commit, "x/refs/heads/absent").unwrap();
    let refs = reader.git(&["for-each-ref"]);

    assert_eq!(reader.fetch("main").unwrap(), Some(commit.clone()));
    assert_eq!(reader.git(&["show", &format!("{commit}:a")]), "news");
    assert_eq!(reader.git(&["for-each-ref"]), refs);
    assert_eq!(reader.fetch("absent").unwrap(), None);
}

pub fn each_marker_has_one_pull_request_whatever_became_of_it(site: &dyn TestForge) {
    let run = Driver::started(site);
    let (merged, head) = run.propose("work", "a");
    run.land(merged, &head).unwrap();
    run.push(&run.commit(&head, "a", "more"), "work").unwrap();
    let mut numbers = vec![("work", merged)];
    for marker in ["1", "10", "11"] {
        let number = run.open(&new_pull(marker, "work")).unwrap();
        run.close(number).unwrap();
        numbers.push((marker, number));
    }
    numbers.push(("open", run.open(&new_pull("open", "work")).unwrap()));

    assert!(failure(run.open(&new_pull("rival", "work"))).message.contains("another one is open"));
    for (marker, number) in &numbers {
        assert_eq!(run.open(&new_pull(marker, "work")).unwrap(), *number);
    }
    assert_eq!(pull_count(site, &run), numbers.len());
}

pub fn a_quoted_marker_finds_nothing(site: &dyn TestForge) {
    let run = Driver::started(site);
    let (first, _) = run.propose("work", "a");
    let body = shown_pull(site, &run, first).unwrap()["body"].as_str().unwrap().to_owned();
    run.close(first).unwrap();
    let second = run.open(&NewPull { body: &body, ..new_pull("second", "work") }).unwrap();

    assert_ne!(second, first);
    assert_eq!(run.open(&new_pull("work", "work")).unwrap(), first);
}

pub fn titles_bodies_and_branches_stay_text(site: &dyn TestForge) {
    let run = Driver::started(site);
    let (marker, branch) = ("--> \n", "team/a&b=c,d+é#1%2F$(x)");
    let head = run.commit(&run.root, "a", "text");
    run.push(&head, branch).unwrap();
    let long = "長".repeat(70_000);
    let number =
        run.open(&NewPull { title: &long, body: &long, ..new_pull(marker, branch) }).unwrap();
    run.update(number, &NewPull { title: " \n", ..new_pull(marker, branch) }).unwrap();
    let (title, body) = ("wip: \"quotes\" & <b>", "--> `$(x)`\n\\ \"}");
    run.update(number, &NewPull { title, body, ..new_pull(marker, branch) }).unwrap();

    let shown = shown_pull(site, &run, number).unwrap();
    assert!(shown["title"].as_str().unwrap().contains(title), "{}", shown["title"]);
    assert!(shown["body"].as_str().unwrap().ends_with(body), "{}", shown["body"]);
    assert_eq!(run.open(&new_pull(marker, branch)).unwrap(), number);
    run.land(number, &head).unwrap();
    for branch in ["a:b", "*", "a b", "", "a\0"] {
        assert_eq!(failure(run.push(&head, branch)).code, Code::ValidationFailed);
        assert_eq!(failure(run.fetch(branch)).code, Code::ValidationFailed);
        assert_eq!(failure(run.open(&new_pull("other", branch))).code, Code::ValidationFailed);
    }
}

pub fn a_pull_request_is_merged_once(site: &dyn TestForge) {
    let run = Driver::started(site);
    let pulls = [run.propose("one", "a"), run.propose("two", "b")];
    for (number, head) in pulls.iter().chain(&pulls) {
        run.land(*number, head).unwrap();
        run.close(*number).unwrap();
        assert_eq!(shown_pull(site, &run, *number).unwrap()["merged"], true);
    }
    assert_eq!(run.merged_heads(), pulls.map(|(_, head)| head));
}

pub fn only_the_pinned_commit_is_merged(site: &dyn TestForge) {
    let run = Driver::started(site);
    let (number, old) = run.propose("work", "a");
    let new = run.commit(&old, "a", "later");
    run.push(&new, "work").unwrap();

    assert!(failure(run.land(number, &old)).message.contains("has moved"));
    run.land(number, &new).unwrap();
    assert_eq!(run.merged_heads(), std::slice::from_ref(&new));

    let late = run.commit(&new, "a", "too late");
    run.push(&late, "work").unwrap();
    assert!(failure(run.land(number, &late)).message.contains("was merged without"));
}

pub fn a_conflict_fails_with_its_paths_until_it_is_resolved(site: &dyn TestForge) {
    let run = Driver::started(site);
    let (winner, loser) = (run.propose("one", "shared.txt"), run.propose("two", "shared.txt"));
    run.land(winner.0, &winner.1).unwrap();
    let fault = failure(run.land(loser.0, &loser.1));
    assert!(fault.message.ends_with("conflicts with main in shared.txt"), "{fault}");

    let main = run.fetch("main").unwrap().unwrap();
    let tree = format!("{}^{{tree}}", loser.1);
    let resolved = run.git(&["commit-tree", &tree, "-p", &loser.1, "-p", &main, "-m", "Resolve"]);
    run.push(&resolved, "two").unwrap();
    run.land(loser.0, &resolved).unwrap();
    assert_eq!(run.merged_heads(), [winner.1, resolved]);
}

pub fn a_closed_pull_request_is_not_merged(site: &dyn TestForge) {
    let run = Driver::started(site);
    let (number, head) = run.propose("work", "a");
    run.close(number).unwrap();
    run.close(number).unwrap();
    run.update(number, &new_pull("work", "work")).unwrap();

    assert!(failure(run.land(number, &head)).message.contains("was closed"));
    assert_eq!(failure(run.land(number + 1, &head)).code, Code::NotFound);
    assert!(run.merged_heads().is_empty());
}

/// Drops the call a little later each time, as a kill would, until it comes through.
fn despite_cuts<T, F>(run: &Driver, call: impl Fn() -> F) -> T
where
    F: Future<Output = Result<T, Setback>>,
{
    let mut allowed = Duration::from_millis(2);
    while allowed < PATIENCE {
        match run.wait(async { tokio::time::timeout(allowed, call()).await }) {
            Ok(Ok(outcome)) => return outcome,
            Ok(Err(Setback::Unreachable(_))) | Err(_) => allowed = allowed.mul_f32(1.5),
            Ok(Err(setback)) => panic!("after {allowed:?}: {setback:?}"),
        }
        // Only a running runtime hangs up the connection of a dropped call.
        run.wait(tokio::task::yield_now());
    }
    panic!("the call never came through");
}

pub fn a_call_that_is_cut_off_at_any_moment_has_one_effect(site: &dyn TestForge) {
    let mut run = Driver::new(site);
    run.remote = despite_cuts(&run, || run.forge.create_repository(&run.name, true, "run"));
    let (forge, at) = (&run.forge, run.place());
    despite_cuts(&run, || forge.push(at, &run.root, "main"));
    let mut heads = vec![run.root.clone()];
    for marker in ["first", "second"] {
        let head = run.commit(heads.last().unwrap(), marker, marker);
        let pull = new_pull(marker, "work");
        despite_cuts(&run, || forge.push(at, &head, "work"));
        let number = despite_cuts(&run, || forge.open_pull(at, &pull)).unwrap().number;
        despite_cuts(&run, || forge.merge_pull(at, number, &head));
        despite_cuts(&run, || forge.fetch(at, "main"));
        assert_eq!(shown_pull(site, &run, number).unwrap()["state"], "closed");
        heads.push(head);
    }
    assert_eq!(run.merged_heads(), heads[1..]);
    assert_eq!(pull_count(site, &run), 2);
    run.git(&["fsck", "--strict"]);
}

pub fn a_wrong_token_is_refused_everywhere(site: &dyn TestForge) {
    let mut run = Driver::started(site);
    let (number, head) = run.propose("work", "a");
    let (login, pull) = (Login::new(site), new_pull("work", "work"));
    for token in ["not-a-token", "two\nlines"] {
        run.use_token(site, token);
        let outcomes = [
            login.owner_of(&token.into()).map(drop),
            run.create("run").map(drop),
            run.push(&head, "other"),
            run.fetch("main").map(drop),
            run.open(&pull).map(drop),
            run.update(number, &pull),
            run.merge(number, &head),
            run.close(number),
        ];
        assert!(outcomes.iter().all(|it| matches!(it, Err(Setback::Refused(_)))), "{outcomes:#?}");
    }
}

pub fn a_web_login_gives_tokens_that_work_and_can_be_refreshed(site: &dyn TestForge) {
    let login = Login::new(site);
    let first = login.redeem(&login.authorise(site)).unwrap();
    assert_eq!(login.owner_of(&first.access).unwrap(), LOGIN);
    assert!(first.expires_at.unwrap() > Timestamp::now());

    let second = login.refresh(&first.refresh.unwrap()).unwrap();
    let mut run = Driver::new(site);
    run.use_token(site, second.access.expose_secret());
    run.remote = Some(run.create("run").unwrap());
    run.push(&run.root, "main").unwrap();
    let (number, head) = run.propose("work", "a");
    run.land(number, &head).unwrap();
    assert!(matches!(login.refresh(&"not-a-token".into()), Err(Setback::Refused(_))));
}

pub fn a_web_login_needs_its_verifier(site: &dyn TestForge) {
    let mut login = Login::new(site);
    let code = login.authorise(site);
    login.web.verifier = "another-verifier-of-at-least-forty-three-characters".into();
    assert!(matches!(login.redeem(&code), Err(Setback::Refused(_))));
}
