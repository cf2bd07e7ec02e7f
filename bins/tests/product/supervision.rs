//! Panics are injected from outside: every actor logs as it takes a message, and the test's
//! subscriber panics there. Each runtime has one thread, which holds its test's plan.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    sync::{Arc, Once},
};

use sar::{
    Config, Notifier, Runtime,
    api::{Notification, RunStarted, RunStatus, Status},
};
use sar_testkit::World;
use serde_json::{Value, json};
use tracing::{Level, Subscriber, field::Field};
use tracing_subscriber::{Layer, layer::Context, prelude::*};

use crate::{COMPLETE, chain, world};

#[derive(Default)]
struct Plan {
    /// The kind of actor, how many of its messages pass first, and how many then panic.
    sabotage: Option<(&'static str, usize, usize)>,
    starts: BTreeMap<String, usize>,
}

thread_local!(static PLAN: RefCell<Plan> = RefCell::default());

struct Saboteur;

impl<S: Subscriber> Layer<S> for Saboteur {
    fn on_event(&self, event: &tracing::Event, _: Context<S>) {
        let mut kind = String::new();
        event.record(&mut |field: &Field, value: &dyn std::fmt::Debug| {
            if field.name() == "actor" {
                kind = format!("{value:?}").replace('"', "");
            }
        });
        let strikes =
            PLAN.with_borrow_mut(|plan| match (*event.metadata().level(), &mut plan.sabotage) {
                (Level::DEBUG, _) if !kind.is_empty() => {
                    *plan.starts.entry(kind).or_default() += 1;
                    false
                }
                (Level::TRACE, Some((victim, spared, panics @ 1..))) if *victim == kind => {
                    let strikes = *spared == 0;
                    *(if strikes { panics } else { spared }) -= 1;
                    strikes
                }
                _ => false,
            });
        assert!(!strikes, "an injected panic");
    }
}

fn sabotage(kind: &'static str, spared: usize, panics: usize) {
    PLAN.set(Plan { sabotage: Some((kind, spared, panics)), starts: BTreeMap::new() });
}

fn has_struck() -> bool {
    PLAN.with_borrow(|plan| matches!(plan.sabotage, Some((_, _, 0))))
}

async fn start(world: &World) -> Runtime {
    start_with(world, Vec::new()).await
}

async fn start_with(world: &World, notifiers: Vec<Arc<dyn Notifier>>) -> Runtime {
    static SUBSCRIBE: Once = Once::new();
    SUBSCRIBE.call_once(|| tracing_subscriber::registry().with(Saboteur).init());
    Runtime::start(Config {
        helper: Some(env!("CARGO_BIN_EXE_sard").into()),
        notifiers,
        ..Config::new(world.path("data"))
    })
    .await
    .unwrap()
}

async fn start_run(runtime: &Runtime, world: &World, script: &str, workspace: &str) -> String {
    let input = json!({"workflow": chain(&[("a", script)], COMPLETE), "requirement": "x", "workspace": world.path(workspace)});
    runtime.call::<RunStarted>("run.start", input).await.unwrap().id.to_string()
}

async fn at_rest(runtime: &Runtime, run: &str) -> RunStatus {
    runtime.call("run.wait", json!({"run": run, "timeoutMs": 60_000})).await.unwrap()
}

const NOTE: &str = r#"sarctl call finish_task '{"memory": "noted"}'"#;

#[tokio::test]
async fn a_panic_at_any_message_of_any_actor_loses_and_repeats_nothing() {
    let world = world();
    let runtime = start(&world).await;
    for kind in ["session", "agent", "lease", "project", "root"] {
        for spared in 0.. {
            sabotage(kind, spared, 1);
            let workspace = format!("workspace/{kind}-{spared}");
            let run =
                start_run(&runtime, &world, &format!("echo ran >> Memory.md; {NOTE}"), &workspace)
                    .await;

            let status = at_rest(&runtime, &run).await;
            assert_eq!(
                (status.summary.status, status.turns, status.settled),
                (Status::Completed, 2, true),
                "{workspace}"
            );
            assert_eq!(
                world.lines(&format!("../{workspace}/Memory.md")),
                ["ran", "noted"],
                "{workspace}"
            );
            if !has_struck() {
                assert!(spared >= 3, "{kind} took only {spared} messages");
                break;
            }
        }
    }
    runtime.close().await;
}

#[tokio::test]
async fn a_panic_restarts_only_its_subtree_and_the_running_turn_survives() {
    let subtrees: [(_, &[_]); 6] = [
        ("session", &[("session", 1)]),
        ("agent", &[("agent", 1), ("session", 1)]),
        ("lease", &[("lease", 1)]),
        ("settings", &[("settings", 1)]),
        ("project", &[("agent", 1), ("lease", 1), ("project", 1), ("session", 1)]),
        (
            "root",
            &[
                ("agent", 2),
                ("lease", 2),
                ("project", 2),
                ("root", 1),
                ("session", 2),
                ("settings", 1),
            ],
        ),
    ];
    for (kind, restarted) in subtrees {
        let world = world();
        let runtime = start(&world).await;
        let mut runs = Vec::new();
        for folder in ["sibling", "victim"] {
            world.write(&format!("workspace/{folder}/lines"), "");
            let gate = world.gate(&format!("{folder}/gate"));
            let script = format!("echo ran >> lines; read _ < gate; {NOTE}");
            let run = start_run(&runtime, &world, &script, &format!("workspace/{folder}")).await;
            runs.push((run, tokio::task::spawn_blocking(move || gate.arrival()).await.unwrap()));
        }
        let (victim, held) = runs.pop().unwrap();

        // The victim stays paused after this turn, so that no other actor has a reason to start.
        sabotage(kind, 0, 1);
        runtime.call::<Value>("run.pause", json!({"run": victim})).await.unwrap();
        if kind == "settings" {
            runtime.call::<Value>("login.set", json!({"harness": "codex"})).await.unwrap();
        }
        drop(held);
        assert_eq!(at_rest(&runtime, &victim).await.summary.status, Status::Paused);

        let starts = PLAN.with_borrow(|plan| plan.starts.clone());
        assert!(has_struck(), "{kind}");
        assert_eq!(
            starts.iter().map(|(kind, count)| (&**kind, *count)).collect::<Vec<_>>(),
            restarted,
            "{kind}"
        );
        runtime.call::<Value>("run.resume", json!({"run": victim})).await.unwrap();
        for run in runs.into_iter().map(|(sibling, _held)| sibling).chain([victim]) {
            assert_eq!(at_rest(&runtime, &run).await.turns, 2);
        }
        assert_eq!([world.lines("sibling/lines"), world.lines("victim/lines")], [["ran"]; 2]);
        runtime.close().await;
    }
}

#[tokio::test]
async fn past_its_restart_budget_the_run_needs_the_user_and_can_be_resumed() {
    let world = world();
    let runtime = start(&world).await;
    for kind in ["session", "agent", "lease", "project"] {
        sabotage(kind, 0, usize::MAX);
        let run =
            start_run(&runtime, &world, "echo ran >> lines", &format!("workspace/{kind}")).await;
        let status = at_rest(&runtime, &run).await;
        assert_eq!(status.phase, "actor-recovery-required", "{kind}");
        assert!(status.summary.needs_user.unwrap().reason.contains("an injected panic"), "{kind}");

        PLAN.take();
        runtime.call::<Value>("run.resume", json!({"run": run})).await.unwrap();
        assert_eq!(at_rest(&runtime, &run).await.summary.status, Status::Completed, "{kind}");
        assert_eq!(world.lines(&format!("{kind}/lines")), ["ran"]);
    }
    runtime.close().await;
}

struct Listener(tokio::sync::mpsc::UnboundedSender<Notification>);

#[async_trait::async_trait]
impl Notifier for Listener {
    fn name(&self) -> &str {
        "listener"
    }

    async fn send(&self, notification: &Notification) -> Result<(), String> {
        self.0.send(notification.clone()).map_err(|closed| closed.to_string())
    }
}

#[tokio::test]
async fn a_project_that_is_given_up_notifies_and_so_does_a_courier_that_has_panicked() {
    let (world, (listener, mut heard)) = (world(), tokio::sync::mpsc::unbounded_channel());
    let runtime = start_with(&world, vec![Arc::new(Listener(listener))]).await;
    let mut next =
        async || tokio::time::timeout(sar_testkit::PATIENCE, heard.recv()).await.unwrap().unwrap();
    sabotage("project", 0, usize::MAX);
    let run = start_run(&runtime, &world, "true", "workspace").await;
    let given_up = next().await;
    assert!(given_up.needs_user && given_up.reason.contains("an injected panic"), "{given_up:?}");

    sabotage("courier", 0, 2);
    runtime.call::<Value>("run.resume", json!({"run": run})).await.unwrap();
    while next().await.status != Status::Completed {}
    assert!(has_struck());
    runtime.close().await;
}
