//! Dropping records. A cut hides them in one commit; the writer then sweeps their rows away a few at
//! a time, also after a crash, so that it neither holds up other streams nor needs much space.

use std::collections::HashMap;

use redb::{ReadTransaction, ReadableTable, TableDefinition, WriteTransaction};
use sar_protocols::Fault;

use super::{
    Batch, Journal, StreamId,
    store::{INDEX, LOG, Trouble},
};
use crate::durable::snapshot_key;

/// The fields of each stream's [`Cut`].
pub(super) const CUTS: TableDefinition<u64, (u64, bool, bool)> = TableDefinition::new("cuts");
const ROWS_AT_A_TIME: usize = 512;

#[derive(Clone, Copy)]
pub(super) struct Cut {
    /// The records up to this `seq` no longer count.
    pub through: u64,
    /// The stream takes no record until it is swept, and is then as if it had never been.
    pub ends_stream: bool,
    pub is_swept: bool,
}

pub(super) type Cuts = HashMap<StreamId, Cut>;
/// What one epoch does to the cuts.
pub(super) type Changes = HashMap<StreamId, Option<Cut>>;

impl Journal {
    /// Drops a stream and its snapshot in the same commit as `batch`, which should remove the entries
    /// that name it. The stream must have no writer. When this returns, its id may be used again; the
    /// positions that its rows had never are.
    pub async fn forget(&self, stream: StreamId, mut batch: Batch) -> Result<(), Fault> {
        batch.remove(snapshot_key(stream));
        batch.cuts.push((stream, None));
        self.commit_and_sweep(batch).await
    }

    /// Drops the records up to `through` of a stream that is never replayed. Reads skip them.
    pub async fn trim(&self, stream: StreamId, through: u64) -> Result<(), Fault> {
        self.commit_and_sweep(Batch { cuts: vec![(stream, Some(through))], ..Batch::default() })
            .await
    }

    async fn commit_and_sweep(&self, batch: Batch) -> Result<(), Fault> {
        self.commit(batch).await?;
        while self.store()?.has_garbage() {
            self.barrier().await?;
        }
        Ok(())
    }
}

impl Cut {
    /// Without `through`, it ends the stream.
    pub fn after(earlier: Option<Self>, through: Option<u64>, head: u64) -> Self {
        let (cut_before, has_ended) = earlier.map_or((0, false), |it| (it.through, it.ends_stream));
        Self {
            through: through.unwrap_or(head).min(head).max(cut_before),
            ends_stream: has_ended || through.is_none(),
            is_swept: false,
        }
    }
}

pub(super) fn load(read: &ReadTransaction) -> Result<Cuts, Trouble> {
    let (table, mut cuts) = (read.open_table(CUTS)?, Cuts::new());
    for stored in table.range(..)? {
        let (stream, cut) = stored?;
        let (through, ends_stream, is_swept) = cut.value();
        cuts.insert(StreamId(stream.value()), Cut { through, ends_stream, is_swept });
    }
    Ok(cuts)
}

/// The last `seq` of `stream` that no longer counts.
pub(super) fn floor(cuts: &Cuts, stream: StreamId) -> u64 {
    cuts.get(&stream).map_or(0, |cut| cut.through)
}

/// Removes some rows behind one of the cuts of earlier epochs, all of which must be in the index.
pub(super) fn sweep(
    write: &WriteTransaction,
    cuts: &Cuts,
    changes: &mut Changes,
) -> Result<(), Trouble> {
    let due = cuts.iter().find(|(stream, cut)| !cut.is_swept && !changes.contains_key(stream));
    let Some((stream, cut)) = due else { return Ok(()) };
    let (mut log, mut index) = (write.open_table(LOG)?, write.open_table(INDEX)?);
    let rows: Vec<_> = index
        .range((stream.0, 0)..=(stream.0, cut.through))?
        .take(ROWS_AT_A_TIME)
        .map(|found| found.map(|(key, position)| (key.value(), position.value())))
        .collect::<Result<_, _>>()?;
    for (key, position) in &rows {
        index.remove(key)?;
        log.remove(position)?;
    }
    if rows.len() < ROWS_AT_A_TIME {
        changes.insert(*stream, (!cut.ends_stream).then_some(Cut { is_swept: true, ..*cut }));
    }
    Ok(())
}

pub(super) fn save(write: &WriteTransaction, changes: &Changes) -> Result<(), Trouble> {
    for (stream, cut) in changes {
        let mut table = write.open_table(CUTS)?;
        match cut {
            Some(cut) => table.insert(stream.0, (cut.through, cut.ends_stream, cut.is_swept))?,
            None => table.remove(stream.0)?,
        };
    }
    Ok(())
}
