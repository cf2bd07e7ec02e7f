//! A harness session: one native conversation of one Agent.

mod actor;
mod harness;
pub mod process;
mod state;
mod trace;

pub(crate) use actor::{Order, SessionActor, SessionMessage};
pub use harness::{
    Attempt, Ending, Failure, FailureKind, Harness, MAX_HANDOFF_CHARS, Purpose, Seat, Turn,
    TurnReport,
};
pub use state::{Checkpoint, Residence, Session, SessionEvent, Sessions};
pub use trace::Trace;
pub(crate) use trace::{Activity, last_line, read_logs};
