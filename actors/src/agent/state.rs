use std::{borrow::Cow, collections::VecDeque, time::Duration};

use sar_protocols::{
    Name, TaskId, Timestamp, TurnId,
    api::{ControlMode, Snapshot, Text, Usage, Wake},
    text::clip,
};
use serde::{Deserialize, Serialize};

use crate::{
    experiment::ExperimentId,
    project::PathId,
    session::{Failure, FailureKind},
};

const WORKER_ATTEMPTS: usize = 5;
const MAIN_ATTEMPTS: usize = 2;
/// With the default waits this outlasts a provider's outage of about half an hour.
const MAX_SETBACKS: u32 = 36;
/// In first waits, which are two seconds by default.
const LONGEST_WAIT: f64 = 30.0;
const LONGEST_LIMIT_WAIT: f64 = 450.0;
const FIRST_QUOTA_WAIT: f64 = 150.0;
const LONGEST_QUOTA_WAIT: f64 = 1800.0;

/// One piece of work: a token that has arrived at a node of this Agent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Task {
    pub id: TaskId,
    pub path: PathId,
    pub node: Name,
    #[serde(default, skip_serializing_if = "Role::is_usual")]
    pub role: Role,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub assignment: Option<Text>,
    /// Only Main and Leaders are woken.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wake: Option<Box<Wake>>,
    /// Absent when the task decides nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<Snapshot>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Role {
    /// A Worker's work, or Main's steering of the root graph.
    #[default]
    Usual,
    /// Main reads the user's messages while groups are at work.
    Aside,
    /// A decision about a group, a path in one, or an incident.
    Manage,
    /// The delivery of a whole group's branch.
    Integrate,
}

impl Role {
    fn is_usual(&self) -> bool {
        *self == Self::Usual
    }
}

impl Task {
    pub fn new(seq: u64, path: PathId, node: Name) -> Self {
        Self {
            id: TaskId(seq),
            path,
            node,
            role: Role::Usual,
            assignment: None,
            wake: None,
            snapshot: None,
        }
    }

    /// It is Main's as the one above all groups, which is the one that the user's messages go to.
    pub fn is_global_mains(&self) -> bool {
        self.path == PathId::ROOT && self.node.is_main()
    }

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
    Skipped,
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
    DeliveryRequested {
        notice: Text,
    },
    /// Its task has failed, and holds up its queue until a Leader or Main has decided.
    Blocked {
        task: TaskId,
    },
    Unblocked {
        notice: Text,
    },
    /// Its task waits for experiments, without a slot or a process.
    Deferred(Deferral),
    Woken {
        notice: Text,
    },
    /// The user has resumed the run, so the count of failures starts again.
    Forgiven,
    TaskEnded {
        task: TaskId,
        outcome: TaskOutcome,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Deferral {
    pub ids: Vec<ExperimentId>,
    pub context: Option<Text>,
    pub check_at: Option<Timestamp>,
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
    /// Rate limits and spent quotas, in a row.
    waits: u32,
    pub waits_because: Option<Text>,
    pub was_repaired: bool,
    /// How often it has been told what is missing for its delivery.
    pub reminders: u32,
    /// One of its turns has ended with a handoff.
    pub has_reported: bool,
    pub is_blocked: bool,
    pub deferral: Option<Deferral>,
    /// That of its last deferral.
    pub context: Option<Text>,
    /// What the next attempt is told about the last one.
    pub notice: Option<Text>,
}

impl AgentState {
    pub fn task(&self) -> Option<&Task> {
        self.queue.front()
    }

    pub fn tasks(&self) -> impl Iterator<Item = &Task> {
        self.queue.iter()
    }

    pub fn working(&self) -> Option<(TurnId, &Task)> {
        self.progress.turn.zip(self.task())
    }

    pub fn is_ready(&self, now: Timestamp) -> bool {
        self.task().is_some()
            && self.progress.turn.is_none()
            && !self.progress.is_blocked
            && self.progress.deferral.is_none()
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

    /// When to try again after this failure, if at all.
    pub fn retry_at(
        &self,
        failure: &Failure,
        first_wait: Duration,
        now: Timestamp,
    ) -> Option<Timestamp> {
        let Progress { failures, setbacks, waits, .. } = &self.progress;
        let attempts = if self.task()?.wake.is_some() { MAIN_ATTEMPTS } else { WORKER_ATTEMPTS };
        let (first, doublings, longest) = match failure.kind {
            // The provider's word counts, but its "at once" must not become a busy loop.
            _ if failure.until.is_some() => (0.5, *waits, LONGEST_WAIT),
            FailureKind::RateLimit => (1.0, *waits, LONGEST_LIMIT_WAIT),
            FailureKind::Quota => (FIRST_QUOTA_WAIT, *waits, LONGEST_QUOTA_WAIT),
            FailureKind::Failed if failures.len() + 1 < attempts => {
                (1.0, failures.len() as u32, LONGEST_WAIT)
            }
            FailureKind::CutOff if *setbacks < 3 => return Some(now),
            FailureKind::CutOff | FailureKind::Transient if *setbacks < MAX_SETBACKS => {
                (0.5, *setbacks, LONGEST_WAIT)
            }
            _ => return None,
        };
        // Up to 15% either way, so that runs which failed together do not come back together.
        let jitter = 0.85 + 0.3 * (now.0.wrapping_mul(61) % 101) as f64 / 100.0;
        let factor = (first * 2f64.powf(doublings.into())).min(longest) * jitter;
        failure.until.max(Some(now + first_wait.mul_f64(factor)))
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
                (progress.since, progress.retry_at, progress.waits_because) = (at, None, None);
            }
            AgentEvent::StopRequested { .. } => progress.is_stopping = true,
            AgentEvent::TurnCompleted { .. } => {
                progress.end_turn(at, None);
                progress.has_reported = true;
                (progress.failures, progress.setbacks, progress.waits) = Default::default();
            }
            AgentEvent::TurnStopped { .. } => {
                progress.end_turn(at, Some("was stopped by the user or the budget"))
            }
            AgentEvent::TurnFailed { failure, retry_at, .. } => {
                let message = clip(&failure.message, 2000);
                let is_cut_off = failure.kind == FailureKind::CutOff || failure.kind.is_a_wait();
                let how = if is_cut_off { "was cut off" } else { "failed" };
                progress.end_turn(at, Some(&format!("{how} ({message})")));
                progress.retry_at = *retry_at;
                match failure.kind {
                    FailureKind::Failed | FailureKind::Fatal => {
                        progress.failures.push(message.into())
                    }
                    FailureKind::Transient | FailureKind::CutOff => progress.setbacks += 1,
                    FailureKind::RateLimit | FailureKind::Quota => {
                        (progress.waits, progress.waits_because) =
                            (progress.waits + 1, Some(message.into()))
                    }
                }
            }
            AgentEvent::RepairRequested { notice } => {
                (progress.notice, progress.was_repaired) = (Some(notice.clone()), true)
            }
            AgentEvent::DeliveryRequested { notice } => {
                (progress.notice, progress.reminders) =
                    (Some(notice.clone()), progress.reminders + 1)
            }
            AgentEvent::Blocked { .. } => progress.is_blocked = true,
            AgentEvent::Unblocked { notice } => {
                progress.forgive();
                (progress.is_blocked, progress.notice) = (false, Some(notice.clone()));
            }
            AgentEvent::Deferred(deferral) => {
                progress.context = deferral.context.clone().or(progress.context.take());
                (progress.deferral, progress.has_reported) = (Some(deferral.clone()), false);
            }
            AgentEvent::Woken { notice } => {
                (progress.deferral, progress.notice, progress.since) =
                    (None, Some(notice.clone()), at)
            }
            AgentEvent::Forgiven => progress.forgive(),
            AgentEvent::TaskEnded { .. } => {
                self.queue.pop_front();
                *progress = Progress { since: at, ..Progress::default() };
            }
        }
    }
}

impl Progress {
    fn forgive(&mut self) {
        (self.failures, self.setbacks, self.waits, self.reminders) = Default::default();
        (self.was_repaired, self.retry_at, self.waits_because) = Default::default();
    }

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
