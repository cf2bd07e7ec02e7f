use std::{fs, io::Write, process::Command};

use serde_json::json;

use crate::world;

#[test]
#[ignore = "needs its own mount namespace: run .ci/real"]
fn a_really_full_disk_stops_all_effects_until_space_returns() {
    let mut world = world();
    let data = world.path("data");
    fs::create_dir(&data).unwrap();
    assert!(
        Command::new("mount")
            .args(["-t", "tmpfs", "-o", "size=256m", "tmpfs"])
            .arg(&data)
            .status()
            .unwrap()
            .success()
    );
    world.start_daemon();
    let gate = world.gate("gate");
    let agent = |script: &str| json!({"command": ["sh", "-c", script]});
    let run = world.start_run(&json!({
        "agents": {
            "a": agent("read _ < gate; echo a >> lines; seq 100000"),
            "main": agent(r#"echo main >> lines; sarctl call complete_project '{"rationale": "done"}'"#),
        },
        "orchestration": {
            "agents": [{"name": "a"}],
            "input": {"source": "input", "target": "a"},
            "routes": {"a": [{"target": "main", "kind": "strong"}]},
            "termination": {"agent": "main", "condition": "Done.", "decisionBy": "main", "automatic": false},
        },
    }));
    let held = gate.arrival();

    let mut ballast = fs::File::create(data.join("ballast")).unwrap();
    while ballast.write_all(&[0; 4096]).is_ok() {}
    drop(held);
    // Larger than the pages that the journal has to spare.
    let refusals = (0..40)
        .map(|_| world.sarctl(&["send", &run, &"x".repeat(100_000)]))
        .find(|sent| sent.code != 0);
    refusals.expect("the journal runs out of space").exits(1).says("No space left on device");
    assert_eq!(world.lines("lines"), ["a"]);

    ballast.set_len(0).unwrap();
    world.wait(&run, 0);
    assert_eq!(world.lines("lines"), ["a", "main"]);
    assert_eq!(
        world.events(&run, "handoff.saved")[0]["data"]["handoff"].as_str().unwrap().lines().count(),
        100_000
    );
    Command::new("umount").arg("--lazy").arg(&data).status().unwrap();
}

#[test]
#[ignore = "needs its own mount namespace: run .ci/real"]
fn a_run_pauses_before_its_workspaces_disk_is_full_and_goes_on_by_itself() {
    let world = world();
    let workspace = world.path("workspace");
    let mut mount = Command::new("mount");
    mount.args(["-t", "tmpfs", "-o", "size=20m", "tmpfs"]).arg(&workspace);
    assert!(mount.status().unwrap().success());
    world.write("workspace/ballast", vec![1; 39 << 19]);
    let mut workflow = sar_testkit::graphs::graph(&[], "main");
    workflow["agents"] = json!({"main": {"command": ["sarctl", "call", "complete_project", r#"{"rationale": "done"}"#]}});
    let run = world.start_run(&workflow);
    world.sarctl(&["wait", &run]).exits(3).says("workspace has less than 1.0 MiB free");

    fs::remove_file(workspace.join("ballast")).unwrap();
    // This reads only the journal, so nothing prods the run.
    let deadline = std::time::Instant::now() + sar_testkit::PATIENCE;
    while world.json(&["list"])[0]["status"] != "completed" {
        assert!(std::time::Instant::now() < deadline);
    }
    assert_eq!(world.events(&run, "disk.").len(), 2);
    Command::new("umount").arg("--lazy").arg(&workspace).status().unwrap();
}
