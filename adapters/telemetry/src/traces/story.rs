//! From the journal's records to the spans of runs, turns and model requests.

use std::collections::BTreeMap;

use opentelemetry_sdk::trace::SpanData;
use sar_actors::{
    agent::AgentEvent,
    project::{Event, OpenRequest, stream},
};
use sar_protocols::{Fault, Name, RunId, Timestamp, TurnId, api::Usage};
use sar_runtime::journal::{Journal, Record};
use serde::{Deserialize, Serialize};

use super::span::{Part, Span};
use crate::{events_of, mishap_of, outcome_of, word};

/// How far the log has been read, and the spans that were open there. It is bounded by live work.
#[derive(Default, Serialize, Deserialize)]
pub struct Story {
    pub position: u64,
    runs: BTreeMap<RunId, Cycle>,
}

/// A run from its start, or a reopening, to its end.
#[derive(Default, Serialize, Deserialize)]
struct Cycle {
    seq: u64,
    began: Timestamp,
    harnesses: BTreeMap<Name, String>,
    turns: BTreeMap<TurnId, (Timestamp, u32)>,
    requests: BTreeMap<String, (Timestamp, OpenRequest)>,
}

impl Story {
    pub fn starting_at(position: u64) -> Self {
        Self { position, ..Self::default() }
    }

    /// Reads one page of the log, and tells whether there was one.
    pub fn read_on(&mut self, journal: &Journal, spans: &mut Vec<SpanData>) -> Result<bool, Fault> {
        let rows = journal.rows(self.position)?;
        for row in &rows {
            if let Some((run, records)) = events_of(row) {
                // Before anything changes, so that a row is taken whole or not at all.
                if !self.runs.contains_key(&run) && records.iter().any(is_work) {
                    let mut cycle = Cycle::of(run, journal)?;
                    if let Some(record) = records.iter().find(|it| it.event == Event::Reopened) {
                        (cycle.seq, cycle.began) = (record.seq, record.at);
                    }
                    self.runs.insert(run, cycle);
                }
                let made = records.into_iter().filter_map(|record| self.take(run, record));
                spans.extend(made.map(|span| span.0));
            }
            self.position = row.position + 1;
        }
        Ok(!rows.is_empty())
    }

    fn take(&mut self, run: RunId, Record { at, event, .. }: Record<Event>) -> Option<Span> {
        let cycle = self.runs.get_mut(&run)?;
        match event {
            Event::Agent { name, event } => return cycle.take(run, &name, event, at),
            Event::RequestOpened { id, request, .. } => {
                _ = cycle.requests.insert(id, (at, request))
            }
            Event::RequestClosed { agent, turn, id, usage, setback } => {
                let (began, OpenRequest { gateway, model, .. }) = cycle.requests.remove(&id)?;
                let parts = (Part::Request(&id), Some(Part::Turn(turn)));
                let span = Span::new(run, parts, ("chat", &model), (began, at))
                    .with("gen_ai.provider.name", gateway)
                    .with("gen_ai.request.model", model)
                    .with("sar.request.outcome", outcome_of(&usage, setback.as_ref()))
                    .with("gen_ai.agent.name", agent.to_string());
                return Some(
                    span.with_usage(&usage).with_error(mishap_of(&usage, setback.as_ref())),
                );
            }
            Event::StatusChanged { status, .. } if status.is_finished() => {
                let Cycle { seq, began, .. } = self.runs.remove(&run)?;
                // A trace has one root, so later cycles hang from the first.
                let parts = (Part::Cycle(seq), (seq > 0).then_some(Part::Cycle(0)));
                let span = Span::new(run, parts, ("invoke_workflow", ""), (began, at));
                return Some(span.with("sar.run.status", status.to_string()));
            }
            _ => {}
        }
        None
    }
}

/// Whether it shows a run to be unfinished: a new one, or one that is older than the first export.
fn is_work(record: &Record<Event>) -> bool {
    use Event::{Agent, CancelRequested, Created, Reopened, RequestOpened};
    matches!(
        record.event,
        Created(_) | Reopened | Agent { .. } | RequestOpened { .. } | CancelRequested { .. }
    )
}

impl Cycle {
    fn of(run: RunId, journal: &Journal) -> Result<Self, Fault> {
        let first = match journal.read(stream(run), 0, 1) {
            Err(fault) if fault.is_passing() => return Err(fault),
            read => read.unwrap_or_default().pop(),
        };
        let Some(Record { at, event: Event::Created(spec), .. }) = first else {
            return Ok(Self { began: Timestamp::now(), ..Self::default() });
        };
        let agents = spec.workflow.agents.iter();
        let harnesses = agents.map(|(name, agent)| (name.clone(), agent.harness.clone())).collect();
        Ok(Self { began: at, harnesses, ..Self::default() })
    }

    fn take(&mut self, run: RunId, agent: &Name, event: AgentEvent, at: Timestamp) -> Option<Span> {
        let (turn, usage, outcome, error): (_, Usage, _, _) = match event {
            AgentEvent::TurnStarted { turn, attempt } => {
                self.turns.insert(turn, (at, attempt));
                return None;
            }
            AgentEvent::TurnCompleted { turn, usage } => (turn, usage, "completed", None),
            AgentEvent::TurnStopped { turn, usage } => (turn, usage, "interrupted", None),
            AgentEvent::TurnFailed { turn, usage, failure, .. } => {
                (turn, usage, "failed", Some(word(failure.kind)))
            }
            _ => return None,
        };
        let (began, attempt) = self.turns.remove(&turn).unzip();
        let parts = (Part::Turn(turn), Some(Part::Cycle(self.seq)));
        let span = Span::new(run, parts, ("invoke_agent", agent), (began.unwrap_or(at), at))
            .with("gen_ai.agent.name", agent.to_string())
            .with_any("gen_ai.provider.name", self.harnesses.get(agent).cloned())
            .with("sar.turn.id", turn.0 as i64)
            .with_any("sar.turn.attempt", attempt.map(i64::from))
            .with("sar.turn.outcome", outcome);
        Some(span.with_usage(&usage).with_error(error))
    }
}
