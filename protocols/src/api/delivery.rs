//! An Agent's Git tools, and the operator's view of a repository. Doc comments here are shown to models.

use std::path::PathBuf;

use super::{
    Text, choice,
    git::{Change, CheckoutStatus, CommitId, CommitSummary},
    input, output,
};
use crate::{Issue, Name, TaskId};

input! {
    pub struct Deliver {
        /// The commit's message. Its first line is the pull request's title.
        #[schemars(length(min = 1, max = 10_000))]
        pub message: String,
    }

    pub struct Paths {
        /// Files or folders, relative to the checkout.
        #[schemars(length(min = 1, max = 1024), inner(length(min = 1, max = 4096)))]
        pub paths: Vec<String>,
    }

    pub struct Commit {
        #[schemars(length(min = 1, max = 10_000))]
        pub message: String,
    }

    pub struct Reason {
        #[schemars(length(max = 100_000))]
        pub reason: Option<String>,
    }

    pub struct CreatePull {
        /// Only `git.target` will do, and it is the default.
        pub base: Option<String>,
        #[schemars(length(min = 1, max = 250))]
        pub title: String,
        #[serde(default)]
        #[schemars(length(max = 60_000))]
        pub body: String,
    }

    pub struct UpdatePull {
        pub provider_number: Option<u64>,
        #[schemars(length(min = 1, max = 250))]
        pub title: String,
        #[serde(default)]
        #[schemars(length(max = 60_000))]
        pub body: String,
    }

    /// By default this task's latest pull request.
    pub struct PullRef {
        pub provider_number: Option<u64>,
        /// The `operationId` of an earlier one, to read it.
        pub source_operation_id: Option<String>,
        #[schemars(length(max = 100_000))]
        pub reason: Option<String>,
    }

    pub struct OperationRef {
        pub operation_id: String,
        /// Accepted and ignored: SAR retries by itself.
        pub retry: Option<bool>,
        pub historical: Option<bool>,
    }

    pub struct ReadLog {
        /// HEAD by default.
        #[schemars(length(min = 1, max = 1024))]
        pub revision: Option<String>,
        /// 20 by default.
        #[schemars(range(min = 1, max = 100))]
        pub limit: Option<usize>,
        #[serde(default)]
        pub offset: usize,
    }

    pub struct ShowCommit {
        #[schemars(length(min = 1, max = 1024))]
        pub commit: String,
        /// In bytes of the patch.
        #[serde(default)]
        pub offset: usize,
    }

    pub struct ReadDiff {
        #[serde(default)]
        pub mode: DiffMode,
        /// For `revisions`; the task's base by default.
        #[schemars(length(min = 1, max = 1024))]
        pub from: Option<String>,
        /// For `revisions`; HEAD by default.
        #[schemars(length(min = 1, max = 1024))]
        pub to: Option<String>,
        #[serde(default)]
        pub offset: usize,
    }

    pub struct Revert {
        pub mode: RevertMode,
        /// The commit to undo, for `preview` and `apply`.
        #[schemars(length(min = 1, max = 1024))]
        pub target: Option<String>,
        /// It is refused unless HEAD is this commit.
        pub expected_head: Option<String>,
        /// For a merge commit: the parent to go back to, from 1.
        #[schemars(range(min = 1))]
        pub mainline: Option<usize>,
        pub operation_id: Option<String>,
    }

    pub struct Export {
        pub run: String,
        /// An absolute folder that is new or empty.
        pub dir: PathBuf,
    }

    pub struct SyncRun {
        pub run: String,
        /// Files and folders of the workspace that are left as they are, and count as settled.
        #[serde(default)]
        pub keep: Vec<String>,
    }

    pub struct ReadRunDiff {
        pub run: String,
        /// Leaves the patch out.
        #[serde(default)]
        pub names_only: bool,
    }
}

choice! {
    #[derive(Default)]
    pub enum DiffMode { #[default] Workspace, Staged, Revisions }

    #[derive(Default)]
    pub enum RevertMode { #[default] Preview, Apply, Status, Continue, Abort }

    pub enum PullStatus { Open, Queued, Checking, Conflicted, CheckFailed, Merged, Closed }
}

output! {
    pub struct GitBrief {
        pub branch: String,
        /// Where the work is to be merged. Absent in a turn that only reads.
        pub target: Option<String>,
        pub base: CommitId,
        /// This Agent's own lasting notes, which are delivered with its work.
        pub notes: String,
        /// What an earlier task left undelivered in this checkout, as a commit.
        pub rescued: Option<CommitId>,
        /// How `git.setup` has failed.
        pub setup_problem: Option<Text>,
    }

    pub struct PullRequest {
        pub number: u64,
        /// The forge's number for it, which is the same as `number` for the local one.
        pub provider_number: u64,
        pub operation_id: String,
        pub url: Option<String>,
        pub agent: Name,
        pub task: TaskId,
        pub title: String,
        pub branch: String,
        pub base: String,
        pub head_sha: CommitId,
        pub status: PullStatus,
        pub merge_commit: Option<CommitId>,
        /// The conflicts, or the end of the check's output.
        pub problem: Option<String>,
    }

    pub struct PullRequests {
        /// Oldest first.
        pub pulls: Vec<PullRequest>,
    }

    /// What still keeps the task from being done.
    pub struct Readiness {
        pub ready: bool,
        pub head_sha: CommitId,
        pub missing_actions: Vec<String>,
    }

    pub struct GitOutcome {
        /// Such as `committed`, `pushed`, `merged` or `conflicted`.
        pub status: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub operation_id: Option<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub provider_number: Option<u64>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub pull_request: Option<PullRequest>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub conflicts: Vec<String>,
        /// Its lists are cut at 1000 paths.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub checkout: Option<CheckoutStatus>,
        pub git_delivery: Readiness,
    }

    pub struct Log {
        pub commits: Vec<CommitSummary>,
        pub next_offset: Option<usize>,
    }

    pub struct Patch {
        pub commit: Option<CommitSummary>,
        /// Up to 256 KiB.
        pub patch: String,
        pub next_offset: Option<usize>,
    }

    pub struct RepositoryStatus {
        /// A bare repository, which `git clone` takes.
        pub path: PathBuf,
        pub main: CommitId,
        pub url: Option<String>,
        /// Those of the tasks under way.
        pub pulls: Vec<PullRequest>,
        /// The forge's limit or outage that is being waited out.
        pub waits_because: Option<String>,
        /// The refs that hold work which `main` lacks: rescues, and branches that were never merged.
        pub rescued: Vec<String>,
    }

    pub struct RunDiff {
        pub changes: Vec<Change>,
        pub patch: String,
    }

    pub struct Exported {
        pub dir: PathBuf,
        pub commit: Option<CommitId>,
        /// What was left out, and why.
        pub skipped: Vec<Issue>,
    }

    pub struct Synced {
        pub dir: PathBuf,
        pub changes: Vec<Change>,
    }
}
