//! A run that wakes up in a restored data directory. What it had under way belongs to its original.

use sar_protocols::api::experiments::ExperimentState;
use sar_runtime::Draft;

use super::{Findings, turns, user};
use crate::{
    Policy,
    experiment::{ExperimentEvent, backend::Outcome, rules as experiments},
    project::{Event, Halt, HaltKind, Run, state::Stage, storage::StorageEvent},
    repository::{PullState, RepositoryEvent, Setup},
    session::{Checkpoint, Ending, TurnReport},
};

pub const RESTORED: &str = "The run is restored from a backup. Its original must not go on too.";

pub fn restore(run: &mut Draft<Run>, policy: &Policy) {
    run.emit(StorageEvent::Restored);
    // One that was only being wound up cannot be paused.
    if run.stage != Stage::Open || user::pause(run, true).is_err() {
        run.emit(Event::Halted(Halt { kind: HaltKind::ActorRecovery, reason: RESTORED.into() }));
    }
    for (turn, open) in run.open_turns.clone() {
        let task = run.agents[&open.agent].task().map(|task| task.id);
        let native_id =
            run.sessions.of(&open.agent, task).and_then(|it| it.checkpoint.native_id.clone());
        let checkpoint = Checkpoint { native_id, resident: None };
        let report = TurnReport { checkpoint, ..Ending::stopped().into() };
        turns::end(run, turn, report, Findings::default(), policy);
    }
    for id in Vec::from_iter(run.experiments.unfinished().map(|(id, _)| *id)) {
        let why =
            "the run was restored from a backup; the job, if it still runs, is its original's";
        let (outcome, (metrics, log_tail, span)) =
            (Outcome::because(ExperimentState::Lost, why), Default::default());
        experiments::record(run, id, ExperimentEvent::Ended { outcome, metrics, log_tail, span });
    }
    for (task, work) in run.repository.work.clone() {
        if work.pull.is_some_and(|pull| matches!(pull.state, PullState::Checking(..))) {
            run.emit(RepositoryEvent::PullMoved { task, state: PullState::Queued });
        }
    }
}

/// The time limit of a `git.setup` that was under way counts from when the run goes on.
pub fn restart_setups(run: &mut Draft<Run>) {
    for (task, work) in run.repository.work.clone() {
        if let Setup::Due(mut attempt) = work.setup {
            attempt.since = run.now();
            run.emit(RepositoryEvent::SetUp { task, setup: Setup::Due(attempt) });
        }
    }
}
