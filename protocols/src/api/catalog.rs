//! Finding capabilities, checking them, and how calls of them fail.

use serde_json::Value;

use super::{CapabilityKind, input, output};
use crate::{Code, Timestamp};

input! {
    pub struct SearchCatalog {
        /// Words for what you want to do. Without any, all that the filters let through.
        #[serde(default)]
        #[schemars(length(max = 2000))]
        pub query: String,
        /// Only what can be called on this document.
        #[schemars(length(max = 64))]
        pub document: Option<String>,
        pub category: Option<String>,
        pub kind: Option<CapabilityKind>,
        /// 10 by default.
        #[schemars(range(min = 1, max = 50))]
        pub limit: Option<usize>,
    }

    pub struct ExamineCatalog {
        /// The name of a scoped token: what is hidden from it is reported too.
        #[schemars(length(max = 64))]
        pub token: Option<String>,
    }
}

output! {
    pub struct Match {
        pub id: String,
        pub title: String,
        pub description: String,
        pub category: String,
        pub kind: CapabilityKind,
        pub score: u32,
        pub input_json_schema: Value,
    }

    pub struct Matches {
        /// The best first.
        pub matches: Vec<Match>,
        /// With those beyond the limit.
        pub total: usize,
    }

    /// The calls that have failed since the daemon started. Each list has the ten most frequent.
    pub struct ErrorReport {
        pub total: u64,
        pub by_capability: Vec<ErrorCount>,
        pub by_code: Vec<ErrorCount>,
        /// As in `records.add records[].x`.
        pub by_path: Vec<ErrorCount>,
        /// The last 50, newest first.
        pub recent: Vec<FailedCall>,
    }

    pub struct ErrorCount {
        pub name: String,
        pub count: u64,
    }

    pub struct FailedCall {
        pub at: Timestamp,
        pub capability_id: String,
        pub caller_id: String,
        pub trace_id: String,
        pub code: Code,
        pub message: String,
        pub paths: Vec<String>,
    }
}
