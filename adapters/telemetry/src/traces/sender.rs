//! Sends spans in batches. While the receiver is away it holds one batch, and the rest waits in
//! the journal.

use std::{mem::take, time::Duration};

use opentelemetry_otlp::SpanExporter;
use opentelemetry_sdk::trace::{SpanData, SpanExporter as _};
use sar_protocols::Fault;
use sar_runtime::{
    blocking,
    journal::{Batch, Journal},
};
use tokio::{sync::mpsc, time::sleep};
use tokio_util::sync::CancellationToken;

use super::{Counts, story::Story};

/// An entry is no row of the log, so writing it leaves nothing new to read.
const KEY: &str = "telemetry/story";
const BATCH_SPANS: usize = 512;
const SEND_EVERY: Duration = Duration::from_millis(500);
const LONGEST_WAIT: Duration = Duration::from_secs(30);
/// Rows without spans cost only the time to read them again.
const MAX_UNSAVED_ROWS: u64 = 10_000;
/// These answers are about the batch, which would never be taken.
const REJECTIONS: [&str; 3] = ["status code: 400", "status code: 413", "status code: 422"];

pub struct Sender {
    journal: Journal,
    exporter: SpanExporter,
    calls: mpsc::Receiver<SpanData>,
    counts: Counts,
    /// Ahead of the stored one by what is `unsent`.
    story: Story,
    saved_position: u64,
    unsent: Vec<SpanData>,
}

impl Sender {
    pub async fn new(
        journal: Journal,
        exporter: SpanExporter,
        calls: mpsc::Receiver<SpanData>,
        counts: Counts,
    ) -> Result<Self, Fault> {
        // One that cannot be read costs some spans, and must not keep the daemon from starting.
        let stored = journal.entry::<Story>(KEY).ok().flatten();
        let is_new = stored.is_none();
        let story = stored.unwrap_or(Story::starting_at(journal.log_end()?));
        let (saved_position, unsent) = (story.position, Vec::new());
        let mut sender = Self { journal, exporter, calls, counts, story, saved_position, unsent };
        if is_new {
            sender.save().await?;
        }
        Ok(sender)
    }

    pub async fn run(mut self, closing: CancellationToken) {
        let mut wait = SEND_EVERY;
        loop {
            let is_last = closing.run_until_cancelled(sleep(wait)).await.is_none();
            wait = match self.send_all().await {
                _ if is_last => return,
                Ok(()) => SEND_EVERY,
                Err(fault) => {
                    self.counts.failures.inc();
                    if wait == SEND_EVERY {
                        tracing::warn!("cannot export traces, and will keep trying: {fault}");
                    }
                    LONGEST_WAIT.min(wait * 2)
                }
            };
        }
    }

    async fn send_all(&mut self) -> Result<(), Fault> {
        loop {
            let is_more = !self.unsent.is_empty() || self.collect().await?;
            let has_spans = !self.unsent.is_empty();
            while !self.unsent.is_empty() {
                self.send_batch().await?;
            }
            let unsaved_rows = self.story.position - self.saved_position;
            if unsaved_rows > if has_spans { 0 } else { MAX_UNSAVED_ROWS } {
                self.save().await?;
            }
            if !is_more {
                return Ok(());
            }
        }
    }

    /// Gathers about a batch, and tells whether it has left any behind.
    async fn collect(&mut self) -> Result<bool, Fault> {
        self.unsent.extend(std::iter::from_fn(|| self.calls.try_recv().ok()).take(BATCH_SPANS));
        if self.story.position < self.journal.log_end()? {
            let (journal, mut story) = (self.journal.clone(), take(&mut self.story));
            let (read, spans);
            (self.story, spans, read) = blocking(move || {
                let (mut spans, mut read) = (Vec::new(), Ok(true));
                while read == Ok(true) && spans.len() < BATCH_SPANS {
                    read = story.read_on(&journal, &mut spans);
                }
                (story, spans, read)
            })
            .await;
            self.unsent.extend(spans);
            read?;
        }
        Ok(self.unsent.len() >= BATCH_SPANS)
    }

    async fn send_batch(&mut self) -> Result<(), Fault> {
        let count = self.unsent.len().min(BATCH_SPANS);
        let sent = self.exporter.export(self.unsent[..count].to_vec()).await;
        let counter = match sent.map_err(|error| error.to_string()) {
            Ok(()) => &self.counts.exported,
            Err(error) if REJECTIONS.iter().any(|rejection| error.ends_with(rejection)) => {
                tracing::warn!("the OTLP receiver rejects {count} spans: {error}");
                &self.counts.dropped
            }
            Err(error) => return Err(Fault::unavailable(error)),
        };
        counter.inc_by(count as u64);
        self.unsent.drain(..count);
        Ok(())
    }

    async fn save(&mut self) -> Result<(), Fault> {
        let mut batch = Batch::default();
        batch.put(KEY.into(), &self.story);
        self.journal.commit(batch).await?;
        self.saved_position = self.story.position;
        Ok(())
    }
}
