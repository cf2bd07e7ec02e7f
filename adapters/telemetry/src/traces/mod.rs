//! One trace for each run. Ids derive from those of runs, turns and requests, so that spans from
//! different lives of the daemon fit together.

mod calls;
mod otlp;
mod sender;
mod span;
mod story;

use std::{sync::Arc, time::Duration};

use prometheus_client::{metrics::counter::Counter, registry::Registry};
use sar_protocols::Fault;
use sar_runtime::{funnel::Middleware, journal::Journal};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

pub use self::otlp::Otlp;
use self::{calls::Calls, sender::Sender};

/// The spans of calls wait in memory, and beyond this many they are dropped.
const MAX_WAITING_CALLS: usize = 4096;
const CLOSING_PATIENCE: Duration = Duration::from_secs(2);

/// Exports until it is closed or dropped.
pub struct Traces {
    calls: Arc<Calls>,
    counts: Counts,
    closing: CancellationToken,
    sending: AbortOnDropHandle<()>,
}

#[derive(Clone, Default)]
struct Counts {
    exported: Counter,
    dropped: Counter,
    failures: Counter,
}

impl Traces {
    /// Goes on where the last export from this journal ended, or else starts at its end.
    pub async fn start(journal: &Journal, otlp: &Otlp) -> Result<Self, Fault> {
        let (counts, closing) = (Counts::default(), CancellationToken::new());
        let (queue, waiting) = tokio::sync::mpsc::channel(MAX_WAITING_CALLS);
        let sender =
            Sender::new(journal.clone(), otlp.exporter()?, waiting, counts.clone()).await?;
        Ok(Self {
            calls: Arc::new(Calls::new(queue, counts.dropped.clone())),
            sending: AbortOnDropHandle::new(tokio::spawn(sender.run(closing.clone()))),
            counts,
            closing,
        })
    }

    pub fn middleware(&self) -> Arc<dyn Middleware> {
        self.calls.clone()
    }

    /// Sends what is left, if the receiver is quick to take it.
    pub async fn close(self) {
        self.closing.cancel();
        // The next start sends the rest.
        let _ = tokio::time::timeout(CLOSING_PATIENCE, self.sending).await;
    }

    pub(crate) fn register(&self, registry: &mut Registry) {
        let Counts { exported, dropped, failures } = self.counts.clone();
        registry.register("spans_exported", "Spans that the OTLP receiver has taken", exported);
        registry.register("spans_dropped", "Spans that were given up", dropped);
        registry.register("span_export_failures", "Exports that have failed", failures);
    }
}
