//! The one way into SAR: look-up, permission, validation, handler, commit, audit.

mod call;
mod caller;
mod capability;
mod middleware;

use std::{
    collections::{BTreeMap, HashMap},
    panic::AssertUnwindSafe,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use futures_util::FutureExt;
use parking_lot::Mutex;
use sar_protocols::{
    Code, Fault, Issue,
    api::{AuditPage, CapabilityKind, Descriptor, Invocation, Outcome, ReadAudit},
    text::{clip, suggest},
};
use serde_json::Value;

use self::call::{AUDIT, Receipt};
pub use self::{
    call::Call,
    caller::{Authenticator, Caller, Grant, OPERATE, Permission},
    capability::Capability,
    middleware::{Middleware, Next},
};
use crate::{
    journal::{Batch, Journal},
    random_hex,
};

const MAX_KEY_CHARS: usize = 256;
/// How long a call waits for a restarting actor.
const RESTART_PATIENCE: Duration = Duration::from_secs(5);
const AUDIT_PAGE: usize = 1000;

pub struct Funnel {
    journal: Journal,
    capabilities: BTreeMap<&'static str, Capability>,
    middleware: Vec<Arc<dyn Middleware>>,
    /// Keeps a resent call waiting until the first one has settled.
    keys_in_use: Mutex<HashMap<[u8; 16], Weak<tokio::sync::Mutex<()>>>>,
}

impl Funnel {
    pub fn new(
        journal: Journal,
        capabilities: impl IntoIterator<Item = Capability>,
    ) -> Result<Self, Fault> {
        let mut by_id = BTreeMap::new();
        for capability in capabilities.into_iter().chain([read_audit(journal.clone())]) {
            if let Some(twin) = by_id.insert(capability.id, capability) {
                return Err(Fault::conflict(
                    format!("two capabilities are named {}", twin.id),
                    "Rename one.",
                ));
            }
        }
        Ok(Self {
            journal,
            capabilities: by_id,
            middleware: Vec::new(),
            keys_in_use: Mutex::default(),
        })
    }

    /// The first is the outermost.
    pub fn with_middleware(self, middleware: Vec<Arc<dyn Middleware>>) -> Self {
        Self { middleware, ..self }
    }

    pub fn catalog(&self, grant: &Grant) -> Vec<Descriptor> {
        self.granted(grant).map(Capability::descriptor).collect()
    }

    /// Never fails: a refusal is an outcome.
    pub async fn invoke(&self, caller: &Caller, invocation: Invocation) -> Outcome {
        Next { funnel: self, caller, rest: &self.middleware }.run(invocation).await
    }

    async fn admit(&self, caller: &Caller, Invocation { id, input, key }: Invocation) -> Outcome {
        let mut call = Call::new(caller.clone(), clip(&id, 200).into());
        let result = self.perform(&mut call, input, key).await;
        let (replayed, committed) = match &result {
            Ok(Answer::Stored(_)) => (true, false),
            Ok(Answer::Fresh(_)) => (false, call.has_receipt()),
            Err(_) => (false, false),
        };
        // A write's audit record is in its receipt. Others must not cost a sync each.
        if !committed {
            let mut batch = Batch::default();
            call.audit(result.as_ref().err().map(|fault| fault.code), &mut batch);
            self.journal.commit_eventually(batch);
        }
        let result = result.map(|(Answer::Stored(output) | Answer::Fresh(output))| output);
        Outcome {
            replayed,
            duration_ms: call.duration_ms(),
            ..Outcome::new(call.capability_id().into(), result)
        }
    }

    async fn perform(
        &self,
        call: &mut Call,
        mut input: Value,
        key: Option<String>,
    ) -> Result<Answer, Fault> {
        let capability = self.look_up(call)?;
        if input.is_null() {
            input = Value::Object(Default::default());
        }
        let key = take_call_id(&mut input)?.or(key).unwrap_or_else(random_hex);
        let issues = capability.input.check(&mut input);
        if !issues.is_empty() {
            return Err(Fault::with_issues(&format!("the input of {}", capability.id), issues));
        }

        let is_write = capability.kind == CapabilityKind::Write;
        let _turn_of_this_key = if is_write {
            call.set_key(&key, &input);
            Some(self.lock_of(call.key()).lock_owned().await)
        } else {
            None
        };
        let (began, mut pause) = (Instant::now(), Duration::from_millis(1));
        loop {
            if is_write && let Some(receipt) = self.journal.entry::<Receipt>(&call.receipt_key())? {
                return call.replay(receipt).map(Answer::Stored);
            }
            match self.handle(capability, call, input.clone()).await {
                Err(fault)
                    if fault.code == Code::Unavailable && began.elapsed() < RESTART_PATIENCE =>
                {
                    // The actor may have died with this call's commit still queued.
                    self.journal.barrier().await?;
                    tokio::time::sleep(pause).await;
                    pause = (pause * 2).min(Duration::from_millis(100));
                }
                result => return result.map(Answer::Fresh),
            }
        }
    }

    async fn handle(
        &self,
        capability: &Capability,
        call: &Call,
        input: Value,
    ) -> Result<Value, Fault> {
        let handled =
            AssertUnwindSafe((capability.handler)(call.clone(), input)).catch_unwind().await;
        let output = handled.unwrap_or_else(|_| {
            Err(Fault::new(
                Code::HandlerError,
                format!("{} panicked", capability.id),
                "See private/sard.log.",
            ))
        })?;
        if capability.kind == CapabilityKind::Write && !call.has_receipt() {
            let mut batch = Batch::default();
            call.receipt(&output, &mut batch);
            self.journal.commit(batch).await?;
        }
        Ok(output)
    }

    fn look_up(&self, call: &Call) -> Result<&Capability, Fault> {
        let (id, caller) = (call.capability_id(), call.caller());
        match self.capabilities.get(id) {
            Some(capability) if caller.grant.allows(capability.permission) => Ok(capability),
            Some(capability) => Err(Fault::new(
                Code::PermissionDenied,
                format!("{} may not call {id}", caller.id),
                capability.permission.when_missing,
            )),
            None => Err(Fault::new(
                Code::CapabilityNotFound,
                format!("there is no capability `{id}`"),
                suggest(id, self.granted(&caller.grant).map(|capability| capability.id)),
            )),
        }
    }

    fn granted(&self, grant: &Grant) -> impl Iterator<Item = &Capability> {
        self.capabilities.values().filter(|capability| grant.allows(capability.permission))
    }

    fn lock_of(&self, key: [u8; 16]) -> Arc<tokio::sync::Mutex<()>> {
        let mut keys = self.keys_in_use.lock();
        if keys.len() == keys.capacity() {
            keys.retain(|_, lock| lock.strong_count() > 0);
        }
        let lock = keys.get(&key).and_then(Weak::upgrade).unwrap_or_default();
        keys.insert(key, Arc::downgrade(&lock));
        lock
    }
}

enum Answer {
    Fresh(Value),
    Stored(Value),
}

fn take_call_id(input: &mut Value) -> Result<Option<String>, Fault> {
    match input.as_object_mut().and_then(|fields| fields.shift_remove("callId")) {
        None | Some(Value::Null) => Ok(None),
        Some(Value::String(id)) if id.chars().count() <= MAX_KEY_CHARS => {
            Ok(Some(id).filter(|id| !id.is_empty()))
        }
        Some(_) => {
            let issue =
                Issue::new("callId", format!("must be text of at most {MAX_KEY_CHARS} characters"));
            Err(Fault::with_issues("the input", vec![issue]))
        }
    }
}

fn read_audit(journal: Journal) -> Capability {
    let description = "Reads the log of all calls, refused ones included, oldest first.";
    Capability::read(
        "audit.read",
        description,
        OPERATE,
        journal,
        async |journal, _, ReadAudit { after }| {
            let page = journal.read(AUDIT, after, AUDIT_PAGE)?;
            let next = page.last().map_or(after, |record| record.seq);
            Ok(AuditPage { records: page.into_iter().map(|record| record.event).collect(), next })
        },
    )
}
