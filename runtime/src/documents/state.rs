//! A document's state, and the records of its stream.

use std::sync::Arc;

use sar_protocols::{
    Code, Fault, Timestamp,
    api::documents::{Operation, Stats},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::StateEngine;
use crate::{
    Replayable,
    journal::{Journal, StreamId},
};

const UNDO_DEPTH: usize = 10_000;

/// State beside the entities, which undo leaves alone. A null takes a note away.
pub(super) type Notes = imbl::OrdMap<String, Arc<Value>>;

/// One commit to a document.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Transaction<Diff> {
    pub op: Operation,
    /// Absent when only notes have changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub diff: Option<Diff>,
    #[serde(default, skip_serializing_if = "Notes::is_empty")]
    pub(super) notes: Notes,
    pub capability_id: String,
    pub caller_id: String,
    pub trace_id: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run_id: Option<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct DocumentState<E> {
    pub engine: E,
    pub notes: Notes,
    pub seq: u64,
    /// The records to invert. Their diffs stay in the journal, so a deep history costs no memory.
    pub undo: imbl::Vector<u64>,
    pub redo: imbl::Vector<u64>,
}

impl<E: StateEngine> Replayable for DocumentState<E> {
    type Event = Transaction<E::Diff>;
    const SNAPSHOT_VERSION: u32 = 1 << u16::BITS | E::SNAPSHOT_VERSION as u32;

    fn apply(&mut self, Transaction { op, diff, notes, .. }: &Self::Event, _: Timestamp) {
        self.seq += 1;
        self.take_notes(notes);
        let Some(diff) = diff else { return };
        self.engine.apply(diff);
        match op {
            Operation::Dispatch => self.redo.clear(),
            Operation::Undo => drop(self.undo.pop_back()),
            Operation::Redo => drop(self.redo.pop_back()),
        }
        if *op == Operation::Undo { &mut self.redo } else { &mut self.undo }.push_back(self.seq);
        if self.undo.len() > UNDO_DEPTH {
            self.undo.pop_front();
        }
    }
}

impl<E: StateEngine> DocumentState<E> {
    pub fn take_notes(&mut self, notes: &Notes) {
        for (key, value) in notes {
            match value.is_null() {
                true => self.notes.remove(key),
                false => self.notes.insert(key.clone(), value.clone()),
            };
        }
    }

    pub fn stats(&self) -> Stats {
        Stats {
            entity_count: self.engine.entity_count(),
            undo_depth: self.undo.len(),
            redo_depth: self.redo.len(),
            seq: self.seq,
        }
    }
}

pub(crate) fn stored_diff<Diff: DeserializeOwned>(
    journal: &Journal,
    stream: StreamId,
    seq: u64,
) -> Result<Diff, Fault> {
    let record = journal.read::<Transaction<Diff>>(stream, seq - 1, 1)?.pop();
    record.and_then(|record| record.event.diff).ok_or_else(|| {
        let message = format!("the document's change {seq} is not in the journal");
        Fault::new(Code::NotFound, message, "Run `sarctl journal verify`.")
    })
}
