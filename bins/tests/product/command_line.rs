use std::{
    fs,
    io::{BufRead, BufReader, Write},
    process::{Command, Stdio},
};

use sar_testkit::Finished;
use serde_json::{Value, json};

use crate::{COMPLETE, chain, json_lines, world};

#[test]
fn the_quickstart_completes_from_nothing() {
    let world = world();
    let quickstart = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/quickstart");

    let ran = world
        .sarctl(&["run", quickstart])
        .exits(0)
        .says("Started sard")
        .says("Loop shorten, batch 2: round 3 of 3");
    assert!(!ran.says("Propose a shorter tour.").stdout.contains('\x1b'));
    let id = world.json(&["list"])[0]["id"].as_str().unwrap().to_owned();
    let status = world.json(&["status", &id[..4]]);
    assert_eq!(
        (&status["status"], &status["phase"], &status["usage"]["inputTokens"]),
        (&json!("completed"), &json!("accepted"), &json!(0))
    );

    let read = json!({"run": id, "artifactId": "main:report.md"}).to_string();
    let report = world.json(&["call", "run.artifact", &read])["output"]["content"]
        .as_str()
        .unwrap()
        .to_owned();
    let lengths: Vec<f64> =
        report.lines().filter_map(|row| row.split('|').nth(2)?.trim().parse().ok()).collect();
    assert!(lengths.len() == 7 && lengths[6] < lengths[0] / 4.0, "{report}");
}

#[test]
fn a_command_gets_its_inbox_and_its_stdout_is_the_handoff() {
    let world = world();
    world.write("flow/data/table.csv", "1,2\n");
    world.write(
        "flow/first.sh",
        "cat user_inputs/renamed/table.csv user_inputs/extra.txt; echo noise >&2",
    );
    (0..40).for_each(|number| world.write(&format!("flow/data/more/{number}"), ""));
    world.write("extra.txt", "and more\n");
    world.write("flow/requirement.md", "\u{feff}# Add them\r\nCarefully.\r\n");
    let mut workflow = chain(
        &[("first", ""), ("second", "cat > inbox; echo $SAR_WORKFLOW_DIR > folder")],
        COMPLETE,
    );
    workflow["agents"]["first"]["command"] = json!(["sh", "first.sh"]);
    workflow["inputs"] = json!([{"path": "data", "name": "renamed"}]);
    world.write("flow/workflow.json", workflow.to_string());

    let status = world.json(&["run", "flow", "--workspace", "workspace", "--input", "extra.txt"]);
    let inbox = &json_lines(&world, "inbox")[0];
    assert_eq!(
        (&inbox["requirement"], &status["title"]),
        (&json!("# Add them\nCarefully."), &json!("Add them"))
    );
    assert_eq!(
        (&inbox["handoff"], &inbox["handoffFrom"], &inbox["attempt"]),
        (&json!("1,2\nand more"), &json!("first"), &json!(1))
    );
    assert_eq!(
        (&inbox["messages"], &inbox["experiments"], &inbox["capabilities"]["canComplete"]),
        (&json!([]), &json!([]), &json!(false))
    );
    assert_eq!(world.lines("folder"), [world.path("flow").to_str().unwrap()]);
    world
        .sarctl(&["logs", status["id"].as_str().unwrap(), "first"])
        .exits(0)
        .says("first#1 ! noise");
}

#[test]
fn commands_that_only_read_start_no_daemon() {
    let world = world();
    world.write("flow/workflow.yaml", "agents: {idea: {command: [ls]}}");

    world.sarctl(&["validate", "flow"]).exits(0).says("is valid");
    for command in
        [&["list"][..], &["status", "a"], &["wait", "a"], &["catalog"], &["daemon", "status"]]
    {
        world.sarctl(command).exits(1).says("sarctl daemon start");
    }
    assert!(!world.path("data").exists());
}

#[test]
fn mistakes_name_their_cause_and_cure_and_leave_nothing_behind() {
    let world = world();
    let run = |workflow: Value, more: &[&str]| {
        world.write("flow/workflow.json", workflow.to_string());
        world.sarctl(&[&["run", "flow"], more].concat()).exits(2)
    };
    let sound = || chain(&[], COMPLETE);

    run(json!({"agnts": {}}), &["-r", "x"]).says("agnts: unknown key. Did you mean `agents`?");
    run(sound(), &[]).says("requirement.md");
    run(sound(), &["-r", " "]).says("the requirement is blank");
    run(sound(), &["-r", "x", "--input", "absent.csv"]).says("absent.csv");
    run(sound(), &["-r", "x", "--input", "data/private"]).says("private files");
    run(sound(), &["-r", "x", "--workspace", "."]).says("overlaps the data directory");
    run(sound(), &["-r", "--detahc"]).says("looks like an option");
    let mut mistyped = sound();
    mistyped["agents"]["main"]["command"] = json!(["pyhton3"]);
    run(mistyped, &["-r", "x"]).says("`pyhton3`, which is not on the PATH");
    run(json!({}), &["-r", "x"]).says("sarctl gateway add");
    run(json!({}), &["-r", "x", "--harness", "codx"]).says("Did you mean `codex`?");
    let unbuilt = run(json!({"searchTree": {"root": {"name": "x"}}}), &["-r", "x", "--json"])
        .says("search tree");
    assert_eq!(unbuilt.json()["error"]["code"], "unsupported");

    world.sarctl(&["status", "zz"]).exits(2).says("sarctl list");
    world.sarctl(&["call", "run.lst"]).exits(2).says("Did you mean `run.list`?");
    assert_eq!(
        (world.json(&["list"]), fs::read_dir(world.path("data/runs")).unwrap().count()),
        (json!([]), 0)
    );
}

#[test]
fn an_input_never_overwrites_a_file_of_the_users() {
    let world = world();
    world.write("workspace/user_inputs/a.txt", "mine");
    world.write("a.txt", "other");
    world.write("flow/workflow.json", chain(&[], COMPLETE).to_string());

    world
        .sarctl(&["run", "flow", "-r", "x", "--workspace", "workspace", "--input", "a.txt"])
        .exits(1)
        .says("already has a different");
    assert_eq!(world.lines("user_inputs/a.txt"), ["mine"]);
}

#[test]
fn ctrl_c_detaches_and_followers_see_every_event_once() {
    let world = world();
    let gate = world.gate("gate");
    world.write(
        "flow/workflow.json",
        chain(&[("slow", r"read _ < gate; printf 'a\033[2Jb'")], COMPLETE).to_string(),
    );
    let mut attached = world
        .command("sarctl", &["run", "flow", "-r", "x", "--workspace", "workspace"])
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(attached.stdout.take().unwrap()).lines();
    let id = lines.next().unwrap().unwrap().split(' ').nth(1).unwrap().to_owned();
    let arrival = gate.arrival();

    Command::new("sh").args(["-c", &format!("kill -INT {}", attached.id())]).status().unwrap();
    Finished::of(attached).exits(130);
    assert_eq!(
        world.sarctl(&["--json", "wait", &id, "--timeout", "0"]).exits(124).json()["phase"],
        "slow:running"
    );
    let followers = ["events", "logs"].map(|command| {
        world.command("sarctl", &["--json", command, &id, "--follow"]).spawn().unwrap()
    });
    drop(arrival);

    let [events, logs] = followers.map(|follower| Finished::of(follower).exits(0));
    let events: Vec<Value> =
        events.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(events.iter().zip(1..).all(|(event, seq)| event["seq"] == seq));
    assert_eq!(events, world.events(&id, ""));
    logs.says(r"a\u001b[2Jb");
    assert!(!world.sarctl(&["logs", &id]).says("slow#1   ab").stdout.contains('\x1b'));
}

#[test]
fn the_catalog_is_served_over_mcp() {
    let world = world();
    world.json(&["daemon", "start"]);
    let mut bridge = world.command("sarctl", &["mcp"]).stdin(Stdio::piped()).spawn().unwrap();
    let (mut stdin, mut stdout) =
        (bridge.stdin.take().unwrap(), BufReader::new(bridge.stdout.take().unwrap()).lines());
    let mut ask = |method: &str, params: Value| {
        writeln!(
            stdin,
            "{}",
            json!({"jsonrpc": "2.0", "id": method, "method": method, "params": params})
        )
        .unwrap();
        serde_json::from_str::<Value>(&stdout.next().unwrap().unwrap()).unwrap()["result"].take()
    };

    ask(
        "initialize",
        json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "0"}}),
    );
    let tools = ask("tools/list", json!({}))["tools"].take();
    assert_eq!(tools.as_array().unwrap().len(), world.json(&["catalog"]).as_array().unwrap().len());
    assert_eq!(
        ask("tools/call", json!({"name": "run__list"}))["content"][0]["text"],
        r#"{"runs":[]}"#
    );
    assert_eq!(ask("tools/call", json!({"name": "run__status", "arguments": {}}))["isError"], true);
    drop(stdin);
    Finished::of(bridge).exits(0);
}

#[test]
fn a_handoff_survives_a_slow_filter_and_too_much_output() {
    let world = world();
    let filtered = "(while kill -0 $$ 2> /dev/null; do :; done; echo result) &";
    let run = world.start_run(&chain(&[("a", filtered), ("b", "seq -f %0999g 12000")], COMPLETE));

    world.wait(&run, 0);
    let handoffs: Vec<_> = world
        .events(&run, "handoff.saved")
        .iter()
        .map(|it| it["data"]["handoff"].as_str().unwrap().to_owned())
        .collect();
    assert_eq!((&*handoffs[0], handoffs[1].len()), ("result", 1_000_000));
    assert!(
        handoffs[1].starts_with("[The start of this output") && handoffs[1].ends_with("012000")
    );
}
