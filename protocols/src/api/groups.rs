//! A Leader's tools, and what the Agents of a group are told. Doc comments here are shown to models.
//! `groupRunId` and `coordinatorEpoch` are optional, since the turn implies them; stale ones are refused.

use serde_json::Value;

use super::{Text, choice, input, output};
use crate::{Name, workflow::Scope};

input! {
    pub struct AssignGroupTasks {
        pub group_run_id: Option<String>,
        pub coordinator_epoch: Option<u64>,
        /// A node that is left out works from its standing instructions.
        #[serde(default)]
        #[schemars(length(max = 1000))]
        pub tasks: Vec<GroupTask>,
    }

    pub struct GroupTask {
        /// The id of a node in `group.graph`.
        pub task_id: Name,
        #[schemars(length(min = 1, max = 20_000))]
        pub assignment: String,
    }

    pub struct RequestGroupIntegration {
        pub group_run_id: Option<String>,
        pub coordinator_epoch: Option<u64>,
        /// One of `group.members`; by default the first.
        pub integration_owner_agent_id: Option<Name>,
    }

    pub struct CompleteGroup {
        pub group_run_id: Option<String>,
        pub coordinator_epoch: Option<u64>,
        /// The group's handoff to whoever works next.
        #[schemars(length(min = 1, max = 100_000))]
        pub output: String,
    }

    pub struct CoordinateGroupTask {
        pub group_run_id: Option<String>,
        pub coordinator_epoch: Option<u64>,
        /// That of `wake.incident`, which is also the default.
        pub arrival_request_id: Option<String>,
        pub operation: Remedy,
        /// With `retry`, the failed Agent reads it.
        #[schemars(length(min = 1, max = 20_000))]
        pub rationale: String,
        /// With `retry` of an integration: the node whose Agent is to take it over.
        pub repair_node_id: Option<Name>,
        /// With `close_worktree`: the leftover files that the Agent is to deal with.
        pub closing: Option<Closing>,
    }

    pub struct Closing {
        pub execution_id: Option<String>,
        pub ownership_epoch: Option<u64>,
        #[schemars(length(min = 1, max = 1024), inner(length(max = 4096)))]
        pub paths: Vec<String>,
    }

    pub struct CoordinateAgentReceipt {
        pub incident_id: Option<String>,
        pub operation: Remedy,
        #[schemars(length(min = 1, max = 20_000))]
        pub rationale: String,
    }

    /// A request about one of the run's objects. Only `reason` is needed.
    pub struct StateRequest {
        pub object: Option<super::control::ObjectRef>,
        pub expected_version: Option<u64>,
        #[serde(default)]
        pub source_issue_id: Value,
        #[serde(default)]
        pub source_operation_id: Value,
        #[schemars(length(min = 1, max = 20_000))]
        pub reason: String,
    }
}

choice! {
    #[derive(Default)]
    pub enum Remedy {
        /// The same Agent goes on, with its files and its conversation.
        #[default]
        Retry,
        /// The next Leader above decides, or else Main.
        Escalate,
        /// A retry that is only to deal with leftover files.
        #[serde(rename = "close_worktree")]
        CloseWorktree,
        /// Only for Main: the task is given up, and its Leader picks what follows.
        Skip,
    }

    /// The one decision that a Leader's turn is for.
    pub enum GroupDecision {
        #[serde(rename = "assign_group_tasks")]
        Plan,
        #[serde(rename = "request_group_integration")]
        Integrate,
        #[serde(rename = "complete_group")]
        Complete,
        #[serde(rename = "coordinate_group_task")]
        Coordinate,
    }
}

output! {
    pub struct GroupBrief {
        pub id: Name,
        pub group_run_id: String,
        pub coordinator_epoch: u64,
        /// The node that this task is at; absent for the Leader and the integration.
        pub node: Option<Name>,
        /// What the group as a whole was asked to do.
        pub assignment: Option<Text>,
        pub graph: Scope,
        /// The Agents that work in it, or in a group within it.
        pub members: Vec<Name>,
        /// The last handoff of each path that has finished.
        pub results: Vec<PathResult>,
    }

    pub struct PathResult {
        pub from: Name,
        pub handoff: Text,
    }

    /// A task that has failed, and holds up its Agent until somebody decides.
    pub struct Incident {
        pub arrival_request_id: String,
        pub agent: Name,
        pub node: Name,
    }

    pub struct ActiveGroup {
        pub id: Name,
        pub group_run_id: String,
        pub status: GroupStatus,
        pub open_paths: usize,
    }
}

choice! {
    pub enum GroupStatus { Coordinating, Running, Integrating, Blocked }
}
