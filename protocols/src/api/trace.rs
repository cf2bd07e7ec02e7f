use std::collections::BTreeMap;

use super::{choice, input, output};
use crate::{Name, Timestamp, TurnId};

choice! {
    pub enum TraceKind { Text, Reasoning, ToolStarted, ToolEnded, Usage, Stderr, Notice }
}

input! {
    pub struct ReadLogs {
        pub run: String,
        pub agent: Option<Name>,
        /// The `next` of the page before.
        #[serde(default)]
        pub after: BTreeMap<Name, u64>,
    }
}

output! {
    /// One thing that an Agent said or did.
    pub struct TraceLine {
        pub at: Timestamp,
        pub agent: Name,
        pub turn: TurnId,
        /// Counts from 1 in each turn.
        pub index: u64,
        pub kind: TraceKind,
        pub text: String,
    }

    pub struct LogPage {
        pub lines: Vec<TraceLine>,
        pub next: BTreeMap<Name, u64>,
    }
}
