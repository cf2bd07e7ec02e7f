//! A run's Git repository: its branches, each task's delivery, and the merge queue.
//!
//! The state says which chores are due. Each chore looks at the world before it acts, so doing one
//! again after a crash is harmless, and ends by reporting one fact.

mod access;
mod benches;
mod checks;
mod chores;
mod describe;
pub mod forge;
pub mod git;
mod inspection;
mod landing;
mod perform;
pub(crate) mod rules;
mod state;
mod workshop;
mod wrap_up;

use std::path::PathBuf;

use sar_protocols::api::{account::Account, git::CommitId};
use serde::{Deserialize, Serialize};

pub use self::state::{Pull, PullState, RepositoryEvent, RepositoryState, Setup, Work};
pub use self::{
    access::Store,
    benches::{Benches, Report},
    chores::Chore,
    inspection::inspect,
    perform::Hand,
    rules::Step,
};
pub(crate) use self::{
    access::{Repositories, branch_ref, by, notes_of, tip},
    describe::describe,
    inspection::readiness,
    workshop::Workshop,
};

/// All that is fixed about a run's repository when the run starts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GitSpec {
    pub base: CommitId,
    pub setup: Vec<String>,
    pub check: Vec<String>,
    pub timeout_seconds: u64,
    pub remote: Option<RemoteSpec>,
    /// The user's own folder, which gets the result.
    pub write_back: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RemoteSpec {
    pub account: Account,
    pub name: String,
    pub is_private: bool,
}
