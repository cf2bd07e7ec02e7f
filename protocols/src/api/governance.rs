//! Who may call what: tokens, guardrails, approvals, the audit log, and calls in the background.

use serde_json::Value;

use super::{CapabilityKind, Entry, Outcome, choice, input, output};
use crate::{Code, Timestamp};

input! {
    /// What a token or an Agent may call.
    pub struct Access {
        /// Capabilities by id, or as in `run.*`. Without any, all of those of its documents.
        #[serde(default)]
        #[schemars(length(max = 256), inner(length(min = 1, max = 128)))]
        pub allow: Vec<String>,
        /// Documents and resources by name, or `*`.
        #[serde(default)]
        #[schemars(length(max = 256), inner(length(min = 1, max = 64)))]
        pub documents: Vec<String>,
        #[serde(default)]
        pub read_only: bool,
        /// Its writes wait for approval.
        #[serde(default)]
        pub approval: bool,
        #[serde(default)]
        pub guardrails: Guardrails,
    }

    pub struct Guardrails {
        /// How many calls other than reads a token, or a run, may make until `guardrail.reset`.
        pub max_writes_per_run: Option<u64>,
        /// `[minX, minY, maxX, maxY]`: what is changed must lie within it, before and after.
        pub bbox_fence: Option<[f64; 4]>,
        /// Keys, at any depth, whose values may be neither set, changed nor removed.
        #[serde(default)]
        #[schemars(length(max = 256))]
        pub protected_fields: Vec<String>,
    }

    pub struct ResetGuardrail {
        /// A run's id, `token NAME` or `the operator`.
        pub of: String,
    }

    pub struct CreateToken {
        #[schemars(pattern(r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$"))]
        pub name: String,
        pub access: Access,
        #[schemars(range(min = 1, max = 3_153_600_000u64))]
        pub expires_in_seconds: Option<u64>,
    }

    pub struct Named {
        #[schemars(length(min = 1, max = 128))]
        pub name: String,
    }

    pub struct ListApprovals {
        /// The decided ones too.
        #[serde(default)]
        pub all: bool,
    }

    pub struct Decide {
        /// An approval's id, or a unique prefix of it.
        #[schemars(length(min = 1, max = 64))]
        pub id: String,
        #[schemars(length(max = 10_000))]
        pub reason: Option<String>,
    }

    pub struct WaitForApproval {
        #[schemars(length(min = 1, max = 64))]
        pub id: String,
        #[serde(default)]
        #[schemars(range(max = 3_600_000))]
        pub timeout_ms: u64,
    }

    pub struct ReadAudit {
        #[serde(default)]
        pub after: u64,
        /// 1,000 by default.
        #[schemars(range(min = 1, max = 10_000))]
        pub limit: Option<usize>,
        /// An id, or as in `run.*`.
        pub capability_id: Option<String>,
        pub document: Option<String>,
        pub caller_id: Option<String>,
        pub entry: Option<Entry>,
        pub ok: Option<bool>,
        pub trace_id: Option<String>,
        pub run_id: Option<String>,
    }

    pub struct StartJob {
        pub capability: String,
        #[serde(default)]
        pub input: Value,
        pub document: Option<String>,
    }

    pub struct JobRef {
        #[schemars(length(min = 1, max = 64))]
        pub job_id: String,
        /// For `jobs.status`: waits this long for the job to end.
        #[serde(default)]
        #[schemars(range(max = 3_600_000))]
        pub wait_ms: u64,
    }
}

choice! {
    pub enum ApprovalStatus { Pending, Approved, Denied, Stale }

    pub enum JobStatus { Running, Succeeded, Failed, Cancelled }
}

output! {
    pub struct TokenInfo {
        pub name: String,
        pub access: Access,
        pub created_at: Timestamp,
        pub expires_at: Option<Timestamp>,
    }

    pub struct NewToken {
        pub token: String,
        #[serde(flatten)]
        pub info: TokenInfo,
    }

    pub struct Tokens {
        pub tokens: Vec<TokenInfo>,
    }

    pub struct Approval {
        pub id: String,
        pub status: ApprovalStatus,
        pub capability_id: String,
        pub document: Option<String>,
        /// With its keys and tokens hidden.
        pub input: Value,
        /// Absent for a capability that cannot tell beforehand.
        pub diff: Option<Value>,
        /// For a macro, the steps that act outside its diff.
        pub calls: Vec<Value>,
        pub requested_by: String,
        pub requested_at: Timestamp,
        pub run_id: Option<String>,
        pub decided_by: Option<String>,
        pub decided_at: Option<Timestamp>,
        pub reason: Option<String>,
        /// What became of the approved call.
        pub outcome: Option<Outcome>,
    }

    pub struct Approvals {
        /// Oldest first.
        pub approvals: Vec<Approval>,
    }

    /// One call, granted or refused. Inputs are left out, since they can hold keys.
    pub struct AuditRecord {
        #[serde(default)]
        pub seq: u64,
        pub at: Timestamp,
        pub capability_id: String,
        /// Absent when there is no such capability.
        pub kind: Option<CapabilityKind>,
        pub document: Option<String>,
        pub entry: Entry,
        pub caller_id: String,
        pub dry_run: bool,
        pub ok: bool,
        pub error_code: Option<Code>,
        pub has_diff: bool,
        pub duration_ms: f64,
        pub trace_id: String,
        pub run_id: Option<String>,
        /// More than 1 where the record stands for like reads in a flood of them.
        pub count: u64,
    }

    pub struct AuditPage {
        pub records: Vec<AuditRecord>,
        /// Pass it as `after` to read on.
        pub next: u64,
        pub has_more: bool,
    }

    pub struct Job {
        pub job_id: String,
        pub status: JobStatus,
        /// From 0 to 100.
        pub progress: u8,
        pub capability_id: String,
        pub document: Option<String>,
        pub started_by: String,
        pub started_at: Timestamp,
        pub ended_at: Option<Timestamp>,
        pub result: Option<Outcome>,
    }

    pub struct Jobs {
        /// Oldest first, without their results.
        pub jobs: Vec<Job>,
    }
}

impl Access {
    pub fn covers(&self, document: &str) -> bool {
        self.documents.iter().any(|name| name == document || name == "*")
    }
}

impl Approval {
    pub fn is_pending(&self) -> bool {
        self.status == ApprovalStatus::Pending
    }

    /// Nothing more will become of it.
    pub fn is_settled(&self) -> bool {
        self.outcome.is_some()
            || matches!(self.status, ApprovalStatus::Denied | ApprovalStatus::Stale)
    }
}

/// Whether `id` is `pattern`, or starts with what stands before its final `*`.
pub fn matches_pattern(pattern: &str, id: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == id, |prefix| id.starts_with(prefix))
}
