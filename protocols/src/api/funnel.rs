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
        /// For a capability of a pack.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub document: Option<String>,
        /// Checks the call and shows its diff, and performs nothing.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub dry_run: bool,
        /// From `group.begin`: the call sees that group's writes, and its own wait for the commit.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub tx_group_id: Option<String>,
        /// Joins calls in the audit log. A call without one is given its own.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        #[schemars(length(max = 256))]
        pub trace_id: Option<String>,
        /// A label for the audit log. An Agent's calls always have its run's id.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        #[schemars(length(max = 256))]
        pub run_id: Option<String>,
    }

    pub struct Nothing {}

    pub struct ReadFeed {
        /// An event's `cursor` or a page's `next`. `0` is the beginning; without it, only what is new.
        #[schemars(pattern(r"^[0-9]{1,18}(-[0-9]{1,9})?$"))]
        pub after: Option<String>,
        /// When there is no event yet, waits this long for one.
        #[serde(default)]
        #[schemars(range(max = 3_600_000))]
        pub wait_ms: u64,
        /// Only the events of the run with this id.
        pub run: Option<String>,
        /// Only the events of this document.
        pub document: Option<String>,
    }
}

choice! {
    pub enum CapabilityKind { Read, Write, Action }

    pub enum Entry { Program, Cli, Http, Mcp, Ui }

    #[derive(PartialOrd, Ord)]
    pub enum StateEffect { None, Reversible, Irreversible }

    #[derive(PartialOrd, Ord)]
    pub enum ExternalEffect { None, Read, Write }

    /// With `policy`, a call waits for approval if its token, grant or document asks for that.
    #[derive(PartialOrd, Ord)]
    pub enum ApprovalNeed { Never, Policy, Always }

    /// With `keyed`, a call that a crash has cut off can be made again.
    #[derive(PartialOrd, Ord)]
    pub enum Idempotency { Keyed, None }
}

output! {
    #[derive(Default)]
    pub struct Outcome {
        pub ok: bool,
        pub capability_id: String,
        #[serde(default, skip_serializing_if = "Value::is_null")]
        pub output: Value,
        /// What the call has changed, or in a dry run would change.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub diff: Option<Value>,
        /// In a macro's dry run, the steps that would act outside its diff.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub calls: Vec<Value>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub error: Option<Fault>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub issues: Vec<Issue>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub approval_id: Option<String>,
        /// The call had been made before, and this is its stored output.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub replayed: bool,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub dry_run: bool,
        pub duration_ms: f64,
        #[serde(default)]
        pub trace_id: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub run_id: Option<String>,
    }

    #[derive(Copy)]
    pub struct Effects {
        pub state: StateEffect,
        pub external: ExternalEffect,
        pub approval: ApprovalNeed,
        pub idempotency: Idempotency,
    }

    pub struct Descriptor {
        pub id: String,
        pub title: String,
        pub description: String,
        pub category: String,
        pub kind: CapabilityKind,
        pub effects: Effects,
        pub tags: Vec<String>,
        pub permission: String,
        /// It acts on a document.
        pub on_document: bool,
        pub undoable: bool,
        /// A dry run also gives its output and its diff.
        pub previews: bool,
        /// The host's services that it needs.
        pub requires: Vec<String>,
        /// For a macro, the capabilities that it calls.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub steps: Vec<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub since: Option<String>,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub deprecated: bool,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub replaced_by: Option<String>,
        pub input_json_schema: Value,
        pub output_json_schema: Value,
    }

    /// Something that has happened to a run, a document, an approval or a job.
    #[derive(Default)]
    pub struct FeedEvent {
        /// Pass it as `after` to read what follows.
        pub cursor: String,
        #[serde(rename = "type")]
        pub kind: String,
        pub at: Timestamp,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub run: Option<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub document: Option<String>,
        pub data: Value,
    }

    pub struct FeedPage {
        pub events: Vec<FeedEvent>,
        pub next: String,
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

impl Invocation {
    pub fn new(id: impl Into<String>, input: impl serde::Serialize) -> Self {
        Self { id: id.into(), input: serde_json::json!(input), ..Self::default() }
    }

    pub fn on(self, document: impl Into<String>) -> Self {
        Self { document: Some(document.into()), ..self }
    }

    pub fn keyed(self, key: impl Into<String>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    pub fn dry(self) -> Self {
        Self { dry_run: true, ..self }
    }
}

impl Effects {
    pub const NONE: Self = Self {
        state: StateEffect::None,
        external: ExternalEffect::None,
        approval: ApprovalNeed::Never,
        idempotency: Idempotency::Keyed,
    };

    /// Those of doing both.
    pub fn and(self, other: Self) -> Self {
        Self {
            state: self.state.max(other.state),
            external: self.external.max(other.external),
            approval: self.approval.max(other.approval),
            idempotency: self.idempotency.max(other.idempotency),
        }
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
        Self { ok: error.is_none(), capability_id, output, error, issues, ..Self::default() }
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
