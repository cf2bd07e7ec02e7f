//! Experiments: jobs that outlast a turn, and the monitors that follow them.

pub mod backend;
mod describe;
mod files;
mod monitor;
pub mod rules;
mod state;
mod watch;

pub use self::state::{Entry, ExperimentEvent, ExperimentId, Experiments, News};
pub(crate) use self::{
    describe::describe, files::read_log, monitor::job_of, state::remember, watch::Watch,
};
