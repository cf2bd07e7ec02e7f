//! What Git and the forges report.

use super::{choice, output};
use crate::Timestamp;

/// A commit's hash, in hexadecimal.
pub type CommitId = String;

choice! {
    pub enum ChangeKind { Added, Modified, Deleted }
}

output! {
    pub struct Change {
        pub path: String,
        pub kind: ChangeKind,
    }

    #[derive(Default)]
    pub struct CheckoutStatus {
        /// Absent when HEAD is detached.
        pub branch: Option<String>,
        pub head: CommitId,
        pub staged: Vec<Change>,
        /// Untracked files that are not ignored count as added.
        pub unstaged: Vec<Change>,
        /// The paths that a merge or a revert has left to be resolved.
        pub conflicts: Vec<String>,
        /// Files in the folders of submodules, which cannot be committed.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub in_submodules: Vec<String>,
        /// The commit that is being merged.
        pub merging: Option<CommitId>,
        /// The commit that is being reverted.
        pub reverting: Option<CommitId>,
    }

    pub struct CommitSummary {
        pub id: CommitId,
        pub parents: Vec<CommitId>,
        pub author: String,
        pub at: Timestamp,
        pub message: String,
    }
}

impl CheckoutStatus {
    pub fn is_clean(&self) -> bool {
        self.staged.is_empty()
            && self.unstaged.is_empty()
            && self.conflicts.is_empty()
            && self.merging.is_none()
            && self.reverting.is_none()
    }
}
