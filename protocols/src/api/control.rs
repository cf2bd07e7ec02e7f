//! An Agent's control tools. Doc comments here are shown to models.

use serde_json::{Map, Value};

use super::{choice, input, output};
use crate::Name;

input! {
    pub struct RouteToAgent {
        /// One of `capabilities.routeCandidates`.
        pub target: Name,
        /// What the target is to do, complete in itself. Main must give it.
        #[schemars(length(max = 20_000))]
        pub assignment: Option<String>,
        /// Why this target. A Worker must give it.
        #[schemars(length(max = 100_000))]
        pub rationale: Option<String>,
        /// Background for the target.
        #[schemars(length(max = 100_000))]
        pub context: Option<String>,
        #[serde(default)]
        #[schemars(length(max = 100), inner(length(max = 4000)))]
        pub success_criteria: Vec<String>,
    }

    pub struct CompleteProject {
        /// The evidence that the termination condition holds.
        #[schemars(length(min = 1, max = 100_000))]
        pub rationale: String,
    }

    pub struct RequestUser {
        /// The question, as the user will read it.
        #[schemars(length(min = 1, max = 100_000))]
        pub message: String,
        /// Why only the user can settle it.
        #[schemars(length(max = 100_000))]
        pub rationale: Option<String>,
        #[schemars(length(max = 100_000))]
        pub context: Option<String>,
    }

    pub struct PublishArtifact {
        /// A regular file of at most 50 MiB, relative to the workspace.
        #[schemars(length(min = 1, max = 4096))]
        pub path: String,
        #[schemars(length(max = 1000))]
        pub title: Option<String>,
        /// Such as report, code, figure or data.
        #[schemars(length(max = 200))]
        pub kind: Option<String>,
        #[schemars(length(max = 100_000))]
        pub description: Option<String>,
    }

    pub struct Display {
        /// The published file that the user sees first.
        pub primary: DisplayItem,
        #[serde(default)]
        #[schemars(length(max = 1000))]
        pub items: Vec<DisplayItem>,
    }

    pub struct DisplayItem {
        /// Who published it; needed only when several Agents published this path.
        pub agent: Option<Name>,
        #[schemars(length(min = 1, max = 4096))]
        pub path: String,
        #[schemars(length(max = 1000))]
        pub title: Option<String>,
    }

    pub struct FinishTask {
        #[schemars(length(max = 100_000))]
        pub summary: Option<String>,
        /// A lasting note. Without Git it is added to Memory.md; with Git it stays in the receipt.
        #[schemars(length(max = 100_000))]
        pub memory: Option<String>,
    }

    pub struct AppendFile {
        /// Relative to the workspace, such as Memory.md.
        #[schemars(length(min = 1, max = 4096))]
        pub path: String,
        #[schemars(length(min = 1, max = 50_000))]
        pub content: String,
    }

    pub struct ReadArtifact {
        /// `agent:path`.
        pub artifact_id: String,
        /// In bytes.
        #[serde(default)]
        pub offset: u64,
        /// In bytes; 16384 by default.
        #[schemars(range(min = 4, max = 65_536))]
        pub limit: Option<usize>,
    }

    pub struct Sleep {
        /// Up to 12 hours.
        #[schemars(range(min = 1, max = 43_200_000))]
        pub duration_ms: u64,
    }

    pub struct ServerRef {
        pub name: String,
    }

    pub struct StateList {
        /// Without it: the project, its Agents, groups and nodes.
        pub kind: Option<ObjectKind>,
        /// Lists tasks, operations, reports and receipts older than this id.
        pub before: Option<u64>,
    }

    pub struct StateGet {
        pub object: ObjectRef,
        /// How many of the object's latest events to add.
        #[serde(default)]
        #[schemars(range(max = 100))]
        pub history_limit: usize,
    }

    pub struct StatePatch {
        pub object: ObjectRef,
        /// The `version` that `state_get` gave; 0 for an object without notes.
        pub expected_version: u64,
        #[schemars(length(min = 1, max = 100_000))]
        pub reason: String,
        #[serde(default)]
        pub set: Map<String, Value>,
        #[serde(default)]
        pub remove: Vec<String>,
    }

    pub struct ObjectRef {
        pub kind: ObjectKind,
        #[schemars(length(min = 1, max = 256))]
        pub id: String,
    }
}

choice! {
    #[derive(Default)]
    pub enum ObjectKind {
        #[default]
        Project,
        Agent,
        Group,
        Node,
        Task,
        Execution,
        Operation,
        Report,
        Receipt,
        Experiment,
    }
}

output! {
    pub struct Accepted {
        /// What follows from the call.
        pub message: String,
    }

    pub struct Slept {
        pub remaining_ms: u64,
        pub interrupted_because: Option<String>,
    }

    pub struct ServerLaunch {
        pub argv: Vec<String>,
        pub env: std::collections::BTreeMap<String, String>,
    }

    pub struct ArtifactSlice {
        pub artifact_id: String,
        pub content: String,
        pub size: u64,
        /// Absent at the end of the file.
        pub next_offset: Option<u64>,
    }

    pub struct ObjectSummary {
        pub object: ObjectRef,
        pub summary: String,
    }

    pub struct Objects {
        pub objects: Vec<ObjectSummary>,
        /// Pass it as `before` for older objects.
        pub before: Option<u64>,
    }

    pub struct StateObject {
        pub object: ObjectRef,
        pub state: Value,
        /// The version of `notes`.
        pub version: u64,
        pub notes: Map<String, Value>,
        pub history: Vec<super::Event>,
    }
}

impl Display {
    pub fn all(&self) -> impl Iterator<Item = &DisplayItem> {
        std::iter::once(&self.primary).chain(&self.items)
    }
}

impl std::fmt::Display for ObjectRef {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.kind, self.id)
    }
}
