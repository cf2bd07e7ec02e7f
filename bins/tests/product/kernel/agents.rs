use super::*;
use crate::{COMPLETE, chain, json_lines};

const SHIFT: &str =
    r#"sarctl --json call records.translate '{"ids": ["a"], "dx": 1, "dy": 0}' >> outcomes"#;

#[test]
fn an_agent_reaches_only_the_documents_that_its_workflow_grants_it() {
    let world = world_with_document();
    let stats = "sarctl --json call runtime.stats --document notes >> outcomes";
    let script = format!("{SHIFT}; {stats}; true");
    let mut workflow =
        chain(&[("writer", &script), ("reader", &script), ("stranger", &script)], COMPLETE);
    workflow["agents"]["writer"]["documents"] = json!([{"name": "doc", "pack": "records"}]);
    workflow["agents"]["reader"]["documents"] = json!([{"name": "doc", "pack": "records", "readOnly": true}, {"name": "notes", "pack": "records", "allow": ["runtime.*"]}]);
    let run = world.start_run(&workflow);
    world.wait(&run, 0);

    let allowed: Vec<_> =
        json_lines(&world, "outcomes").iter().map(|it| it["ok"] == true).collect();
    assert_eq!((allowed, x_of_a(&world)), (vec![true, false, false, true, false, false], 1.0));
    world
        .sarctl(&["audit", "--run", &run, "--document", "doc"])
        .says("records.translate on doc by writer in turn 1");

    workflow["agents"]["writer"]["documents"] = json!([{"name": "new", "pack": "recrods"}]);
    world.write("flow/workflow.json", workflow.to_string());
    world.sarctl(&["run", "flow", "-r", "x"]).exits(2).says("Did you mean `records`?");
}

#[test]
fn an_agents_call_waits_for_approval_through_a_kill_while_its_run_asks_for_it() {
    let mut world = world_with_document();
    let mut workflow = chain(&[("a", &format!("{SHIFT}; {SHIFT}; true"))], COMPLETE);
    workflow["agents"]["a"]["documents"] =
        json!([{"name": "doc", "pack": "records", "approval": true}]);
    let run = world.start_run(&workflow);
    let pending = |world: &World| {
        let asking = world.wait(&run, 3);
        assert_eq!(asking["needsUser"]["reason"], "a waits for approval of records.translate.");
        world.json(&["approvals"])[0]["id"].as_str().unwrap().to_owned()
    };

    let first = pending(&world);
    world.kill_daemon();
    world.start_daemon();
    world.json(&["approve", &first]);
    world.json(&["deny", &pending(&world), "--reason", "Once is enough."]);
    world.wait(&run, 0);

    let outcomes = json_lines(&world, "outcomes");
    assert_eq!(
        (&outcomes[0]["ok"], &outcomes[1]["error"]["code"]),
        (&json!(true), &json!("approval_denied"))
    );
    assert_eq!((x_of_a(&world), world.turns(&run).len()), (1.0, 2));
}
