//! How a call that is sent again takes effect once.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use sar_protocols::{Code, Fault, Timestamp, api::Invocation};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::sync::OwnedMutexGuard;

use super::{Call, Funnel};
use crate::{
    documents::stored_diff,
    journal::{Batch, StreamId},
};

const MINTED: char = '~';

pub(super) struct Key {
    pub id: [u8; 16],
    /// Of what was asked under it.
    pub fingerprint: [u8; 16],
    entry: String,
}

/// The stored outcome of a call.
#[derive(Serialize, Deserialize)]
struct Receipt {
    #[serde(with = "serde_bytes")]
    fingerprint: [u8; 16],
    at: Timestamp,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    has_only_begun: bool,
    output: Value,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    change: Option<(u64, u64)>,
}

/// Keeps a resent call waiting until the first one has settled.
#[derive(Default)]
pub(super) struct KeyLocks(Mutex<HashMap<[u8; 16], Weak<tokio::sync::Mutex<()>>>>);

/// A new key for a call, of the form that is cheapest to store.
pub fn mint_key() -> String {
    format!("{MINTED}{:011x}{}", Timestamp::now().0, crate::random_hex())
}

impl Key {
    /// Gives an invocation that has no key one.
    pub fn of(call: &Call, invocation: &mut Invocation) -> Self {
        let key = invocation.key.get_or_insert_with(mint_key);
        let id = digest(&[call.caller().owner(), key]);
        // Those that SAR mints lie together in the order of time, so a commit touches few pages.
        let place = key.get(..12).filter(|_| key.starts_with(MINTED)).unwrap_or_default();
        let entry = format!("call/{place}{}", hex::encode(id));

        let mut input = invocation.input.clone();
        input.sort_all_objects();
        let document = call.document_name().unwrap_or_default();
        let group = invocation.tx_group_id.as_deref().unwrap_or_default();
        let asked = [call.capability_id(), document, group, &input.to_string()];
        Self { id, fingerprint: digest(&asked), entry }
    }

    pub fn require_same_call(&self, fingerprint: [u8; 16]) -> Result<(), Fault> {
        if fingerprint == self.fingerprint {
            return Ok(());
        }
        let message = "this key or callId was already used for a different call";
        Err(Fault::new(Code::KeyReused, message, "Use a new one, or leave it out."))
    }
}

impl Call {
    /// Adds the call's outcome and audit record to the batch that holds its events.
    pub fn receipt(&self, output: &impl Serialize, batch: &mut Batch) {
        let is_stored = self.target().is_some_and(|it| it.capability.stores_outcome);
        if is_stored || self.0.setting.stores_reads {
            self.store(false, json!(output), batch);
        }
        self.audit(batch);
        let mut marks = self.marks();
        marks.tallies.iter().for_each(|tally| tally.store(batch));
        marks.has_receipt = true;
    }

    /// Commits `batch` with the call's receipt, and gives `output` back.
    pub async fn commit<T: Serialize>(&self, mut batch: Batch, output: T) -> Result<T, Fault> {
        self.receipt(&output, &mut batch);
        self.funnel().journal().commit(batch).await.map(|()| output)
    }

    pub(super) fn mark_begun(&self, batch: &mut Batch) {
        self.store(true, Value::Null, batch);
    }

    pub(super) fn unmark_begun(&self, batch: &mut Batch) {
        self.0.key.get().inspect(|key| batch.remove(key.entry.clone()));
    }

    fn store(&self, has_only_begun: bool, output: Value, batch: &mut Batch) {
        let Some(Key { fingerprint, entry, .. }) = self.0.key.get() else { return };
        let (fingerprint, at, change) = (*fingerprint, Timestamp::now(), self.marks().change);
        batch.put(entry.clone(), &Receipt { fingerprint, at, has_only_begun, output, change });
    }
}

impl Funnel {
    /// The output of the call with the same key, if one was made.
    pub(super) fn replay(&self, call: &Call) -> Result<Option<Value>, Fault> {
        let Some(key) = call.0.key.get() else { return Ok(None) };
        let Some(receipt) = self.journal().entry::<Receipt>(&key.entry)? else { return Ok(None) };
        key.require_same_call(receipt.fingerprint)?;
        if receipt.has_only_begun {
            return Err(Fault::new(
                Code::OutcomeUnknown,
                format!("{} was cut off, and may or may not have happened", call.capability_id()),
                "Look at what it acts on. To do it again, send it with a new key.",
            ));
        }
        let diff =
            receipt.change.map(|(stream, seq)| stored_diff(self.journal(), StreamId(stream), seq));
        let mut marks = call.marks();
        // Its document may have been removed since.
        (marks.is_replayed, marks.diff) = (true, diff.and_then(Result::ok));
        Ok(Some(receipt.output))
    }
}

impl KeyLocks {
    pub async fn lock(&self, key: [u8; 16]) -> OwnedMutexGuard<()> {
        let lock = {
            let mut keys = self.0.lock();
            if keys.len() == keys.capacity() {
                keys.retain(|_, lock| lock.strong_count() > 0);
            }
            let lock = keys.get(&key).and_then(Weak::upgrade).unwrap_or_default();
            keys.insert(key, Arc::downgrade(&lock));
            lock
        };
        lock.lock_owned().await
    }
}

fn digest(parts: &[&str]) -> [u8; 16] {
    let hash =
        parts.iter().fold(Sha256::new(), |hash, part| hash.chain_update(part).chain_update([0]));
    let hash = hash.finalize();
    std::array::from_fn(|index| hash[index])
}
