//! Whole runs with experiments and placed Agents, on the real Slurm and Ray and the Inspire stand-in.

use std::{env, fs, os::unix::fs::PermissionsExt};

use sar_testkit::{
    World,
    clusters::{InspireStandIn, Ray, Slurm, free_port},
    experiments::{experimenter, inboxes, job, run_jobs},
    graphs::graph,
    model::{Reply, ScriptedModel},
    processes::Process,
};
use serde_json::json;

use crate::{Subject, complete, say, shell, world};

fn world_with(variables: Vec<(String, String)>) -> World {
    let mut world = world();
    variables.iter().for_each(|(name, value)| world.set_env(name, value));
    world
}

fn on_slurm() -> (Slurm, World) {
    let slurm = Slurm::start();
    let mut world = world_with(slurm.variables());
    world.set_env("SAR_CLUSTER_LISTEN", format!("127.0.0.1:{}", free_port()));
    (slurm, world)
}

mod slurm {
    sar_testkit::backend_suite!(super::on_slurm(), #[ignore = "needs Slurm: run .ci/real"]);
}

mod ray {
    fn lab() -> (super::Ray, super::World) {
        let ray = super::Ray::start();
        let world = super::world_with(ray.variables());
        (ray, world)
    }

    sar_testkit::backend_suite!(lab(), #[ignore = "needs Ray: run .ci/real"]);
}

mod inspire {
    pub fn lab() -> (super::InspireStandIn, super::World) {
        let inspire = super::InspireStandIn::start();
        let world = super::world_with(inspire.variables());
        (inspire, world)
    }

    sar_testkit::backend_suite!(lab(), #[ignore = "needs the inspire program: run .ci/real"]);
}

#[test]
#[ignore = "needs the inspire program: run .ci/real"]
fn the_sii_tools_register_defer_and_read() {
    let (inspire, world) = inspire::lab();
    let workspace =
        inspire.variables().into_iter().find(|it| it.0 == "SAR_INSPIRE_WORKSPACE").unwrap().1;
    let name = inspire.start_foreign("echo trained");
    let register = json!({"request_id": "r", "kind": "job", "name": name, "workspace": workspace});
    let status = json!({"args": ["job", "status", name, "--workspace", workspace]});
    let first = format!(
        r#"sarctl call sii_register_experiment '{register}'; sarctl call sii_defer_task '{{"experiment_ids": ["exp-1"], "context": "Mind this."}}'"#
    );
    let later = format!(
        "for tool in sii_get_task_context sii_read_knowledge; do sarctl call $tool; done > read; sarctl call sii_command '{status}' >> read"
    );
    world.wait(&world.start_run(&experimenter(&first, &later)), 0);

    let (result, read) = (&inboxes(&world)[1]["experiments"][0], world.lines("read"));
    assert!(
        result["state"] == "succeeded" && result["log_tail"].to_string().contains("trained"),
        "{result}"
    );
    assert!(
        read[0].contains("Mind this.") && read[1].contains("sii_") && read[2].contains("SUCCEEDED"),
        "{read:?}"
    );
}

#[test]
#[ignore = "needs Slurm: run .ci/real"]
fn a_job_whose_submission_sard_did_not_survive_and_that_slurm_has_forgotten_has_its_exit_code() {
    let (slurm, mut world) = on_slurm();
    let (gate, path) = (world.gate("sbatch"), env::var("PATH").unwrap());
    let stop = format!(
        "case $* in *test-only*) ;; *) read _ < {};; esac",
        world.path("workspace/sbatch").display()
    );
    world.write("bin/sbatch", format!("#!/bin/sh\n{stop}\nPATH='{path}' sbatch \"$@\" > /dev/null\ncode=$?\n{stop}\nexit $code"));
    fs::set_permissions(world.path("bin/sbatch"), fs::Permissions::from_mode(0o755)).unwrap();
    world.set_env("PATH", format!("{}:{path}", world.path("bin").display()));
    world.start_daemon();
    let ran = world.gate("ran");
    let run = run_jobs(&world, &[job("once", "echo $SLURM_JOB_ID >> ids; read _ < ran; exit 7")]);

    // The first sbatch outlives its daemon, so Slurm gets the job twice.
    let orphan = gate.arrival();
    world.kill_daemon();
    world.start_daemon();
    let second = gate.arrival();
    drop(orphan);
    let orphan = gate.arrival();
    drop(second);
    let second = gate.arrival();
    world.kill_daemon();
    drop((orphan, second, ran.arrival()));
    // `sbatch --test-only` uses up an id too.
    (1..=4).for_each(|id| slurm.await_forgotten(&id.to_string()));
    assert!(!slurm.run("squeue", &["--states=all"]).contains("sar-"));
    world.start_daemon();
    world.wait(&run, 0);

    let [_, woken] = &inboxes(&world)[..] else { panic!("not woken once") };
    assert_eq!((&woken["experiments"][0]["exit_code"], world.lines("ids").len()), (&json!(7), 1));
}

#[test]
#[ignore = "needs Slurm: run .ci/real"]
fn a_registered_job_is_followed_through_an_outage_and_an_impossible_one_fails_at_once() {
    let (slurm, world) = on_slurm();
    let gate = world.gate("gate");
    let name = slurm
        .start_foreign(&format!("read _ < {}; exit 5", world.path("workspace/gate").display()));
    let huge = json!({"request_id": "huge", "command": ["true"], "resources": {"cpus": 999}});
    let register = json!({"request_id": "foreign", "name": name});
    let first = format!(
        "sarctl call experiment_submit '{huge}'; sarctl call experiment_register '{register}'"
    );
    let run = world.start_run(&experimenter(&first, "true"));
    ["experiment.ended", "experiment.started"]
        .iter()
        .for_each(|kind| world.await_event(&run, kind));
    slurm.stop_controller();
    world.await_event(&run, "experiment.outage");
    world.sarctl(&["status", &run]).exits(0).says("cannot be watched");
    slurm.start_controller();
    drop(gate.arrival());
    world.wait(&run, 0);

    let results = &inboxes(&world)[1]["experiments"];
    assert_eq!(
        (&results[0]["state"], &results[1]["exit_code"]),
        (&json!("failed"), &json!(5)),
        "{results:#}"
    );
}

#[test]
#[ignore = "needs Slurm: run .ci/real"]
fn the_search_example_runs_on_slurm_by_one_setting() {
    let (_slurm, world) = on_slurm();
    let run = world.json(&["run", concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/search")]);
    let best =
        &world.json(&["experiments", run["id"].as_str().unwrap(), "--sort", "accuracy", "--desc"])
            [0];
    assert!(
        best["backend"] == "slurm" && best["metrics"]["accuracy"].as_f64() > Some(0.85),
        "{best}"
    );
}

#[test]
#[ignore = "needs Slurm and Codex: run .ci/real"]
fn placed_agents_complete_through_a_restart_and_a_cancelled_allocation_and_leave_no_job() {
    let model = ScriptedModel::start(|request| {
        let inbox = request.inbox();
        let note = shell(
            "echo main $SLURM_JOB_ID >> jobs; touch ../outside; [ -e held ] || { touch held; read _ < gate; }",
        );
        let route = Reply::Control("route_to_agent", json!({"target": "a", "assignment": "Go."}));
        request.next_of(&[
            note,
            if inbox["wake"]["reason"] == "initial" { route } else { complete() },
            say(),
        ])
    });
    let (slurm, mut world) = on_slurm();
    world.start_daemon();
    world.add_gateway("g", &model, "responses");
    let gate = world.gate("gate");
    let mut workflow = graph(&["main => a", "a => main"], "main");
    let script =
        "echo a $SLURM_JOB_ID >> jobs; echo $$ > pid; read _ < gate; sarctl call finish_task";
    workflow["agents"] = json!({"main": {"placement": {"cpus": 2}, "skills": []}, "a": {"placement": {}, "command": ["sh", "-c", script]}});
    let run = world.start_run(&workflow);

    let held = gate.arrival();
    world.kill_daemon();
    drop(held);
    world.start_daemon();
    let held = gate.arrival();
    let evicted = Process::of(world.lines("pid")[0].parse().unwrap()).unwrap();
    slurm.run("scancel", &[world.lines("jobs")[1].trim_start_matches("a ")]);
    evicted.await_exit();
    drop(held);
    let held = gate.arrival();
    world.kill_daemon();
    drop(held);
    world.start_daemon();
    world.wait(&run, 0);

    let [main, first, second, resident] = &world.lines("jobs")[..] else {
        panic!("not four turns")
    };
    assert!(
        main == resident && main != "main" && first != second,
        "{main} {first} {second} {resident}"
    );
    assert!(
        world.events(&run, "invocation.failed")[0]["message"]
            .to_string()
            .contains("the cluster ended its job")
    );
    assert_eq!(
        (slurm.active_jobs().len(), world.children().len(), world.path("outside").exists()),
        (0, 0, false)
    );
}

#[test]
#[ignore = "needs Slurm: run .ci/real"]
fn an_agent_that_waits_in_slurms_queue_can_be_cancelled() {
    let (slurm, world) = on_slurm();
    slurm.run("scontrol", &["update", "PartitionName=main", "State=DOWN"]);
    let mut workflow = experimenter("true", "true");
    workflow["agents"]["a"]["placement"] = json!({});
    let run = world.start_run(&workflow);
    world.await_output(&["logs", &run, "--follow"], "Waiting for the cluster");
    world.json(&["cancel", &run]);
    world.wait(&run, 4);
    assert_eq!((slurm.active_jobs().len(), world.lines("inboxes").len()), (0, 0));
}

#[test]
#[ignore = "needs the harnesses: run .ci/real"]
fn a_waiting_agent_has_no_process_makes_no_request_and_wakes_in_its_conversation() {
    for harness in ["codex", "claude-code"] {
        let model = ScriptedModel::start(|request| {
            let defer = Reply::Control(
                "experiment_defer",
                json!({"experiment_ids": ["exp-1"], "context": "Later."}),
            );
            request.next_of(&match request.inbox()["attempt"].as_u64() {
                Some(1) => vec![
                    Reply::Control("experiment_submit", job("train", "read _ < gate; echo 42")),
                    defer,
                    say(),
                ],
                _ => vec![say()],
            })
        });
        let world = Subject::named(harness).world(&model, &[]);
        let gate = world.gate("gate");
        let mut workflow = experimenter("", "");
        workflow["agents"]["a"] =
            json!({"harness": harness, "experimentMcp": true, "sessionPersistence": true});
        let run = world.start_run(&workflow);
        world.await_event(&run, "agent.deferred");
        let held = gate.arrival();
        world
            .keepers()
            .iter()
            .filter(|it| !it.argv[1].contains("job-keepers"))
            .for_each(Process::await_exit);
        assert_eq!(
            (world.children().len(), model.requests().len()),
            (2, 3),
            "the job and its keeper"
        );
        drop(held);
        world.wait(&run, 0);

        let [.., woken] = &model.requests()[..] else { unreachable!() };
        assert_eq!((model.requests().len(), woken.inboxes().len()), (4, 2));
        assert_eq!(woken.inbox()["experiments"][0]["log_tail"], "42\n");
    }
}
