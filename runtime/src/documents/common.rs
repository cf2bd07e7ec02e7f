//! The capabilities that every document has.

use sar_protocols::{
    Code, Fault,
    api::{
        ApprovalNeed,
        CapabilityKind::Action,
        Idempotency, Nothing, StateEffect,
        documents::{Done, GetEntities, GroupBegun, Items, Operation, Query, Stats},
    },
};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    DiffAlgebra, Document, Group, StateEngine, View,
    groups::{GROUP_HINT, Staging},
    macros, stored_diff,
};
use crate::funnel::Capability;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Apply<Diff> {
    diff: Diff,
}

pub(super) fn capabilities<E: StateEngine>() -> Vec<Capability> {
    let changing = |capability: Capability| {
        capability.previewed().needing_approval(ApprovalNeed::Policy).described(|about| {
            (about.effects.state, about.effects.idempotency) =
                (StateEffect::Reversible, Idempotency::Keyed)
        })
    };
    let commit = Capability::on_document(
        Action,
        "group.commit",
        "Commits the group of txGroupId, unless another write has changed the same entities.",
        commit::<E>,
    );
    let all = [
        Capability::query(
            "runtime.stats",
            "Tells how many entities there are, and how many changes can be undone and redone.",
            |view: &View<E>, Nothing {}| Ok(view.state.stats()),
        ),
        Capability::on_document(
            Action,
            "runtime.checkpoint",
            "Writes a snapshot now, so that the document opens without replaying. Undo is kept.",
            checkpoint::<E>,
        ),
        Capability::query("document.get", "Gives the entities with these ids, where they exist.", get::<E>),
        Capability::survey("document.entities", "Reads a page of the entities, in the order of their ids.", page::<E>),
        Capability::edit(
            "document.apply",
            "Applies a diff, such as a dry run's. It is refused if what it replaces has changed.",
            |_: &View<E>, Apply::<E::Diff> { diff }| Ok((Done { done: !diff.is_empty() }, diff)),
        ),
        changing(Capability::on_document(
            Action,
            "history.undo",
            "Takes back the document's last change, whoever made it.",
            |document, Nothing {}| revert::<E>(document, Operation::Undo),
        )),
        changing(Capability::on_document(
            Action,
            "history.redo",
            "Makes the change that was last undone again.",
            |document, Nothing {}| revert::<E>(document, Operation::Redo),
        )),
        Capability::on_document(
            Action,
            "group.begin",
            "Opens a group. Writes with its txGroupId wait for group.commit, and are undone as one.",
            begin::<E>,
        )
        .repeatable(),
        Capability { is_composite: true, ..changing(commit).direct_only() },
Capability::on_document(Action, "group.abort", "Drops the group of txGroupId with its writes.",             abort::<E>,
        ).direct_only(),
    ];
    let all = all.into_iter().chain(macros::capabilities::<E>());
    all.map(|it| it.described(|about| about.category = "runtime".into())).collect()
}

async fn checkpoint<E: StateEngine>(
    document: Document<E>,
    Nothing {}: Nothing,
) -> Result<Stats, Fault> {
    let snapshot = document.order(false, |durable| {
        durable.snapshot();
        Ok(durable.state().stats())
    });
    snapshot.await
}

fn get<E: StateEngine>(view: &View<E>, GetEntities { ids }: GetEntities) -> Result<Items, Fault> {
    let items: Vec<_> = ids.iter().filter_map(|id| view.entity(id)).collect();
    Ok(Items { total: Some(items.len()), items, has_more: false })
}

fn page<E: StateEngine>(view: &View<E>, mut query: Query) -> Result<Items, Fault> {
    // Without a filter, what is skipped need not be looked at.
    let skipped = if query.filter.is_none() { std::mem::take(&mut query.page.offset) } else { 0 };
    let page = query.select(view.ids().skip(skipped).filter_map(|id| view.entity(id.as_ref())));
    Ok(Items { total: query.filter.is_none().then(|| view.entity_count()), ..page })
}

async fn revert<E: StateEngine>(document: Document<E>, op: Operation) -> Result<Done, Fault> {
    require_no_group(&document)?;
    let plan = move |view: &View<E>| {
        let stack = if op == Operation::Undo { &view.state.undo } else { &view.state.redo };
        let (journal, stream) = (view.call().funnel().journal(), view.shelved.stream);
        let last =
            stack.back().map(|seq| stored_diff::<E::Diff>(journal, stream, *seq)).transpose()?;
        Ok((Done { done: last.is_some() }, last.map(|diff| diff.invert()).unwrap_or_default()))
    };
    document.transact(op, plan).await
}

async fn begin<E: StateEngine>(
    document: Document<E>,
    Nothing {}: Nothing,
) -> Result<GroupBegun, Fault> {
    require_no_group(&document)?;
    let (call, group) = (document.call(), Group::new(Staging::<E>::default(), false));
    let tx_group_id = document.shelved.groups.add(call.key(), call.caller().owner(), group)?;
    Ok(GroupBegun { tx_group_id })
}

async fn commit<E: StateEngine>(document: Document<E>, Nothing {}: Nothing) -> Result<Done, Fault> {
    let group = document.call().group().ok_or_else(no_group)?;
    let committed = commit_staged(&document, group, |diff| Done { done: !diff.is_empty() }).await;
    if !document.call().is_dry_run() && !committed.as_ref().is_err_and(Fault::is_passing) {
        document.shelved.groups.remove(group);
    }
    committed
}

pub(super) async fn commit_staged<E: StateEngine, Output: serde::Serialize + Send + 'static>(
    document: &Document<E>,
    group: &Group,
    output: impl FnOnce(&E::Diff) -> Output + Send + 'static,
) -> Result<Output, Fault> {
    let staging = group.staged::<E>()?;
    let plan = move |view: &View<E>| {
        staging.check(view)?;
        view.new_notes.replace(staging.notes);
        Ok((output(&staging.diff), staging.diff))
    };
    let committed = document.transact(Operation::Dispatch, plan).await;
    committed.inspect(|_| {
        if !document.call().is_dry_run() {
            group.mark_committed()
        }
    })
}

async fn abort<E: StateEngine>(document: Document<E>, Nothing {}: Nothing) -> Result<Done, Fault> {
    document.shelved.groups.remove(document.call().group().ok_or_else(no_group)?);
    Ok(Done { done: true })
}

fn require_no_group<E: StateEngine>(document: &Document<E>) -> Result<(), Fault> {
    let call = document.call();
    call.group().map_or(Ok(()), |_| {
        Err(Fault::invalid(
            format!("{} cannot be a part of a group or a macro", call.capability_id()),
            "Call it by itself.",
        ))
    })
}

fn no_group() -> Fault {
    Fault::new(Code::TxGroupNotFound, "txGroupId names no open group of yours", GROUP_HINT)
}
