//! Starting a run from a turn of another.

use std::{collections::BTreeMap, path::PathBuf};

use serde_json::Value;

use super::{git::CommitId, input, output};
use crate::{Name, Timestamp, TurnId};

input! {
    pub struct ForkRun {
        pub run: String,
        /// The `seq` of a fork point.
        pub at: u64,
        /// Overrides the model of every Agent that has one.
        #[schemars(length(min = 1, max = 200))]
        pub model: Option<String>,
        /// A workflow document, or a library of them, in place of the run's.
        pub workflow: Option<Value>,
        pub preset: Option<String>,
        /// The absolute folder that its relative paths start from.
        pub workflow_dir: Option<PathBuf>,
        #[schemars(length(min = 1, max = 160))]
        pub title: Option<String>,
        /// The values of the variables that its `envFrom` names.
        #[serde(default)]
        pub server_variables: BTreeMap<String, String>,
    }
}

output! {
    /// The end of a task at which no other work was under way, and whose files a commit holds.
    pub struct ForkPoint {
        /// That of the turn's `agent.completed` event.
        pub seq: u64,
        pub at: Timestamp,
        pub turn: TurnId,
        pub agent: Name,
        pub commit: CommitId,
        /// How the turn's handoff begins.
        pub summary: String,
    }

    pub struct ForkPoints {
        /// Oldest first.
        pub points: Vec<ForkPoint>,
    }
}
