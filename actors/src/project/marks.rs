//! Since when things have been as they are.

use sar_protocols::Timestamp;
use serde::{Deserialize, Serialize};

use super::Event;
use crate::{
    experiment::{ExperimentEvent, backend::Progress},
    repository::RepositoryEvent,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Marks {
    pub announced_at: Timestamp,
    pub finished_at: Option<Timestamp>,
    pub forge_waits_since: Option<Timestamp>,
    /// Of the latest experiment whose backend could not be asked.
    pub outage_since: Option<Timestamp>,
}

impl Marks {
    pub(super) fn apply(&mut self, event: &Event, at: Timestamp) {
        match event {
            Event::StatusChanged { .. } => self.announced_at = at,
            Event::Completed { .. } | Event::Cancelled => self.finished_at = Some(at),
            Event::Reopened => self.finished_at = None,
            Event::Repository(RepositoryEvent::Waiting { .. }) => {
                self.forge_waits_since.get_or_insert(at);
            }
            Event::Repository(_) => self.forge_waits_since = None,
            Event::Experiment {
                event: ExperimentEvent::Progressed(Progress::Outage(Some(_))),
                ..
            } => self.outage_since = Some(at),
            _ => {}
        }
    }
}
