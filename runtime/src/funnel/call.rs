use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Instant,
};

use sar_protocols::{Code, Fault, Timestamp, api::AuditRecord};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::Caller;
use crate::journal::{Batch, StreamId};

pub(super) const AUDIT: StreamId = StreamId(0);

/// One admitted call, as its handler sees it.
#[derive(Clone)]
pub struct Call {
    shared: Arc<Shared>,
    key: [u8; 16],
    fingerprint: [u8; 16],
}

struct Shared {
    caller: Caller,
    capability_id: String,
    began: Instant,
    has_receipt: AtomicBool,
}

/// The stored outcome of a write.
#[derive(Serialize, Deserialize)]
pub(super) struct Receipt {
    #[serde(with = "serde_bytes")]
    fingerprint: [u8; 16],
    output: Value,
}

impl Call {
    pub(super) fn new(caller: Caller, capability_id: String) -> Self {
        let shared = Shared {
            caller,
            capability_id,
            began: Instant::now(),
            has_receipt: AtomicBool::new(false),
        };
        Self { shared: Arc::new(shared), key: [0; 16], fingerprint: [0; 16] }
    }

    pub fn caller(&self) -> &Caller {
        &self.shared.caller
    }

    /// The same for every resend of a write, so ids derived from it are too.
    pub fn key(&self) -> [u8; 16] {
        self.key
    }

    /// Adds the call's outcome and audit record to the batch that holds its events.
    pub fn receipt(&self, output: &impl Serialize, batch: &mut Batch) {
        batch.put(
            self.receipt_key(),
            &Receipt { fingerprint: self.fingerprint, output: json!(output) },
        );
        self.audit(None, batch);
        self.shared.has_receipt.store(true, Ordering::Relaxed);
    }

    pub(super) fn capability_id(&self) -> &str {
        &self.shared.capability_id
    }

    pub(super) fn has_receipt(&self) -> bool {
        self.shared.has_receipt.load(Ordering::Relaxed)
    }

    pub(super) fn duration_ms(&self) -> f64 {
        self.shared.began.elapsed().as_micros() as f64 / 1000.0
    }

    pub(super) fn set_key(&mut self, key: &str, input: &Value) {
        let mut input = input.clone();
        input.sort_all_objects();
        self.key = digest(&self.caller().id, key);
        self.fingerprint = digest(self.capability_id(), &input.to_string());
    }

    pub(super) fn receipt_key(&self) -> String {
        format!("call/{}", hex::encode(self.key))
    }

    pub(super) fn replay(&self, receipt: Receipt) -> Result<Value, Fault> {
        if receipt.fingerprint == self.fingerprint {
            return Ok(receipt.output);
        }
        let message = "this callId was already used for a different call";
        Err(Fault::new(Code::KeyReused, message, "Use a new callId, or leave it out."))
    }

    pub(super) fn audit(&self, error_code: Option<Code>, batch: &mut Batch) {
        let record = AuditRecord {
            at: Timestamp::now(),
            capability_id: self.capability_id().into(),
            entry: self.caller().entry,
            caller_id: self.caller().id.clone(),
            error_code,
            duration_ms: self.duration_ms(),
        };
        batch.append(AUDIT, None, record.at, &[record]);
    }
}

fn digest(scope: &str, text: &str) -> [u8; 16] {
    let hash = Sha256::new().chain_update(scope).chain_update([0]).chain_update(text).finalize();
    std::array::from_fn(|index| hash[index])
}
