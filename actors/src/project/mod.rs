//! A Project: one run. It routes tokens through the graph, and commits every slice of the run's
//! state together.

mod actor;
mod capabilities;
mod crew;
mod decide;
mod describe;
mod event;
mod inbox;
mod runs;
mod spec;
mod spending;
mod state;
mod view;

pub(crate) use self::{
    actor::{Project, ProjectMessage},
    capabilities::capabilities,
    decide::standing_snapshot,
    runs::{announce_given_up, live_runs},
};
pub use self::{
    decide::{Claim, Command, begin, decide, dispatch},
    event::{Action, Decision, Event, Halt, HaltKind},
    runs::stream,
    spec::{Binding, Equipment, RunSpec, Server, ServerKind, Skill},
    spending::{Exhaustion, OpenRequest, RequestSetback},
    state::{PathId, Run},
};
