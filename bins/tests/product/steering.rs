use serde_json::json;

use crate::{COMPLETE, chain, json_lines, world};

const HELD: &str = "cat >> inboxes; echo working; setsid sleep 600 & read _ < gate";

#[test]
fn a_question_waits_for_its_answer_and_a_message_reopens_the_run() {
    let world = world();
    let ask = r#"sarctl call request_user '{"message": "Red or blue?"}'"#;
    let run = world.start_run(&chain(
        &[],
        &format!("cat >> inboxes; if [ -e asked ]; then {COMPLETE}; else touch asked; {ask}; fi"),
    ));

    assert_eq!(world.wait(&run, 3)["needsUser"]["reason"], "Main asks: Red or blue?");
    world.sarctl(&["resume", &run]).exits(1).says("sarctl answer");
    world.json(&["answer", &run, "Blue."]);
    world.wait(&run, 0);
    world.json(&["daemon", "stop"]);
    world.json(&["send", &run, "--and green"]);

    assert_eq!(world.wait(&run, 0)["cycle"], 2);
    let inboxes = json_lines(&world, "inboxes");
    assert_eq!(
        (&inboxes[1]["messages"][0]["message"], &inboxes[1]["messages"][0]["inReplyTo"]),
        (&json!("Blue."), &json!("Red or blue?"))
    );
    assert_eq!(
        (&inboxes[2]["messages"][0]["message"], &inboxes[2]["earlierMessages"][0]["message"]),
        (&json!("--and green"), &json!("Blue."))
    );
}

#[test]
fn a_pause_outlives_the_daemon_and_pause_now_repeats_only_the_stopped_turn() {
    let world = world();
    let gate = world.gate("gate");
    let run = world.start_run(&chain(&[("a", HELD)], COMPLETE));
    let first = gate.arrival();
    world.json(&["pause", &run, "--now"]);
    assert_eq!(
        (&world.wait(&run, 3)["status"], world.lines("inboxes").len()),
        (&json!("paused"), 1)
    );
    drop(first);

    world.json(&["resume", &run]);
    let second = gate.arrival();
    assert_eq!(world.json(&["pause", &run])["status"], "pausing");
    drop(second);
    world.wait(&run, 3);
    world.json(&["daemon", "stop"]);
    world.json(&["daemon", "start"]);
    assert_eq!(world.wait(&run, 3)["phase"], "main:paused");

    world.json(&["resume", &run]);
    world.wait(&run, 0);
    assert_eq!(world.turns(&run), ["a", "a", "main"]);
    assert!(
        json_lines(&world, "inboxes")[1]["notice"]
            .as_str()
            .unwrap()
            .contains("stopped by the user")
    );
}

#[test]
fn an_interrupt_hands_main_the_message_and_what_was_cut_off() {
    let world = world();
    let gate = world.gate("gate");
    let route = r#"sarctl call route_to_agent '{"target": "b", "assignment": "Instead.", "successCriteria": ["Quick"]}'"#;
    let main = format!("cat >> inboxes; {COMPLETE} || {route}");
    let run = world.start_run(&chain(&[("a", HELD), ("b", "cat >> inboxes")], &main));
    let _held = gate.arrival();
    world.json(&["send", &run, "Change course.", "--interrupt"]);

    world.wait(&run, 0);
    let inboxes = json_lines(&world, "inboxes");
    assert_eq!(world.turns(&run), ["a", "main", "b", "main"]);
    assert!(inboxes[1]["wake"]["details"].to_string().contains("text: working"), "{}", inboxes[1]);
    assert_eq!(inboxes[2]["assignment"], "Instead.\n\nSuccess criteria:\n- Quick");
}

#[test]
fn cancelling_ends_every_process_keeps_the_files_and_frees_the_workspace() {
    let world = world();
    let gate = world.gate("gate");
    let run = world.start_run(&chain(
        &[("a", &format!("trap '' TERM; (env -i setsid sleep 600 &); {HELD}"))],
        COMPLETE,
    ));
    let _held = gate.arrival();
    for overlapping in ["workspace", "workspace/inner"] {
        world
            .sarctl(&["run", "flow", "-r", "x", "--workspace", overlapping])
            .exits(1)
            .says("another run is working in");
    }

    let mut bystander = world.command("/bin/sleep", &["600"]).spawn().unwrap();
    world.json(&["cancel", &run]);
    assert_eq!(world.wait(&run, 4)["status"], "cancelled");
    assert_eq!(bystander.try_wait().unwrap(), None);
    bystander.kill().and_then(|()| bystander.wait()).unwrap();
    assert_eq!((world.children().len(), world.lines("inboxes").len()), (0, 1));
    world.sarctl(&["send", &run, "Hello?"]).exits(1).says("final");
    world.wait(&world.start_run(&chain(&[], COMPLETE)), 0);
}

#[test]
fn failures_are_retried_and_then_explained() {
    let world = world();
    let mut workflow = chain(&[("a", "echo 'no such table' >&2; exit 7")], "cat > inbox; exit 1");
    let run = world.start_run(&workflow);

    assert_eq!(world.wait(&run, 3)["phase"], "main-recovery-required");
    assert_eq!(world.turns(&run), ["a", "a", "a", "a", "a", "main", "main"]);
    assert_eq!(
        json_lines(&world, "inbox")[0]["wake"]["details"][4],
        "sh exited with status 7\nno such table"
    );
    world.json(&["cancel", &run]);
    world.wait(&run, 4);

    workflow["agents"]["a"]["command"] = json!(["./built-later"]);
    let run = world.start_run(&workflow);
    world
        .sarctl(&["wait", &run])
        .exits(3)
        .says("cannot start ./built-later: No such file")
        .says("sarctl resume");
}

#[test]
fn a_silent_turn_is_stopped_at_its_idle_limit_and_retried() {
    let world = world();
    let mut workflow = chain(&[("a", "[ -e tried ] || { touch tried; sleep 600; }")], COMPLETE);
    workflow["agents"]["a"]["idleLimits"] = json!({"toolSeconds": 1});
    let run = world.start_run(&workflow);

    world.wait(&run, 0);
    assert_eq!(
        world.events(&run, "invocation.failed")[0]["message"],
        "a tool was silent for 1 s, its idle limit"
    );
}

#[test]
fn slots_are_shared_by_all_runs_in_order_and_across_a_restart() {
    let mut world = world();
    world.set_env("SAR_WORKER_SLOTS", "1");
    world.start_daemon();
    let gate = world.gate("gate");
    let first = world.start_run(&chain(&[("a", HELD)], COMPLETE));
    let held = gate.arrival();
    world.write("flow/workflow.json", chain(&[("a", "true")], COMPLETE).to_string());
    let waiting = [(); 3].map(|()| {
        world.json(&["run", "flow", "-r", "x", "--detach"])["id"].as_str().unwrap().to_owned()
    });

    world.kill_daemon();
    world.start_daemon();
    assert!(waiting.iter().all(|run| world.json(&["status", run])["phase"] == "a:queued"));
    drop(held);

    let turns = [&first].into_iter().chain(&waiting).flat_map(|run| {
        world.wait(run, 0);
        ["agent.started", "agent.completed"]
            .map(|kind| world.events(run, kind)[0]["ts"].as_str().unwrap().to_owned())
    });
    let times: Vec<_> = turns.collect();
    assert!(times.is_sorted(), "{times:#?}");
}

#[test]
fn a_sleep_is_no_stall_keeps_its_end_across_a_restart_and_yields_to_a_message() {
    let mut world = world();
    world.start_daemon();
    let sleep = |ms| format!(r#"sarctl call sleep '{{"durationMs": {ms}}}' >> outcomes; "#);
    let mut workflow =
        chain(&[("a", &(sleep(1500) + "read _ < gate; " + &sleep(43_200_000)))], COMPLETE);
    workflow["agents"]["a"]["idleLimits"] = json!({"toolSeconds": 1});
    let gate = world.gate("gate");
    let run = world.start_run(&workflow);
    world.await_event(&run, "agent.sleeping");
    world.kill_daemon();
    world.start_daemon();
    drop(gate.arrival());
    world.json(&["send", &run, "Wake up."]);

    assert_eq!(
        (&world.wait(&run, 0)["turns"], world.events(&run, "agent.sleeping").len()),
        (&json!(2), 2)
    );
    let [whole, cut] = &json_lines(&world, "outcomes")[..] else { panic!("two sleeps") };
    assert_eq!(whole["output"], json!({"remainingMs": 0, "interruptedBecause": null}));
    assert!(cut["output"]["remainingMs"].as_u64().unwrap() > 43_000_000, "{cut}");
}
