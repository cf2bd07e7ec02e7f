use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What went wrong, for programs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    CapabilityNotFound,
    ValidationFailed,
    NotFound,
    Unauthorized,
    PermissionDenied,
    /// The request is sound, but not in this state.
    Conflict,
    /// A key or `callId` came again with other arguments.
    KeyReused,
    /// The caller's turn has ended, or a later writer holds the lease.
    Fenced,
    /// A published file is no longer what was published.
    IntegrityFailed,
    BudgetSpent,
    /// The call was cancelled before it took effect.
    Aborted,
    /// The host has not provided a service that the capability requires.
    ServiceMissing,
    /// The change does not fit the document, as when it adds an id that exists.
    EngineRejected,
    TxGroupNotFound,
    /// Another write has changed what a group had changed too.
    InterleavedWrite,
    MacroAborted,
    /// The call waits for a person, under the outcome's `approvalId`.
    ApprovalRequired,
    ApprovalDenied,
    /// The call would no longer do what the approval shows.
    ApprovalStale,
    /// The daemon died during an outside action that cannot safely be repeated.
    OutcomeUnknown,
    /// This version of SAR, or this machine, lacks a part that the request needs.
    Unsupported,
    /// The daemon or one of its actors is away; the same request can be sent again.
    Unavailable,
    /// The journal cannot be written; the same request can be sent again.
    JournalUnavailable,
    DiskFull,
    /// The data directory cannot be used as it is.
    DataDirRefused,
    HandlerError,
}

/// An error: what happened, and what to do next.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    pub code: Code,
    pub message: String,
    pub hint: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub issues: Vec<Issue>,
}

impl Fault {
    pub fn new(code: Code, message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { code, message: message.into(), hint: hint.into(), issues: Vec::new() }
    }

    pub fn invalid(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::new(Code::ValidationFailed, message, hint)
    }

    pub fn conflict(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::new(Code::Conflict, message, hint)
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(Code::Unavailable, message, "Send the request again in a moment.")
    }

    /// All that is wrong with `subject`, at once.
    pub fn with_issues(subject: &str, issues: Vec<Issue>) -> Self {
        let message = match issues.len() {
            1 => format!("{subject} has 1 problem"),
            count => format!("{subject} has {count} problems"),
        };
        Self { issues, ..Self::invalid(message, "Correct what is listed and try again.") }
    }

    /// Whether waiting can cure it.
    pub fn is_passing(&self) -> bool {
        matches!(self.code, Code::Unavailable | Code::JournalUnavailable | Code::DiskFull)
    }
}

/// One problem in a document, such as `orchestration.routes.tune[0].target`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Issue {
    pub path: String,
    pub message: String,
}

impl Issue {
    pub fn new(path: impl Into<String>, message: impl Into<String>) -> Self {
        Self { path: path.into(), message: message.into() }
    }
}

impl fmt::Display for Issue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.path.as_str() {
            "" => f.write_str(&self.message),
            path => write!(f, "{path}: {}", self.message),
        }
    }
}

/// Turns an operating-system error into a [`Fault`] that says what was being done.
pub trait OrFault<T> {
    fn or_fault(self, doing: impl fmt::Display) -> Result<T, Fault>;
}

impl<T, E: Into<std::io::Error>> OrFault<T> for Result<T, E> {
    fn or_fault(self, doing: impl fmt::Display) -> Result<T, Fault> {
        use std::io::ErrorKind::*;
        self.map_err(|error| {
            let error = error.into();
            let (code, hint) = match error.kind() {
                NotFound | NotADirectory | IsADirectory => (Code::NotFound, "Check the path."),
                PermissionDenied | ReadOnlyFilesystem => {
                    (Code::HandlerError, "Check the path's owner and permissions.")
                }
                ResourceBusy => (Code::Unavailable, "Try again when it is free."),
                StorageFull | QuotaExceeded => (Code::DiskFull, "Free some disk space."),
                _ => (Code::HandlerError, "Remove the cause and try again."),
            };
            Fault::new(code, format!("cannot {doing}: {error}"), hint)
        })
    }
}
