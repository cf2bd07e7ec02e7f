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
    /// Set inside a turn, where it makes `sarctl` act as that turn. It can also hold a scoped token.
    pub const TOKEN: &str = "SAR_TOKEN";
    /// What a token of `sarctl token create` starts with.
    pub const SCOPED_TOKEN: &str = "scoped.";
    pub const WORKFLOW_DIR: &str = "SAR_WORKFLOW_DIR";

    /// Whether Agents take this variable from whoever starts their run. It is stored with the run,
    /// so none of these may hold a secret.
    pub fn belongs_to_a_run(name: &str) -> bool {
        const NAMES: &str = "PATH LANG LANGUAGE TZ LD_LIBRARY_PATH CUDA_HOME CUDA_VISIBLE_DEVICES \
            VIRTUAL_ENV CONDA_PREFIX PYTHONPATH PYTHONUSERBASE PYENV_ROOT PYENV_VERSION RUSTUP_HOME JAVA_HOME";
        name.starts_with("LC_") || NAMES.split(' ').any(|known| known == name)
    }
}
