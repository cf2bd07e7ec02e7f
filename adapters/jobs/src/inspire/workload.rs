//! Where a workload is found on the platform, and what its states mean.

use sar_actors::experiment::backend::{Job, Work};
use serde::Deserialize;

use crate::report::Report;

pub const KINDS: [&str; 5] = ["job", "hpc", "ray", "notebook", "serving"];

// The keys in a plan's `bound`.
pub const ACCOUNT: &str = "account";
pub const KIND: &str = "kind";
pub const WORKSPACE: &str = "workspace";

/// What one call of `list` covers.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Scope {
    pub account: String,
    pub kind: String,
    pub workspace: String,
}

#[derive(Deserialize)]
pub struct Listed {
    pub name: String,
    #[serde(default)]
    pub status: String,
}

impl Scope {
    pub fn of(job: &Job) -> Self {
        let bound = |key| job.plan.bound.get(key).cloned().unwrap_or_default();
        Self { account: bound(ACCOUNT), kind: bound(KIND), workspace: bound(WORKSPACE) }
    }

    pub fn arguments(&self, verb: &str, rest: &[&str]) -> Vec<String> {
        let start = [&self.kind, verb, "--workspace", &self.workspace];
        start.iter().chain(rest).map(|argument| argument.to_string()).collect()
    }
}

pub fn name_of(job: &Job) -> &str {
    match &job.plan.work {
        Work::Existing { name, .. } => name,
        _ => &job.name,
    }
}

/// Whether it may run on when its work is done.
pub fn stays_up(kind: &str) -> bool {
    matches!(kind, "notebook" | "ray" | "serving")
}

pub fn report_of(status: &str) -> Report {
    match &*status.to_uppercase() {
        "RUNNING" | "STOPPING" => Report::Running,
        "SUCCEEDED" => Report::Succeeded,
        "CANCELLED" | "STOPPED" | "DELETED" => Report::Stopped,
        "FAILED" | "ERROR" => {
            Report::Failed { status: None, cause: format!("Inspire reports {status}") }
        }
        // The states are no closed set, and an unknown one must not end the watch.
        _ => Report::Queued,
    }
}

/// Of several with one name, a duplicate that has failed at once says nothing about the other.
pub fn most_telling(reports: &[Report]) -> Option<Report> {
    let rank = |report: &&Report| match report {
        Report::Running => 0,
        Report::Queued => 1,
        Report::Succeeded => 2,
        Report::Stopped => 3,
        Report::Failed { .. } => 4,
    };
    reports.iter().min_by_key(rank).cloned()
}
