//! An Agent: its queue of tasks, its retries and its idle limits.

mod actor;
mod describe;
mod state;

pub(crate) use self::describe::describe;
pub(crate) use actor::{AgentActor, AgentMessage};
pub use state::{AgentEvent, AgentState, Deferral, Progress, Role, Task, TaskOutcome};
