use serde_json::{Value, json};

use crate::{COMPLETE, chain, json_lines, world};

/// Lines of a script that make these calls and keep their outcomes.
fn calls(calls: &[(&str, Value)]) -> String {
    calls
        .iter()
        .map(|(tool, input)| format!("sarctl call {tool} '{input}' >> outcomes || true\n"))
        .collect()
}

fn codes(outcomes: &[Value]) -> Vec<&str> {
    outcomes.iter().map(|outcome| outcome["error"]["code"].as_str().unwrap_or("ok")).collect()
}

#[test]
fn only_files_inside_the_workspace_can_be_published_or_appended_to() {
    let world = world();
    world.write("secret", "not for Agents to pass on");
    let setup =
        "ln -s ../secret link; ln -s .. up; mkfifo pipe; mkdir folder; truncate -s 51M huge\n";
    let paths = ["../secret", "/etc/hostname", "link", "up/secret", "pipe", "folder"];
    let published = paths
        .iter()
        .chain(&["huge", "absent"])
        .map(|path| ("publish_artifact", json!({"path": path})));
    let appended = paths
        .iter()
        .map(|path| ("scienceevolve_append_file", json!({"path": path, "content": "x"})));
    let script = setup.to_owned() + &calls(&published.chain(appended).collect::<Vec<_>>());

    let status = world.wait(&world.start_run(&chain(&[("a", &script)], COMPLETE)), 0);
    let outcomes = json_lines(&world, "outcomes");
    assert!(outcomes.len() == 14 && !codes(&outcomes).contains(&"ok"), "{outcomes:#?}");
    assert_eq!(
        (&status["artifacts"], world.lines("../secret")),
        (&json!([]), vec!["not for Agents to pass on".into()])
    );
}

#[test]
fn completion_needs_a_display_whose_files_are_unchanged() {
    let world = world();
    let (publish, display) = (
        ("publish_artifact", json!({"path": "./r.md"})),
        ("select_display", json!({"primary": {"path": "r.md"}})),
    );
    let complete = ("complete_project", json!({"rationale": "done"}));
    let read = (
        "scienceevolve_read_published_artifact",
        json!({"artifactId": "a:r.md", "offset": 1, "limit": 4}),
    );
    let worker = "printf 'größer' > r.md\n".to_owned()
        + &calls(&[publish.clone(), display.clone(), complete.clone()]);
    let main = calls(&[read.clone(), complete.clone(), display.clone()])
        + "echo tampered >> r.md\n"
        + &calls(&[read, complete.clone(), publish, display, complete]);

    let status = world.wait(&world.start_run(&chain(&[("a", &worker)], &main)), 0);
    let outcomes = json_lines(&world, "outcomes");
    assert_eq!(codes(&outcomes[..3]), ["ok", "permission_denied", "permission_denied"]);
    assert_eq!(
        codes(&outcomes[3..]),
        ["ok", "conflict", "ok", "integrity_failed", "integrity_failed", "ok", "ok", "ok"]
    );
    assert_eq!(
        (&outcomes[3]["output"]["content"], &outcomes[3]["output"]["nextOffset"]),
        (&json!("rö"), &json!(4))
    );
    assert_eq!(
        (&status["display"]["primary"]["agent"], &status["artifacts"][1]["mediaType"]),
        (&json!("main"), &json!("text/markdown"))
    );
}

#[test]
fn a_file_that_changes_after_its_publication_wakes_main_without_a_rerun() {
    let world = world();
    let worker = "echo 1 >> r.md\n".to_owned()
        + &calls(&[("publish_artifact", json!({"path": "r.md"}))])
        + "echo 2 >> r.md";
    let run = world
        .start_run(&chain(&[("a", &worker), ("b", "true")], &format!("cat > inbox; {COMPLETE}")));

    assert_eq!(
        (&world.wait(&run, 0)["artifacts"], world.turns(&run)),
        (&json!([]), vec!["a".into(), "main".into()])
    );
    let wake = &json_lines(&world, "inbox")[0]["wake"];
    assert!(
        wake["reason"] == "exception"
            && wake["details"][0].as_str().unwrap().contains("a:r.md changed"),
        "{wake}"
    );
}

#[test]
fn a_workflow_can_forbid_deliverables() {
    let world = world();
    let mut workflow = chain(
        &[],
        &("touch r\n".to_owned()
            + &calls(&[("publish_artifact", json!({"path": "r"}))])
            + COMPLETE),
    );
    workflow["orchestration"]["resultFormat"] = json!({"none": true});

    world.wait(&world.start_run(&workflow), 0);
    assert_eq!(codes(&json_lines(&world, "outcomes")), ["conflict"]);
}

#[test]
fn a_call_id_takes_effect_once_in_its_turn() {
    let world = world();
    let note = |content| {
        (
            "scienceevolve_append_file",
            json!({"callId": "1", "path": "Memory.md", "content": content}),
        )
    };
    let script = calls(&[
        note("learnt"),
        note("learnt"),
        note("other"),
        ("finish_task", json!({"memory": " that"})),
    ]);

    world.wait(&world.start_run(&chain(&[("a", &script), ("b", &script)], COMPLETE)), 0);
    assert_eq!(codes(&json_lines(&world, "outcomes")[..4]), ["ok", "ok", "key_reused", "ok"]);
    assert_eq!(world.lines("Memory.md"), ["learntthat", "learntthat"]);
}

#[test]
fn agents_read_the_runs_history_and_keep_notes_within_their_scope() {
    let world = world();
    let patch = |id, version| {
        (
            "state_patch",
            json!({"object": {"kind": "agent", "id": id}, "expectedVersion": version, "reason": "r", "set": {"best": 3}}),
        )
    };
    let worker = calls(&[patch("a", 0), patch("a", 0), patch("main", 0)]) + "seq 1000";
    let get = |kind| {
        format!(
            r#"sarctl call state_get "{{\"object\": {{\"kind\": \"{kind}\", \"id\": \"$id\"}}, \"historyLimit\": 1}}" >> outcomes"#
        )
    };
    let oldest = |kind| {
        format!(
            r#"id=$(sarctl call state_list '{{"kind": "{kind}"}}' | sed 's/.*"id":"\([0-9]*\)".*/\1/')"#
        )
    };
    let main = [
        calls(&[patch("a", 1), patch("nobody", 0)]),
        oldest("report"),
        get("report"),
        oldest("task"),
        get("task"),
        COMPLETE.into(),
    ];

    world.wait(&world.start_run(&chain(&[("a", &worker)], &main.join("\n"))), 0);
    let outcomes = json_lines(&world, "outcomes");
    assert_eq!(
        codes(&outcomes),
        ["ok", "conflict", "permission_denied", "ok", "not_found", "ok", "ok"]
    );
    assert_eq!(
        (&outcomes[3]["output"]["version"], &outcomes[3]["output"]["notes"]),
        (&json!(2), &json!({"best": 3}))
    );
    assert_eq!(outcomes[5]["output"]["state"]["handoff"].as_str().unwrap().lines().count(), 1000);
    let task = &outcomes[6]["output"];
    assert_eq!(
        (&task["state"]["outcome"], &task["history"][0]["type"]),
        (&json!("completed"), &json!("agent.execution.ended"))
    );
}
