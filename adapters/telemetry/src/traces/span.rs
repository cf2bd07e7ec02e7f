//! The ids of a run's spans, and spans that are made after the fact.

use std::time::{Duration, UNIX_EPOCH};

use opentelemetry::{
    InstrumentationScope, KeyValue, Value,
    trace::{SpanContext, SpanId, SpanKind, Status, TraceFlags, TraceId, TraceState},
};
use opentelemetry_sdk::trace::SpanData;
use sar_protocols::{RunId, Timestamp, TurnId, api::Usage};
use sha2::{Digest, Sha256};

pub const SCOPE: &str = "sar";

/// What a span stands for.
#[derive(Clone, Copy)]
pub enum Part<'a> {
    /// The `seq` of the record that reopened the run, or 0 for its first cycle.
    Cycle(u64),
    Turn(TurnId),
    Request(&'a str),
}

impl Part<'_> {
    pub fn context(self, run: RunId) -> SpanContext {
        // The run's id leads, for people to see; samplers read the other end.
        let mut trace: [u8; 16] = digest(&run.to_string());
        trace[..6].copy_from_slice(&run.bits().to_be_bytes()[2..]);
        let span = digest(&match self {
            Self::Cycle(seq) => format!("{run}/cycle/{seq}"),
            Self::Turn(turn) => format!("{run}/turn/{turn}"),
            Self::Request(id) => format!("{run}/request/{id}"),
        });
        let (trace, span) = (TraceId::from_bytes(trace), SpanId::from_bytes(span));
        SpanContext::new(trace, span, TraceFlags::SAMPLED, false, TraceState::NONE)
    }
}

pub struct Span(pub SpanData);

impl Span {
    /// Named, as the GenAI conventions have it, for the operation and what that is aimed at.
    pub fn new(
        run: RunId,
        (part, parent): (Part, Option<Part>),
        (operation, subject): (&'static str, &str),
        (began, ended): (Timestamp, Timestamp),
    ) -> Self {
        let time = |at: Timestamp| UNIX_EPOCH + Duration::from_millis(at.0);
        let is_request = matches!(part, Part::Request(_));
        let span = Self(SpanData {
            span_context: part.context(run),
            parent_span_id: parent.map_or(SpanId::INVALID, |it| it.context(run).span_id()),
            parent_span_is_remote: false,
            span_kind: if is_request { SpanKind::Client } else { SpanKind::Internal },
            name: format!("{operation} {subject}").trim_end().to_owned().into(),
            start_time: time(began),
            end_time: time(ended.max(began)),
            attributes: Vec::new(),
            dropped_attributes_count: 0,
            events: Default::default(),
            links: Default::default(),
            status: Status::Unset,
            instrumentation_scope: InstrumentationScope::builder(SCOPE).build(),
        });
        span.with("gen_ai.operation.name", operation).with("sar.run.id", run.to_string())
    }

    pub fn with(self, key: &'static str, value: impl Into<Value>) -> Self {
        self.with_any(key, Some(value))
    }

    pub fn with_any(mut self, key: &'static str, value: Option<impl Into<Value>>) -> Self {
        self.0.attributes.extend(value.map(|value| KeyValue::new(key, value)));
        self
    }

    /// A count that nobody has is left out, and not given as zero.
    pub fn with_usage(self, usage: &Usage) -> Self {
        let counted = |count: u64| i64::try_from(count).ok().filter(|_| usage.tokens() > 0);
        self.with_any("gen_ai.usage.input_tokens", counted(usage.input_tokens))
            .with_any("gen_ai.usage.output_tokens", counted(usage.output_tokens))
            .with_any("gen_ai.usage.cache_read.input_tokens", counted(usage.cached_tokens))
            .with_any("gen_ai.usage.cache_creation.input_tokens", counted(usage.cache_write_tokens))
            .with_any("sar.cost_usd", usage.cost_usd)
    }

    /// Only the kind of an error, since its message may quote a prompt.
    pub fn with_error(mut self, kind: Option<String>) -> Self {
        if let Some(kind) = &kind {
            self.0.status = Status::error(kind.clone());
        }
        self.with_any("error.type", kind)
    }
}

fn digest<const BYTES: usize>(text: &str) -> [u8; BYTES] {
    let hash = Sha256::digest(text);
    std::array::from_fn(|index| hash[index])
}
