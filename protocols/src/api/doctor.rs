//! What is amiss with an installation.

use super::{Level, input, output};
use crate::Fault;

input! {
    pub struct Examine {
        /// The `PATH` on which to look for harnesses.
        pub search_path: Option<String>,
    }
}

output! {
    pub struct Finding {
        /// Names the check.
        pub id: String,
        pub level: Level,
        /// What was checked, if the check has several subjects.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub target: Option<String>,
        pub message: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub hint: Option<String>,
    }

    pub struct Diagnosis {
        pub findings: Vec<Finding>,
    }
}

impl Finding {
    pub fn new(id: &str, level: Level, message: impl Into<String>) -> Self {
        Self { id: id.into(), level, target: None, message: message.into(), hint: None }
    }

    pub fn of_fault(id: &str, level: Level, fault: Fault) -> Self {
        Self::new(id, level, fault.message).with_hint(fault.hint)
    }

    pub fn about(self, target: impl Into<String>) -> Self {
        Self { target: Some(target.into()), ..self }
    }

    pub fn with_hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }
}
