//! The journal: one append-only log of streams in redb, written by one thread in group commits.

mod batch;
mod cut;
mod disk;
mod dump;
mod log;
mod row;
mod store;
mod verify;
mod view;
mod writer;

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::{Mutex, RwLock};
use sar_protocols::{Code, Fault, Timestamp};
use serde::de::DeserializeOwned;
use tokio::sync::{oneshot, watch};

pub use self::{
    batch::Batch,
    disk::{Disk, RealDisk},
    log::{LogCursor, LogRow},
    view::View,
};
use self::{store::Store, writer::Writer};

const DAMAGED: &str = "the journal (private/journal.redb) is damaged: ";

/// Names one ordered sequence of records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StreamId(pub u64);

#[derive(Clone, Debug, PartialEq)]
pub struct Record<E> {
    /// Counts from 1 in each stream, without gaps.
    pub seq: u64,
    /// The commit that holds it, counted over all streams.
    pub epoch: u64,
    pub at: Timestamp,
    pub event: E,
}

/// A handle to the journal, which stays valid when the file is reopened.
#[derive(Clone)]
pub struct Journal(Arc<Handle>);

struct Handle {
    path: PathBuf,
    disk: Arc<dyn Disk>,
    writer: RwLock<Option<Writer>>,
    signals: Arc<Signals>,
}

/// How the writer thread tells the rest of the process what it has done.
#[derive(Default)]
struct Signals {
    failure: watch::Sender<Option<Fault>>,
    streams: Watchers<StreamId>,
    entries: Watchers<String>,
    log: watch::Sender<()>,
}

type Watchers<K> = Mutex<HashMap<K, watch::Sender<()>>>;

impl Journal {
    /// Opens or creates the file. One that is refused is left as it was.
    pub fn open(path: &Path, disk: Arc<dyn Disk>) -> Result<Self, Fault> {
        let signals = Arc::<Signals>::default();
        let writer = Writer::start(Store::open_or_create(path, &*disk)?, signals.clone())?;
        Ok(Self(Arc::new(Handle {
            path: path.into(),
            disk,
            writer: RwLock::new(Some(writer)),
            signals,
        })))
    }

    /// Reads the file afresh after a failure. A commit that failed may or may not be in it.
    pub fn reopen(&self) -> Result<(), Fault> {
        self.close();
        let store = Store::open(&self.0.path, &*self.0.disk)?;
        let mut writer = self.0.writer.write();
        self.0.signals.failure.send_replace(None);
        *writer = Some(Writer::start(store, self.0.signals.clone())?);
        Ok(())
    }

    /// Commits what is queued and releases the file.
    pub fn close(&self) {
        let writer = self.0.writer.write().take();
        drop(writer);
    }

    /// Why nothing can be written, if so.
    pub fn failure(&self) -> Option<Fault> {
        self.0.signals.failure.borrow().clone()
    }

    pub async fn failed(&self) {
        // The sender lives as long as `self`, so this ends only with a failure.
        let _ = self.0.signals.failure.subscribe().wait_for(Option::is_some).await;
    }

    /// Returns once `batch`, and everything queued before it, is on disk.
    pub async fn commit(&self, batch: Batch) -> Result<(), Fault> {
        let (done, outcome) = oneshot::channel();
        self.with_writer(|writer| writer.submit(batch, Some(done)))?;
        outcome.await.unwrap_or_else(|_| Err(self.closed()))
    }

    /// Lets `batch` ride along with a later commit. A crash within a second may lose it.
    pub fn commit_eventually(&self, batch: Batch) {
        // Callers choose this for what must not fail a request.
        let _ = self.with_writer(|writer| writer.submit(batch, None));
    }

    /// Returns once all that was queued before is settled, so that a read sees it.
    pub async fn barrier(&self) -> Result<(), Fault> {
        self.commit(Batch::default()).await
    }

    /// A page of the records after `after`: at most `limit`, and fewer when they are large.
    pub fn read<E: DeserializeOwned>(
        &self,
        stream: StreamId,
        after: u64,
        limit: usize,
    ) -> Result<Vec<Record<E>>, Fault> {
        self.store()?.read(stream, after, limit)
    }

    pub fn entry<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, Fault> {
        self.store()?.entry(key)
    }

    /// The entries whose keys start with `prefix`, in key order.
    pub fn entries<T: DeserializeOwned>(&self, prefix: &str) -> Result<Vec<T>, Fault> {
        self.store()?.entries(prefix)
    }

    /// Replays a stream from `after` and then follows it.
    pub fn cursor(&self, stream: StreamId, after: u64) -> Cursor {
        Cursor { stream, after, watch: self.watch(&self.0.signals.streams, stream) }
    }

    pub fn watch_entry(&self, key: String) -> Watch {
        self.watch(&self.0.signals.entries, key)
    }

    fn watch<K: Eq + std::hash::Hash>(&self, watchers: &Watchers<K>, key: K) -> Watch {
        let mut watchers = watchers.lock();
        if watchers.len() == watchers.capacity() {
            watchers.retain(|_, signal| !signal.is_closed());
        }
        Watch { journal: self.clone(), signal: watchers.entry(key).or_default().subscribe() }
    }

    fn store(&self) -> Result<Arc<Store>, Fault> {
        self.with_writer(Writer::store)
    }

    fn with_writer<T>(&self, work: impl FnOnce(&Writer) -> T) -> Result<T, Fault> {
        match &*self.0.writer.read() {
            Some(writer) if self.0.signals.failure.borrow().is_none() => Ok(work(writer)),
            _ => Err(self.closed()),
        }
    }

    fn closed(&self) -> Fault {
        self.failure().unwrap_or_else(|| Fault::unavailable("the journal is closed"))
    }
}

/// Notices every commit to one stream or entry from the moment it is made.
pub struct Watch {
    journal: Journal,
    signal: watch::Receiver<()>,
}

impl Watch {
    /// Also returns when the journal fails, so that the next read can say so.
    pub async fn changed(&mut self) {
        tokio::select! {
            _ = self.signal.changed() => {}
            () = self.journal.failed() => {}
        }
    }
}

/// A position in one stream. It watches before it reads, so no record falls between the two.
pub struct Cursor {
    stream: StreamId,
    after: u64,
    watch: Watch,
}

impl Cursor {
    /// The next page, waiting for one if need be. Cancelling it loses nothing.
    pub async fn next<E: DeserializeOwned>(
        &mut self,
        limit: usize,
    ) -> Result<Vec<Record<E>>, Fault> {
        loop {
            let records = self.watch.journal.read(self.stream, self.after, limit)?;
            if let Some(last) = records.last() {
                self.after = last.seq;
                return Ok(records);
            }
            drop(records);
            self.watch.changed().await;
        }
    }
}

impl Signals {
    fn announce(&self, batches: &[Batch]) {
        let (streams, entries) = (self.streams.lock(), self.entries.lock());
        for batch in batches {
            let grown = batch.appends.iter().filter_map(|append| streams.get(&append.stream));
            let rewritten = batch.entries.iter().filter_map(|(key, _)| entries.get(key));
            grown.chain(rewritten).for_each(|signal| signal.send_replace(()));
        }
        self.log.send_replace(());
    }
}

fn unwritable(cause: impl std::fmt::Display) -> Fault {
    Fault::new(
        Code::JournalUnavailable,
        format!("the journal cannot be written: {cause}"),
        "Free space on the data directory's disk, or repair it. Runs then go on by themselves.",
    )
}

fn damaged(cause: impl std::fmt::Display) -> Fault {
    Fault::new(
        Code::DataDirRefused,
        format!("{DAMAGED}{cause}"),
        "Restore it from a backup, or move the data directory aside to start afresh. \
         `sarctl journal verify` tells more.",
    )
}
