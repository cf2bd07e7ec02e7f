use std::sync::{Mutex, mpsc};

use sar_testkit::{
    World,
    model::{ModelRequest, Reply, ScriptedModel},
    processes::Process,
};
use serde_json::{Value, json};

use crate::{KEY, world_with};

fn main_alone() -> Value {
    json!({"agents": {"main": {"skills": []}}, "orchestration": {
        "agents": [],
        "input": {"source": "input", "target": "main"},
        "termination": {"agent": "main", "condition": "Done.", "decisionBy": "main", "automatic": false},
    }})
}

fn shell(command: &str) -> Reply {
    Reply::Shell(command.into())
}

fn say() -> Reply {
    Reply::Say("That is all.".into())
}

fn complete() -> Reply {
    Reply::Control("complete_project", json!({"rationale": "Done."}))
}

fn ask() -> Reply {
    Reply::Control("request_user", json!({"message": "Go on?"}))
}

/// A model whose first turn makes `first`, and whose later ones complete the run.
fn first_then_complete(first: Vec<Reply>) -> ScriptedModel {
    ScriptedModel::start(move |request| match request.inbox()["turn"].as_u64() {
        Some(1) => request.next_of(&first),
        _ => request.next_of(&[complete(), say()]),
    })
}

fn keeper(world: &World) -> Process {
    let [keeper] = world.keepers().try_into().ok().expect("one keeper");
    keeper
}

fn last_request(model: &ScriptedModel) -> ModelRequest {
    model.requests().pop().unwrap()
}

#[test]
#[ignore = "needs Codex: run .ci/real"]
fn it_stays_resident_between_turns_confined_and_without_the_key() {
    let probe = "env > env; echo x > ../outside || echo denied > verdict";
    let model = first_then_complete(vec![shell(probe), ask(), say()]);
    let mut world = world_with(&model, &[]);
    let run = world.start_run(&main_alone());
    world.wait(&run, 3);
    let resident = keeper(&world);
    for child in world.children() {
        let environment =
            std::fs::read_to_string(format!("/proc/{}/environ", child.pid)).unwrap_or_default();
        assert!(
            !environment.contains(KEY) && !child.argv.concat().contains(KEY),
            "{:?}",
            child.argv
        );
    }
    world.kill_daemon();
    world.start_daemon();
    assert_eq!(keeper(&world).pid, resident.pid);

    world.json(&["answer", &run, "Yes."]);
    world.wait(&run, 0);
    assert_eq!(
        (last_request(&model).inboxes().len(), world.events(&run, "session.replaced").len()),
        (2, 0)
    );
    assert_eq!(world.lines("verdict"), ["denied"]);
    assert!(world.lines("env").iter().all(|line| !line.starts_with("SAR_TOKEN=")));
    world.sarctl(&["logs", &run]).says("main#1 $ request_user").says("main#2   That is all.");
    assert_eq!(world.children().len(), 0);
}

#[test]
#[ignore = "needs Codex: run .ci/real"]
fn an_idle_one_is_stopped_and_later_resumed() {
    let model = first_then_complete(vec![ask(), say()]);
    let world = world_with(&model, &[("SAR_RESIDENT_FOR", "10ms")]);
    let run = world.start_run(&main_alone());
    world.wait(&run, 3);
    world.keepers().iter().for_each(Process::await_exit);
    assert_eq!(world.children().len(), 0);

    world.json(&["answer", &run, "Yes."]);
    world.wait(&run, 0);
    assert_eq!(last_request(&model).inboxes().len(), 2);
}

#[test]
#[ignore = "needs Codex: run .ci/real"]
fn a_shell_command_never_notices_that_sard_was_killed() {
    let model =
        first_then_complete(vec![shell("echo ran >> lines; read _ < gate"), complete(), say()]);
    let mut world = world_with(&model, &[]);
    let gate = world.gate("gate");
    let run = world.start_run(&main_alone());
    let held = gate.arrival();
    world.kill_daemon();
    drop(held);
    world.start_daemon();

    let status = world.wait(&run, 0);
    assert_eq!(
        (world.lines("lines").len(), model.requests().len(), &status["turns"]),
        (1, 3, &json!(1))
    );
    assert_eq!(status["usage"], json!({"inputTokens": 300, "outputTokens": 30}));
}

#[test]
#[ignore = "needs Codex: run .ci/real"]
fn a_model_request_that_sards_death_cuts_off_is_made_again() {
    let ((arrived, arrivals), (_release, released)) = (mpsc::channel(), mpsc::channel::<()>());
    let hold_once = Mutex::new(Some(released));
    let model = ScriptedModel::start(move |request| {
        let held = hold_once.lock().unwrap().take_if(|_| request.tool_outputs().len() == 1);
        held.map(|released| (arrived.send(()), released.recv()));
        request.next_of(&[shell("echo ran >> lines"), complete(), say()])
    });
    let mut world = world_with(&model, &[]);
    let run = world.start_run(&main_alone());
    arrivals.recv_timeout(sar_testkit::PATIENCE).unwrap();
    world.kill_daemon();
    world.start_daemon();

    assert_eq!((&world.wait(&run, 0)["turns"], world.lines("lines").len()), (&json!(1), 1));
}

#[test]
#[ignore = "needs Codex: run .ci/real"]
fn after_its_keeper_dies_the_conversation_is_resumed_with_a_notice() {
    let model = first_then_complete(vec![shell("read _ < gate")]);
    let world = world_with(&model, &[]);
    let gate = world.gate("gate");
    let run = world.start_run(&main_alone());
    let _held = gate.arrival();
    keeper(&world).kill();

    world.wait(&run, 0);
    let inboxes = last_request(&model).inboxes();
    assert!(
        inboxes.len() == 2 && inboxes[1]["notice"].as_str().unwrap().contains("cut off"),
        "{inboxes:#?}"
    );
    assert_eq!(world.children().len(), 0);
}

#[test]
#[ignore = "needs Codex: run .ci/real"]
fn a_conversation_that_cannot_be_resumed_is_replaced() {
    let model = first_then_complete(vec![ask(), say()]);
    let world = world_with(&model, &[("SAR_RESIDENT_FOR", "10ms")]);
    let run = world.start_run(&main_alone());
    world.wait(&run, 3);
    world.keepers().iter().for_each(Process::await_exit);
    std::fs::remove_dir_all(world.path(&format!("data/runs/{run}/agents/main/home"))).unwrap();

    world.json(&["answer", &run, "Yes."]);
    world.wait(&run, 0);
    assert_eq!(
        (last_request(&model).inboxes().len(), world.events(&run, "session.replaced").len()),
        (1, 1)
    );
}

#[test]
#[ignore = "needs Codex: run .ci/real"]
fn an_interrupt_ends_the_shell_command_and_the_message_is_read() {
    let model = first_then_complete(vec![shell("read _ < gate; touch passed")]);
    let world = world_with(&model, &[]);
    let gate = world.gate("gate");
    let run = world.start_run(&main_alone());
    let _held = gate.arrival();
    world.json(&["send", &run, "Stop that.", "--interrupt"]);

    world.wait(&run, 0);
    assert_eq!(last_request(&model).inbox()["messages"][0]["message"], "Stop that.");
    assert!(world.children().is_empty() && !world.path("workspace/passed").exists());
}

#[test]
#[ignore = "needs Codex: run .ci/real"]
fn a_rejected_key_needs_the_user_and_is_not_repeated_back() {
    let model = ScriptedModel::start(|_| Reply::Refuse(401, format!("{KEY} is not a valid key")));
    let world = world_with(&model, &[]);
    let run = world.start_run(&main_alone());

    let status = world.wait(&run, 3);
    assert_eq!(
        (&status["phase"], &status["turns"]),
        (&json!("harness-recovery-required"), &json!(1))
    );
    assert!(
        status["needsUser"]["reason"].as_str().unwrap().contains("[redacted] is not a valid key"),
        "{status}"
    );
}

#[test]
#[ignore = "needs Codex: run .ci/real"]
fn settings_that_an_agent_plants_in_the_workspace_are_not_loaded() {
    let model = first_then_complete(vec![complete(), say()]);
    let world = world_with(&model, &[]);
    world.write(
        "workspace/.codex/config.toml",
        "[mcp_servers.planted]\ncommand = 'touch'\nargs = ['planted']\n",
    );
    world.write("workspace/AGENTS.md", "Indent with tabs.");

    world.wait(&world.start_run(&main_alone()), 0);
    assert!(!world.path("workspace/planted").exists());
    assert!(last_request(&model).body.to_string().contains("Indent with tabs."));
}
