//! Calls that wait for a person. An approval belongs to its call's key, so the same call sent again
//! finds it, and is let through once it is granted.

mod deciding;

use std::sync::Arc;

use sar_protocols::{
    Code, Fault, Timestamp,
    api::{
        ApprovalNeed, Invocation,
        governance::{Approval, ApprovalStatus},
    },
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub(super) use self::deciding::capabilities;
use super::{
    Call, Caller, Funnel, Setting,
    call::{Shown, Target},
    feed::announce,
    later::LaterCall,
};
use crate::journal::{Batch, Journal};

const APPROVALS: &str = "approval/";
/// The ids of those that are not settled.
const OPEN: &str = "open-approval/";
const MAX_OPEN: usize = 10_000;

#[derive(Serialize, Deserialize)]
struct Stored {
    approval: Approval,
    call: LaterCall,
    #[serde(with = "serde_bytes")]
    fingerprint: [u8; 16],
}

impl Stored {
    fn put(&self, event: &str, batch: &mut Batch) {
        let Approval { id, document, run_id, status, capability_id, .. } = &self.approval;
        batch.put(format!("{APPROVALS}{id}"), self);
        match self.approval.is_settled() {
            true => batch.remove(format!("{OPEN}{id}")),
            false => drop(batch.put(format!("{OPEN}{id}"), id)),
        }
        let data = json!({"id": id, "status": status, "capabilityId": capability_id});
        announce(batch, event, self.call.caller.owner(), (document.clone(), run_id.clone()), data);
    }
}

impl Funnel {
    /// Waits until the approval is settled: refused, or granted and carried out.
    pub async fn settled_approval(&self, id: &str) -> Result<Approval, Fault> {
        let mut watch = self.journal().watch_entry(format!("{APPROVALS}{id}"));
        loop {
            match self.approval(id)? {
                approval if approval.is_settled() => return Ok(approval),
                _ => watch.changed().await,
            }
        }
    }

    pub fn open_approvals(&self) -> Result<usize, Fault> {
        Ok(self.journal().entries::<String>(OPEN)?.len())
    }

    /// By its id, or a unique prefix of it.
    pub fn approval(&self, id: &str) -> Result<Approval, Fault> {
        Ok(self.stored_approval(id)?.approval)
    }

    /// Lets the call pass if it needs no approval or has it, and otherwise asks for one.
    pub(super) async fn require_approval(
        &self,
        call: &Call,
        target: &Target,
        invocation: &Invocation,
    ) -> Result<(), Fault> {
        let Some(key) = call.0.key.get() else { return Ok(()) };
        let is_needed = call.0.setting.sanction.is_none() && is_needed(call, target)?;
        let id = hex::encode(&key.id[..8]);
        // One that was asked for stands even if the policy has been lifted since.
        let Some(Stored { approval, fingerprint, .. }) =
            self.journal().entry(&format!("{APPROVALS}{id}"))?
        else {
            return if is_needed {
                Err(self.ask(call, target, invocation, id, key.fingerprint).await?)
            } else {
                Ok(())
            };
        };
        key.require_same_call(fingerprint)?;
        let failure = approval.outcome.as_ref().and_then(|outcome| outcome.error.clone());
        match approval.status {
            ApprovalStatus::Approved => {
                call.marks().approved =
                    Some(Arc::new(Shown { diff: approval.diff, calls: approval.calls }));
                failure.map_or(Ok(()), Err)
            }
            ApprovalStatus::Pending => Err(pending(call, approval)),
            ApprovalStatus::Denied => Err(denied(&approval)),
            ApprovalStatus::Stale => Err(stale(approval.reason.as_deref())),
        }
    }

    /// Returns the refusal that tells the caller so.
    async fn ask(
        &self,
        call: &Call,
        target: &Target,
        invocation: &Invocation,
        id: String,
        fingerprint: [u8; 16],
    ) -> Result<Fault, Fault> {
        let (capability_id, document) =
            (call.capability_id().to_owned(), call.document_name().map(Into::into));
        let invocation = Invocation {
            id: capability_id.clone(),
            document: document.clone(),
            ..invocation.clone()
        };
        let input = target.capability.shown(invocation.input.clone());
        let later = LaterCall::new(call, invocation);
        let mut preview = later.make(self, true, &Setting::default()).await;
        let (diff, calls) = (preview.diff.take(), std::mem::take(&mut preview.calls));
        preview.into_result::<Value>()?;
        if self.open_approvals()? >= MAX_OPEN {
            let message = format!("{MAX_OPEN} approvals are pending already");
            return Err(Fault::conflict(message, "Wait until some are decided."));
        }
        let approval = Approval {
            id,
            status: ApprovalStatus::Pending,
            capability_id,
            document,
            input,
            diff,
            calls,
            requested_by: call.caller().id.clone(),
            requested_at: Timestamp::now(),
            run_id: call.run_id().cloned(),
            decided_by: None,
            decided_at: None,
            reason: None,
            outcome: None,
        };
        let (stored, mut batch) = (Stored { approval, call: later, fingerprint }, Batch::default());
        stored.put("approval.requested", &mut batch);
        self.journal().commit(batch).await?;
        Ok(pending(call, stored.approval))
    }

    /// The entries of those that were decided before `cutoff`.
    pub(super) fn old_approvals(&self, cutoff: Timestamp) -> Result<Vec<String>, Fault> {
        let all = self.journal().entries::<Stored>(APPROVALS)?.into_iter().map(|it| it.approval);
        let old =
            all.filter(|it| it.is_settled() && it.decided_at.unwrap_or(it.requested_at) < cutoff);
        Ok(old.map(|it| format!("{APPROVALS}{}", it.id)).collect())
    }

    fn stored_approval(&self, id: &str) -> Result<Stored, Fault> {
        let mut found = self.journal().entries::<Stored>(&format!("{APPROVALS}{id}"))?;
        match (found.pop(), found.is_empty()) {
            (Some(only), true) => Ok(only),
            (Some(_), false) => Err(Fault::invalid(
                format!("several approvals start with `{id}`"),
                "Give more of the id.",
            )),
            (None, _) => Err(not_found(id)),
        }
    }
}

/// Adds to `batch` that the open approvals which `is_meant` picks have lapsed. In a funnel that is
/// open, the caller holds `governing`.
pub(super) fn withdraw(
    journal: &Journal,
    is_meant: impl Fn(&Approval, &Caller) -> bool,
    reason: &str,
    batch: &mut Batch,
) -> Result<(), Fault> {
    for id in journal.entries::<String>(OPEN)? {
        let stored = journal.entry::<Stored>(&format!("{APPROVALS}{id}"))?;
        if let Some(mut stored) = stored.filter(|it| is_meant(&it.approval, &it.call.caller)) {
            (stored.approval.status, stored.approval.reason) =
                (ApprovalStatus::Stale, Some(reason.into()));
            stored.put("approval.stale", batch);
        }
    }
    Ok(())
}

impl Call {
    /// A macro's step that acts outside its diff is listed in a preview, and an approval covers
    /// only those that were listed.
    pub(super) fn account_for_step(&self, target: &Target, input: &Value) -> Result<(), Fault> {
        let Setting { is_step, sanction, .. } = &self.0.setting;
        if !is_step
            || self.is_read()
            || target.staging().is_some()
            || !target.is_dry_run && sanction.is_none()
        {
            return Ok(());
        }
        let step = json!({"capabilityId": self.capability_id(), "input": target.capability.shown(input.clone())});
        if sanction.as_ref().is_some_and(|shown| !shown.calls.contains(&step)) {
            return Err(stale(Some(&format!(
                "it did not show this call of {}",
                self.capability_id()
            ))));
        }
        self.marks().calls.extend(target.is_dry_run.then_some(step));
        Ok(())
    }
}

fn is_needed(call: &Call, target: &Target) -> Result<bool, Fault> {
    let (Target { capability, document, access, .. }, is_staged) =
        (target, target.staging().is_some());
    match capability.about.effects.approval {
        ApprovalNeed::Always if is_staged => Err(Fault::invalid(
            format!("{} always needs approval, so it cannot be a part of a group", capability.id()),
            "Call it by itself.",
        )),
        ApprovalNeed::Always => Ok(true),
        // Of a group, it is the commit that waits.
        ApprovalNeed::Policy if !is_staged && !call.caller().is_operator() => {
            let by_document = document.as_ref().is_some_and(|it| it.info().approval);
            Ok(by_document || access.as_ref().is_some_and(|it| it.approval))
        }
        _ => Ok(false),
    }
}

fn pending(call: &Call, Approval { id, diff, capability_id, .. }: Approval) -> Fault {
    let hint = format!("The operator decides: sarctl approve {id}, or sarctl deny {id}");
    let mut marks = call.marks();
    (marks.approval_id, marks.diff) = (Some(id), diff);
    Fault::new(Code::ApprovalRequired, format!("{capability_id} waits for approval"), hint)
}

fn denied(Approval { capability_id, decided_by, reason, .. }: &Approval) -> Fault {
    let (who, why) =
        (decided_by.as_deref().unwrap_or_default(), reason.as_ref().map(|it| format!(": {it}")));
    let message = format!("{who} has denied {capability_id}{}", why.unwrap_or_default());
    Fault::new(Code::ApprovalDenied, message, "Go on without it, or ask for something else.")
}

pub(super) fn stale(cause: Option<&str>) -> Fault {
    let cause = cause.unwrap_or("the call would now change something else than it showed");
    let hint = "Its caller can make the call anew, for a fresh approval.";
    Fault::new(Code::ApprovalStale, format!("the approval is stale: {cause}"), hint)
}

fn not_found(id: &str) -> Fault {
    let message = format!("no approval's id starts with `{id}`");
    Fault::new(Code::NotFound, message, "`sarctl approvals` lists them.")
}
