use std::{borrow::Cow, collections::VecDeque, time::Duration};

use sar_protocols::{
    Name, TaskId, Timestamp, TurnId,
    api::{ControlMode, Snapshot, Text, Usage, Wake},
    text::clip,
};
use serde::{Deserialize, Serialize};

use crate::{
    project::PathId,
    session::{Failure, FailureKind},
};

const WORKER_ATTEMPTS: usize = 5;
const MAIN_ATTEMPTS: usize = 2;
/// With the default waits this outlasts a provider's outage of about half an hour.
const MAX_SETBACKS: u32 = 36;
const LONGEST_WAIT_FACTOR: f64 = 30.0;

/// One piece of work: a token that has arrived at a node of this Agent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Task {
    pub id: TaskId,
    pub path: PathId,
    pub node: Name,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub assignment: Option<Text>,
    /// Only Main is woken.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wake: Option<Box<Wake>>,
    /// Absent when the task decides nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<Snapshot>,
}

impl Task {
    pub fn snapshot(&self) -> Cow<'_, Snapshot> {
        self.snapshot
            .as_ref()
            .map_or_else(|| Cow::Owned(Snapshot::empty(ControlMode::Worker)), Cow::Borrowed)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum TaskOutcome {
    Completed,
    Failed,
    /// Set aside for a user's message, or cancelled.
    Withdrawn,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum AgentEvent {
    Queued(Task),
    TaskBegun {
        task: TaskId,
    },
    TurnStarted {
        turn: TurnId,
        attempt: u32,
    },
    StopRequested {
        turn: TurnId,
    },
    TurnCompleted {
        turn: TurnId,
        usage: Usage,
    },
    TurnStopped {
        turn: TurnId,
        usage: Usage,
    },
    /// Without `retry_at`, the Agent has given up.
    TurnFailed {
        turn: TurnId,
        usage: Usage,
        failure: Failure,
        retry_at: Option<Timestamp>,
    },
    RepairRequested {
        notice: Text,
    },
    /// The user has resumed the run, so the count of failures starts again.
    Forgiven,
    TaskEnded {
        task: TaskId,
        outcome: TaskOutcome,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AgentState {
    /// The first is the current one.
    queue: VecDeque<Task>,
    pub progress: Progress,
}

/// How far the current task has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub attempts: u32,
    pub turn: Option<TurnId>,
    pub is_stopping: bool,
    /// When it began to run, or to wait.
    pub since: Timestamp,
    pub retry_at: Option<Timestamp>,
    /// Failures of the Agent's own making, in a row.
    pub failures: Vec<Text>,
    /// Failures of the provider or the machine, in a row.
    setbacks: u32,
    pub was_repaired: bool,
    /// What the next attempt is told about the last one.
    pub notice: Option<Text>,
}

impl AgentState {
    pub fn task(&self) -> Option<&Task> {
        self.queue.front()
    }

    pub fn working(&self) -> Option<(TurnId, &Task)> {
        self.progress.turn.zip(self.task())
    }

    pub fn is_ready(&self, now: Timestamp) -> bool {
        self.task().is_some()
            && self.progress.turn.is_none()
            && self.progress.retry_at.is_none_or(|at| at <= now)
    }

    pub fn start(&self, turn: TurnId) -> impl Iterator<Item = AgentEvent> + use<> {
        let attempt = self.progress.attempts + 1;
        let begun = self
            .task()
            .filter(|_| attempt == 1)
            .map(|task| AgentEvent::TaskBegun { task: task.id });
        begun.into_iter().chain([AgentEvent::TurnStarted { turn, attempt }])
    }

    pub fn stop(&self) -> Option<AgentEvent> {
        self.progress
            .turn
            .filter(|_| !self.progress.is_stopping)
            .map(|turn| AgentEvent::StopRequested { turn })
    }

    /// When to try again after `kind` of failure, if at all.
    pub fn retry_at(
        &self,
        kind: FailureKind,
        first_wait: Duration,
        now: Timestamp,
    ) -> Option<Timestamp> {
        let Progress { failures, setbacks, .. } = &self.progress;
        let attempts = if self.task()?.wake.is_some() { MAIN_ATTEMPTS } else { WORKER_ATTEMPTS };
        let doublings = match kind {
            FailureKind::Failed if failures.len() + 1 < attempts => failures.len() as i32,
            FailureKind::CutOff if *setbacks < 3 => return Some(now),
            FailureKind::CutOff | FailureKind::Transient if *setbacks < MAX_SETBACKS => {
                *setbacks as i32 - 1
            }
            _ => return None,
        };
        // Up to 15% either way, so that runs which failed together do not come back together.
        let jitter = 0.85 + 0.3 * (now.0.wrapping_mul(61) % 101) as f64 / 100.0;
        Some(now + first_wait.mul_f64(2f64.powi(doublings).min(LONGEST_WAIT_FACTOR) * jitter))
    }

    pub fn apply(&mut self, event: &AgentEvent, at: Timestamp) {
        let progress = &mut self.progress;
        match event {
            AgentEvent::Queued(task) => {
                if self.queue.is_empty() {
                    progress.since = at;
                }
                self.queue.push_back(task.clone());
            }
            AgentEvent::TaskBegun { .. } => {}
            AgentEvent::TurnStarted { turn, attempt } => {
                (progress.turn, progress.attempts) = (Some(*turn), *attempt);
                (progress.since, progress.retry_at) = (at, None);
            }
            AgentEvent::StopRequested { .. } => progress.is_stopping = true,
            AgentEvent::TurnCompleted { .. } => {
                progress.end_turn(at, None);
                (progress.failures, progress.setbacks) = Default::default();
            }
            AgentEvent::TurnStopped { .. } => {
                progress.end_turn(at, Some("was stopped by the user"))
            }
            AgentEvent::TurnFailed { failure, retry_at, .. } => {
                let message = clip(&failure.message, 2000);
                let how =
                    if failure.kind == FailureKind::CutOff { "was cut off" } else { "failed" };
                progress.end_turn(at, Some(&format!("{how} ({message})")));
                progress.retry_at = *retry_at;
                match failure.kind {
                    FailureKind::Failed | FailureKind::Fatal => {
                        progress.failures.push(message.into())
                    }
                    FailureKind::Transient | FailureKind::CutOff => progress.setbacks += 1,
                }
            }
            AgentEvent::RepairRequested { notice } => {
                (progress.notice, progress.was_repaired) = (Some(notice.clone()), true)
            }
            AgentEvent::Forgiven => {
                (progress.failures, progress.setbacks, progress.was_repaired, progress.retry_at) =
                    Default::default();
            }
            AgentEvent::TaskEnded { .. } => {
                self.queue.pop_front();
                *progress = Progress { since: at, ..Progress::default() };
            }
        }
    }
}

impl Progress {
    fn end_turn(&mut self, at: Timestamp, mishap: Option<&str>) {
        (self.turn, self.is_stopping, self.since) = (None, false, at);
        self.notice = mishap.map(|mishap| {
            format!(
                "Attempt {} {mishap}. What it did to files stands, so look before you repeat anything. \
                 Its decision and publications were dropped: make them again.",
                self.attempts
            )
            .into()
        });
    }
}
