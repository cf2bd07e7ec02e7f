//! The forge suite against the stand-in for GitHub, and the faults that only it can stage.

use std::{
    fmt::Debug,
    fs,
    os::unix::fs::PermissionsExt,
    sync::{Arc, Mutex, mpsc},
    time::Duration,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use sar_actors::repository::forge::{Access, Forges, NewPull, Setback};
use sar_forge::StandardForges;
use sar_protocols::{Code, workflow::file::Forge as Provider};
use sar_testkit::{
    forge::{Driver, GitHubStandIn, Phase, RateLimit, failure, new_pull},
    processes,
};

sar_testkit::forge_suite!(&GitHubStandIn::start());

fn started() -> (GitHubStandIn, Driver) {
    let github = GitHubStandIn::start();
    let run = Driver::started(&github);
    (github, run)
}

fn count(github: &GitHubStandIn, method: &str, path_end: &str) -> usize {
    let requests = github.requests();
    requests.iter().filter(|it| it.starts_with(method) && it.ends_with(path_end)).count()
}

#[track_caller]
fn assert_unreachable(outcome: Result<impl Debug, Setback>) {
    assert!(matches!(outcome, Err(Setback::Unreachable(_))), "{outcome:?}");
}

#[test]
fn a_write_whose_reply_is_lost_has_one_effect() {
    let github = GitHubStandIn::start();
    let mut run = Driver::new(&github);
    github.lose_reply("POST", "/user/repos");
    assert_unreachable(run.create("run"));
    run.remote = Some(run.create("run").unwrap());
    let (head, pull) = (run.commit(&run.root, "a", "text"), new_pull("marker", "work"));
    let twice = |method, path_end, write: &dyn Fn() -> Result<(), Setback>| {
        let before = count(&github, method, path_end);
        github.lose_reply(method, path_end);
        assert_unreachable(write());
        write().unwrap();
        count(&github, method, path_end) - before
    };

    assert_eq!(twice("POST", "/git-receive-pack", &|| run.push(&run.root, "main")), 1);
    run.push(&head, "work").unwrap();
    assert_eq!(twice("POST", "/pulls", &|| run.open(&pull).map(drop)), 1);
    twice("PATCH", "/pulls/1", &|| run.update(1, &NewPull { title: "New", ..pull }));
    assert_eq!(twice("PUT", "/merge", &|| run.merge(1, &head)), 1);
    let (other, _) = run.propose("other", "b");
    assert_eq!(twice("PATCH", "/pulls/2", &|| run.close(other)), 1);

    assert_eq!(count(&github, "POST", "/user/repos"), 1);
    assert_eq!((github.pulls().len(), github.merge_count()), (2, 1));
    assert_eq!(github.pulls()[0].title, "New");
}

#[test]
fn a_write_that_an_earlier_request_overtakes_has_one_effect() {
    let github = GitHubStandIn::start();
    let mut run = Driver::new(&github);
    // Both calls have looked, and found nothing, before either write is performed.
    let both = std::sync::Barrier::new(2);
    github.on_request(move |step| {
        if step.phase == Phase::Before && step.is_write() && step.path.starts_with("/api/") {
            both.wait();
        }
    });
    fn race<T: Debug + PartialEq, F>(run: &Driver, call: impl Fn() -> F) -> T
    where
        F: Future<Output = Result<T, Setback>>,
    {
        let (first, second) = run.wait(async { tokio::join!(call(), call()) });
        assert_eq!(first, second);
        first.unwrap()
    }

    run.remote = race(&run, || run.forge.create_repository(&run.name, true, "run"));
    let (head, pull) = (run.commit(&run.root, "a", "text"), new_pull("marker", "work"));
    run.push(&run.root, "main").unwrap();
    run.push(&head, "work").unwrap();
    race(&run, || run.forge.open_pull(run.place(), &pull));
    race(&run, || run.forge.merge_pull(run.place(), 1, &head));

    assert_eq!(
        (github.repositories().len(), github.pulls().len(), github.merge_count()),
        (1, 1, 1)
    );
}

#[test]
fn a_request_that_is_cut_beforehand_is_not_performed() {
    let github = GitHubStandIn::start();
    github.on_request(|step| {
        if step.is_write() {
            step.cut();
        }
    });
    assert_unreachable(Driver::new(&github).create("run"));
    assert!(github.repositories().is_empty());
}

#[test]
fn paging_reaches_the_oldest_pull_request_and_never_leaves_the_site() {
    let (github, run) = started();
    let (oldest, _) = run.propose("work", "a");
    for marker in ["work", "b", "c", "d", "e"] {
        run.close(run.open(&new_pull(marker, "work")).unwrap()).unwrap();
    }
    let before = count(&github, "GET", "/pulls");
    assert_eq!(run.open(&new_pull("work", "work")).unwrap(), oldest);
    assert_eq!(count(&github, "GET", "/pulls") - before, 3);

    let elsewhere = GitHubStandIn::start();
    github.advertise(&elsewhere.url);
    assert_eq!(failure(run.open(&new_pull("work", "work"))).code, Code::PermissionDenied);
    assert!(elsewhere.requests().is_empty());
    assert_eq!(github.pulls().len(), 5);
}

#[test]
fn a_rate_limit_says_how_long_to_wait() {
    let (github, run) = started();
    let wait = |limit, outcome: &dyn Fn() -> Option<Setback>| {
        github.limit_next(1, limit);
        let Some(Setback::RateLimited { wait }) = outcome() else { panic!("{limit:?} is missed") };
        assert_eq!(outcome(), None);
        wait
    };
    let create = || run.create("run").err();
    assert_eq!(wait(RateLimit::RetryAfter { seconds: 7 }, &create), Duration::from_secs(7));
    assert!((500..=600).contains(&wait(RateLimit::Exhausted { seconds: 600 }, &create).as_secs()));
    assert_eq!(wait(RateLimit::Exhausted { seconds: 0 }, &create), Duration::from_secs(1));
    assert_eq!(wait(RateLimit::Git, &|| run.fetch("main").err()), Duration::from_secs(60));
}

#[test]
fn a_refused_operation_continues_once_the_token_is_good() {
    let (github, mut run) = started();
    let (number, head) = run.propose("work", "a");
    let assert_refused = |run: &Driver| {
        for outcome in [run.push(&head, "b"), run.fetch("main").map(drop), run.merge(number, &head)]
        {
            assert!(matches!(outcome, Err(Setback::Refused(_))), "{outcome:?}");
        }
    };
    github.forbid_token(&github.token, true);
    assert_refused(&run);
    github.revoke_token(&github.token);
    assert_refused(&run);

    run.use_token(&github, &github.add_token("grace"));
    assert_eq!(failure(run.fetch("main")).code, Code::NotFound);
    assert_eq!(failure(run.merge(number, &head)).code, Code::NotFound);
    run.use_token(&github, &github.add_token("ada"));
    run.merge(number, &head).unwrap();
}

#[test]
fn a_forge_that_is_not_ready_can_be_asked_again_but_its_rules_are_final() {
    let (github, run) = started();
    let (number, head) = run.propose("work", "a");
    github.stall_mergeability(true);
    assert_unreachable(run.merge(number, &head));
    github.stall_mergeability(false);
    github.reject_next_merge("Base branch was modified. Review and try the merge again.");
    assert_unreachable(run.merge(number, &head));
    github.reject_next_merge("At least 1 approving review is required.");
    assert!(failure(run.merge(number, &head)).message.contains("approving review"));

    run.merge(number, &head).unwrap();
    assert_eq!((count(&github, "PUT", "/merge"), github.merge_count()), (3, 1));
}

#[test]
fn a_pull_request_can_be_given_another_base() {
    let (github, run) = started();
    let (number, head) = run.propose("work", "a");
    run.push(&run.root, "group").unwrap();
    run.update(number, &NewPull { base: "group", ..new_pull("work", "work") }).unwrap();
    run.merge(number, &head).unwrap();
    assert_eq!(github.repositories()[0].tip("main"), Some(run.root.clone()));
    assert_ne!(github.repositories()[0].tip("group"), Some(run.root.clone()));
}

#[test]
fn the_token_is_in_no_command_line_file_or_message() {
    let (github, run) = started();
    let token = github.token.clone();
    let (seen, scratch) = (Arc::new(Mutex::new(String::new())), run.scratch().to_owned());
    let command_lines = seen.clone();
    github.on_request(move |_| {
        let arguments = processes::beneath(&scratch).into_iter().flat_map(|process| process.argv);
        command_lines.lock().unwrap().extend(arguments);
    });
    let (number, head) = run.propose("work", "a");
    github.reject_next_merge(&format!("{token} may not merge"));
    let echo = failure(run.merge(number, &head));
    run.merge(number, &head).unwrap();
    run.fetch("main").unwrap();
    github.revoke_token(&token);
    let refusals = [run.push(&head, "other"), run.close(number)];

    let mut all = seen.lock().unwrap().clone();
    assert!(all.contains("remote-http") && echo.message.contains("may not merge"));
    all += &format!("{echo:?}{refusals:?}{:?}", run.remote);
    for file in walkdir::WalkDir::new(run.scratch()) {
        all += &String::from_utf8_lossy(&fs::read(file.unwrap().path()).unwrap_or_default());
    }
    assert!(
        !all.contains(&token) && !all.contains(&STANDARD.encode(format!("x-access-token:{token}")))
    );
}

#[test]
fn the_token_follows_no_clone_url_or_redirect_to_another_site() {
    let (github, mut run) = started();
    let elsewhere = GitHubStandIn::start();
    github.advertise(&elsewhere.url);
    assert_eq!(failure(run.create("run")).code, Code::PermissionDenied);

    github.redirect_to(&elsewhere.url);
    assert_eq!(failure(run.create("run")).code, Code::NotFound);
    assert_eq!(failure(run.fetch("main")).code, Code::NotFound);

    run.remote.as_mut().unwrap().clone_url = format!("{}/ada/x.git", elsewhere.url);
    assert_eq!(failure(run.push(&run.root, "main")).code, Code::PermissionDenied);
    assert!(elsewhere.requests().is_empty());
}

#[test]
fn no_hook_runs_here_and_the_forges_own_are_final() {
    let (github, run) = started();
    for hook in
        [run.local.join("hooks/pre-push"), github.repositories()[0].path.join("hooks/update")]
    {
        fs::create_dir_all(hook.parent().unwrap()).unwrap();
        fs::write(&hook, "#!/bin/sh\necho \"no, says $(basename $0)\" >&2\nexit 1\n").unwrap();
        fs::set_permissions(&hook, fs::Permissions::from_mode(0o755)).unwrap();
    }
    let fault = failure(run.push(&run.root, "work"));
    assert!(fault.message.contains("no, says update"), "{fault}");
}

#[test]
fn a_dropped_transfer_leaves_no_process() {
    let (github, run) = started();
    let (arrived, mut arrival) = tokio::sync::mpsc::unbounded_channel();
    let (_release, held) = mpsc::channel::<()>();
    let (held, scratch) = (Mutex::new(held), run.scratch().to_owned());
    github.on_request(move |_| {
        let _ = arrived.send(processes::beneath(&scratch));
        let _ = held.lock().unwrap().recv();
    });

    let transferring = run.wait(async {
        tokio::select! {
            outcome = run.forge.fetch(run.place(), "main") => panic!("{outcome:?}"),
            processes = arrival.recv() => processes.unwrap(),
        }
    });

    assert!(transferring.len() > 1);
    transferring.iter().for_each(processes::Process::await_exit);
}

#[test]
fn the_local_forge_has_nothing_to_do() {
    let mut run = Driver::new(&GitHubStandIn::start());
    run.forge = StandardForges::default().connect(None);
    assert_eq!(run.wait(run.forge.create_repository("name", true, "run")), Ok(None));
    assert_eq!(run.push(&run.root, "main"), Ok(()));
    assert_eq!(run.wait(run.forge.open_pull(run.place(), &new_pull("marker", "work"))), Ok(None));
    assert_eq!(run.merge(1, &run.root), Ok(()));
    assert_eq!(run.fetch("main"), Ok(None));
}

#[test]
fn a_site_is_a_bare_web_address() {
    let github = GitHubStandIn::start();
    let mut run = Driver::new(&github);
    let mut create_at = |url| {
        let access = Access { provider: Provider::Github, url, token: github.token.clone().into() };
        run.forge = StandardForges::default().connect(Some(access));
        run.create("run")
    };
    for url in
        [String::new(), github.url.replace("//", "//user:hunter2@"), format!("{}?a", github.url)]
    {
        let fault = failure(create_at(url));
        assert!(fault.code == Code::ValidationFailed && !fault.message.contains("hunter2"));
    }
    assert!(github.requests().is_empty());
    create_at(format!("{}/", github.url)).unwrap();
}
