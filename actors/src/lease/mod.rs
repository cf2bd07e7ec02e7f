//! A writer lease: one writable directory, held against other runs and granted to one turn at a time.

mod actor;
mod inputs;
mod state;
mod workspace;

use std::path::Path;

use sar_protocols::{Fault, RunId};

pub(crate) use self::{
    actor::{LeaseActor, LeaseMessage},
    inputs::{Input, copy_inputs},
    workspace::{MEMORY_FILE, Workspace, normalise},
};
pub use state::{Fence, Lease, LeaseEvent};

/// Released when dropped.
pub type DirectoryLock = Box<dyn Send + Sync>;

pub trait DirectoryLocks: Send + Sync {
    /// `None` while another run holds this directory, one above it or one beneath it.
    /// A run's own locks never stand in its way.
    fn try_lock(&self, directory: &Path, run: RunId) -> Result<Option<DirectoryLock>, Fault>;
}
