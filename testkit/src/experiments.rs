//! The promises that every backend of experiments must keep.

use serde_json::{Value, json};

use crate::{World, graphs::graph};

/// One test for each promise. `$lab` gives a [`World`] whose default backend is under test, and
/// whatever must live as long.
#[macro_export]
macro_rules! backend_suite {
    ($lab:expr $(, #[$attribute:meta])*) => {
        $crate::backend_suite!(@each [$(#[$attribute])*] $lab;
            one_wake_tells_how_each_job_has_ended
            each_job_runs_once_and_wakes_once_wherever_sard_is_killed
            cancelling_a_run_ends_its_jobs_unless_it_is_told_to_keep_them
        );
    };
    (@each $attributes:tt $lab:expr; $($name:ident)*) => {
        $($crate::backend_suite!(@one $attributes $lab; $name);)*
    };
    (@one [$($attribute:tt)*] $lab:expr; $name:ident) => {
        #[test]
        $($attribute)*
        fn $name() {
            let (_cluster, world) = $lab;
            $crate::experiments::$name(world);
        }
    };
}

/// The Worker `a` runs `first` in its first turn, and `later` in the others. Its Inboxes go to `inboxes`.
pub fn experimenter(first: &str, later: &str) -> Value {
    let script = format!(
        r#"inbox=$(cat); printf '%s\n' "$inbox" >> inboxes
        case $inbox in *'"attempt":1,'*) {first};; *) {later};; esac"#
    );
    let mut workflow = graph(&["a => main"], "main");
    workflow["agents"] = json!({
        "a": {"command": ["sh", "-c", script], "experimentMcp": true, "permission": "compute"},
        "main": {"command": ["sarctl", "call", "complete_project", r#"{"rationale": "done"}"#]},
    });
    workflow
}

pub fn job(request_id: &str, script: &str) -> Value {
    json!({"request_id": request_id, "command": ["sh", "-c", script]})
}

/// Starts a run whose Worker submits the jobs, and waits for all of them.
pub fn run_jobs(world: &World, jobs: &[Value]) -> String {
    let ids = Vec::from_iter((1..=jobs.len()).map(|n| format!("exp-{n}")));
    let batches = jobs.chunks(100).map(|batch| format!("{}\n", json!({"experiments": batch})));
    world.write("workspace/batches", batches.collect::<String>());
    world.write(
        "workspace/defer",
        json!({"experiment_ids": ids, "context": "Compare them."}).to_string(),
    );
    let first = r#"while read -r batch; do sarctl call experiment_submit_batch "$batch"; done < batches
        sarctl call experiment_defer "$(cat defer)""#;
    world.start_run(&experimenter(first, "true"))
}

pub fn inboxes(world: &World) -> Vec<Value> {
    world.lines("inboxes").iter().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// One key of each experiment in a list.
pub fn column(experiments: &Value, key: &str) -> Value {
    experiments.as_array().unwrap().iter().map(|experiment| experiment[key].clone()).collect()
}

pub fn one_wake_tells_how_each_job_has_ended(world: World) {
    let text = "it's $HOME `x` \"一\"\n; *";
    let mut learner = job(
        "learns",
        r#"printf %s "$0" > argument; echo out; echo err >&2; echo '{"loss": 0.25}' > $SAR_EXPERIMENT_DIR/metrics.json"#,
    );
    learner["command"].as_array_mut().unwrap().push(json!(text));
    let mut hangs = job("hangs", "read _ < never");
    hangs["resources"] = json!({"timeout_seconds": 1});
    world.gate("never");
    let absent = json!({"request_id": "absent", "command": ["./absent"]});
    let run = run_jobs(
        &world,
        &[learner, job("fails", "exit 7"), job("dies", "kill -9 $$"), hangs, absent],
    );
    world.wait(&run, 0);

    let [_, woken] = &inboxes(&world)[..] else { panic!("not woken once") };
    let results = &woken["experiments"];
    assert_eq!(
        column(results, "state"),
        json!(["succeeded", "failed", "killed", "timed_out", "failed"]),
        "{results:#}"
    );
    assert_eq!([&results[0]["exit_code"], &results[1]["exit_code"]], [0, 7]);
    assert_eq!(
        (&results[0]["metrics"], &woken["context"]),
        (&json!({"loss": 0.25}), &json!("Compare them."))
    );
    assert!(results[0]["log_tail"].as_str().unwrap().contains("out\nerr\n"));
    assert_eq!(world.lines("argument").join("\n"), text);
    assert_eq!(column(&world.json(&["experiments", &run]), "state"), column(results, "state"));
    world.sarctl(&["experiments", &run, "--log", "exp-1"]).exits(0).says("out\nerr\n");
}

pub fn each_job_runs_once_and_wakes_once_wherever_sard_is_killed(mut world: World) {
    world.start_daemon();
    let gate = world.gate("gate");
    let mut jobs =
        vec![job("held", "echo held >> ran; read _ < gate; echo $$ > pid; read _ < gate; exit 3")];
    jobs.extend((0..5).map(|n| job(&n.to_string(), &format!("echo {n} >> ran"))));
    let run = run_jobs(&world, &jobs);
    let restart = |world: &mut World| {
        world.kill_daemon();
        world.start_daemon();
    };
    // Right after each intent, which is before or during its submission, and then as jobs start and end.
    let intents = (1..=jobs.len()).map(|n| format!("exp-{n} for "));
    for moment in intents
        .chain(["experiment.started", "agent.deferred", "experiment.ended"].map(String::from))
    {
        world.await_output(&["events", &run, "--follow"], &moment);
        restart(&mut world);
    }
    drop(gate.arrival());
    let held = gate.arrival();
    let ending = crate::processes::Process::of(world.lines("pid")[0].parse().unwrap()).unwrap();
    world.kill_daemon();
    drop(held);
    ending.await_exit();
    world.start_daemon();
    world.await_event(&run, "agent.woken");
    restart(&mut world);
    world.wait(&run, 0);

    let mut ran = world.lines("ran");
    ran.sort();
    assert_eq!(ran, ["0", "1", "2", "3", "4", "held"]);
    let [_, woken] = &inboxes(&world)[..] else { panic!("not woken once") };
    assert_eq!(column(&woken["experiments"], "exit_code"), json!([3, 0, 0, 0, 0, 0]));
}

pub fn cancelling_a_run_ends_its_jobs_unless_it_is_told_to_keep_them(world: World) {
    let gate = world.gate("gate");
    let start = || {
        let run = run_jobs(&world, &[job("held", "echo $$ > pid; read _ < gate")]);
        let held = gate.arrival();
        (run, held, crate::processes::Process::of(world.lines("pid")[0].parse().unwrap()).unwrap())
    };
    let (run, _held, process) = start();
    world.json(&["cancel", &run]);
    world.wait(&run, 4);
    process.await_exit();
    assert_eq!(world.json(&["experiments", &run])[0]["state"], "cancelled");

    let (run, held, _) = start();
    world.json(&["cancel", &run, "--keep-jobs"]);
    world.wait(&run, 4);
    drop(held);
    let ended = world.json(&["call", "run.status", &json!({"run": run}).to_string()]);
    let mut after = ended["output"]["seq"].as_u64().unwrap();
    while world.json(&["experiments", &run])[0]["ended_at"].is_null() {
        let read = json!({"run": run, "after": after, "waitMs": 60_000}).to_string();
        let page = world.json(&["call", "run.events", &read]);
        after =
            page["output"]["events"].as_array().unwrap().last().expect("the job has no end")["seq"]
                .as_u64()
                .unwrap();
    }
    assert_eq!(world.json(&["experiments", &run])[0]["state"], "succeeded");
}
