use std::collections::BTreeMap;

use sar_protocols::{
    Name, TaskId, Timestamp,
    api::{
        Text,
        experiments::{Experiment, ExperimentState},
    },
};
use sar_runtime::journal::Record;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::backend::{Outcome, Plan, Progress};
use crate::project::{
    Event,
    storage::{StorageEvent, relocate},
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ExperimentId(pub u64);

/// Those that have not ended, or whose task goes on, or whose Agent has yet to hear of their end.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Experiments {
    pub live: BTreeMap<ExperimentId, Entry>,
    pub last: ExperimentId,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub view: Experiment,
    pub plan: Plan,
    /// Of the request as it was made, before its backend completed it.
    pub fingerprint: String,
    pub granted_gpus: Option<Vec<String>>,
    pub is_cancel_wanted: bool,
    /// Another has been under way with it, so a `metrics.json` in the workspace may not be its own.
    pub had_company: bool,
    pub news: News,
}

/// How far its result has reached its Agent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum News {
    #[default]
    Unseen,
    /// In a turn that may yet fail.
    Shown,
    Acknowledged,
}

/// A stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ExperimentEvent {
    Submitted(Box<Entry>),
    Progressed(Progress),
    CancelRequested,
    Ended {
        outcome: Outcome,
        metrics: Map<String, Value>,
        log_tail: Text,
        /// Its start and its end, if a keeper has seen them.
        span: Option<[Timestamp; 2]>,
    },
    Shown,
    /// It may go on, but nobody watches it any more.
    Released,
}

impl std::fmt::Display for ExperimentId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "exp-{}", self.0)
    }
}

impl ExperimentId {
    pub fn parse(text: &str) -> Option<Self> {
        text.strip_prefix("exp-")?.parse().ok().map(Self)
    }
}

impl Experiments {
    pub fn unfinished(&self) -> impl Iterator<Item = (&ExperimentId, &Entry)> {
        self.live.iter().filter(|(_, entry)| !entry.view.state.is_final())
    }

    pub fn is_cancelling(&self) -> bool {
        self.unfinished().any(|(_, entry)| entry.is_cancel_wanted)
    }

    /// The required ones whose results the task has not seen.
    pub fn owed_to(&self, task: TaskId) -> impl Iterator<Item = ExperimentId> {
        let owed = self.live.iter().filter(move |(_, Entry { view, news, .. })| {
            view.task == task && view.required_for_task && *news == News::Unseen
        });
        owed.map(|(id, _)| *id)
    }

    pub fn requested(&self, task: TaskId, request_id: &str) -> Option<&Entry> {
        self.live.values().find(|it| it.view.task == task && it.view.request_id == request_id)
    }

    /// What the Agent's Inbox lists.
    pub fn news_for(&self, agent: &Name) -> impl Iterator<Item = &Experiment> + Clone {
        let own = self.live.values().filter(move |entry| entry.view.agent == *agent);
        own.filter(|entry| entry.news != News::Acknowledged).map(|entry| &entry.view)
    }

    pub fn apply(&mut self, id: ExperimentId, event: &ExperimentEvent, at: Timestamp) {
        match event {
            ExperimentEvent::Submitted(entry) => {
                let mut entry = *entry.clone();
                for other in self.live.values_mut().filter(|it| !it.view.state.is_final()) {
                    (other.had_company, entry.had_company) = (true, true);
                }
                self.last = id;
                self.live.insert(id, entry);
            }
            ExperimentEvent::Released => drop(self.live.remove(&id)),
            event => self.live.get_mut(&id).into_iter().for_each(|entry| entry.apply(event, at)),
        }
    }

    /// One that had ended in the run that this is a fork of.
    pub fn inherit(&mut self, id: ExperimentId, entry: &Entry) {
        self.last = id;
        self.live.extend((entry.news == News::Unseen).then(|| (id, entry.clone())));
    }

    /// Its Inbox has every result so far.
    pub fn open_turn(&mut self, agent: &Name) {
        self.advance(agent, News::Unseen, News::Shown);
    }

    pub fn acknowledge(&mut self, agent: &Name) {
        self.advance(agent, News::Shown, News::Acknowledged);
    }

    pub fn end_task(&mut self, agent: &Name) {
        self.live.retain(|_, it| it.view.agent != *agent || it.news != News::Acknowledged);
    }

    fn advance(&mut self, agent: &Name, from: News, to: News) {
        for Entry { view, news, .. } in self.live.values_mut() {
            if view.agent == *agent && view.state.is_final() && *news == from {
                *news = to;
            }
        }
    }
}

/// Adds a record of a run to all its experiments so far.
pub fn remember(all: &mut BTreeMap<ExperimentId, Entry>, record: &Record<Event>) {
    match &record.event {
        Event::Experiment { id, event: ExperimentEvent::Submitted(entry) }
        | Event::ExperimentInherited { id, entry } => drop(all.insert(*id, *entry.clone())),
        Event::Experiment { id, event } => {
            _ = all.entry(*id).and_modify(|entry| entry.apply(event, record.at))
        }
        Event::Storage(StorageEvent::Relocated { from, to }) => {
            all.values_mut().for_each(|entry| relocate(&mut entry.view.dir, from, to))
        }
        _ => {}
    }
}

impl Entry {
    pub fn apply(&mut self, event: &ExperimentEvent, at: Timestamp) {
        let view = &mut self.view;
        match event.clone() {
            ExperimentEvent::Progressed(Progress::Accepted { native_id }) => {
                (view.native_id, view.outage) = (Some(native_id), None)
            }
            ExperimentEvent::Progressed(Progress::Granted { gpus }) => {
                self.granted_gpus = Some(gpus)
            }
            ExperimentEvent::Progressed(Progress::Running) => {
                (view.state, view.started_at) = (ExperimentState::Running, Some(at))
            }
            ExperimentEvent::Progressed(Progress::Outage(cause)) => view.outage = cause,
            ExperimentEvent::CancelRequested => self.is_cancel_wanted = true,
            ExperimentEvent::Ended { outcome, metrics, log_tail, span } => {
                (view.state, view.exit_code, view.detail) =
                    (outcome.state, outcome.exit_code, outcome.detail);
                (view.metrics, view.log_tail) = (metrics, log_tail);
                view.started_at = span.map(|[start, _]| start).or(view.started_at);
                (view.ended_at, view.outage) = (Some(span.map_or(at, |[_, end]| end)), None);
            }
            ExperimentEvent::Shown => self.news = News::Shown,
            ExperimentEvent::Released => view.detail = Some("It is no longer watched.".into()),
            ExperimentEvent::Submitted(_) => {}
        }
    }
}
