use std::{
    fs,
    io::{BufRead, BufReader},
    os::unix::fs::PermissionsExt,
};

use sar_testkit::{
    Finished, World,
    forge::{GitHubStandIn, LOGIN, RateLimit, TestForge, git},
};
use serde_json::json;

use super::{DELIVER, solo, world};

/// For the daemon, too, a token that it has been given is in no variable.
pub fn add_account(world: &World, forge: &GitHubStandIn, token: &str) -> Finished {
    let site =
        ["account", "add", "github", "--url", &forge.url, "--allow-local", "--token-env", "T"];
    world.sarctl(&["daemon", "start"]);
    Finished::of(world.command("sarctl", &site).env("T", token).spawn().unwrap())
}

/// `agree` gets the last word of what the user is asked to do.
fn log_in(
    world: &World,
    forge: &GitHubStandIn,
    options: &[&str],
    agree: impl FnOnce(&str),
) -> Finished {
    let site = [
        "account",
        "login",
        "github",
        "--url",
        &forge.url,
        "--allow-local",
        "--client-id",
        GitHubStandIn::CLIENT_ID,
    ];
    let mut login = world.command("sarctl", &[&site, options].concat());
    let mut child = login.env("S", GitHubStandIn::CLIENT_SECRET).spawn().unwrap();
    let mut said = BufReader::new(child.stderr.as_mut().unwrap()).lines().map(Result::unwrap);
    agree(said.find(|line| line.starts_with("Open ")).unwrap().rsplit(' ').next().unwrap());
    Finished::of(child)
}

#[test]
fn a_run_is_pushed_only_when_asked_and_then_to_a_private_repository() {
    let (world, forge) = (world(), GitHubStandIn::start());
    add_account(&world, &forge, "wrong").exits(1).says("the forge refuses");
    add_account(&world, &forge, &forge.token).exits(0);
    add_account(&world, &forge, &forge.add_token("bob")).exits(0);
    world.sarctl(&["account", "list"]).exits(0).says("ada@").says("bob@");
    let mut workflow = solo(&format!("echo more >> shared; env > $OUT/env; {DELIVER}"));
    workflow["git"]["provider"] = json!("github");
    world.wait(&world.start_run(&workflow), 0);
    assert_eq!(forge.repositories().len(), 0);

    forge.limit_next(1, RateLimit::RetryAfter { seconds: 1 });
    let run = world.start_run_with(&workflow, &["--account", LOGIN, "--repository", "made"]);
    let status = world.wait(&run, 0);
    let [made] = &forge.repositories()[..] else { panic!("not one repository") };
    assert_eq!(
        (made.full_name().as_str(), made.is_private, forge.merge_count()),
        ("ada/made", true, 1)
    );
    assert_eq!(git(&made.path, &["rev-parse", "main"]), status["git"]["main"]);
    assert_eq!(world.events(&run, "git.waiting").len(), 1);
    assert!(world.json(&["prs", &run])[0]["url"].as_str().unwrap().starts_with(&forge.url));
    world.assert_nowhere(&forge.token);
}

#[test]
fn a_run_that_its_forge_holds_up_is_stuck_and_a_fork_stays_local() {
    let (world, forge) = (world(), GitHubStandIn::start());
    add_account(&world, &forge, &forge.token).exits(0);
    let workflow = solo(&format!("echo more >> shared; {DELIVER}"));
    let run = world.start_run_with(&workflow, &["--account", LOGIN]);
    world.wait(&run, 0);
    let at = world.json(&["fork", &run, "--list"])[0]["seq"].to_string();
    let requests = forge.requests().len();
    world.sarctl(&["fork", &run, "--at", &at]).exits(0).says("repository is local");
    assert_eq!(forge.requests().len(), requests);

    forge.limit_next(1, RateLimit::RetryAfter { seconds: 600 });
    let run = world.start_run_with(&workflow, &["--account", LOGIN]);
    world.await_event(&run, "git.waiting");
    world.sarctl(&["why", &run]).says("forge (for").says("rate limit");
    assert_eq!(world.json(&["digest"])["stuck"][0]["id"], run);
}

#[test]
fn a_refused_token_waits_for_the_user_and_the_same_operation_goes_on() {
    let (world, forge) = (world(), GitHubStandIn::start());
    add_account(&world, &forge, &forge.token).exits(0);
    let gate = world.gate("../out/gate");
    let script = format!("read _ < $OUT/gate; echo x > new; {DELIVER}");
    let run = world.start_run_with(&solo(&script), &["--account", LOGIN]);
    let held = gate.arrival();
    forge.revoke_token(&forge.token);
    drop(held);

    assert_eq!(world.wait(&run, 3)["phase"], "git-recovery-required");
    world.sarctl(&["account", "remove", LOGIN]).exits(1).says(&run);
    add_account(&world, &forge, &forge.add_token(LOGIN)).exits(0);
    world.json(&["resume", &run]);
    world.wait(&run, 0);

    assert_eq!((world.turns(&run).len(), forge.pulls().len(), forge.merge_count()), (2, 1, 1));
    world.sarctl(&["account", "remove", LOGIN]).exits(0);
    assert_eq!(world.json(&["account", "list"]), json!([]));
}

#[test]
fn what_a_person_pushes_to_the_forge_meanwhile_is_merged_and_checked_with_the_work() {
    let (world, forge) = (world(), GitHubStandIn::start());
    add_account(&world, &forge, &forge.token).exits(0);
    let gate = world.gate("../out/gate");
    let mut workflow = solo(&format!("echo x > new; {DELIVER}"));
    workflow["git"]["check"] =
        json!(["sh", "-c", "echo $(ls) >> $OUT/checked; [ -e theirs ] || read _ < $OUT/gate"]);
    let run = world.start_run_with(&workflow, &["--account", LOGIN]);
    let held = gate.arrival();
    git(&world.path(""), &["clone", "-q", forge.repositories()[0].path.to_str().unwrap(), "clone"]);
    world.write("clone/theirs", "y\n");
    for arguments in [&["add", "."][..], &["commit", "-qm", "Add mine"], &["push", "-q"]] {
        git(&world.path("clone"), arguments);
    }
    drop(held);
    world.wait(&run, 0);

    assert_eq!(world.lines("../out/checked"), ["new shared", "new shared theirs"]);
    assert_eq!(world.lines("theirs"), ["y"]);
}

#[test]
fn the_login_of_gh_is_taken_over() {
    let (mut world, forge) = (world(), GitHubStandIn::start());
    let host = forge.url.trim_start_matches("http://");
    world.write(
        "bin/gh",
        format!("#!/bin/sh\n[ \"$*\" = 'auth token --hostname {host}' ] && echo {}", forge.token),
    );
    fs::set_permissions(world.path("bin/gh"), fs::Permissions::from_mode(0o755)).unwrap();
    world.set_env("PATH", world.path("bin"));

    let add = ["account", "add", "github", "--gh", "--allow-local", "--url"];
    world.sarctl(&[&add[..], &[&forge.url]].concat()).exits(0).says("ada@");
    world.sarctl(&[&add[..], &["http://127.0.0.1:1"]].concat()).exits(2).says("gh auth login");
}

#[test]
fn the_device_flow_signs_in_unless_the_user_declines() {
    let (world, forge) = (world(), GitHubStandIn::start());
    log_in(&world, &forge, &[], |code| forge.answer_device(code, false)).exits(1);
    assert_eq!(world.json(&["account", "list"]), json!([]));
    log_in(&world, &forge, &[], |code| forge.answer_device(code, true)).exits(0).says("ada@");
}

#[test]
fn the_web_flow_signs_in_and_its_token_is_refreshed_before_it_expires() {
    let (world, forge) = (world(), GitHubStandIn::start());
    forge.set_token_lifetime(60);
    let agree = |url: &str| sar_testkit::forge::visit(&forge.authorise(url));
    log_in(&world, &forge, &["--web", "--client-secret-env", "S"], agree).exits(0);
    forge.set_token_lifetime(3600);
    world.wait(
        &world.start_run_with(&solo(&format!("echo x > new; {DELIVER}")), &["--account", LOGIN]),
        0,
    );

    let exchanges = forge.requests().into_iter().filter(|it| it.contains("/access_token"));
    assert_eq!((exchanges.count(), forge.merge_count()), (2, 1));
}
