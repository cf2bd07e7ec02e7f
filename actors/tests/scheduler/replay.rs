//! Generated graphs and commands, through the real journal.

use std::{sync::Arc, time::Duration};

use proptest::{prelude::*, sample::Index, test_runner::RngSeed};
use sar_actors::{
    project::{Action, Command, Findings, Halt, HaltKind, Run, begin},
    session::{Checkpoint, Ending, FailureKind, TurnReport},
};
use sar_protocols::{
    Timestamp, TurnId,
    api::{
        Artifact, SendMode, Status, Usage,
        control::{Display, DisplayItem, ObjectKind, ObjectRef, StatePatch},
    },
};
use sar_runtime::{
    Durable, Replayable,
    journal::{Journal, RealDisk, StreamId},
};
use sar_testkit::graphs::{any_graph, any_teams};
use serde_json::json;

use crate::simulation::{ask, complete, epoch, expected, route_to, spec};

const STREAM: StreamId = StreamId(9);

/// Mostly what a run expects next, and now and then what it must refuse.
fn command(run: &Run, kind: u8, pick: Index) -> Option<Command> {
    let open = run.open_turns.keys().nth(pick.index(run.open_turns.len().max(1)));
    let turn = open.copied().filter(|_| kind != 0).unwrap_or(TurnId(1));
    let fence = run.lease.fence_of(turn);
    let altered = if pick.index(6) == 0 { vec!["main:report".into()] } else { Vec::new() };
    let stage = |action| Command::Stage { turn, fence, action, altered: altered.clone() };
    let end = |ending: Ending| {
        let checkpoint = Checkpoint { native_id: Some(pick.index(3).to_string()), resident: None };
        let report = TurnReport {
            usage: Usage { input_tokens: 3, output_tokens: 1, ..Usage::default() },
            checkpoint,
            ..ending.into()
        };
        Command::EndTurn {
            turn,
            report,
            findings: Findings { altered: altered.clone(), ..Findings::default() },
        }
    };
    let targets: Vec<_> =
        run.spec.workflow.agents.keys().map(|name| &**name).chain(["finish"]).collect();
    Some(match kind {
        0..=24 => end(Ending::Completed { handoff: "handoff 一 ".repeat(pick.index(400)).into() }),
        25..=29 => stage(route_to(pick.get::<&str>(&targets))),
        30..=44 | 90.. => {
            let task = run.agents[&run.open_turns.get(&turn)?.agent].task()?;
            stage(expected(&task.snapshot(), |count| pick.index(count))?)
        }
        45..=47 => stage(complete()),
        48 => stage(ask()),
        49..=50 => stage(Action::Publish(artifact(turn))),
        51..=52 => stage(Action::Display(Display {
            primary: DisplayItem { path: "report".into(), ..Default::default() },
            items: Vec::new(),
        })),
        53..=58 => end(Ending::failed(
            *pick.get(&[
                FailureKind::Failed,
                FailureKind::Transient,
                FailureKind::CutOff,
                FailureKind::Fatal,
            ]),
            "It broke.",
        )),
        59..=61 => end(Ending::stopped()),
        62..=64 => Command::Send {
            message: "Listen.".into(),
            mode: *pick.get(&[SendMode::Wait, SendMode::Interrupt]),
        },
        65..=67 => Command::Answer { message: "That.".into() },
        68..=69 => Command::Pause { now: pick.index(2) == 0 },
        70..=77 => Command::Resume,
        78 if pick.index(8) == 0 => Command::Cancel {
            actor: Default::default(),
            reason: Default::default(),
            keep_jobs: false,
        },
        79 => Command::Halt(Halt {
            kind: HaltKind::ActorRecovery,
            reason: "It keeps failing.".into(),
        }),
        80 => Command::BeginAppend {
            turn,
            fence,
            call: pick.index(2).to_string(),
            path: "notes".into(),
            offset: 4,
        },
        81..=82 => {
            let set = json!({"best": 0.1, "tried": [null, -1]}).as_object().cloned().unwrap();
            let object = ObjectRef { kind: ObjectKind::Agent, id: "w0".into() };
            Command::PatchNotes {
                turn,
                fence,
                patch: StatePatch {
                    object,
                    expected_version: pick.index(2) as u64,
                    set,
                    ..Default::default()
                },
            }
        }
        83..=84 => Command::Settle,
        _ => return None,
    })
}

fn artifact(turn: TurnId) -> Artifact {
    let artifact = json!({
        "id": "", "agent": "", "turn": turn, "path": "report", "title": "", "kind": "", "description": "",
        "size": 1, "mediaType": "text/plain", "modifiedAt": 0, "sha256": "00",
    });
    serde_json::from_value(artifact).unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 192, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn replay_and_snapshot_plus_tail_equal_the_live_state(
        document in prop_oneof![any::<u64>().prop_map(any_graph), any::<u64>().prop_map(any_teams)],
        commands in prop::collection::vec((0..110u8, any::<Index>()), 1..400),
        snapshot_at: Index,
    ) {
        let dir = tempfile::tempdir().unwrap();
        let journal = Journal::open(&dir.path().join("journal"), Arc::new(RealDisk)).unwrap();
        let mut live = Durable::<Run>::load(&journal, STREAM).unwrap();
        let mut now = Timestamp(1);
        live.decide(now, |run| {
            begin(run, spec(document), Default::default());
            epoch(run, None)
        }).unwrap();

        for (step, (kind, pick)) in commands.iter().enumerate() {
            now = now + Duration::from_millis(pick.index(5000) as u64);
            let command = command(live.state(), *kind, *pick);
            let _refused = live.decide(now, |run| epoch(run, command));
            if step == snapshot_at.index(commands.len()) {
                live.snapshot();
            }

            let run = live.state();
            let tasks = run.agents.values().filter(|agent| agent.task().is_some()).count();
            let is_open = !run.status().is_finished() && run.status() != Status::Cancelling;
            let can_move = !run.claims(now + Duration::from_secs(86_400)).is_empty();
            prop_assert!(run.open_turns.len() <= tasks, "a turn has no task: {run:#?}");
            prop_assert!(tasks <= 1 || !run.groups.is_empty(), "two tokens at the root: {run:#?}");
            prop_assert!(!is_open || can_move || run.need().is_some(), "the run is stuck: {run:#?}");
        }
        tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(live.commit()).unwrap();
        journal.reopen().unwrap();

        let mut replayed = Run::default();
        journal.read(STREAM, 0, usize::MAX).unwrap().iter().for_each(|record| replayed.apply(&record.event, record.at));
        prop_assert_eq!(&replayed, live.state());
        prop_assert_eq!(&Durable::<Run>::load(&journal, STREAM).unwrap().into_state(), live.state());
        // Loading would hide a snapshot that does not decode, by replaying instead.
        let snapshot = rmp_serde::to_vec_named(live.state()).unwrap();
        prop_assert_eq!(&rmp_serde::from_slice::<Run>(&snapshot).unwrap(), live.state());
    }
}
