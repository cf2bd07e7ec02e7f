//! SAR's traces over OTLP, its Prometheus metrics and its health endpoint.
//!
//! What runs have done is read from the journal afterwards, so no commit waits for any of it.

mod metrics;
mod routes;
mod traces;

use sar_actors::{
    project::{Event, stream},
    session::Failure,
};
use sar_protocols::{
    Code, RunId,
    api::{Outcome, Usage},
};
use sar_runtime::journal::{LogRow, Record};

pub use self::{
    metrics::Metrics,
    routes::routes,
    traces::{Otlp, Traces},
};

const UNKNOWN: &str = "unknown";

/// Nothing for the rows of other streams. Damage is for the run's own reader to report.
fn events_of(row: &LogRow) -> Option<(RunId, Vec<Record<Event>>)> {
    let run = Some(RunId::from_bits(row.stream.0)).filter(|run| stream(*run) == row.stream)?;
    Some((run, row.records().ok()?))
}

/// The capability that a call has named, unless that is only the caller's own text.
fn capability_of(outcome: &Outcome) -> &str {
    match &outcome.error {
        Some(fault) if fault.code == Code::CapabilityNotFound => UNKNOWN,
        _ => &outcome.capability_id,
    }
}

/// What went wrong with a model request, in a word.
fn mishap_of(usage: &Usage, setback: Option<&Failure>) -> Option<String> {
    let uncounted = || (usage.unknown_requests > 0).then(|| "uncounted".into());
    setback.map(|failure| word(failure.kind)).or_else(uncounted)
}

/// The journal cannot tell a request that was turned down from one that only counted tokens.
fn outcome_of(usage: &Usage, setback: Option<&Failure>) -> String {
    mishap_of(usage, setback).unwrap_or(if usage.is_nothing() { "empty" } else { "ok" }.into())
}

/// The name of an enum's variant.
fn word(variant: impl serde::Serialize) -> String {
    serde_json::json!(variant).as_str().unwrap_or_default().to_lowercase()
}
