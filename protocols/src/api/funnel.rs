use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{choice, input, output};
use crate::{Code, Fault, Issue, Timestamp};

/// The HTTP header in which a client names its [`Entry`], for the audit log.
pub const ENTRY_HEADER: &str = "x-sar-entry";

input! {
    /// One call of a capability.
    pub struct Invocation {
        pub id: String,
        #[serde(default)]
        pub input: Value,
        /// Sent again with the same key, a call gives its stored outcome and does nothing more.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub key: Option<String>,
    }

    pub struct Nothing {}

    pub struct ReadAudit {
        #[serde(default)]
        pub after: u64,
    }
}

choice! {
    pub enum CapabilityKind { Read, Write }

    pub enum Entry { Program, Cli, Http, Mcp }
}

output! {
    pub struct Outcome {
        pub ok: bool,
        pub capability_id: String,
        #[serde(default, skip_serializing_if = "Value::is_null")]
        pub output: Value,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub error: Option<Fault>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub issues: Vec<Issue>,
        /// The call had been made before, and this is its stored output.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub replayed: bool,
        pub duration_ms: f64,
    }

    pub struct Descriptor {
        pub id: String,
        pub description: String,
        pub kind: CapabilityKind,
        pub permission: String,
        pub input_json_schema: Value,
        pub output_json_schema: Value,
    }

    /// One call, granted or refused. Inputs are left out, since they can hold keys.
    pub struct AuditRecord {
        pub at: Timestamp,
        pub capability_id: String,
        pub entry: Entry,
        pub caller_id: String,
        pub error_code: Option<Code>,
        pub duration_ms: f64,
    }

    pub struct AuditPage {
        pub records: Vec<AuditRecord>,
        /// Pass it as `after` to read on.
        pub next: u64,
    }

    pub struct DaemonStatus {
        pub ready: bool,
        pub pid: u32,
        pub version: String,
        pub data_dir: String,
        pub url: Option<String>,
        /// Why it is not ready.
        pub problem: Option<Fault>,
    }
}

impl Outcome {
    pub fn new(capability_id: String, result: Result<Value, Fault>) -> Self {
        let (output, mut error) = match result {
            Ok(output) => (output, None),
            Err(fault) => (Value::Null, Some(fault)),
        };
        let issues =
            error.as_mut().map(|fault| std::mem::take(&mut fault.issues)).unwrap_or_default();
        Self {
            ok: error.is_none(),
            capability_id,
            output,
            error,
            issues,
            replayed: false,
            duration_ms: 0.0,
        }
    }

    pub fn into_result<T: DeserializeOwned>(self) -> Result<T, Fault> {
        match self.error {
            Some(fault) => Err(Fault { issues: self.issues, ..fault }),
            None => serde_json::from_value(self.output).map_err(|error| {
                let message = format!("cannot read the output of {}: {error}", self.capability_id);
                Fault::new(Code::HandlerError, message, "Use the same version of sarctl and sard.")
            }),
        }
    }
}
