use sar_testkit::{
    World,
    experiments::{experimenter, job},
    model::{Reply, ScriptedModel},
    processes::Process,
};
use serde_json::{Value, json};

use super::each;
use crate::{
    COMPLETE,
    budgets::{ASK, world_with},
    chain, world,
};

/// What the run's one recovery event lists as adopted, resumed and lost.
fn recovered(world: &World, run: &str) -> [Vec<String>; 3] {
    world.await_event(run, "project.recovered");
    let [event]: [Value; 1] = world.events(run, "project.recovered").try_into().unwrap();
    ["adopted", "resumed", "lost"].map(|fate| each(&event["data"][fate], "kind"))
}

/// Kills sard during a turn, an experiment and a model request. Returns what the event said, how
/// often the turn was attempted, and how the experiment ended.
fn crash(kills_keepers: bool) -> ([Vec<String>; 3], usize, Value) {
    let model = ScriptedModel::start(|_| Reply::Stall("Well".into()));
    let mut world = world_with(&model);
    let gates = ["turn", "job"].map(|name| world.gate(name));
    let submit = format!("sarctl call experiment_submit '{}'", job("one", "read _ < job"));
    let workflow = experimenter(&format!("{submit}; {ASK} & read _ < turn"), "true");
    let run = world.start_run_with(&workflow, &["--bind", "a=g"]);
    let held = gates.each_ref().map(|gate| gate.arrival());
    world.await_event(&run, "model.request.started");

    world.kill_daemon();
    world.keepers().iter().filter(|_| kills_keepers).for_each(Process::kill);
    world.start_daemon();
    let said = recovered(&world, &run);
    // An orphan that passed its gate would end before it is swept.
    let _held = kills_keepers.then_some(held);
    world.wait(&run, 0);
    let failures = world.events(&run, "invocation.failed").len();
    (said, failures + 1, world.json(&["experiments", &run])[0]["state"].take())
}

#[test]
fn after_sard_alone_is_killed_the_turn_and_the_job_are_adopted_and_the_request_is_lost() {
    let (said, attempts, job) = crash(false);
    assert_eq!(said, [&["turn", "experiment"][..], &[], &["request"]]);
    assert_eq!((attempts, job), (1, json!("succeeded")));
}

#[test]
fn after_a_reboot_the_turn_is_resumed_and_the_job_is_lost() {
    let (said, attempts, job) = crash(true);
    assert_eq!(said, [&[][..], &["turn"], &["experiment", "request"]]);
    assert_eq!((attempts, job), (2, json!("lost")));
}

#[test]
fn a_turn_that_ended_meanwhile_is_adopted_and_a_run_without_open_work_has_no_event() {
    let mut world = world();
    world.start_daemon();
    let idle = super::start_apart(&world, &chain(&[], super::ASK_USER), &[]);
    world.wait(&idle, 3);
    let gate = world.gate("gate");
    let run = world.start_run(&chain(&[("a", "read _ < gate")], COMPLETE));
    let (held, keepers) = (gate.arrival(), world.keepers());
    world.kill_daemon();
    drop(held);
    keepers.iter().for_each(Process::await_exit);

    world.start_daemon();
    assert_eq!(recovered(&world, &run), [&["turn"][..], &[], &[]]);
    world.sarctl(&["--json", "events", &run]).says("it ended meanwhile");
    assert_eq!(world.events(&idle, "project.recovered").len(), 0);
}
