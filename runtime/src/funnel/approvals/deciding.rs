//! Granting and denying approvals, and carrying out what is granted.

use std::time::Duration;

use sar_protocols::{
    Code, Fault, Timestamp,
    api::{
        ApprovalNeed, CapabilityKind,
        governance::{Approval, ApprovalStatus, Approvals, Decide, ListApprovals, WaitForApproval},
    },
};

use super::{APPROVALS, OPEN, Stored, denied, not_found, stale};
use crate::{
    funnel::{BASIC, Call, Capability, Funnel, GOVERN, OPERATE, Setting, later::insist},
    journal::Batch,
};

pub fn capabilities() -> Vec<Capability> {
    use CapabilityKind::{Read, Write};
    let approves =
        "Grants an approval and makes its call, unless that would now do something else.";
    let waits = "Gives one of your approvals once it is settled, or when the time is up.";
    let decisions = [
        Capability::new(Write, "approval.approve", approves, GOVERN, approve),
        Capability::new(
            Write,
            "approval.deny",
            "Refuses a pending approval, with a reason.",
            GOVERN,
            deny,
        ),
    ];
    let reads = [
        Capability::new(
            Read,
            "approval.list",
            "Lists the pending approvals with their diffs.",
            OPERATE,
            list,
        ),
        Capability::new(Read, "approval.wait", waits, BASIC, wait),
    ];
    let decisions = decisions.map(|it| it.repeatable().needing_approval(ApprovalNeed::Never));
    decisions.into_iter().chain(reads).collect()
}

async fn approve(call: Call, Decide { id, reason }: Decide) -> Result<Approval, Fault> {
    let funnel = call.funnel().clone();
    let Stored { approval, call: later, .. } = within_reach(&call, &id)?;
    if later.caller.owner() == call.caller().owner() && !call.caller().is_operator() {
        let message = format!("{} may not approve its own call", approval.requested_by);
        return Err(Fault::new(Code::PermissionDenied, message, "Ask the operator."));
    }
    let mut verdict = (ApprovalStatus::Approved, reason);
    if approval.status == ApprovalStatus::Pending {
        let preview = later.make(&funnel, true, &Setting::default()).await;
        match preview.error {
            Some(fault) if fault.is_passing() => return Err(fault),
            Some(fault) => verdict = (ApprovalStatus::Stale, Some(fault.message)),
            None if (&preview.diff, &preview.calls) != (&approval.diff, &approval.calls) => {
                verdict = (ApprovalStatus::Stale, None)
            }
            None => {}
        }
    }
    let mut approval = decide(&call, &approval.id, verdict).await?;
    if !approval.is_settled() {
        // Once it is granted, it is carried out whether or not the approver stays.
        funnel.carry_out(approval.id.clone());
        approval = funnel.settled_approval(&approval.id).await?;
    }
    match approval.status {
        ApprovalStatus::Stale => Err(stale(approval.reason.as_deref())),
        ApprovalStatus::Denied => Err(denied(&approval)),
        _ => Ok(approval),
    }
}

async fn deny(call: Call, Decide { id, reason }: Decide) -> Result<Approval, Fault> {
    match decide(&call, &id, (ApprovalStatus::Denied, reason)).await? {
        Approval { status: ApprovalStatus::Approved, id, decided_by, .. } => Err(Fault::conflict(
            format!("{} has granted {id} already", decided_by.unwrap_or_default()),
            "history.undo takes back a document's last change.",
        )),
        approval => Ok(approval),
    }
}

/// The first decision stands.
async fn decide(
    call: &Call,
    id: &str,
    (status, reason): (ApprovalStatus, Option<String>),
) -> Result<Approval, Fault> {
    let _governing = call.funnel().0.governing.lock().await;
    let mut stored = within_reach(call, id)?;
    if stored.approval.status == ApprovalStatus::Pending {
        let (decided_by, decided_at) = (Some(call.caller().id.clone()), Some(Timestamp::now()));
        stored.approval = Approval { status, reason, decided_by, decided_at, ..stored.approval };
        let mut batch = Batch::default();
        stored.put(&format!("approval.{status}"), &mut batch);
        call.funnel().journal().commit(batch).await?;
    }
    Ok(stored.approval)
}

impl Funnel {
    pub(in crate::funnel) fn resume_approvals(&self) -> Result<(), Fault> {
        for id in self.journal().entries::<String>(OPEN)? {
            if self.approval(&id)?.status == ApprovalStatus::Approved {
                self.carry_out(id);
            }
        }
        Ok(())
    }

    /// The call has its first key, so it takes effect once however often this is done.
    fn carry_out(&self, id: String) {
        let funnel = self.clone();
        self.spawn(async move {
            let carried_out = insist(|| async {
                let Stored { call, .. } = funnel.stored_approval(&id)?;
                let mut outcome = call.make(&funnel, false, &Setting::default()).await;
                let _governing = funnel.0.governing.lock().await;
                let (mut stored, mut batch) = (funnel.stored_approval(&id)?, Batch::default());
                if outcome.error.as_ref().is_some_and(|it| it.code == Code::ApprovalStale) {
                    (stored.approval.status, stored.approval.reason) =
                        (ApprovalStatus::Stale, None);
                }
                // The approval has it already.
                outcome.diff = None;
                if stored.approval.outcome.is_none() {
                    stored.approval.outcome = Some(outcome);
                    stored.put("approval.finished", &mut batch);
                }
                funnel.journal().commit(batch).await
            });
            if let Err(fault) = carried_out.await {
                tracing::error!("cannot carry out approval {id}: {fault}");
            }
        });
    }
}

async fn list(call: Call, ListApprovals { all }: ListApprovals) -> Result<Approvals, Fault> {
    let (funnel, journal) = (call.funnel(), call.funnel().journal());
    let open =
        || journal.entries::<String>(OPEN)?.iter().map(|id| funnel.stored_approval(id)).collect();
    let stored: Vec<Stored> = if all { journal.entries(APPROVALS) } else { open() }?;
    let mut approvals: Vec<_> =
        stored.into_iter().filter(|it| may_see(&call, it)).map(|it| it.approval).collect();
    approvals.sort_by_key(|approval| approval.requested_at);
    Ok(Approvals { approvals })
}

async fn wait(
    call: Call,
    WaitForApproval { id, timeout_ms }: WaitForApproval,
) -> Result<Approval, Fault> {
    let seen = Some(call.funnel().stored_approval(&id)?).filter(|it| may_see(&call, it));
    let Stored { approval, .. } = seen.ok_or_else(|| not_found(&id))?;
    let settled = call.funnel().settled_approval(&approval.id);
    tokio::time::timeout(Duration::from_millis(timeout_ms), settled)
        .await
        .unwrap_or(Ok(approval.clone()))
}

fn may_see(call: &Call, stored: &Stored) -> bool {
    call.may_oversee(stored.call.caller.owner(), stored.approval.document.as_deref())
}

fn within_reach(call: &Call, id: &str) -> Result<Stored, Fault> {
    let stored = call.funnel().stored_approval(id)?;
    let is_reached =
        stored.approval.document.iter().all(|name| call.caller().grant.reaches(name, false));
    is_reached.then_some(stored).ok_or_else(|| not_found(id))
}
