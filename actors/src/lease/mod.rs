//! A writer lease: one writable directory, held against other runs and granted to the turns that write it.

mod actor;
mod copy;
mod inputs;
mod state;
mod workspace;

use std::path::Path;

use sar_protocols::{Fault, RunId};

pub(crate) use self::{
    actor::{LeaseActor, LeaseMessage},
    inputs::{Input, copy_inputs},
    workspace::{MAX_ARTIFACT_BYTES, MEMORY_FILE, Workspace, normalise, slice},
};
pub use state::{Fence, Lease, LeaseEvent, Share};

/// Released when dropped.
pub type DirectoryLock = Box<dyn Send + Sync>;

pub trait DirectoryLocks: Send + Sync {
    /// `None` while another run holds this directory, one above it or one beneath it.
    /// A run's own locks never stand in its way.
    fn try_lock(&self, directory: &Path, run: RunId) -> Result<Option<DirectoryLock>, Fault>;
}
