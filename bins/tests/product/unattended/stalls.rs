use sar_testkit::World;
use serde_json::{Value, json};

use super::{DELIVER, notifications::Hook, rounds, start_apart, text};
use crate::{
    budgets::{ASK, greeter, world_with},
    world,
};

const BOUND: [&str; 2] = ["--bind", "a=g"];

/// `a` spends tokens and then does `work`. `b` spends none.
fn spender(count: u32, work: &str, limit: u32) -> Value {
    let mut workflow = rounds(count, &format!("set -e; {ASK}; {work}"), "true");
    workflow["stallTurns"] = json!(limit);
    workflow
}

fn spending_turns(world: &World, run: &str) -> usize {
    world.turns(run).iter().filter(|agent| *agent == "a").count()
}

#[test]
fn a_run_that_only_takes_notes_pauses_and_notifies_and_resuming_starts_the_count_again() {
    let (model, hook, mut world) = (greeter(), Hook::start(|_| true), world());
    world.set_env("SAR_NOTIFY_WEBHOOK", &hook.url);
    world.set_env("SAR_STALL_TURNS", "3");
    world.add_gateway("g", &model, "anthropic-messages");
    let workflow = rounds(100, &format!("{ASK}; echo again >> Memory.md"), "true");
    let run = world.start_run_with(&workflow, &BOUND);

    let status = world.wait(&run, 3);
    assert_eq!((&status["status"], &status["phase"]), (&json!("paused"), &json!("stalled")));
    assert!(text(&hook.next(true)["reason"]).contains("turns in a row spent tokens"));
    assert_eq!(world.json(&["why", &run])["waits"][0]["kind"], "stall");
    let before = spending_turns(&world, &run);
    assert!(before > 3, "{before}");

    world.json(&["resume", &run]);
    assert_eq!(world.wait(&run, 3)["phase"], "stalled");
    assert!(spending_turns(&world, &run) >= before + 3);
}

#[test]
fn the_count_outlasts_restarts() {
    let model = greeter();
    let mut world = world_with(&model);
    let run = world
        .start_run_with(&spender(100, "", 4), &[&BOUND[..], &["--budget-turns", "2"]].concat());
    // Each daemon sees one turn that spends.
    for turns in (4..).step_by(2) {
        world.wait(&run, 3);
        if !world.events(&run, "project.stalled").is_empty() {
            break;
        }
        assert!(turns < 40, "it never stalls");
        world.kill_daemon();
        world.start_daemon();
        world.json(&["budget", &run, "--turns", &turns.to_string()]);
    }
    assert!(spending_turns(&world, &run) > 4);
}

#[test]
fn with_git_delivered_notes_are_no_progress_and_delivered_work_is() {
    let model = greeter();
    let world = world_with(&model);
    let start = |count, work: &str| {
        let mut workflow = spender(count, &format!("{work}; {DELIVER}"), 2);
        workflow["git"] = json!({"enabled": true});
        start_apart(&world, &workflow, &BOUND)
    };
    let idle = start(100, "mkdir -p agent-memory/a; echo again >> agent-memory/a/Memory.md");
    let busy = start(6, "echo more >> work");
    assert_eq!(world.wait(&idle, 3)["phase"], "stalled");
    world.wait(&busy, 0);
}

#[test]
fn progress_of_any_kind_turns_without_tokens_and_a_limit_of_zero_never_trip_it() {
    let model = greeter();
    let world = world_with(&model);
    let mut free = rounds(6, "true", "true");
    free["stallTurns"] = json!(1);
    let mut experimenting = spender(
        4,
        r#"case "$(cat)" in *'"attempt":1,'*)
        sarctl call experiment_submit '{"request_id": "one", "command": ["true"]}';; esac"#,
        2,
    );
    experimenting["agents"]["a"]["experimentMcp"] = json!(true);
    let deleting = "[ -d old ] || { mkdir old; cd old; touch 1 2 3 4 5 6 7; cd ..; }; rm old/$(ls old | head -1)";
    let workflows = [
        spender(6, "echo more >> work", 1),
        spender(6, deleting, 1),
        experimenting,
        spender(6, "", 0),
        free,
    ];
    let runs = workflows.map(|workflow| start_apart(&world, &workflow, &BOUND));
    runs.iter().for_each(|run| drop(world.wait(run, 0)));
    for unwatched in &runs[3..] {
        assert_eq!(world.events(unwatched, "workspace.observed").len(), 0);
    }
}
