use std::{
    any::Any,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU8, Ordering},
    },
    time::Instant,
};

use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::{Mutex, MutexGuard};
use sar_protocols::{
    Code, Fault,
    api::{CapabilityKind, Invocation, Outcome, governance::Access},
};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::{Caller, Capability, Funnel, guardrails::Tally, receipts::Key};
use crate::documents::{Group, Shelved};

const MAX_DEPTH: u8 = 16;

/// One call, as its handler sees it.
#[derive(Clone)]
pub struct Call(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub funnel: Funnel,
    pub caller: Caller,
    pub capability_id: String,
    pub trace_id: String,
    pub run_id: Option<String>,
    pub setting: Setting,
    pub began: Instant,
    pub target: OnceLock<Target>,
    pub key: OnceLock<Key>,
    pub marks: Mutex<Marks>,
}

/// What a call has from the one that it is made within, or from its entry.
#[derive(Clone, Default)]
pub(crate) struct Setting {
    pub cancel: Option<CancellationToken>,
    pub depth: u8,
    pub group: Option<Arc<Group>>,
    /// What was approved of the call that it is a part of.
    pub sanction: Option<Arc<Shown>>,
    pub is_step: bool,
    /// Even a read's output is stored, so that a macro which resumes goes the same way.
    pub stores_reads: bool,
    pub progress: Option<Arc<AtomicU8>>,
}

/// What an approval has shown of its call.
pub(crate) struct Shown {
    pub diff: Option<Value>,
    pub calls: Vec<Value>,
}

/// What the look-up has found.
#[derive(Clone)]
pub(super) struct Target {
    pub capability: Arc<Capability>,
    pub document: Option<Arc<Shelved>>,
    pub group: Option<Arc<Group>>,
    pub access: Option<Arc<Access>>,
    pub is_dry_run: bool,
}

impl Target {
    /// The group that the call only adds to, if so.
    pub fn staging(&self) -> Option<&Arc<Group>> {
        self.group.as_ref().filter(|_| self.capability.is_staged)
    }
}

/// What is learnt as the call goes on.
#[derive(Default)]
pub(super) struct Marks {
    pub has_receipt: bool,
    pub is_replayed: bool,
    pub has_proposed: bool,
    pub diff: Option<Value>,
    /// The stream and the `seq` of the record that holds its diff.
    pub change: Option<(u64, u64)>,
    pub approval_id: Option<String>,
    pub approved: Option<Arc<Shown>>,
    pub calls: Vec<Value>,
    pub tallies: Vec<Tally>,
}

impl Call {
    pub fn caller(&self) -> &Caller {
        &self.0.caller
    }

    pub fn funnel(&self) -> &Funnel {
        &self.0.funnel
    }

    pub fn capability_id(&self) -> &str {
        &self.0.capability_id
    }

    pub fn trace_id(&self) -> &str {
        &self.0.trace_id
    }

    pub fn document_name(&self) -> Option<&str> {
        Some(self.shelved()?.name())
    }

    /// The same for every resend of a write, so ids derived from it are too.
    pub fn key(&self) -> [u8; 16] {
        self.0.key.get().map_or([0; 16], |key| key.id)
    }

    pub fn is_dry_run(&self) -> bool {
        self.target().is_some_and(|target| target.is_dry_run)
    }

    /// For long work to call now and then.
    pub fn check_cancelled(&self) -> Result<(), Fault> {
        match &self.0.setting.cancel {
            Some(cancel) if cancel.is_cancelled() => {
                let message = format!("{} was cancelled", self.capability_id());
                Err(Fault::new(Code::Aborted, message, "Send it again if you still want it."))
            }
            _ => Ok(()),
        }
    }

    /// Runs `work`, unless the call is cancelled first.
    pub async fn unless_cancelled<T>(
        &self,
        work: impl Future<Output = Result<T, Fault>>,
    ) -> Result<T, Fault> {
        let Some(cancel) = &self.0.setting.cancel else { return work.await };
        let finished = cancel.run_until_cancelled(work).await;
        finished.unwrap_or_else(|| Err(self.check_cancelled().expect_err("it is cancelled")))
    }

    /// Tells how far it has come, if it is a job.
    pub fn report_progress(&self, done: usize, of: usize) {
        let percent = (100 * done / of.max(1)).min(100) as u8;
        self.0.setting.progress.iter().for_each(|it| it.store(percent, Ordering::Relaxed));
    }

    /// Says what the call is about to change. It is refused if another diff was approved.
    /// Only a call's first proposal counts.
    pub fn propose(&self, diff: Option<Value>) -> Result<(), Fault> {
        let mut marks = self.marks();
        if !std::mem::replace(&mut marks.has_proposed, true) {
            if marks.approved.as_ref().is_some_and(|approved| approved.diff != diff) {
                return Err(super::approvals::stale(None));
            }
            marks.diff = diff;
        }
        Ok(())
    }

    /// For a call that finds its change made, as after a crash, and has only to note that. What it
    /// then edits is not compared with the diff that was approved.
    pub fn propose_nothing_new(&self) {
        self.marks().has_proposed = true;
    }

    pub fn service<T: Any + Send + Sync>(&self, name: &str) -> Result<Arc<T>, Fault> {
        let service = self.0.funnel.0.services.get(name).cloned();
        service.and_then(|it| it.downcast().ok()).ok_or_else(|| self.lacks_service(name))
    }

    /// Makes a call within this one, as the same caller and by default on the same document.
    /// A dry run stays one. Its key counts only within this call's.
    pub fn invoke(&self, invocation: Invocation) -> BoxFuture<'static, Outcome> {
        let is_here =
            invocation.document.as_deref().is_none_or(|it| Some(it) == self.document_name());
        let group = self.group().filter(|_| is_here).cloned();
        self.invoke_within(invocation, Setting { group, ..Setting::default() })
    }

    pub(crate) async fn invoke_step(&self, step: Invocation, group: Option<Arc<Group>>) -> Outcome {
        let stores_reads = group.is_none() && !self.is_read();
        let setting = Setting { group, stores_reads, is_step: true, ..Setting::default() };
        let mut outcome = self.invoke_within(step, setting).await;
        self.marks().calls.append(&mut outcome.calls);
        outcome
    }

    pub(crate) fn is_nested(&self) -> bool {
        self.0.setting.depth > 0
    }

    /// It, or the call that it is a part of, has been approved.
    pub(crate) fn sanction(&self) -> Option<Arc<Shown>> {
        self.0.setting.sanction.clone().or_else(|| self.marks().approved.clone())
    }

    fn invoke_within(
        &self,
        mut invocation: Invocation,
        setting: Setting,
    ) -> BoxFuture<'static, Outcome> {
        let Setting { cancel, depth, .. } = &self.0.setting;
        let setting = Setting {
            cancel: cancel.clone(),
            depth: depth + 1,
            sanction: self.sanction(),
            ..setting
        };
        invocation.document = invocation.document.or(self.document_name().map(Into::into));
        invocation.key = invocation.key.map(|key| format!("{}/{key}", hex::encode(self.key())));
        invocation.dry_run |= self.is_dry_run();
        (invocation.trace_id, invocation.run_id) =
            (Some(self.trace_id().into()), self.0.run_id.clone());
        let call = self.clone();
        async move {
            if setting.depth > MAX_DEPTH {
                let message = format!("calls are nested more than {MAX_DEPTH} deep");
                return Outcome::new(
                    invocation.id,
                    Err(Fault::invalid(message, "Flatten the macro.")),
                );
            }
            call.funnel().enter(call.caller(), invocation, &setting).await
        }
        .boxed()
    }

    pub(crate) fn is_read(&self) -> bool {
        self.target().is_some_and(|target| target.capability.about.kind == CapabilityKind::Read)
    }

    pub(crate) fn run_id(&self) -> Option<&String> {
        self.0.run_id.as_ref()
    }

    pub(crate) fn shelved(&self) -> Option<&Arc<Shelved>> {
        self.target()?.document.as_ref()
    }

    pub(crate) fn group(&self) -> Option<&Arc<Group>> {
        self.target()?.group.as_ref()
    }

    pub(crate) fn note_change(&self, stream: u64, seq: u64) {
        self.marks().change = Some((stream, seq));
    }

    pub(super) fn lacks_service(&self, name: &str) -> Fault {
        let message = format!("{} needs the service `{name}`", self.capability_id());
        Fault::new(Code::ServiceMissing, message, "The program that embeds SAR must provide it.")
    }

    pub(super) fn target(&self) -> Option<&Target> {
        self.0.target.get()
    }

    pub(super) fn marks(&self) -> MutexGuard<'_, Marks> {
        self.0.marks.lock()
    }

    pub(super) fn duration_ms(&self) -> f64 {
        self.0.began.elapsed().as_micros() as f64 / 1000.0
    }
}
