//! The records of a run's stream. They are a stored format: add variants and defaulted fields,
//! and never rename or remove one.

use std::sync::Arc;

use sar_protocols::{
    Name, Timestamp, TurnId,
    api::{
        Artifact, Budget, CancelActor, CancelReason, LoopCounters, Need, Status, Text, Usage,
        UserMessage, Wake,
        control::{CompleteProject, Display, FinishTask, RequestUser, RouteToAgent, StatePatch},
    },
};
use serde::{Deserialize, Serialize};

use super::{Exhaustion, OpenRequest, PathId, RunSpec};
use crate::{
    agent::AgentEvent,
    lease::LeaseEvent,
    session::{Failure, SessionEvent},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Event {
    Created(Arc<RunSpec>),
    PathOpened {
        path: PathId,
        group: Option<Name>,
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
        path: PathId,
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
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum TurnOutcome {
    Completed,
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
}

impl HaltKind {
    pub fn phase(self) -> &'static str {
        match self {
            Self::MainDecision => "main-decision-required",
            Self::MainRecovery => "main-recovery-required",
            Self::HarnessRecovery => "harness-recovery-required",
            Self::ActorRecovery => "actor-recovery-required",
        }
    }
}

impl From<LeaseEvent> for Event {
    fn from(event: LeaseEvent) -> Self {
        Self::Lease(event)
    }
}

impl Decision {
    pub fn tool(&self) -> &'static str {
        match self {
            Self::Route(_) => "route_to_agent",
            Self::Complete(_) => "complete_project",
            Self::Ask(_) => "request_user",
        }
    }
}
