//! A Project: one run. It routes tokens through the graph, and commits every slice of the run's
//! state together.

mod actor;
mod approvals;
mod capabilities;
mod checkpoints;
mod crew;
mod decide;
mod describe;
mod event;
mod feed;
mod group;
mod inbox;
mod inspections;
mod marks;
mod news;
mod recovery;
mod runs;
mod spec;
mod spending;
mod stall;
mod state;
pub mod storage;
mod view;
mod waits;

pub(crate) use self::{
    actor::{Project, ProjectMessage},
    approvals::AwaitApprovals,
    capabilities::capabilities,
    decide::of_worker,
    feed::RunFeed,
    runs::{announce_given_up, live_runs},
    state::Stage,
};
pub use self::{
    checkpoints::Saved,
    decide::{Claim, Command, Findings, begin, decide, dispatch},
    event::{Action, Decision, Event, Halt, HaltKind},
    group::GroupRun,
    runs::stream,
    spec::{Binding, Equipment, RunSpec, Server, ServerKind, Skill},
    spending::{Exhaustion, OpenRequest, RequestSetback},
    state::{PathId, Run},
};
