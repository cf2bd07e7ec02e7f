//! The `state_*` tools. Live objects come from the state. Finished ones come from the journal,
//! and their id is the `seq` of the record that made them.

use sar_protocols::{
    Code, Fault, RunId,
    api::control::{
        ObjectKind, ObjectRef, ObjectSummary, Objects, StateGet, StateList, StateObject, StatePatch,
    },
    text::clip,
};
use sar_runtime::{funnel::Call, journal::Record};
use serde_json::{Value, json};

use crate::{
    Tree,
    agent::AgentEvent,
    identity::ActingTurn,
    project::{
        Command, Event, Run,
        describe::{agent_of, describe},
        runs,
    },
};

const LISTED: usize = 100;
/// How many records one call looks through.
const WINDOW: u64 = 2000;

pub async fn list(
    tree: Tree,
    call: Call,
    StateList { kind, before }: StateList,
) -> Result<Objects, Fault> {
    let id = ActingTurn::of(call.caller())?.run;
    let (mut objects, seq) = tree.inspect(id, |run, _| (live_objects(run), run.seq)).await?;
    objects.retain(|(object, _)| kind.is_none_or(|kind| kind == object.object.kind));
    let Some(kind) = kind.filter(|kind| is_recorded(*kind)) else {
        return Ok(Objects {
            objects: objects.into_iter().map(|(object, _)| object).collect(),
            before: None,
        });
    };

    let last = before.map_or(seq, |before| before.saturating_sub(1).min(seq));
    let records = window(&tree, id, last.saturating_sub(WINDOW), last)?;
    let found: Vec<_> =
        records.iter().rev().filter(|record| makes(kind, &record.event)).take(LISTED).collect();
    let oldest_seen = found.get(LISTED - 1).copied().or(records.first()).map(|record| record.seq);
    let objects = found.into_iter().map(|record| {
        let event = describe(id, record);
        let summary = format!("{}: {}", event.agent.unwrap_or_default(), clip(&event.message, 200));
        ObjectSummary { object: ObjectRef { kind, id: record.seq.to_string() }, summary }
    });
    Ok(Objects { objects: objects.collect(), before: oldest_seen.filter(|seq| *seq > 1) })
}

pub async fn get(
    tree: Tree,
    call: Call,
    StateGet { object, history_limit }: StateGet,
) -> Result<StateObject, Fault> {
    let id = ActingTurn::of(call.caller())?.run;
    let key = object.to_string();
    let (live, notes, seq) = tree
        .inspect(id, move |run, _| (live_objects(run), run.notes.get(&key).cloned(), run.seq))
        .await?;
    let unknown = || {
        let hint = format!(r#"state_list with {{"kind": "{}"}} gives the ids."#, object.kind);
        Fault::new(Code::NotFound, format!("the run has no {object}"), hint)
    };

    let (state, mut history) = if is_recorded(object.kind) {
        let first = object
            .id
            .parse::<u64>()
            .ok()
            .filter(|first| (1..=seq).contains(first))
            .ok_or_else(unknown)?;
        let is_task = matches!(object.kind, ObjectKind::Task | ObjectKind::Execution);
        let mut records =
            window(&tree, id, first - 1, if is_task { first + WINDOW } else { first })?;
        let made = records
            .first()
            .filter(|record| makes(object.kind, &record.event))
            .ok_or_else(unknown)?;
        let (mut state, agent) = (describe(id, made).data, agent_of(&made.event).cloned());
        state["agent"] = json!(agent);
        records.retain(|record| agent_of(&record.event) == agent.as_ref());
        let is_its_end = |record: &Record<Event>| matches!(record.event, Event::Agent { event: AgentEvent::TaskEnded { task, .. }, .. } if task.0 == first);
        if let Some(end) = records.iter().position(is_its_end) {
            records.truncate(end + 1);
            state["outcome"] = describe(id, &records[end]).data["outcome"].take();
        }
        (state, records)
    } else {
        let (_, state) =
            live.into_iter().find(|(found, _)| found.object == object).ok_or_else(unknown)?;
        let mut records = if history_limit > 0 {
            window(&tree, id, seq.saturating_sub(WINDOW), seq)?
        } else {
            Vec::new()
        };
        records.retain(|record| {
            object.kind == ObjectKind::Project
                || agent_of(&record.event).is_some_and(|agent| **agent == object.id)
        });
        (state, records)
    };
    history.drain(..history.len().saturating_sub(history_limit));
    let (notes, history) =
        (notes.unwrap_or_default(), history.iter().map(|record| describe(id, record)).collect());
    Ok(StateObject { object, state, version: notes.version, notes: notes.fields, history })
}

pub async fn patch(tree: Tree, call: Call, patch: StatePatch) -> Result<StateObject, Fault> {
    let ActingTurn { run, turn, fence, .. } = ActingTurn::of(call.caller())?;
    let found = get(
        tree.clone(),
        call.clone(),
        StateGet { object: patch.object.clone(), history_limit: 0 },
    )
    .await?;
    tree.command(run, call, Command::PatchNotes { turn, fence, patch }, move |run| {
        let notes = run.notes[&found.object.to_string()].clone();
        StateObject { version: notes.version, notes: notes.fields, ..found }
    })
    .await
}

fn live_objects(run: &Run) -> Vec<(ObjectSummary, Value)> {
    let workflow = &run.spec.workflow;
    let object = |kind, id: &str, summary: &str, state| {
        (
            ObjectSummary { object: ObjectRef { kind, id: id.into() }, summary: summary.into() },
            state,
        )
    };
    let project = object(
        ObjectKind::Project,
        &run.spec.id.to_string(),
        &run.spec.title,
        json!(run.full_status(run.updated_at)),
    );
    let agents = workflow.agents.iter().map(|(name, agent)| {
        let task = run.agents.get(name).and_then(|state| state.task()).map(|task| task.id);
        let state = json!({"harness": agent.harness, "model": agent.model, "permission": agent.permission, "task": task});
        object(ObjectKind::Agent, name, &agent.description, state)
    });
    let nodes = workflow
        .root
        .nodes
        .iter()
        .chain(workflow.groups.values().flat_map(|group| &group.nodes))
        .map(|(id, node)| {
            object(
                ObjectKind::Node,
                id,
                &format!("leads to {}", sar_protocols::text::join(node.targets())),
                json!(node),
            )
        });
    let groups = workflow.groups.iter().map(|(id, scope)| {
        object(ObjectKind::Group, id, &format!("led by {}", scope.leader), json!(scope))
    });
    [project].into_iter().chain(agents).chain(nodes).chain(groups).collect()
}

fn is_recorded(kind: ObjectKind) -> bool {
    !matches!(kind, ObjectKind::Project | ObjectKind::Agent | ObjectKind::Node | ObjectKind::Group)
}

fn makes(kind: ObjectKind, event: &Event) -> bool {
    matches!(
        (kind, event),
        (
            ObjectKind::Task | ObjectKind::Execution,
            Event::Agent { event: AgentEvent::Queued(_), .. }
        ) | (ObjectKind::Operation, Event::Staged { .. })
            | (ObjectKind::Report, Event::HandoffSaved { .. } | Event::ReportInherited { .. })
            | (ObjectKind::Receipt, Event::TaskReceipt { .. })
    )
}

/// The records after `after`, up to and with `last`.
fn window(tree: &Tree, run: RunId, mut after: u64, last: u64) -> Result<Vec<Record<Event>>, Fault> {
    let mut records = Vec::new();
    while after < last {
        let page = tree.services.journal.read(runs::stream(run), after, (last - after) as usize)?;
        after = page.last().map_or(last, |record| record.seq);
        records.extend(page);
    }
    Ok(records)
}
