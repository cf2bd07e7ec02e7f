//! A document as a handler holds it. Every edit takes one way here: plan, check, and then commit,
//! add to a group, or in a dry run nothing.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use sar_protocols::{Code, Fault, Timestamp, api::documents::Operation};
use serde::Serialize;
use serde_json::json;

use super::{
    DiffAlgebra, Shelved, StateEngine, Transaction, View,
    actor::{Answer, Committed, DocumentActor, DocumentMessage, Order},
    state::{DocumentState, Notes},
};
use crate::{
    Durable, blocking,
    funnel::Call,
    journal::Record,
    supervisor::{self, Address, answer},
};

const HISTORY_PAGE: u64 = 512;

pub struct Document<E: StateEngine> {
    call: Call,
    pub(super) shelved: Arc<Shelved>,
    open: Arc<Open<E>>,
}

struct Open<E: StateEngine> {
    actor: Address<DocumentMessage<E>>,
    committed: Committed<E>,
}

/// What a plan has come to, when all checks have passed.
pub(super) struct Planned<Output, Diff> {
    pub output: Output,
    pub diff: Diff,
    pub notes: Notes,
}

/// Gives a call's output and its diff, and changes nothing.
pub trait Plan<E: StateEngine, Output>:
    FnOnce(&View<E>) -> Result<(Output, E::Diff), Fault> + Send + 'static
{
}

impl<E: StateEngine, Output, F> Plan<E, Output> for F where
    F: FnOnce(&View<E>) -> Result<(Output, E::Diff), Fault> + Send + 'static
{
}

impl<E: StateEngine> Document<E> {
    /// Its actor is started at the first call, and again at the first after a failure.
    pub(super) async fn of(call: Call) -> Result<Self, Fault> {
        let shelved =
            call.shelved().cloned().expect("a pack's capability is found by its document");
        let open = match running(&shelved) {
            Some(open) => open,
            None => Box::pin(start(&call, &shelved)).await?,
        };
        Ok(Self { call, shelved, open })
    }

    pub fn call(&self) -> &Call {
        &self.call
    }

    /// For a quick look. [`Self::survey`] is for one whose time grows with the document.
    pub fn look<T>(&self, read: impl FnOnce(&View<E>) -> Result<T, Fault>) -> Result<T, Fault> {
        read(&View::new(&*self.state()?, &self.shelved, &self.call))
    }

    pub async fn survey<T: Send + 'static>(
        &self,
        read: impl FnOnce(&View<E>) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Fault> {
        let (state, shelved, call) = (self.state()?, self.shelved.clone(), self.call.clone());
        blocking(move || read(&View::new(&state, &shelved, &call))).await
    }

    /// Runs `plan` on the latest state, with no write in between, and commits its diff as one unit
    /// of undo. The output is the call's stored outcome, so a handler ends with its one edit.
    pub async fn edit<Output: Serialize + Send + 'static>(
        &self,
        plan: impl FnOnce(&View<E>) -> Result<(Output, E::Diff), Fault> + Send + 'static,
    ) -> Result<Output, Fault> {
        let Some(group) = self.call.group().cloned() else {
            return self.transact(Operation::Dispatch, plan).await;
        };
        let (head, shelved, call) = (self.committed()?, self.shelved.clone(), self.call.clone());
        blocking(move || {
            // Of a dry run, only a macro's keeps what its steps have planned.
            let keeps = group.is_rehearsal || !call.is_dry_run();
            group.stage(&head, keeps, |state| checked(state, &shelved, &call, plan))
        })
        .await
    }

    /// The commits before `seq`, newest first: a page of them, which is empty only at the beginning.
    pub async fn history(&self, seq: u64) -> Result<Vec<Record<Transaction<E::Diff>>>, Fault> {
        let last = seq.saturating_sub(1).min(self.committed()?.seq);
        let (journal, stream) = (self.call.funnel().journal().clone(), self.shelved.stream);
        blocking(move || {
            let (mut records, mut after) = (Vec::new(), last.saturating_sub(HISTORY_PAGE));
            while after < last
                && let page @ [_, ..] =
                    &mut journal.read(stream, after, (last - after) as usize)?[..]
            {
                after += page.len() as u64;
                records.extend_from_slice(page);
            }
            records.reverse();
            Ok(records)
        })
        .await
    }

    /// As [`Self::edit`], past the call's group.
    pub(super) async fn transact<Output: Serialize + Send + 'static>(
        &self,
        op: Operation,
        plan: impl Plan<E, Output>,
    ) -> Result<Output, Fault> {
        let (shelved, call) = (self.shelved.clone(), self.call.clone());
        if call.is_dry_run() {
            let state = self.committed()?;
            return blocking(move || Ok(checked(&state, &shelved, &call, plan)?.output)).await;
        }
        self.order(op != Operation::Dispatch, move |durable| {
            let Planned { output, diff, notes } = checked(durable.state(), &shelved, &call, plan)?;
            let diff = Some(diff).filter(|diff| !diff.is_empty());
            if diff.is_some() {
                call.note_change(shelved.stream.0, durable.state().seq + 1);
            }
            if diff.is_some() || !notes.is_empty() {
                let transaction = Transaction {
                    op,
                    diff,
                    notes,
                    capability_id: call.capability_id().into(),
                    caller_id: call.caller().id.clone(),
                    trace_id: call.trace_id().into(),
                    run_id: call.run_id().cloned(),
                };
                durable.decide(Timestamp::now(), |state| {
                    state.emit(transaction);
                    Ok(())
                })?;
            }
            call.receipt(&output, durable.batch());
            Ok(output)
        })
        .await
    }

    pub(super) async fn order<T: Send + 'static>(
        &self,
        reads_history: bool,
        work: impl FnOnce(&mut Durable<DocumentState<E>>) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Fault> {
        let order = |reply| {
            let work = Box::new(move |durable: &mut Durable<_>| {
                let outcome = work(durable);
                Box::new(move || answer(reply, outcome)) as Answer
            });
            DocumentMessage::Order(Order { reads_history, work })
        };
        self.open.actor.ask(order).await
    }

    pub(super) fn committed(&self) -> Result<Arc<DocumentState<E>>, Fault> {
        let state = self.open.committed.read().clone();
        state.ok_or_else(|| Fault::unavailable("the document is being loaded again"))
    }

    fn state(&self) -> Result<Arc<DocumentState<E>>, Fault> {
        let head = self.committed()?;
        self.call.group().map_or(Ok(head.clone()), |group| group.state(&head))
    }
}

fn checked<E: StateEngine, Output>(
    state: &DocumentState<E>,
    shelved: &Shelved,
    call: &Call,
    plan: impl Plan<E, Output>,
) -> Result<Planned<Output, E::Diff>, Fault> {
    let view = View::new(state, shelved, call);
    // A pack's mistake must not fail the other calls of its commit.
    let planned = catch_unwind(AssertUnwindSafe(|| {
        let (output, diff) = plan(&view)?;
        state.engine.check(&diff).map_err(|fault| Fault { code: Code::EngineRejected, ..fault })?;
        call.check_guardrails(&diff)?;
        call.propose((!diff.is_empty()).then(|| json!(diff)))?;
        call.check_cancelled().map(|()| (output, diff))
    }));
    let (output, diff) = planned.unwrap_or_else(|_| Err(call.panicked()))?;
    Ok(Planned { output, diff, notes: view.new_notes.into_inner() })
}

fn running<E: StateEngine>(shelved: &Shelved) -> Option<Arc<Open<E>>> {
    let (open, _) = shelved.open.read().clone()?;
    open.downcast::<Open<E>>().ok().filter(|open| open.committed.read().is_some())
}

async fn start<E: StateEngine>(call: &Call, shelved: &Shelved) -> Result<Arc<Open<E>>, Fault> {
    let is_removed = shelved.is_removed.lock().await;
    if *is_removed {
        let message = format!("the document `{}` has been removed", shelved.name());
        return Err(Fault::new(Code::NotFound, message, "`sarctl document list` has the others."));
    } else if let Some(open) = running(shelved) {
        return Ok(open);
    }
    assert!(
        shelved.pack.is_for::<E>(),
        "{} is for another engine than its pack",
        call.capability_id()
    );
    let (funnel, committed) = (call.funnel(), Committed::<E>::default());
    let arguments = (funnel.journal().clone(), shelved.stream, committed.clone());
    let actor =
        supervisor::spawn::<DocumentActor<E>>(Some(funnel.library().supervisor()), arguments)
            .await?;
    let (cell, open) = (actor.cell(), Arc::new(Open { actor, committed }));
    *shelved.open.write() = Some((open.clone(), cell));
    Ok(open)
}
