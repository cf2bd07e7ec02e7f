use std::fs;

use sar_testkit::{
    World,
    experiments::{column, experimenter, inboxes, job, run_jobs},
    processes::Process,
};
use serde_json::json;

use crate::{COMPLETE, json_lines};

const CALL: &str = r#"call() { sarctl --json call "$@" >> outcomes; true; }"#;

fn world() -> World {
    let mut world = crate::world();
    world.set_env("SAR_JOB_CPUS", "4");
    world.set_env("SAR_JOB_GPUS", "3,5");
    world
}

sar_testkit::backend_suite!(((), world()));

fn submit(request_id: &str, script: &str) -> String {
    format!("call experiment_submit '{}'", job(request_id, script))
}

#[test]
fn the_search_example_trains_and_its_experiments_sort_by_their_metrics() {
    let world = world();
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/search");
    let run = world.json(&["run", example])["id"].as_str().unwrap().to_owned();

    let sorted = world.json(&["experiments", &run, "--sort", "accuracy", "--desc"]);
    let accuracies = Vec::from_iter(
        sorted.as_array().unwrap().iter().map(|it| it["metrics"]["accuracy"].as_f64().unwrap()),
    );
    assert!(accuracies.len() == 6 && accuracies.is_sorted_by(|a, b| a >= b), "{accuracies:?}");
    assert!(accuracies[0] > 0.85 && accuracies[5] < 0.75, "{accuracies:?}");
    world.sarctl(&["experiments", &run]).exits(0).says("accuracy=");
    world
        .sarctl(&["experiments", &run, "--sort", "acuracy"])
        .exits(2)
        .says("Did you mean `accuracy`?");
}

#[test]
fn each_gpu_has_one_job_at_a_time_also_across_a_restart() {
    let mut world = world();
    world.start_daemon();
    let gates = ["0", "1", "2"].map(|n| world.gate(&format!("gate.{n}")));
    let on_a_gpu = |n| {
        let mut job = job(
            &format!("{n}"),
            &format!("echo $CUDA_VISIBLE_DEVICES > gpu.{n}; read _ < gate.{n}"),
        );
        job["resources"] = json!({"gpus": 1});
        job
    };
    let run = run_jobs(
        &world,
        &[
            on_a_gpu(0),
            on_a_gpu(1),
            on_a_gpu(2),
            job("none", "echo [$CUDA_VISIBLE_DEVICES] > gpu.none"),
        ],
    );
    let (first, second) = (gates[0].arrival(), gates[1].arrival());
    world.await_event(&run, "experiment.ended");
    world.await_event(&run, "agent.deferred");
    world.kill_daemon();
    world.start_daemon();

    assert_eq!(world.json(&["status", &run])["phase"], "a:waiting-for-experiments");
    drop(second);
    drop((gates[2].arrival(), first));
    world.wait(&run, 0);
    assert_eq!(
        ["0", "1", "2", "none"].map(|n| world.lines(&format!("gpu.{n}")).join("")),
        ["3", "5", "5", "[]"]
    );
}

#[test]
fn a_task_cannot_end_before_it_has_seen_its_results_and_waits_for_them_unasked() {
    let world = world();
    let gate = world.gate("gate");
    let complete = r#"call complete_project '{"rationale": "done"}'"#;
    let first =
        format!("{CALL}; {}; call finish_task; {complete}", submit("train", "read _ < gate"));
    let mut workflow = experimenter(&first, &format!("{CALL}; {complete}"));
    workflow["orchestration"]["routes"]["a"] =
        json!([{"target": "finish", "kind": "weak"}, {"target": "main", "kind": "weak"}]);
    workflow["orchestration"]["termination"]["agent"] = json!("a");
    workflow["orchestration"]["termination"]["automatic"] = json!(true);
    let run = world.start_run(&workflow);
    world.await_event(&run, "agent.deferred");
    drop(gate.arrival());
    world.wait(&run, 0);

    let outcomes = json_lines(&world, "outcomes");
    assert_eq!(column(&json!(outcomes), "ok"), json!([true, false, false, true]));
    assert!(outcomes[2]["error"]["message"].as_str().unwrap().contains("exp-1"));
    assert_eq!(world.turns(&run), ["a", "a"]);
}

#[test]
fn a_request_id_names_one_experiment_and_what_cannot_run_is_refused() {
    let world = world();
    world.gate("never");
    let asking = |more: &str| {
        format!(r#"call experiment_submit '{{"request_id": "x", "command": ["true"], {more}}}'"#)
    };
    let calls = [
        CALL.into(),
        submit("held", "echo begun; read _ < never"),
        submit("held", "echo begun; read _ < never"),
        submit("held", "true"),
        asking(r#""resources": {"gpus": 3}"#),
        asking(r#""resources": {"partition": "big"}"#),
        asking(r#""backend": "slurm""#),
        r#"call sii_defer_task '{"experiment_ids": ["exp-9"]}'"#.into(),
        r#"call experiment_cancel '{"experiment_id": "exp-1"}'"#.into(),
    ];
    let run = world.start_run(&experimenter(&calls.join("\n"), "false"));
    world.wait(&run, 0);

    let outcomes = json_lines(&world, "outcomes");
    let told = outcomes.iter().map(|it| {
        [&it["output"]["state"], &it["output"]["experiment_id"], &it["error"]["code"]]
            .into_iter()
            .find_map(|it| it.as_str())
            .unwrap()
    });
    assert_eq!(
        Vec::from_iter(told).join(" "),
        "exp-1 exp-1 conflict validation_failed permission_denied unsupported not_found cancelled"
    );
    assert_eq!(world.turns(&run), ["a", "main"]);
}

#[test]
fn a_message_to_main_leaves_the_wait_as_it_is() {
    let world = world();
    let gate = world.gate("gate");
    let mut workflow =
        experimenter(&format!("{CALL}; {}", submit("train", "read _ < gate")), "true");
    workflow["agents"]["main"]["command"] =
        json!(["sh", "-c", format!("grep -q user-during-experiment || {COMPLETE}")]);
    let run = world.start_run(&workflow);
    world.await_event(&run, "agent.deferred");
    world.json(&["send", &run, "How is it going?"]);
    world.await_output(&["events", &run, "--follow"], "Turn 2 completed");
    drop(gate.arrival());
    world.wait(&run, 0);

    assert_eq!(world.turns(&run), ["a", "main", "a", "main"]);
    assert_eq!(inboxes(&world)[1]["experiments"][0]["state"], "succeeded");
}

#[test]
fn a_job_is_confined_like_its_agent_and_is_lost_with_its_keeper() {
    let world = world();
    let gate = world.gate("gate");
    let script = r#"touch ../outside; echo "[$SAR_TOKEN]" > token; echo '{"loss": NaN, "lr": 1e-05}' > metrics.json; echo $PPID > keeper; read _ < gate"#;
    let run = run_jobs(&world, &[job("spy", script)]);
    let _held = gate.arrival();
    Process::of(world.lines("keeper")[0].parse().unwrap()).unwrap().kill();
    world.wait(&run, 0);

    let result = &inboxes(&world)[1]["experiments"][0];
    assert_eq!(
        (&result["state"], &result["metrics"]["lr"]),
        (&json!("lost"), &json!(1e-5)),
        "{result}"
    );
    assert_eq!((world.path("outside").exists(), world.lines("token")), (false, vec!["[]".into()]));
    assert_eq!(world.children().len(), 0);
}

#[test]
fn a_job_that_no_task_needs_ends_with_the_run_and_each_has_its_commit() {
    let world = world();
    let request = json!({"request_id": "board", "command": ["tail", "-f", "/dev/null"], "required_for_task": false});
    let first = format!(
        r#"sarctl call deliver '{{"message": "Add it"}}'; sarctl call experiment_submit '{request}'"#
    );
    let mut workflow = experimenter(&first, "false");
    workflow["git"] = json!({"enabled": true});
    let run = world.start_run(&workflow);
    let status = world.wait(&run, 0);

    let experiment = &world.json(&["experiments", &run])[0];
    assert_eq!(
        (&experiment["state"], &experiment["has_uncommitted_changes"]),
        (&json!("cancelled"), &json!(false))
    );
    assert_eq!(experiment["commit"], world.json(&["prs", &run])[0]["headSha"]);
    assert_eq!((world.children().len(), &status["turns"]), (0, &json!(2)));
}

#[test]
fn a_placement_needs_a_daemon_with_a_cluster() {
    let world = world();
    let mut workflow = experimenter("true", "true");
    workflow["agents"]["a"]["placement"] = json!({"cpus": 2});
    fs::write(world.path("flow/workflow.json"), workflow.to_string()).unwrap();
    world.sarctl(&["run", "flow", "-r", "x"]).exits(2).says("--cluster-listen");
}

#[test]
fn jobs_that_take_turns_never_get_each_others_metrics() {
    let mut world = world();
    world.set_env("SAR_JOB_CPUS", "1");
    let gate = world.gate("gate");
    let seeded = r#"echo '{"seed": 123456789012345678901234567890, "acc": 1}' > $SAR_EXPERIMENT_DIR/metrics.json"#;
    let jobs = [
        job("shared", r#"read _ < gate; echo '{"acc": 9}' > metrics.json"#),
        job("none", "exit 1"),
        job("own", seeded),
    ];
    let run = run_jobs(&world, &jobs);
    world.await_event(&run, "agent.deferred");
    drop(gate.arrival());
    world.wait(&run, 0);

    assert_eq!(
        column(&column(&world.json(&["experiments", &run]), "metrics"), "acc"),
        json!([null, null, 1])
    );
}

#[test]
fn the_time_limit_holds_while_sard_is_away() {
    let mut world = world();
    world.start_daemon();
    let (gate, mut hangs) =
        (world.gate("gate"), job("hangs", "echo $PPID > keeper; read _ < gate"));
    hangs["resources"] = json!({"timeout_seconds": 3});
    let run = run_jobs(&world, &[hangs]);
    let _held = gate.arrival();
    let keeper = Process::of(world.lines("keeper")[0].parse().unwrap()).unwrap();
    world.kill_daemon();
    keeper.await_exit();
    let seen_dead = json!(sar_protocols::Timestamp::now());
    world.start_daemon();
    world.wait(&run, 0);

    let result = &world.json(&["experiments", &run])[0];
    assert!(
        result["state"] == "timed_out"
            && result["ended_at"].as_u64().unwrap() <= seen_dead.as_u64().unwrap(),
        "{result}"
    );
}
