//! The shell of a durable actor: decide, commit, and only then act.

use sar_protocols::{Code, Fault, Timestamp};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::journal::{Batch, Journal, StreamId};

const REPLAY_PAGE: usize = 4096;
/// A snapshot is due after this many bytes of events, or four times its own size if that is more.
/// So replay stays short, and snapshots stay a small share of what is written.
const SNAPSHOT_AFTER_BYTES: usize = 256 << 10;

/// State that is nothing but the sum of its events.
pub trait Replayable: Default + Serialize + DeserializeOwned {
    type Event: Serialize + DeserializeOwned;
    /// Raise it whenever the state's shape or `apply` changes: older snapshots are then ignored.
    const SNAPSHOT_VERSION: u32;

    /// Must decide nothing and perform nothing.
    fn apply(&mut self, event: &Self::Event, at: Timestamp);
}

/// The events of one decision. Each is applied as it is emitted, so the next step sees it.
pub struct Draft<'a, S: Replayable> {
    state: &'a mut S,
    events: Vec<S::Event>,
    now: Timestamp,
}

impl<'a, S: Replayable> Draft<'a, S> {
    pub fn new(state: &'a mut S, now: Timestamp) -> Self {
        Self { state, events: Vec::with_capacity(16), now }
    }

    pub fn emit(&mut self, event: impl Into<S::Event>) {
        let event = event.into();
        self.state.apply(&event, self.now);
        self.events.push(event);
    }

    pub fn now(&self) -> Timestamp {
        self.now
    }

    pub fn into_events(self) -> Vec<S::Event> {
        self.events
    }
}

impl<S: Replayable> std::ops::Deref for Draft<'_, S> {
    type Target = S;

    fn deref(&self) -> &S {
        self.state
    }
}

#[derive(Serialize, Deserialize)]
struct Snapshot<S> {
    version: u32,
    seq: u64,
    state: S,
}

/// One stream's state, for its only writer.
pub struct Durable<S: Replayable> {
    journal: Journal,
    stream: StreamId,
    state: S,
    seq: u64,
    /// Decided and applied, but not yet on disk.
    uncommitted: Batch,
    bytes_since_snapshot: usize,
    snapshot_bytes: usize,
}

impl<S: Replayable> Durable<S> {
    /// Loads the snapshot and applies the tail. Should a commit of the writer before this one still
    /// be queued, the journal refuses this one's first.
    pub fn load(journal: &Journal, stream: StreamId) -> Result<Self, Fault> {
        let (mut seq, mut state) = match journal.entry::<Snapshot<S>>(&snapshot_key(stream)) {
            Ok(Some(snapshot)) if snapshot.version == S::SNAPSHOT_VERSION => {
                (snapshot.seq, snapshot.state)
            }
            Err(fault) if fault.code != Code::DataDirRefused => return Err(fault),
            // A snapshot is a cache: one that is absent, old or unreadable only costs time.
            _ => (0, S::default()),
        };
        let snapshot_seq = seq;
        loop {
            let page = journal.read(stream, seq, REPLAY_PAGE)?;
            let Some(last) = page.last() else { break };
            seq = last.seq;
            page.iter().for_each(|record| state.apply(&record.event, record.at));
        }
        Ok(Self {
            journal: journal.clone(),
            stream,
            state,
            seq,
            uncommitted: Batch::default(),
            // Or else a stream that is reloaded often would never earn a snapshot.
            bytes_since_snapshot: if seq > snapshot_seq { SNAPSHOT_AFTER_BYTES } else { 0 },
            snapshot_bytes: 0,
        })
    }

    pub fn state(&self) -> &S {
        &self.state
    }

    pub fn into_state(self) -> S {
        self.state
    }

    /// Runs one decision, which must refuse before it emits anything.
    /// Nothing may act on the new state until [`Self::commit`] has returned.
    pub fn decide<T>(
        &mut self,
        now: Timestamp,
        decide: impl FnOnce(&mut Draft<S>) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let mut draft = Draft::new(&mut self.state, now);
        let outcome = decide(&mut draft);
        let events = draft.into_events();
        assert!(outcome.is_ok() || events.is_empty(), "a refused command changed the state");
        self.bytes_since_snapshot +=
            self.uncommitted.append(self.stream, Some(self.seq), now, &events);
        self.seq += events.len() as u64;
        outcome
    }

    /// What the next commit will write, for adding to.
    pub fn batch(&mut self) -> &mut Batch {
        &mut self.uncommitted
    }

    /// Adds a snapshot to the next commit, unless the last one is current.
    pub fn snapshot(&mut self) {
        if std::mem::take(&mut self.bytes_since_snapshot) > 0 {
            let snapshot =
                Snapshot { version: S::SNAPSHOT_VERSION, seq: self.seq, state: &self.state };
            self.snapshot_bytes = self.uncommitted.put(snapshot_key(self.stream), &snapshot);
        }
    }

    /// [`Self::commit`] does this too. Call it first where a large state must not hold up a thread.
    pub fn snapshot_if_due(&mut self) {
        if self.bytes_since_snapshot > SNAPSHOT_AFTER_BYTES.max(4 * self.snapshot_bytes) {
            self.snapshot();
        }
    }

    /// After an error the state is ahead of the disk: drop this value and load it again.
    pub async fn commit(&mut self) -> Result<(), Fault> {
        if self.uncommitted.is_empty() {
            return Ok(());
        }
        self.snapshot_if_due();
        self.journal.commit(std::mem::take(&mut self.uncommitted)).await
    }
}

pub(crate) fn snapshot_key(stream: StreamId) -> String {
    format!("snapshot/{:x}", stream.0)
}
