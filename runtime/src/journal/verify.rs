//! Checking every row, the index and every entry.

use std::collections::HashMap;

use redb::{ReadTransaction, ReadableTable};
use sar_protocols::{Fault, api::storage::JournalReport};
use serde::de::IgnoredAny;

use super::{
    DAMAGED, LogRow, View, cut,
    row::{self, Row},
    store::{ENTRIES, INDEX, INDEXED, LOG, META, Trouble},
};

const MAX_PROBLEMS: usize = 1000;

impl View {
    /// `check` is for what only a stream's owner can tell: whether a row's records are of its type.
    pub fn verify(&self, check: impl Fn(&LogRow) -> Result<(), Fault>) -> JournalReport {
        let mut report = JournalReport::default();
        let parts = [
            self.damage.clone().map_or(Ok(()), Err),
            self.with(|read| rows(read, &check, &mut report)),
            self.with(|read| index(read, &mut report)),
            self.with(|read| entries(read, &mut report)),
        ];
        report.problems.extend(parts.into_iter().filter_map(Result::err).map(|it| cause(&it)));
        report
    }
}

fn rows(
    read: &ReadTransaction,
    check: &impl Fn(&LogRow) -> Result<(), Fault>,
    report: &mut JournalReport,
) -> Result<(), Trouble> {
    let (log, index, cuts) = (read.open_table(LOG)?, read.open_table(INDEX)?, cut::load(read)?);
    let indexed = read.open_table(META)?.get(INDEXED)?.map_or(0, |position| position.value());
    let (mut heads, mut epoch) = (HashMap::new(), 0);
    for stored in log.range(..)? {
        let (position, bytes) = stored?;
        let position = position.value();
        let mut problems = Vec::new();
        match Row::decode(bytes.value()) {
            Err(fault) => problems.push(cause(&fault)),
            Ok(row) if row.last_seq <= cut::floor(&cuts, row.stream) => {}
            Ok(row @ Row { stream, first_seq, last_seq, .. }) => {
                let earlier = heads.insert(stream, last_seq);
                let due = earlier.unwrap_or(cut::floor(&cuts, stream)) + 1;
                // A cut may fall inside a row.
                if first_seq > due || first_seq < due && earlier.is_some() {
                    let name = stream.0;
                    problems
                        .push(format!("stream {name:x} has record {first_seq} in place of {due}"));
                }
                if row.epoch < std::mem::replace(&mut epoch, row.epoch) {
                    problems.push("its epoch is before that of the row before".into());
                }
                let listed = index.get((stream.0, last_seq))?.map(|it| it.value());
                if position < indexed && listed != Some(position) {
                    problems.push("the index lacks it".into());
                }
                let row = LogRow { position, stream, bytes: bytes.value().into() };
                let decoded = row.records::<IgnoredAny>().and_then(|_| check(&row));
                problems.extend(decoded.err().map(|fault| cause(&fault)));
                report.records += last_seq + 1 - first_seq;
                report.streams = heads.len() as u64;
            }
        }
        problems.into_iter().for_each(|it| note(report, format!("row {position}: {it}")));
    }
    Ok(())
}

fn index(read: &ReadTransaction, report: &mut JournalReport) -> Result<(), Trouble> {
    let (log, index) = (read.open_table(LOG)?, read.open_table(INDEX)?);
    for stored in index.range(..)? {
        let (key, position) = stored?;
        let ((stream, seq), position) = (key.value(), position.value());
        if log.get(position)?.is_none() {
            note(report, format!("row {position}: it is missing, with record {seq} of {stream:x}"));
        }
    }
    Ok(())
}

fn entries(read: &ReadTransaction, report: &mut JournalReport) -> Result<(), Trouble> {
    let table = read.open_table(ENTRIES)?;
    for stored in table.range(..)? {
        let (key, bytes) = stored?;
        report.entries += 1;
        if let Err(fault) = row::decode_entry::<IgnoredAny>(bytes.value()) {
            note(report, format!("entry {}: {}", key.value(), cause(&fault)));
        }
    }
    Ok(())
}

fn note(report: &mut JournalReport, problem: String) {
    if report.problems.len() < MAX_PROBLEMS {
        report.problems.push(problem);
    }
}

pub(super) fn cause(fault: &Fault) -> String {
    fault.message.strip_prefix(DAMAGED).unwrap_or(&fault.message).into()
}
