use sar_protocols::Timestamp;
use serde::Serialize;

use super::{StreamId, row};

/// Records and entries that reach the disk together or not at all.
///
/// Entries are keyed values beside the log, for what must be found without replaying:
/// snapshots, the list of runs, the outcomes of keyed calls.
#[derive(Default)]
pub struct Batch {
    pub(super) appends: Vec<Append>,
    pub(super) entries: Vec<(String, Option<Vec<u8>>)>,
    /// The last `seq` to drop of each stream, or none to forget it whole.
    pub(super) cuts: Vec<(StreamId, Option<u64>)>,
}

pub(super) struct Append {
    pub stream: StreamId,
    pub after: Option<u64>,
    pub count: u64,
    /// A row whose place in the stream is still to be stamped on it.
    pub row: Vec<u8>,
}

impl Batch {
    /// With `after`, the batch is refused unless that is the stream's last `seq`.
    /// Returns the size in bytes.
    pub fn append<E: Serialize>(
        &mut self,
        stream: StreamId,
        after: Option<u64>,
        at: Timestamp,
        events: &[E],
    ) -> usize {
        if events.is_empty() {
            return 0;
        }
        // A later append follows the batch's own, whose place is checked already.
        let after = after.filter(|_| self.appends.iter().all(|earlier| earlier.stream != stream));
        let row = row::encode(stream, at, events);
        let size = row.len();
        self.appends.push(Append { stream, after, count: events.len() as u64, row });
        size
    }

    /// Returns the size in bytes.
    pub fn put(&mut self, key: String, value: &impl Serialize) -> usize {
        let value = row::encode_entry(value);
        let size = value.len();
        self.entries.push((key, Some(value)));
        size
    }

    pub fn remove(&mut self, key: String) {
        self.entries.push((key, None));
    }

    pub fn is_empty(&self) -> bool {
        self.appends.is_empty() && self.entries.is_empty() && self.cuts.is_empty()
    }
}
