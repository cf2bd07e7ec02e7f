//! The records of a run's stream. They are a stored format: add variants and defaulted fields,
//! and never rename or remove one.

use std::{collections::BTreeMap, sync::Arc};

use sar_protocols::{
    Name, Timestamp, TurnId,
    api::{
        Artifact, Budget, CancelActor, CancelReason, LoopCounters, Need, Status, Text, Usage,
        UserMessage, Wake,
        control::{CompleteProject, Display, FinishTask, RequestUser, RouteToAgent, StatePatch},
        experiments::Defer,
        groups::{
            AssignGroupTasks, CompleteGroup, CoordinateGroupTask, RequestGroupIntegration,
            StateRequest,
        },
    },
};
use serde::{Deserialize, Serialize};

use super::{
    Exhaustion, GroupRun, OpenRequest, PathId, RunSpec, Saved, decide::fork::Handover,
    recovery::Found,
};
use crate::{
    agent::AgentEvent,
    experiment::{Entry, ExperimentEvent, ExperimentId},
    lease::LeaseEvent,
    repository::RepositoryEvent,
    session::{Failure, SessionEvent},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Event {
    Created(Arc<RunSpec>),
    PathOpened {
        path: PathId,
        group: Option<Name>,
        #[serde(default)]
        owner: Option<PathId>,
    },
    PathClosed {
        path: PathId,
    },
    GroupOpened {
        id: PathId,
        run: Box<GroupRun>,
    },
    GroupPlanned {
        id: PathId,
        plan: BTreeMap<Name, Text>,
    },
    /// Without an output it has been abandoned.
    GroupClosed {
        id: PathId,
        output: Option<Text>,
    },
    /// Main has a new assignment for the groups that are at work.
    Redirected {
        directive: Text,
    },
    Skipped {
        agent: Name,
        path: PathId,
        handoff: Text,
    },
    StatusChanged {
        status: Status,
        need: Option<Need>,
    },

    Agent {
        name: Name,
        event: AgentEvent,
    },
    Session {
        agent: Name,
        event: SessionEvent,
    },
    Lease(LeaseEvent),
    Repository(RepositoryEvent),
    Experiment {
        id: ExperimentId,
        event: ExperimentEvent,
    },

    /// `messages` is how many of the pending ones this turn is shown.
    TurnOpened {
        agent: Name,
        turn: TurnId,
        messages: usize,
    },
    Staged {
        agent: Name,
        turn: TurnId,
        action: Box<Action>,
    },
    Rejected {
        agent: Name,
        reason: String,
    },
    Decided {
        agent: Name,
        decision: Box<Decision>,
    },
    HandoffSaved {
        agent: Name,
        turn: TurnId,
        /// Absent unless it is the handoff for whoever is next on that path.
        path: Option<PathId>,
        handoff: Text,
    },
    TurnClosed {
        agent: Name,
        turn: TurnId,
        outcome: TurnOutcome,
    },

    Routed {
        path: PathId,
        from: Option<Name>,
        to: Name,
    },
    LoopAdvanced {
        path: PathId,
        id: Name,
        step: LoopStep,
        counters: LoopCounters,
    },

    Published(Box<Artifact>),
    Displayed {
        agent: Name,
        display: Display,
    },
    TaskReceipt {
        agent: Name,
        turn: TurnId,
        receipt: FinishTask,
    },
    NotesPatched {
        agent: Name,
        patch: Box<StatePatch>,
    },
    /// The intent of the call with this key to append at `offset`.
    AppendBegun {
        agent: Name,
        turn: TurnId,
        call: String,
        path: String,
        offset: u64,
    },

    SleepBegun {
        agent: Name,
        turn: TurnId,
        call: String,
        until: Timestamp,
    },

    ApprovalAwaited {
        agent: Name,
        turn: TurnId,
        id: String,
        capability: String,
    },
    ApprovalEnded {
        agent: Name,
        turn: TurnId,
        id: String,
    },

    RequestOpened {
        agent: Name,
        id: String,
        request: OpenRequest,
    },
    RequestClosed {
        agent: Name,
        turn: TurnId,
        id: String,
        usage: Usage,
        setback: Option<Failure>,
    },
    /// What a harness has reported of requests that passed no proxy.
    UsageCounted {
        agent: Name,
        turn: TurnId,
        usage: Usage,
    },
    BudgetSet(Budget),
    BudgetSpent(Exhaustion),

    MessageQueued(UserMessage),
    MessagesDelivered {
        count: usize,
    },
    InterruptRequested,
    InterruptCompleted {
        last_trace: String,
    },
    /// `wake` is what Main was woken with, and will be again by the answer.
    Asked {
        question: Text,
        wake: Box<Wake>,
    },
    Answered,

    /// What was found of the open work after a restart.
    Recovered(Vec<Found>),
    FilesChanged {
        fingerprint: u64,
    },
    /// The run pauses.
    Stalled {
        reason: String,
    },
    Checkpointed {
        turn: TurnId,
        saved: Saved,
    },
    /// The turn is one of the run that this is a fork of.
    ReportInherited {
        agent: Name,
        turn: TurnId,
        handoff: Text,
    },
    ExperimentInherited {
        id: ExperimentId,
        entry: Box<Entry>,
    },
    Forked(Box<Handover>),

    Paused,
    Halted(Halt),
    Resumed,
    CancelRequested {
        actor: CancelActor,
        reason: CancelReason,
    },
    Cancelled,
    Completed {
        rationale: Text,
    },
    Reopened,

    Storage(super::storage::StorageEvent),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum TurnOutcome {
    Completed,
    /// What it has staged waits for a turn that delivers.
    Undelivered,
    /// What it has published waits for the turn that the experiments wake.
    Deferred,
    Failed,
    Interrupted,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum LoopStep {
    BatchStarted,
    Iteration,
    Exhausted,
}

/// A control call that takes effect when its turn commits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Action {
    Decide(Decision),
    Publish(Artifact),
    Display(Display),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Decision {
    Route(RouteToAgent),
    Complete(CompleteProject),
    Ask(RequestUser),
    Plan(AssignGroupTasks),
    Integrate(RequestGroupIntegration),
    Conclude(CompleteGroup),
    Coordinate(CoordinateGroupTask),
    Refer(StateRequest),
    Defer(Defer),
}

/// Why a run has stopped by itself. Resuming lifts it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Halt {
    pub kind: HaltKind,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum HaltKind {
    MainDecision,
    MainRecovery,
    HarnessRecovery,
    ActorRecovery,
    GitRecovery,
}

impl HaltKind {
    pub fn phase(self) -> &'static str {
        match self {
            Self::MainDecision => "main-decision-required",
            Self::MainRecovery => "main-recovery-required",
            Self::HarnessRecovery => "harness-recovery-required",
            Self::ActorRecovery => "actor-recovery-required",
            Self::GitRecovery => "git-recovery-required",
        }
    }
}

impl From<LeaseEvent> for Event {
    fn from(event: LeaseEvent) -> Self {
        Self::Lease(event)
    }
}

impl From<RepositoryEvent> for Event {
    fn from(event: RepositoryEvent) -> Self {
        Self::Repository(event)
    }
}

impl Decision {
    pub fn tool(&self) -> &'static str {
        match self {
            Self::Route(_) => "route_to_agent",
            Self::Complete(_) => "complete_project",
            Self::Ask(_) => "request_user",
            Self::Plan(_) => "assign_group_tasks",
            Self::Integrate(_) => "request_group_integration",
            Self::Conclude(_) => "complete_group",
            Self::Coordinate(_) => "coordinate_group_task",
            Self::Refer(_) => "state_request_main",
            Self::Defer(_) => "experiment_defer",
        }
    }
}
