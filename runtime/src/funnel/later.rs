//! A call that is kept to be made later in its caller's name.

use std::time::Duration;

use sar_protocols::{
    Code, Fault,
    api::{Invocation, Outcome},
};
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::{Call, Caller, Funnel, Setting};
use crate::journal::{Batch, Journal};

const SEAL: &str = "later call";
const WAIT_FOR_JOURNAL: Duration = Duration::from_millis(500);

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct LaterCall {
    pub caller: Caller,
    /// The invocation, whose input can hold keys.
    sealed: ByteBuf,
}

impl LaterCall {
    /// It has the caller and the trace of `call`.
    pub fn new(call: &Call, mut invocation: Invocation) -> Self {
        (invocation.trace_id, invocation.run_id) =
            (Some(call.trace_id().into()), call.run_id().cloned());
        let sealed = call.funnel().secrets().seal(SEAL, &serde_json::json!(invocation).to_string());
        Self { caller: call.caller().clone(), sealed: sealed.into() }
    }

    /// It waits out a journal that cannot be written.
    pub async fn make(&self, funnel: &Funnel, is_dry_run: bool, setting: &Setting) -> Outcome {
        loop {
            let outcome = match funnel.check_current(&self.caller).and_then(|()| self.open(funnel))
            {
                Ok(invocation) => {
                    let invocation = Invocation { dry_run: is_dry_run, ..invocation };
                    funnel.enter(&self.caller, invocation, setting).await
                }
                Err(fault) => Outcome::new(String::new(), Err(fault)),
            };
            if outcome.error.as_ref().is_none_or(|fault| fault.code != Code::JournalUnavailable) {
                return outcome;
            }
            tokio::time::sleep(WAIT_FOR_JOURNAL).await;
        }
    }

    fn open(&self, funnel: &Funnel) -> Result<Invocation, Fault> {
        let text = funnel.secrets().unseal(SEAL, &self.sealed);
        text.and_then(|text| serde_json::from_str(text.expose_secret()).ok()).ok_or_else(|| {
            let message = "the stored call was sealed under another master.key";
            Fault::new(Code::DataDirRefused, message, "Make the call again.")
        })
    }
}

/// For a restored journal. Its original may yet make these calls, so this one must not.
pub async fn call_off_later_calls(journal: &Journal) -> Result<(), Fault> {
    let mut batch = Batch::default();
    super::approvals::withdraw(journal, |_, _| true, "it has come from a backup", &mut batch)?;
    super::jobs::cancel_all(journal, &mut batch)?;
    journal.commit(batch).await
}

/// Tries `record` until the journal takes it.
pub(super) async fn insist<T, Recorded>(record: impl Fn() -> Recorded) -> Result<T, Fault>
where
    Recorded: Future<Output = Result<T, Fault>>,
{
    loop {
        match record().await {
            Err(fault) if fault.is_passing() => tokio::time::sleep(WAIT_FOR_JOURNAL).await,
            result => return result,
        }
    }
}
