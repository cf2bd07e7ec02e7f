//! All streams together, in commit order.

use sar_protocols::Fault;
use serde::de::DeserializeOwned;

use super::{Journal, Record, StreamId, Watch, row::Row};

/// One decision's records, which only the stream's owner knows the type of.
pub struct LogRow {
    /// Rises with each row, and is never used again.
    pub position: u64,
    pub stream: StreamId,
    pub(super) bytes: Vec<u8>,
}

impl LogRow {
    pub fn records<E: DeserializeOwned>(&self) -> Result<Vec<Record<E>>, Fault> {
        Row::decode(&self.bytes)?.records().collect()
    }
}

/// A position in the whole log.
pub struct LogCursor {
    position: u64,
    watch: Watch,
}

impl Journal {
    /// The position that the next row will have.
    pub fn log_end(&self) -> Result<u64, Fault> {
        Ok(self.store()?.log_end())
    }

    /// A page of the rows from `position` on.
    pub fn rows(&self, position: u64) -> Result<Vec<LogRow>, Fault> {
        self.store()?.rows(position)
    }

    /// Replays the log from `position` on and then follows it.
    pub fn follow_log(&self, position: u64) -> LogCursor {
        let watch = Watch { journal: self.clone(), signal: self.0.signals.log.subscribe() };
        LogCursor { position, watch }
    }
}

impl LogCursor {
    /// The next page, waiting for one if need be. Cancelling it loses nothing.
    pub async fn next(&mut self) -> Result<Vec<LogRow>, Fault> {
        loop {
            let rows = self.watch.journal.rows(self.position)?;
            if let Some(last) = rows.last() {
                self.position = last.position + 1;
                return Ok(rows);
            }
            self.watch.changed().await;
        }
    }
}
