//! The journal's tables, and the part of its stream index that is still only in memory.

use std::{
    collections::HashMap,
    fs::File,
    io,
    os::unix::fs::OpenOptionsExt,
    panic::{AssertUnwindSafe, catch_unwind},
    path::Path,
};

use parking_lot::RwLock;
use redb::{
    Database, ReadTransaction, ReadableDatabase, ReadableTable, TableDefinition, WriteTransaction,
};
use sar_protocols::{FORMAT_VERSION, Fault, OrFault};
use serde::de::DeserializeOwned;

use super::{
    Batch, Disk, LogRow, Record, StreamId,
    cut::{self, CUTS, Changes, Cut, Cuts},
    damaged,
    disk::HeldBack,
    row::{self, Row},
    unwritable,
};
use crate::{data_dir::newer_format, files};

pub(super) const META: TableDefinition<&str, u64> = TableDefinition::new("meta");
/// Rows by position, in commit order.
pub(super) const LOG: TableDefinition<u64, &[u8]> = TableDefinition::new("log");
/// Positions by stream and a row's last `seq`, for the rows before `INDEXED`.
pub(super) const INDEX: TableDefinition<(u64, u64), u64> = TableDefinition::new("index");
pub(super) const ENTRIES: TableDefinition<&str, &[u8]> = TableDefinition::new("entries");
pub(super) const FORMAT: &str = "format";
pub(super) const INDEXED: &str = "indexed";
/// As of `INDEXED`, since the row that would tell may have been dropped.
const EPOCH: &str = "epoch";

pub(super) const CACHE_BYTES: usize = 8 << 20;
/// Indexing every commit would touch a page per stream; this many rows share that cost.
const INDEX_BATCH_ROWS: u64 = 4096;
const PAGE_BYTES: usize = 4 << 20;
const LOG_PAGE_BYTES: usize = 256 << 10;
/// A larger file would delay the start; its rows are verified as they are read.
const VERIFY_WHOLE_BYTES: u64 = 32 << 20;

pub struct Store {
    db: RwLock<Option<Database>>,
    tail: RwLock<Tail>,
}

#[derive(Default)]
struct Tail {
    /// For each stream, the last `seq` and the position of its unindexed rows.
    rows: HashMap<StreamId, Vec<(u64, u64)>>,
    indexed: u64,
    next_position: u64,
    epoch: u64,
    cuts: Cuts,
}

/// Keeps redb's errors apart from ours until we know what was being done.
pub(super) enum Trouble {
    Redb(redb::Error),
    Ours(Fault),
}

impl<E: Into<redb::Error>> From<E> for Trouble {
    fn from(error: E) -> Self {
        Self::Redb(error.into())
    }
}

impl From<Trouble> for Fault {
    fn from(trouble: Trouble) -> Self {
        use redb::Error::{DatabaseAlreadyOpen, DatabaseClosed, Io, PreviousIo};
        match trouble {
            Trouble::Ours(fault) => fault,
            Trouble::Redb(DatabaseAlreadyOpen) => {
                Fault::conflict("another process has the journal open", "Stop it first.")
            }
            Trouble::Redb(Io(error))
                if matches!(
                    error.kind(),
                    io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof
                ) =>
            {
                damaged(error)
            }
            Trouble::Redb(Io(error)) => unwritable(error),
            Trouble::Redb(error @ (PreviousIo | DatabaseClosed)) => unwritable(error),
            Trouble::Redb(error) => damaged(error),
        }
    }
}

impl Store {
    pub fn open_or_create(path: &Path, disk: &dyn Disk) -> Result<Self, Fault> {
        if !path.exists() {
            // Made under another name, so that an empty or partial journal always means damage.
            let draft = path.with_added_extension("new");
            create(&draft)?;
            files::rename_durably(&draft, path).or_fault("create the journal")?;
        }
        Self::open(path, disk)
    }

    pub fn open(path: &Path, disk: &dyn Disk) -> Result<Self, Fault> {
        let file = disk.open(path).or_fault(format_args!("open {}", path.display()))?;
        let opened = catch_unwind(AssertUnwindSafe(|| Self::load(path, HeldBack::new(file))));
        Ok(opened.map_err(|_| damaged("its pages cannot be read"))??)
    }

    fn load(path: &Path, file: HeldBack) -> Result<Self, Trouble> {
        let size = redb::StorageBackend::len(&file).map_err(redb::StorageError::from)?;
        if size == 0 {
            return Err(Trouble::Ours(damaged("the file is empty")));
        }
        let db = Database::builder()
            .set_cache_size(CACHE_BYTES)
            .set_check_integrity_on_open(size <= VERIFY_WHOLE_BYTES)
            .create_with_backend(file.clone())?;
        let read = db.begin_read()?;
        let meta = read.open_table(META)?;
        match meta.get(FORMAT)?.map(|format| format.value()) {
            Some(FORMAT_VERSION) => {}
            Some(newer) if newer > FORMAT_VERSION => {
                return Err(Trouble::Ours(newer_format(path, newer)));
            }
            _ => return Err(Trouble::Ours(damaged("it has no format version"))),
        }

        let indexed = meta.get(INDEXED)?.map_or(0, |position| position.value());
        let epoch = meta.get(EPOCH)?.map_or(0, |epoch| epoch.value());
        let (rows, cuts) = (HashMap::new(), cut::load(&read)?);
        let mut tail = Tail { rows, indexed, next_position: indexed, epoch, cuts };
        for stored in read.open_table(LOG)?.range(indexed..)? {
            let (position, bytes) = stored?;
            let row = Row::decode(bytes.value()).map_err(Trouble::Ours)?;
            tail.rows.entry(row.stream).or_default().push((row.last_seq, position.value()));
            (tail.next_position, tail.epoch) = (position.value() + 1, row.epoch);
        }
        file.release().map_err(redb::StorageError::from)?;
        Ok(Self { db: RwLock::new(Some(db)), tail: RwLock::new(tail) })
    }

    /// Releases the file now, whoever still holds this store.
    pub fn close(&self) {
        self.db.write().take();
    }

    /// Writes one epoch. `false` marks a batch that was left out because its stream had moved on.
    pub fn commit(&self, batches: &mut [Batch], quick_repair: bool) -> Result<Vec<bool>, Fault> {
        Ok(self.write_epoch(batches, quick_repair)?)
    }

    fn write_epoch(&self, batches: &mut [Batch], quick_repair: bool) -> Result<Vec<bool>, Trouble> {
        // Only the writer thread changes the tail, so readers may share it until the commit is done.
        let tail = self.tail.read();
        let mut write =
            self.db.read().as_ref().ok_or(redb::Error::DatabaseClosed)?.begin_write()?;
        write.set_quick_repair(quick_repair);
        let mut heads = HashMap::with_capacity(batches.len());
        let mut added = Vec::with_capacity(batches.len());
        let mut accepted = Vec::with_capacity(batches.len());
        let mut cuts = Changes::new();

        let mut log = write.open_table(LOG)?;
        for batch in batches.iter_mut() {
            let mut in_order = true;
            for append in &batch.appends {
                let head = match heads.get(&append.stream) {
                    Some(head) => *head,
                    None => tail.head(append.stream, &write)?,
                };
                heads.insert(append.stream, head);
                in_order &= append.after.is_none_or(|after| after == head)
                    && tail.cut(append.stream, &cuts).is_none_or(|cut| !cut.ends_stream);
            }
            accepted.push(in_order);
            if !in_order {
                *batch = Batch::default();
            }
            for append in &mut batch.appends {
                let head = heads.entry(append.stream).or_default();
                let position = tail.next_position + added.len() as u64;
                row::stamp(&mut append.row, tail.epoch + 1, *head + 1);
                log.insert(position, &*append.row)?;
                *head += append.count;
                added.push((append.stream, (*head, position)));
            }
            for &(stream, through) in &batch.cuts {
                let head =
                    heads.get(&stream).map_or_else(|| tail.head(stream, &write), |it| Ok(*it))?;
                cuts.insert(stream, Some(Cut::after(tail.cut(stream, &cuts), through, head)));
            }
        }
        drop(log);
        write_entries(&write, batches)?;
        let index_now = tail.next_position - tail.indexed >= INDEX_BATCH_ROWS || tail.has_garbage();
        if index_now {
            tail.write_index(&write)?;
            cut::sweep(&write, &tail.cuts, &mut cuts)?;
        }
        cut::save(&write, &cuts)?;
        write.commit()?;
        drop(tail);

        let mut tail = self.tail.write();
        if index_now {
            tail.indexed = tail.next_position;
            tail.rows.clear();
        }
        for (stream, cut) in cuts {
            match cut {
                Some(cut) => tail.cuts.insert(stream, cut),
                None => tail.cuts.remove(&stream),
            };
        }
        tail.epoch += u64::from(!added.is_empty());
        tail.next_position += added.len() as u64;
        added.into_iter().for_each(|(stream, row)| tail.rows.entry(stream).or_default().push(row));
        Ok(accepted)
    }

    pub fn read<E: DeserializeOwned>(
        &self,
        stream: StreamId,
        after: u64,
        limit: usize,
    ) -> Result<Vec<Record<E>>, Fault> {
        // The transaction is at most one epoch ahead of the tail: what leaves the tail in that epoch
        // is in its index, and what is swept in it is behind a cut already.
        let tail = self.tail.read();
        let (read, after) = (self.begin_read()?, after.max(cut::floor(&tail.cuts, stream)));
        let unindexed: Vec<_> = tail.rows.get(&stream).map_or_else(Vec::new, |rows| {
            rows[rows.partition_point(|(last_seq, _)| *last_seq <= after)..]
                .iter()
                .take(limit)
                .copied()
                .collect()
        });
        drop(tail);
        let page = || -> Result<_, Trouble> {
            let (log, index) = (read.open_table(LOG)?, read.open_table(INDEX)?);
            let indexed =
                index.range((stream.0, after.saturating_add(1))..=(stream.0, u64::MAX))?;
            let indexed =
                indexed.map(|found| found.map(|(key, position)| (key.value().1, position.value())));
            let (mut records, mut bytes, mut reached) = (Vec::new(), 0, after);
            for found in indexed.chain(unindexed.into_iter().map(Ok)) {
                let (last_seq, position) = found?;
                if records.len() >= limit || bytes >= PAGE_BYTES {
                    break;
                } else if last_seq <= reached {
                    continue;
                }
                let gap = || Trouble::Ours(damaged(format!("record {} is missing", reached + 1)));
                let stored = log.get(position)?.ok_or_else(gap)?;
                let row = Row::decode(stored.value()).map_err(Trouble::Ours)?;
                if row.stream != stream || row.first_seq > reached + 1 {
                    return Err(gap());
                }
                for record in row.records() {
                    records.extend(
                        Some(record.map_err(Trouble::Ours)?).filter(|r: &Record<E>| r.seq > after),
                    );
                }
                (bytes, reached) = (bytes + stored.value().len(), last_seq);
            }
            records.truncate(limit);
            Ok(records)
        };
        Ok(page()?)
    }

    pub fn has_garbage(&self) -> bool {
        self.tail.read().has_garbage()
    }

    pub fn log_end(&self) -> u64 {
        self.tail.read().next_position
    }

    pub fn rows(&self, position: u64) -> Result<Vec<LogRow>, Fault> {
        self.reading(|read| {
            let (mut rows, mut size, cuts) = (Vec::new(), 0, cut::load(read)?);
            for stored in read.open_table(LOG)?.range(position..)? {
                let (position, bytes) = stored?;
                let Row { stream, last_seq, .. } =
                    Row::decode(bytes.value()).map_err(Trouble::Ours)?;
                if last_seq <= cut::floor(&cuts, stream) {
                    continue;
                }
                size += bytes.value().len();
                rows.push(LogRow {
                    position: position.value(),
                    stream,
                    bytes: bytes.value().into(),
                });
                if size >= LOG_PAGE_BYTES {
                    break;
                }
            }
            Ok(rows)
        })
    }

    pub fn entry<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, Fault> {
        self.reading(|read| {
            let stored = read.open_table(ENTRIES)?.get_owned(key)?;
            stored.map(|bytes| row::decode_entry(bytes.value())).transpose().map_err(Trouble::Ours)
        })
    }

    pub fn entries<T: DeserializeOwned>(&self, prefix: &str) -> Result<Vec<T>, Fault> {
        self.reading(|read| {
            let (table, end) = (read.open_table(ENTRIES)?, format!("{prefix}{}", char::MAX));
            let found = table.range(prefix..&end)?;
            found
                .map(|stored| row::decode_entry(stored?.1.value()).map_err(Trouble::Ours))
                .collect()
        })
    }

    fn reading<T>(
        &self,
        work: impl FnOnce(&ReadTransaction) -> Result<T, Trouble>,
    ) -> Result<T, Fault> {
        Ok(work(&self.begin_read()?)?)
    }

    pub(super) fn begin_read(&self) -> Result<ReadTransaction, Trouble> {
        Ok(self.db.read().as_ref().ok_or(redb::Error::DatabaseClosed)?.begin_read()?)
    }
}

impl Tail {
    fn head(&self, stream: StreamId, write: &WriteTransaction) -> Result<u64, Trouble> {
        if let Some((last_seq, _)) = self.rows.get(&stream).and_then(|rows| rows.last()) {
            return Ok(*last_seq);
        }
        let index = write.open_table(INDEX)?;
        let last = index.range((stream.0, 0)..=(stream.0, u64::MAX))?.next_back().transpose()?;
        Ok(last.map_or(0, |(key, _)| key.value().1).max(cut::floor(&self.cuts, stream)))
    }

    fn cut(&self, stream: StreamId, changes: &Changes) -> Option<Cut> {
        changes.get(&stream).map_or_else(|| self.cuts.get(&stream).copied(), |cut| *cut)
    }

    fn has_garbage(&self) -> bool {
        self.cuts.values().any(|cut| !cut.is_swept)
    }

    fn write_index(&self, write: &WriteTransaction) -> Result<(), Trouble> {
        let mut index = write.open_table(INDEX)?;
        for (stream, rows) in &self.rows {
            for (last_seq, position) in rows {
                index.insert((stream.0, *last_seq), position)?;
            }
        }
        let mut meta = write.open_table(META)?;
        meta.insert(INDEXED, self.next_position)?;
        meta.insert(EPOCH, self.epoch)?;
        Ok(())
    }
}

fn write_entries(write: &WriteTransaction, batches: &[Batch]) -> Result<(), Trouble> {
    let mut changes = batches.iter().flat_map(|batch| &batch.entries).peekable();
    if changes.peek().is_some() {
        let mut entries = write.open_table(ENTRIES)?;
        for (key, value) in changes {
            match value {
                Some(value) => entries.insert(&**key, &**value)?,
                None => entries.remove(&**key)?,
            };
        }
    }
    Ok(())
}

fn create(path: &Path) -> Result<(), Trouble> {
    File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?;
    let db = Database::create(path)?;
    let write = db.begin_write()?;
    write.open_table(META)?.insert(FORMAT, FORMAT_VERSION)?;
    write.open_table(LOG)?;
    write.open_table(INDEX)?;
    write.open_table(ENTRIES)?;
    write.open_table(CUTS)?;
    write.commit()?;
    Ok(db.close()?)
}
