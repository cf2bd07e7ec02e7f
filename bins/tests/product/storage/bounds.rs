use std::fs;

use sar_testkit::{
    World,
    experiments::{job, run_jobs},
};
use serde_json::json;

use super::in_run;
use crate::{COMPLETE, chain};

/// Lines of a kilobyte, each starting with its number.
const FLOOD: &str = r#"seq -f "%g $(printf %01000d 0)" 6000"#;
const LIMIT: u64 = 1 << 20;

/// In each turn it says as much as a `FLOOD`, with a wait at the gate before and after.
const TALKER: &str = r#"
import json, sys
def send(**message): print(json.dumps(message), flush=True)
for line in sys.stdin:
    message = json.loads(line)
    if message["method"] == "session/prompt":
        open("prompts", "a").write("prompt\n")
        open("gate").read()
        for n in range(6000): send(method="noise", params={"text": "x" * 1000})
        open("gate").read()
        send(method="session/update", params={"update": {"sessionUpdate": "agent_message_chunk", "content": {"text": "Done."}}})
        send(id=message["id"], result={"stopReason": "end_turn"})
    else:
        if message["method"] == "session/new":
            open(message["params"]["mcpServers"][0]["args"][2].split("=")[1], "w")
        send(id=message["id"], result={"sessionId": "only"})
"#;

fn world() -> World {
    let mut world = crate::world();
    world.set_env("SAR_MAX_OUTPUT", "1M");
    world
}

#[track_caller]
fn assert_bounded(world: &World, run: &str, kind: &str) {
    let bytes = world.json(&["disk", run])["runs"][0]["kinds"][kind].as_u64().unwrap();
    assert!((LIMIT / 2..2 * LIMIT).contains(&bytes), "{kind}: {bytes}");
}

#[test]
fn a_flood_while_the_daemon_is_away_stays_small_and_its_turn_is_adopted() {
    let mut world = world();
    world.start_daemon();
    let gate = world.gate("gate");
    let script = format!("echo The handoff.; read _ < gate; ({FLOOD}) >&2; read _ < gate");
    let run = world.start_run(&chain(&[("a", &script)], COMPLETE));
    let before = gate.arrival();
    world.await_output(&["logs", &run, "--follow"], "The handoff.");
    world.kill_daemon();
    drop(before);
    let after = gate.arrival();
    world.start_daemon();

    assert_bounded(&world, &run, "spools");
    drop(after);
    world.wait(&run, 0);
    assert_eq!(world.turns(&run), ["a", "main"]);
    assert_eq!(world.events(&run, "handoff.saved")[0]["data"]["handoff"], "The handoff.");
    assert_bounded(&world, &run, "traces");
    world.sarctl(&["logs", &run]).exits(0).says("were dropped here").says("! 6000 ");
}

#[test]
fn a_resident_harness_that_talks_on_stays_small_and_is_adopted_in_each_turn() {
    let mut world = world();
    world.start_daemon();
    let gate = world.gate("gate");
    let main = format!(
        r#"if [ -e again ]; then {COMPLETE}; else touch again; sarctl call route_to_agent '{{"target": "a", "assignment": "Again."}}'; fi"#
    );
    let mut workflow = chain(&[("a", "")], &main);
    workflow["agents"]["a"] =
        json!({"harness": "acp", "command": ["python3", "-c", TALKER], "sessionPersistence": true});
    let run = world.start_run(&workflow);

    for _ in 0..2 {
        let before = gate.arrival();
        world.kill_daemon();
        drop(before);
        let _after = gate.arrival();
        world.start_daemon();
        assert_bounded(&world, &run, "spools");
    }
    world.wait(&run, 0);
    assert_eq!(world.turns(&run), ["a", "main", "a", "main"]);
    assert_eq!(world.lines("prompts").len(), 2);
    assert_eq!(world.events(&run, "handoff.saved")[2]["data"]["handoff"], "Done.");
}

#[test]
fn a_cursor_into_a_trace_outlasts_the_dropping_of_its_lines() {
    let world = world();
    let gate = world.gate("gate");
    // In steps, each of which the daemon has read before the next, so only the trace drops lines.
    let script = "echo first; for n in 1 2 3 4; do read _ < gate; yes $(printf %01000d $n) | head -500 >&2; echo step $n >&2; done";
    let run = world.start_run(&chain(&[("a", script)], COMPLETE));
    world.await_output(&["logs", &run, "--follow"], "  first");
    let page = |after| {
        let input = json!({"run": run, "agent": "a", "after": after}).to_string();
        world.json(&["call", "run.logs", &input])["output"].clone()
    };
    let mut cursor = page(json!({}))["next"].clone();
    for step in 1..=4 {
        drop(gate.arrival());
        world.await_output(&["logs", &run, "--follow"], &format!("! step {step}"));
    }
    world.wait(&run, 0);

    let mut lines = Vec::new();
    while let next = page(cursor)
        && next["lines"] != json!([])
    {
        lines.extend(next["lines"].as_array().unwrap().clone());
        cursor = next["next"].clone();
    }
    assert!(lines[0]["text"].as_str().unwrap().contains("were dropped here"), "{}", lines[0]);
    let numbers = Vec::from_iter(lines[1..].iter().map(|line| line["index"].as_u64().unwrap()));
    assert!(numbers.len() > 900 && numbers.is_sorted_by(|a, b| a + 1 == *b), "{numbers:?}");
    assert_eq!(lines.last().unwrap()["text"], "step 4");
}

#[test]
fn a_jobs_log_keeps_its_end_and_says_what_is_dropped() {
    let world = world();
    let run = run_jobs(&world, &[job("loud", &format!("{FLOOD}; echo The end. >&2"))]);
    world.wait(&run, 0);

    assert_bounded(&world, &run, "experiments");
    assert!(in_run(&world, &run, "experiments/exp-1/log").metadata().unwrap().len() > 6_000_000);
    let log = world.sarctl(&["experiments", &run, "--log", "exp-1"]).exits(0).stdout;
    let lines = Vec::from_iter(log.lines());
    assert!(lines[0].contains("were dropped here") && lines[lines.len() - 1] == "The end.");
    let whole = lines[2..lines.len() - 1].iter().map(|line| line.split_once(' ').unwrap().0);
    let numbers = Vec::from_iter(whole.map(|number| number.parse::<u32>().unwrap()));
    assert!(numbers.len() > 1000 && numbers.is_sorted_by(|a, b| a + 1 == *b));
}

#[test]
fn a_log_that_a_cluster_appends_to_is_bounded_too() {
    let world = world();
    let gate = world.gate("gate");
    let run = run_jobs(&world, &[job("remote", "read _ < gate")]);
    let held = gate.arrival();
    fs::write(in_run(&world, &run, "experiments/exp-1/log"), "line\n".repeat(1 << 20)).unwrap();
    drop(held);
    world.wait(&run, 0);
    assert_bounded(&world, &run, "experiments");
}

#[test]
fn a_full_log_of_the_daemon_is_set_aside() {
    let world = world();
    world.json(&["daemon", "start"]);
    let log = world.path("data/private/sard.log");
    fs::File::options().write(true).open(&log).unwrap().set_len(9 << 20).unwrap();
    world.json(&["daemon", "stop"]);

    assert!(fs::read_to_string(&log).unwrap().contains("stopped"));
    assert!(log.metadata().unwrap().len() < 1000 && log.with_added_extension("1").exists());
}

#[test]
fn no_turn_starts_below_the_floor_and_the_run_goes_on_above_it() {
    let mut world = world();
    world.set_env("SAR_MIN_FREE", "1000P");
    let run = world.start_run(&chain(&[], COMPLETE));

    let status = world.wait(&run, 3);
    assert_eq!((&status["status"], &status["phase"]), (&json!("paused"), &json!("disk-low")));
    world.sarctl(&["status", &run]).says("less than 1000.0 PiB free").says("sarctl disk");
    assert!(world.turns(&run).is_empty());
    world.json(&["daemon", "stop"]);
    world.set_env("SAR_MIN_FREE", "1k");
    world.json(&["daemon", "start"]);
    world.wait(&run, 0);

    world.set_env("SAR_MIN_FREE", "plenty");
    sar_testkit::Finished::of(world.command("sard", &[]).spawn().unwrap())
        .exits(2)
        .says("such as 500M");
}
