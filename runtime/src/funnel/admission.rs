//! The way of one call, from the look-up to its outcome.

use std::{
    panic::AssertUnwindSafe,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::FutureExt;
use sar_protocols::{
    Code, Fault, Issue,
    api::{Invocation, Outcome},
    text::clip,
};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{
    Call, Caller, Capability, Funnel,
    call::{Marks, Setting, Shared, Target},
    caller::Right,
    receipts::Key,
};
use crate::journal::Batch;

const MAX_LABEL_CHARS: usize = 256;
/// How long a call waits for a restarting actor.
const RESTART_PATIENCE: Duration = Duration::from_secs(5);

impl Funnel {
    pub(super) async fn admit(
        &self,
        caller: &Caller,
        mut invocation: Invocation,
        setting: &Setting,
    ) -> Outcome {
        let call = self.begin(caller, &mut invocation, setting);
        let result = match self.look_up(&call, &mut invocation) {
            Ok(target) if call.is_read() && !setting.stores_reads => {
                self.read(&call, &target.capability, &invocation.input).await
            }
            // Boxed, so that a read does not carry all that a write waits for.
            Ok(target) => self.change(&call, target, &mut invocation).boxed().await,
            Err(fault) => Err(fault),
        };
        if let Err(fault) = &result {
            self.0.errors.note(&call, fault);
        }
        // A write's audit record is in its receipt. Others must not cost a sync each.
        if result.is_err() || !call.marks().has_receipt {
            self.audit_eventually(&call, &invocation, result.as_ref().err().map(|it| it.code));
        }
        if let (Err(fault), Some(group)) = (&result, call.target().and_then(Target::staging))
            && !(invocation.dry_run || call.is_read() || fault.is_passing())
        {
            group.spoil(fault);
        }
        let Marks { diff, calls, is_replayed, approval_id, .. } =
            std::mem::take(&mut *call.marks());
        Outcome {
            diff: diff.filter(|_| result.is_ok() || approval_id.is_some()),
            calls,
            approval_id,
            replayed: is_replayed,
            dry_run: invocation.dry_run,
            duration_ms: call.duration_ms(),
            trace_id: call.trace_id().into(),
            run_id: call.0.run_id.clone(),
            ..Outcome::new(call.capability_id().into(), result)
        }
    }

    /// Refuses now a call that would be refused later, before it reached its handler.
    pub(super) fn vet(
        &self,
        caller: &Caller,
        mut invocation: Invocation,
        setting: &Setting,
    ) -> Result<(), Fault> {
        self.look_up(&self.begin(caller, &mut invocation, setting), &mut invocation).map(drop)
    }

    fn begin(&self, caller: &Caller, invocation: &mut Invocation, setting: &Setting) -> Call {
        let label = |text: String| match text.len() > MAX_LABEL_CHARS {
            true => clip(&text, MAX_LABEL_CHARS).into(),
            false => text,
        };
        let new_trace = || format!("{:032x}", fastrand::u128(..));
        invocation.document = invocation.document.take().map(label);
        Call(Arc::new(Shared {
            funnel: self.clone(),
            caller: caller.clone(),
            capability_id: label(std::mem::take(&mut invocation.id)),
            trace_id: invocation.trace_id.take().map_or_else(new_trace, label),
            run_id: caller.run.clone().or(invocation.run_id.take().map(label)),
            setting: setting.clone(),
            began: Instant::now(),
            target: Default::default(),
            key: Default::default(),
            marks: Default::default(),
        }))
    }

    /// Finds the capability, checks the caller's right to it, and validates the input.
    fn look_up<'a>(
        &self,
        call: &'a Call,
        invocation: &mut Invocation,
    ) -> Result<&'a Target, Fault> {
        let (id, Caller { id: who, grant, .. }) = (call.capability_id(), call.caller());
        let Invocation { input, key, document, dry_run, tx_group_id, .. } = invocation;
        if input.is_null() {
            *input = Value::Object(Default::default());
        }
        let global = self.global(id);
        if global.is_none()
            && let Some(named) = take::<String>(input, "document", "text")?
        {
            if document.as_ref().is_some_and(|other| *other != named) {
                return Err(Fault::invalid("the call names two documents", "Name it once."));
            }
            *document = Some(named);
        }
        let shelved = match document {
            Some(name) => Some(self.document_for(grant, name)?),
            None if global.is_none() => Some(self.implied_document(grant, id)?),
            None => None,
        };
        let name = shelved.as_ref().map_or("", |it| it.name());
        let Some(capability) = global.or_else(|| shelved.as_ref()?.capability(self, id)) else {
            return Err(self.unknown(id, self.catalog_of(grant, name)?));
        };
        let access = match grant.right_to(&capability, name) {
            Some(Right::Access(access)) => Some(access),
            Some(Right::Permission) => None,
            None => {
                let message = format!("{who} may not call {id}");
                let hint = capability.permission.when_missing;
                return Err(Fault::new(Code::PermissionDenied, message, hint));
            }
        };
        if let Some(service) = capability.about.requires.iter().find(|it| !self.has_service(it)) {
            return Err(call.lacks_service(service));
        } else if capability.is_direct_only && call.is_nested() {
            return Err(Fault::invalid(
                format!("{id} cannot be a job or a macro's step"),
                "Call it by itself.",
            ));
        }

        // A tool call has nothing but its input to say these in.
        let is_ours = |input: &Value, key| input.get(key).is_some() && !capability.declares(key);
        if is_ours(input, "callId") {
            let given = take::<String>(input, "callId", "text")?;
            // Within another call, the key derives from that one's.
            *key = given.filter(|id| !id.is_empty() && !call.is_nested()).or(key.take());
        }
        if is_ours(input, "dryRun") {
            *dry_run |= take(input, "dryRun", "true or false")?.unwrap_or(false);
        }
        if is_ours(input, "txGroupId") {
            *tx_group_id = take(input, "txGroupId", "text")?.or(tx_group_id.take());
        }
        let issues = capability.input.check(input);
        let group = match (&*tx_group_id, &shelved) {
            (None, _) => Ok(call.0.setting.group.clone()),
            (Some(group), Some(shelved)) if capability.about.on_document => {
                shelved.groups.find(group, call.caller().owner()).map(Some)
            }
            (Some(_), _) => Err(Fault::invalid(
                format!("{id} cannot be a part of a group"),
                "Call it without txGroupId.",
            )),
        };
        let target = call.0.target.get_or_init(|| Target {
            capability,
            document: shelved,
            group: group.clone().unwrap_or_default(),
            access,
            is_dry_run: *dry_run,
        });
        if !issues.is_empty() {
            return Err(Fault::with_issues(&format!("the input of {id}"), issues));
        }
        // A commit that is sent again finds its group gone, and must still get its outcome.
        group.map(drop).or_else(|fault| {
            if target.capability.is_composite && !target.capability.is_staged {
                Ok(())
            } else {
                Err(fault)
            }
        })?;
        Ok(target)
    }

    async fn read(
        &self,
        call: &Call,
        capability: &Capability,
        input: &Value,
    ) -> Result<Value, Fault> {
        let mut patience = Patience::default();
        loop {
            match call.unless_cancelled(handle(call, capability, input)).await {
                Err(fault) if patience.outlasts(&fault) => patience.wait(self).boxed().await?,
                result => return result,
            }
        }
    }

    async fn change(
        &self,
        call: &Call,
        target: &Target,
        invocation: &mut Invocation,
    ) -> Result<Value, Fault> {
        let capability = &*target.capability;
        let key = call.0.key.get_or_init(|| Key::of(call, invocation));
        let input = &invocation.input;
        call.account_for_step(target, input)?;
        if target.is_dry_run {
            return match capability.about.previews {
                true => self.read(call, capability, input).await,
                false => call.check_cancelled().map(|()| Value::Null),
            };
        }
        let _turn_of_this_key = self.0.keys.lock(key.id).await;
        let group = target.staging();
        if let Some((fingerprint, output)) = group.and_then(|group| group.outcome_of(key.id)) {
            key.require_same_call(fingerprint)?;
            call.marks().is_replayed = true;
            return Ok(output);
        } else if let Some(output) = self.replay(call)? {
            return Ok(output);
        }
        self.require_approval(call, target, invocation).await?;
        let reserved = self.reserve_write(call, target)?;
        let mut patience = Patience::default();
        let output = loop {
            match self.perform(call, capability, input, group.is_none()).await {
                Err(fault) if patience.outlasts(&fault) => patience.wait(self).await?,
                result => break result?,
            }
            let approved = call.marks().approved.take();
            *call.marks() = Marks { approved, tallies: reserved.tallies(), ..Marks::default() };
            if let Some(output) = self.replay(call)? {
                break output;
            }
        };
        match group {
            Some(group) => group.remember(key.id, (key.fingerprint, output.clone()), reserved),
            None => reserved.keep(),
        }
        Ok(output)
    }

    async fn perform(
        &self,
        call: &Call,
        capability: &Capability,
        input: &Value,
        is_durable: bool,
    ) -> Result<Value, Fault> {
        call.check_cancelled()?;
        let mut batch = Batch::default();
        if capability.is_unrepeatable() {
            call.mark_begun(&mut batch);
            self.0.journal.commit(std::mem::take(&mut batch)).await?;
        }
        let result = handle(call, capability, input).await;
        match &result {
            Ok(output) if is_durable && !call.marks().has_receipt => {
                call.receipt(output, &mut batch)
            }
            Err(fault) if capability.is_unrepeatable() && !leaves_doubt(fault) => {
                call.unmark_begun(&mut batch)
            }
            _ => return result,
        }
        self.0.journal.commit(batch).await.and(result)
    }
}

async fn handle(call: &Call, capability: &Capability, input: &Value) -> Result<Value, Fault> {
    call.check_cancelled()?;
    let handled = AssertUnwindSafe(async { (capability.handler)(call.clone(), input).await });
    handled.catch_unwind().await.unwrap_or_else(|_| Err(call.panicked()))
}

impl Call {
    pub(crate) fn panicked(&self) -> Fault {
        let message = format!("{} panicked", self.capability_id());
        Fault::new(Code::HandlerError, message, "See private/sard.log.")
    }
}

fn leaves_doubt(fault: &Fault) -> bool {
    fault.is_passing() || matches!(fault.code, Code::Aborted | Code::OutcomeUnknown)
}

/// For an actor that is restarting.
#[derive(Default)]
struct Patience {
    waited: Duration,
}

impl Patience {
    fn outlasts(&self, fault: &Fault) -> bool {
        fault.code == Code::Unavailable && self.waited < RESTART_PATIENCE
    }

    async fn wait(&mut self, funnel: &Funnel) -> Result<(), Fault> {
        let began = Instant::now();
        // The actor may have died with this call's commit still queued.
        funnel.0.journal.barrier().await?;
        tokio::time::sleep(self.waited.clamp(Duration::from_millis(1), Duration::from_millis(100)))
            .await;
        self.waited += began.elapsed();
        Ok(())
    }
}

fn take<T: DeserializeOwned>(input: &mut Value, key: &str, kind: &str) -> Result<Option<T>, Fault> {
    let value =
        input.as_object_mut().and_then(|fields| fields.shift_remove(key)).unwrap_or_default();
    let is_long = value.as_str().is_some_and(|text| text.chars().count() > MAX_LABEL_CHARS);
    serde_json::from_value(value).ok().filter(|_| !is_long).ok_or_else(|| {
        let limit = if is_long {
            format!(" of at most {MAX_LABEL_CHARS} characters")
        } else {
            String::new()
        };
        Fault::with_issues("the input", vec![Issue::new(key, format!("must be {kind}{limit}"))])
    })
}
