use std::{env, os::unix::fs::PermissionsExt};

use sar_testkit::model::ScriptedModel;
use serde_json::json;

use crate::{Subject, complete, say, shell, world};

#[test]
#[ignore = "needs the harnesses: run .ci/real"]
fn an_ordinary_user_mixes_all_four_harnesses_in_one_workflow() {
    let model = ScriptedModel::start(|request| {
        let inbox = request.inbox();
        let sign =
            shell(&format!("echo {} after {} >> signatures", inbox["agent"], inbox["handoffFrom"]));
        request.next_of(&if inbox["agent"] == "main" {
            vec![sign, complete(), say()]
        } else {
            vec![sign, say()]
        })
    });
    let mut world = world();
    world.drop_privileges();
    world.add_gateway("g", &model, "responses");
    let to = |target| json!([{"target": target, "kind": "strong"}]);
    let run = world.start_run(&json!({
        "agents": {"a": {"harness": "claude-code"}, "b": {"harness": "pi"}, "c": {"harness": "dsh"}},
        "orchestration": {
            "agents": [{"name": "a"}, {"name": "b"}, {"name": "c"}],
            "input": {"source": "input", "target": "a"},
            "routes": {"a": to("b"), "b": to("c"), "c": to("main")},
            "termination": {"agent": "main", "condition": "Done.", "decisionBy": "main", "automatic": false},
        },
    }));

    assert_eq!(world.wait(&run, 0)["turns"], 4);
    assert_eq!(
        world.lines("signatures"),
        ["a after null", "b after a", "c after b", "main after c"]
    );
}

#[test]
#[ignore = "needs the harnesses: run .ci/real"]
fn the_installed_harnesses_are_the_tested_ones_and_a_probe_tells_whether_one_works() {
    let model = ScriptedModel::start(|request| {
        let command = if request.body["model"] == "idle" { "true" } else { "touch probe.txt" };
        request.next_of(&[shell(command), complete(), say()])
    });
    let mut world = Subject::named("codex").world(&model, &[]);

    let list = world.json(&["harness", "list"]);
    assert_eq!(
        list.as_array().unwrap().iter().filter(|harness| harness["tested"] == true).count(),
        4,
        "{list:#}"
    );
    world.sarctl(&["harness", "probe", "codex"]).exits(0).says("codex works");
    world
        .sarctl(&["harness", "probe", "codex", "--model", "idle"])
        .exits(1)
        .says("its shell command had no effect");

    let matrix =
        ["gateway", "probe", "g", "--harness", "codex,claude-code", "--model", "scripted,idle"];
    assert_eq!(world.sarctl(&matrix).exits(1).stdout.matches("works").count(), 2);
    assert!(!world.sarctl(&["gateway", "results"]).says("had no effect").stdout.contains("stale"));
    world.write("bin/codex", "#!/bin/sh");
    std::fs::set_permissions(world.path("bin/codex"), PermissionsExt::from_mode(0o755)).unwrap();
    world.set_env("PATH", format!("{}:{}", world.path("bin").display(), env::var("PATH").unwrap()));
    assert_eq!(world.sarctl(&["gateway", "results"]).stdout.matches("stale").count(), 2);
}
