//! The data that the rest of SAR exchanges. Nothing here does I/O.

pub mod api;
mod fault;
mod ids;
mod shape;
pub mod text;
mod time;
pub mod workflow;

pub use fault::{Code, Fault, Issue, OrFault};
pub use ids::{Name, RunId, TaskId, TurnId};
pub use shape::Shape;
pub use time::Timestamp;

/// The version of everything SAR keeps in a data directory.
pub const FORMAT_VERSION: u64 = 1;

/// The daemon's socket, in the data directory.
pub const SOCKET_FILE: &str = "sard.sock";

/// Environment variables that the daemon, its clients and its children agree on.
pub mod env {
    pub const DATA_DIR: &str = "SAR_DATA_DIR";
    /// Set inside a turn, where it makes `sarctl` act as that turn.
    pub const TOKEN: &str = "SAR_TOKEN";
    pub const WORKFLOW_DIR: &str = "SAR_WORKFLOW_DIR";
}
