use std::{fs, path::PathBuf};

use sar_testkit::{
    World,
    experiments::{experimenter, job},
    forge::git,
    graphs,
};
use serde_json::{Value, json};

use super::{ASK_USER, DELIVER, each, rounds, script, start_apart, text};
use crate::{
    COMPLETE,
    budgets::{ASK, greeter, world_with},
    chain, world,
};

/// The `seq` of the fork point after this turn.
fn after(world: &World, run: &str, turn: u64) -> String {
    let points = world.json(&["fork", run, "--list"]);
    let point = points.as_array().unwrap().iter().find(|point| point["turn"] == turn);
    point.unwrap_or_else(|| panic!("{points}"))["seq"].to_string()
}

fn fork(world: &World, run: &str, turn: u64, options: &[&str]) -> String {
    let at = after(world, run, turn);
    text(&world.json(&[&["fork", run, "--at", &at, "--detach"], options].concat())["id"])
}

fn file(status: &Value, name: &str) -> String {
    fs::read_to_string(PathBuf::from(text(&status["workspace"])).join(name)).unwrap()
}

#[test]
fn with_git_a_fork_goes_on_in_its_loop_with_another_model_and_outlives_its_source() {
    let model = greeter();
    let world = world_with(&model);
    let a =
        format!("{ASK} > /dev/null; echo $SAR_MODEL >> models; {DELIVER}; echo Tried $SAR_MODEL.");
    let b = format!("cat > inbox; {DELIVER}");
    let mut workflow = rounds(3, &a, &b);
    workflow["git"] = json!({"enabled": true});
    let source = world.start_run_with(&workflow, &["--bind", "a=g"]);
    let before = world.wait(&source, 0);

    let new = fork(&world, &source, 3, &["--model", "other"]);
    fs::remove_dir_all(world.path("data/runs").join(&source)).unwrap();
    let status = world.wait(&new, 0);
    assert_eq!(world.turns(&new), ["b", "a", "b", "main"]);
    assert_eq!(file(&status, "models"), "scripted\nscripted\nother\n");
    assert_eq!(
        (&status["loops"], &status["usage"]["inputTokens"]),
        (&before["loops"], &json!(100))
    );
    let inbox: Value = serde_json::from_str(&file(&status, "inbox")).unwrap();
    assert_eq!(each(&inbox["history"], "agent"), ["a", "b", "a", "b", "a"]);
    let repository = PathBuf::from(text(&status["git"]["path"]));
    assert_eq!(git(&repository, &["fsck", "--strict", "--full", "--no-dangling"]), "");
    assert_eq!(world.lines("models"), ["scripted"; 3]);
    assert_eq!(world.json(&["status", &source])["seq"], before["seq"]);

    let again = fork(&world, &new, 1, &[]);
    assert_eq!(file(&world.wait(&again, 0), "models"), "scripted\nscripted\nother\n");
}

#[test]
fn from_a_checkpoint_a_fork_has_the_files_results_artifacts_and_notes_of_that_time() {
    let world = world();
    let train = job(
        "one",
        r#"echo ran >> runs; echo {\"loss\": 3} > $SAR_EXPERIMENT_DIR/metrics.json; echo logged"#,
    );
    let report = r#"set -e; echo first > report; rm old
        sarctl call publish_artifact '{"path": "report", "title": "Report"}'
        sarctl call state_patch '{"object": {"kind": "agent", "id": "a"}, "expectedVersion": 0, "set": {"best": 3}, "reason": "So far."}'
        echo Reported."#;
    let mut workflow = experimenter(&format!("sarctl call experiment_submit '{train}'"), report);
    let main = format!(
        r#"set -e; cat > inbox; echo main >> runs
        sarctl --json call state_get '{{"object": {{"kind": "agent", "id": "a"}}}}' > notes
        sarctl --json call state_list '{{"kind": "report"}}' > reports
        sarctl call select_display '{{"primary": {{"path": "report"}}}}'; {COMPLETE}"#
    );
    workflow["agents"]["main"] = script(&main);
    world.write("workspace/old", "");
    let source = world.start_run_with(&workflow, &["--checkpoints"]);
    world.wait(&source, 0);
    world.write("workspace/report", "the user's own");

    let new = fork(&world, &source, 2, &[]);
    fs::remove_dir_all(world.path("data/runs").join(&source)).unwrap();
    let status = world.wait(&new, 0);
    assert_eq!(
        (world.turns(&new), file(&status, "runs")),
        (vec!["main".into()], "ran\nmain\n".into())
    );
    assert_eq!((file(&status, "report"), world.lines("runs").len()), ("first\n".into(), 2));
    assert!(!PathBuf::from(text(&status["workspace"])).join("old").exists());
    let inbox: Value = serde_json::from_str(&file(&status, "inbox")).unwrap();
    assert!(
        text(&inbox["handoff"]).ends_with("Reported.") && text(&inbox["notice"]).contains(&source)
    );
    assert!(file(&status, "notes").contains(r#""best":3"#));
    assert_eq!(file(&status, "reports").matches(r#""kind":"report""#).count(), 2);
    assert_eq!(world.json(&["experiments", &new])[0]["metrics"]["loss"], 3);
    world.sarctl(&["experiments", &new, "--log", "exp-1"]).exits(0).says("logged");
}

#[test]
fn another_workflow_goes_on_at_the_same_node_or_else_at_main() {
    let world = world();
    let mut workflow = chain(&[("a", "echo a >> log"), ("b", "echo b >> log")], COMPLETE);
    workflow["checkpoints"] = json!(true);
    let source = start_apart(&world, &workflow, &[]);
    world.wait(&source, 0);
    let at = after(&world, &source, 1);

    let b = format!("echo new >> log; {DELIVER}");
    let mut longer = chain(&[("a", "false"), ("b", &b), ("c", "true")], COMPLETE);
    longer["git"] = json!({"enabled": true});
    world.write("longer.json", longer.to_string());
    let status = world.json(&["fork", &source, "--at", &at, "--workflow", "longer.json"]);
    assert_eq!(world.turns(&text(&status["id"])), ["b", "c", "main"]);
    assert_eq!(file(&status, "log"), "a\nnew\n");

    world.write("other.json", chain(&[("z", "false")], COMPLETE).to_string());
    let other = world.sarctl(&["--json", "fork", &source, "--at", &at, "--workflow", "other.json"]);
    assert_eq!(other.exits(0).says("Main decides").json()["turns"], 1);
}

#[test]
fn a_question_can_be_answered_otherwise_in_a_fork() {
    let world = world();
    let source = start_apart(&world, &chain(&[], ASK_USER), &["--checkpoints"]);
    world.wait(&source, 3);
    let new = fork(&world, &source, 1, &[]);
    world.wait(&new, 3);
    world.json(&["answer", &new, "The second."]);
    world.wait(&new, 0);
    world.wait(&source, 3);
}

#[test]
fn a_group_is_forked_before_or_after_and_a_seq_within_it_is_told_so() {
    let world = world();
    let group = graphs::Group {
        id: "g",
        leader: "lead",
        entry: "x y",
        edges: &["x => finish", "y => finish"],
    };
    let mut workflow = graphs::grouped(&["a => g", "g => main"], "main", &[group]);
    let lead = r#"case "$(cat)" in *'"groupDecision":"assign'*) sarctl call assign_group_tasks '{}';;
        *) sarctl call complete_group '{"output": "Done."}';; esac"#;
    workflow["agents"] = json!({
        "a": script("true"), "x": script("echo x >> log"), "y": script("echo y >> log"),
        "lead": script(lead), "main": script(COMPLETE),
    });
    let source = start_apart(&world, &workflow, &["--checkpoints"]);
    world.wait(&source, 0);
    assert_eq!(each(&world.json(&["fork", &source, "--list"]), "agent"), ["a", "lead", "main"]);

    let within = world.events(&source, "agent.completed")[2]["seq"].to_string();
    let (before, behind) = (after(&world, &source, 1), after(&world, &source, 5));
    let nearest = format!("{before} (turn 1 of a), {behind} (turn 5 of lead)");
    world.sarctl(&["fork", &source, "--at", &within]).exits(2).says(&nearest);
    for (turn, turns) in [(1, 5), (5, 1), (6, 1)] {
        let status = world.wait(&fork(&world, &source, turn, &[]), 0);
        assert_eq!((&status["turns"], file(&status, "log").len()), (&json!(turns), 4));
    }

    let plain = start_apart(&world, &chain(&[], COMPLETE), &[]);
    world.sarctl(&["fork", &plain, "--at", "9"]).exits(2).says("--checkpoints");
    assert_eq!(world.json(&["list"]).as_array().unwrap().len(), 5);
}

#[test]
fn a_fork_points_no_link_at_its_source_and_names_the_inputs_that_it_lacks() {
    let world = world();
    world.write("data.csv", "1");
    let a = "echo '*.csv' > .gitignore; mkdir res; ln -s $PWD/res latest";
    let source = world
        .start_run_with(&chain(&[("a", a)], COMPLETE), &["--checkpoints", "--input", "data.csv"]);
    world.wait(&source, 0);

    let forked =
        world.sarctl(&["--json", "fork", &source, "--at", &after(&world, &source, 1), "--detach"]);
    let new = text(&forked.exits(0).says("lacks user_inputs/data.csv").json()["id"]);
    let workspace = PathBuf::from(text(&world.wait(&new, 0)["workspace"]));
    assert_eq!(fs::read_link(workspace.join("latest")).unwrap(), workspace.join("res"));
}

#[test]
fn what_a_fork_has_inherited_is_work_to_keep_and_a_document_is_not_shared_unasked() {
    let world = world();
    let mut workflow = chain(&[("a", &format!("echo 1 > result; {DELIVER}"))], COMPLETE);
    workflow["git"] = json!({"enabled": true});
    workflow["agents"]["a"]["documents"] = json!([{"name": "wells", "pack": "records"}]);
    let source = world.start_run(&workflow);
    world.wait(&source, 0);
    world
        .sarctl(&["fork", &source, "--at", &after(&world, &source, 1)])
        .exits(2)
        .says("document `wells`");

    let new = fork(&world, &source, 1, &["--workflow", "flow"]);
    world.wait(&new, 0);
    world.sarctl(&["rm", &new]).exits(1).says("has not been exported");
    world
        .sarctl(&["export", &new, &format!("data/runs/{new}/out")])
        .exits(2)
        .says("data directory");
}
