//! A span for each call that a turn makes.

use std::time::Duration;

use futures_util::{FutureExt, future::BoxFuture};
use opentelemetry::{
    Context,
    trace::{TraceContextExt, TracerProvider},
};
use opentelemetry_sdk::{
    error::OTelSdkResult,
    trace::{Sampler, SdkTracerProvider, SpanData, SpanProcessor},
};
use prometheus_client::metrics::counter::Counter;
use sar_actors::ActingTurn;
use sar_protocols::api::{Invocation, Outcome};
use sar_runtime::funnel::{Caller, Middleware, Next};
use tokio::sync::mpsc;
use tracing::{Dispatch, Span, field::Empty, level_filters::LevelFilter};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::layer::SubscriberExt;

use super::span::{Part, SCOPE};
use crate::{capability_of, word};

/// It has a subscriber of its own: the global one is the embedder's, and no log line gets in here.
pub struct Calls(Dispatch);

#[derive(Debug)]
struct Queue {
    spans: mpsc::Sender<SpanData>,
    dropped: Counter,
}

impl Calls {
    pub fn new(spans: mpsc::Sender<SpanData>, dropped: Counter) -> Self {
        let provider = SdkTracerProvider::builder()
            .with_sampler(Sampler::AlwaysOn)
            .with_span_processor(Queue { spans, dropped })
            .build();
        let layer = tracing_opentelemetry::layer()
            .with_tracer(provider.tracer(SCOPE))
            .with_location(false)
            .with_threads(false)
            .with_target(false)
            .with_tracked_inactivity(false);
        Self(Dispatch::new(tracing_subscriber::registry().with(layer).with(LevelFilter::INFO)))
    }

    fn open(&self, acting: &ActingTurn) -> Span {
        let span = tracing::dispatcher::with_default(&self.0, || {
            tracing::info_span!(
                parent: None,
                "execute_tool",
                gen_ai.operation.name = "execute_tool",
                gen_ai.agent.name = &*acting.agent,
                sar.run.id = %acting.run,
                gen_ai.tool.name = Empty,
                otel.name = Empty,
                otel.status_description = Empty,
                "error.type" = Empty,
            )
        });
        let turn = Part::Turn(acting.turn).context(acting.run);
        // Only a span that has been entered refuses a parent.
        let _ = span.set_parent(Context::new().with_remote_span_context(turn));
        span
    }
}

impl Middleware for Calls {
    fn around<'a>(
        &'a self,
        caller: &'a Caller,
        invocation: Invocation,
        next: Next<'a>,
    ) -> BoxFuture<'a, Outcome> {
        let span = ActingTurn::of(caller).map(|acting| self.open(&acting));
        let close = move |outcome: &Outcome| {
            let (Ok(span), tool) = (span, capability_of(outcome)) else { return };
            span.record("otel.name", format!("execute_tool {tool}"));
            span.record("gen_ai.tool.name", tool);
            if let Some(kind) = outcome.error.as_ref().map(|fault| word(fault.code)) {
                span.record("error.type", &kind).record("otel.status_description", &kind);
            }
        };
        next.run(invocation).inspect(close).boxed()
    }
}

impl SpanProcessor for Queue {
    fn on_start(&self, _: &mut opentelemetry_sdk::trace::Span, _: &Context) {}

    fn on_end(&self, span: SpanData) {
        self.dropped.inc_by(self.spans.try_send(span).is_err().into());
    }

    fn force_flush(&self) -> OTelSdkResult {
        Ok(())
    }

    fn shutdown_with_timeout(&self, _: Duration) -> OTelSdkResult {
        Ok(())
    }
}
