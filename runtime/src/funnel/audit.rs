//! The log of all calls.

use std::time::Duration;

use parking_lot::Mutex;
use sar_protocols::{
    Code, Fault, Timestamp,
    api::{
        CapabilityKind, Invocation,
        governance::{AuditPage, AuditRecord, ReadAudit, matches_pattern},
    },
};

use super::{Call, Capability, Funnel, OPERATE};
use crate::{
    blocking,
    journal::{Batch, Journal, StreamId},
};

const AUDIT: StreamId = StreamId(0);
const WINDOW: Duration = Duration::from_secs(1);
/// Beyond this many in a window, successful reads are counted instead of listed.
const READS_LISTED: usize = 1000;
const PAGE: usize = 1000;
const MAX_SCANNED: u64 = 200_000;

#[derive(Default)]
pub(super) struct Audit(Mutex<Window>);

#[derive(Default)]
struct Window {
    reads: usize,
    counted: Vec<AuditRecord>,
}

impl Audit {
    pub fn flush(&self, journal: &Journal) {
        let Window { counted, .. } = std::mem::take(&mut *self.0.lock());
        if !counted.is_empty() {
            let mut batch = Batch::default();
            batch.append(AUDIT, None, Timestamp::now(), &counted);
            journal.commit_eventually(batch);
        }
    }
}

impl Call {
    pub(super) fn audit(&self, batch: &mut Batch) {
        batch.append(AUDIT, None, Timestamp::now(), &[self.record(None)]);
    }

    fn record(&self, error_code: Option<Code>) -> AuditRecord {
        AuditRecord {
            seq: 0,
            at: Timestamp::now(),
            capability_id: self.capability_id().into(),
            kind: self.target().map(|target| target.capability.about.kind),
            document: self.document_name().map(Into::into),
            entry: self.caller().entry,
            caller_id: self.caller().id.clone(),
            dry_run: self.is_dry_run(),
            ok: error_code.is_none(),
            error_code,
            has_diff: error_code.is_none() && self.marks().diff.is_some(),
            duration_ms: self.duration_ms(),
            trace_id: self.trace_id().into(),
            run_id: self.run_id().cloned(),
            count: 1,
        }
    }

    fn is_like(&self, record: &AuditRecord) -> bool {
        record.capability_id == self.capability_id()
            && record.caller_id == self.caller().id
            && record.entry == self.caller().entry
            && record.document.as_deref() == self.document_name()
    }
}

impl Funnel {
    pub(super) fn audit_eventually(&self, call: &Call, asked: &Invocation, error: Option<Code>) {
        if call.is_read() && error.is_none() && self.count_read(call) {
            return;
        }
        let mut record = call.record(error);
        record.document = record.document.or_else(|| asked.document.clone());
        record.dry_run = asked.dry_run;
        let mut batch = Batch::default();
        batch.append(AUDIT, None, record.at, &[record]);
        self.journal().commit_eventually(batch);
    }

    /// Whether the read is one too many to be listed.
    fn count_read(&self, call: &Call) -> bool {
        let mut window = self.0.audit.0.lock();
        window.reads += 1;
        if window.reads == 1 {
            let funnel = self.clone();
            self.spawn(async move {
                tokio::time::sleep(WINDOW).await;
                funnel.0.audit.flush(funnel.journal());
            });
        }
        if window.reads > READS_LISTED {
            match window.counted.iter_mut().find(|record| call.is_like(record)) {
                Some(record) => record.count += 1,
                None => window.counted.push(call.record(None)),
            }
        }
        window.reads > READS_LISTED
    }
}

pub(super) fn capabilities() -> Vec<Capability> {
    let description = "Reads the log of all calls, refused ones included, oldest first.";
    vec![Capability::new(CapabilityKind::Read, "audit.read", description, OPERATE, read)]
}

async fn read(call: Call, query: ReadAudit) -> Result<AuditPage, Fault> {
    let journal = call.funnel().journal().clone();
    call.funnel().0.audit.flush(&journal);
    journal.barrier().await?;
    blocking(move || {
        let mut page = AuditPage { records: Vec::new(), next: query.after, has_more: true };
        while page.has_more && page.next - query.after < MAX_SCANNED {
            let stored = journal.read::<AuditRecord>(AUDIT, page.next, PAGE)?;
            page.has_more = !stored.is_empty();
            for record in stored {
                if page.records.len() == query.limit.unwrap_or(PAGE) {
                    return Ok(page);
                }
                page.next = record.seq;
                if passes(&record.event, &query) {
                    page.records.push(AuditRecord { seq: record.seq, ..record.event });
                }
            }
        }
        Ok(page)
    })
    .await
}

fn passes(record: &AuditRecord, query: &ReadAudit) -> bool {
    let ReadAudit { capability_id, document, caller_id, entry, ok, trace_id, run_id, .. } = query;
    capability_id.as_ref().is_none_or(|pattern| matches_pattern(pattern, &record.capability_id))
        && (document.is_none() || *document == record.document)
        && (run_id.is_none() || *run_id == record.run_id)
        && caller_id.as_ref().is_none_or(|id| *id == record.caller_id)
        && trace_id.as_ref().is_none_or(|id| *id == record.trace_id)
        && entry.is_none_or(|entry| entry == record.entry)
        && ok.is_none_or(|ok| ok == record.ok)
}
