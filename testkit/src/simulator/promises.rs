//! What must hold. Ports check their own part as they are called.

use std::collections::BTreeSet;

use sar_actors::{
    agent::AgentEvent,
    experiment::ExperimentEvent,
    project::{Event, Run, stream},
    repository::{PullState, RepositoryEvent},
};
use sar_jobs::Stage;
use sar_protocols::api::Status;
use sar_runtime::{Replayable, journal::Record};

use super::schedule::Schedule;

pub const KEPT: &str = "something acknowledged is lost";
pub const ONCE: &str = "an effect repeats";
pub const ONE_WRITER: &str = "a writer has no lease of its own";
pub const RESTS: &str = "the run neither ends nor says what it needs";

impl Schedule<'_> {
    pub fn check_writers(&self) {
        let run = self.run();
        let living = || self.keepers.iter().filter(|(_, keeper)| keeper.exit.is_none());
        for (turn, keeper) in living() {
            let has_lease = run.lease.check(*turn, keeper.fence).is_ok()
                && run.open_turns[turn].agent == keeper.agent;
            assert!(has_lease, "{ONE_WRITER}: turn {turn} of {} runs without one", keeper.agent);
            for (rival, other) in living().filter(|(rival, _)| *rival < turn) {
                let are_apart = keeper.agent != other.agent
                    && (run.spec.git.is_some() || keeper.is_joint && other.is_joint);
                assert!(are_apart, "{ONE_WRITER}: turns {rival} and {turn} share a folder");
            }
        }
        if run.spec.git.is_some() {
            let folders = living().map(|(_, it)| run.spec.workspace_of(&it.agent, &self.rig.dir));
            self.port.lock().git.occupied = folders.collect();
        }
    }

    pub fn check_the_end(&self) -> Vec<Record<Event>> {
        let (run, status) = (self.run(), self.run().status());
        let has_ended = self.daemon.is_retired && status.is_finished();
        assert!(has_ended || run.need().is_some(), "{RESTS}: it is {status} for good");
        self.port.count(match status {
            Status::Completed => "runs that complete",
            Status::Cancelled => "runs that are cancelled",
            _ => "runs that need the user",
        });
        let is_alive = |stage: &Option<_>| matches!(stage, Some(Stage::Queued | Stage::Running));
        let has_jobs = self.port.lock().jobs.values().any(is_alive);
        assert!(!has_jobs || self.user.has_kept_jobs, "{RESTS}: it has lost sight of a job");

        let history = self.journal.read(stream(run.spec.id), 0, usize::MAX).unwrap();
        self.check_history(&history);
        history
    }

    fn check_history(&self, history: &[Record<Event>]) {
        let (mut replayed, mut messages) = (Run::default(), Vec::new());
        let mut seen = BTreeSet::new();
        let mut once = |what: &'static str, id: u64| {
            assert!(seen.insert((what, id)), "{ONCE}: {id} is twice among the {what}");
            self.port.count(what);
        };
        for Record { event, at, .. } in history {
            match event {
                Event::MessageQueued(queued) => messages.push(queued.message.to_string()),
                Event::TurnClosed { turn, .. } => once("turns", turn.0),
                Event::Agent { event: AgentEvent::TaskEnded { task, .. }, .. } => {
                    once("tasks", task.0)
                }
                Event::Agent {
                    event:
                        AgentEvent::TurnFailed { turn, .. } | AgentEvent::TurnStopped { turn, .. },
                    ..
                } => {
                    let is_dropped =
                        self.finished.contains(turn) && replayed.status() != Status::Cancelling;
                    assert!(!is_dropped, "{ONCE}: turn {turn} had finished, and is to be redone");
                }
                Event::GroupClosed { id, .. } => once("groups", id.0),
                Event::LoopAdvanced { .. } => self.port.count("steps of Loops"),
                Event::Experiment { id, event: ExperimentEvent::Ended { .. } } => {
                    once("experiments", id.0)
                }
                Event::Repository(RepositoryEvent::PullMoved {
                    task,
                    state: PullState::Merged(_),
                }) => {
                    let work = &replayed.repository.work[task];
                    let (pull, target) =
                        (work.pull.as_ref().unwrap(), work.target.as_ref().unwrap());
                    once("git: merges", pull.number);
                    let git = &self.port.lock().git;
                    assert!(
                        git.holds(&git.tip(target), &pull.head),
                        "{KEPT}: {target} lacks pull request {}",
                        pull.number
                    );
                }
                _ => {}
            }
            replayed.apply(event, *at);
        }
        assert!(replayed == *self.run(), "{KEPT}: the history does not add up to the run");
        assert_eq!(messages, self.user.messages, "{KEPT}, or {ONCE}: the user's messages");
    }
}
