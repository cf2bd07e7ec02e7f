//! All that an Agent is told at the start of a turn.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    Artifact, Text, choice,
    delivery::GitBrief,
    experiments::Experiment,
    groups::{GroupBrief, GroupDecision, Incident},
    output,
};
use crate::{
    Name, RunId, TaskId, Timestamp, TurnId,
    workflow::{ResultFormat, Scope, Termination},
};

choice! {
    pub enum WakeReason {
        Initial,
        DeterministicRoute,
        WeakBranch,
        RouteMissing,
        Termination,
        Exception,
        User,
        LoopLimit,
        /// Main may leave the groups that are at work as they are.
        UserDuringGroup,
        /// Likewise a task that waits for experiments.
        UserDuringExperiment,
        GroupPlan,
        GroupIntegration,
        GroupCompletion,
        TaskFailed,
    }

    pub enum ControlMode { Autonomous, WeakBranch, Worker, Leader }
}

output! {
    pub struct Inbox {
        /// Why this task is being attempted again.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub notice: Option<Text>,
        pub agent: Name,
        pub turn: TurnId,
        pub task: TaskId,
        /// 1 at first.
        pub attempt: u32,
        pub assignment: Text,
        /// The assignment with which Main last set the team going.
        pub main_assignment: Option<Text>,
        /// What the last turn reported; empty at the start.
        pub handoff: Text,
        pub handoff_from: Option<Name>,
        /// For Main: what the user has said since it last worked.
        pub messages: Vec<UserMessage>,
        /// The user's latest messages that Main has already read.
        pub earlier_messages: Vec<UserMessage>,
        /// For Main or a Leader: why it is called.
        pub wake: Option<Wake>,
        pub capabilities: Snapshot,
        pub loops: BTreeMap<Name, LoopCounters>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub group: Option<GroupBrief>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub git: Option<GitBrief>,
        /// This Agent's that have not ended, or whose results are new to it.
        pub experiments: Vec<Experiment>,
        /// What this task last gave to `experiment_defer`.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub context: Option<Text>,
        pub artifacts: Arc<Vec<Artifact>>,
        /// The latest finished turns, oldest first.
        pub history: Vec<Arc<HistoryEntry>>,
        #[serde(flatten)]
        pub brief: Arc<Brief>,
    }

    /// The part of the Inbox that is the same in every turn.
    pub struct Brief {
        pub run: RunId,
        pub requirement: Text,
        /// Paths in the workspace.
        pub inputs: Vec<String>,
        pub input_description: String,
        /// Each Agent's description.
        pub team: BTreeMap<Name, String>,
        pub graph: Scope,
        pub termination: Termination,
        pub result_format: ResultFormat,
    }

    /// What one turn may decide: the single source for its prompt, its tools and their checks.
    pub struct Snapshot {
        pub schema_version: u32,
        pub control_mode: ControlMode,
        pub route_candidates: Vec<Name>,
        pub can_complete: bool,
        pub can_request_user: bool,
        pub can_reconfigure: bool,
        /// The tool with which a Leader is to end this turn.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub group_decision: Option<GroupDecision>,
    }

    pub struct Wake {
        pub reason: WakeReason,
        /// The node whose turn left a decision open, with the targets of its edges.
        pub from: Option<Name>,
        pub candidates: Vec<Name>,
        pub decision_plan: Option<String>,
        /// What went wrong, or was set aside.
        pub details: Vec<Text>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub incident: Option<Incident>,
    }

    pub struct UserMessage {
        pub id: u64,
        pub message: Text,
        pub at: Timestamp,
        /// The question that this answers.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub in_reply_to: Option<Text>,
    }

    #[derive(Copy, Default)]
    pub struct LoopCounters {
        /// Rounds started in this batch.
        pub iterations: u32,
        pub max_iterations: u32,
        pub batch: u64,
        pub total_iterations: u64,
    }

    pub struct HistoryEntry {
        pub turn: TurnId,
        pub agent: Name,
        /// The id under which `state_get` has the whole handoff, as a `report`.
        pub report: u64,
        pub summary: String,
    }
}

impl Snapshot {
    /// One that allows no decision.
    pub fn empty(control_mode: ControlMode) -> Self {
        Self {
            schema_version: 1,
            control_mode,
            route_candidates: Vec::new(),
            can_complete: false,
            can_request_user: false,
            can_reconfigure: false,
            group_decision: None,
        }
    }
}

impl WakeReason {
    pub fn is_aside(self) -> bool {
        matches!(self, Self::UserDuringGroup | Self::UserDuringExperiment)
    }
}
