//! Writes to the source, and then notes here what the source holds. After a crash between the two,
//! the merge finds nothing left to write, and only the note is made.

use sar_protocols::{
    Code, Fault,
    api::{Invocation, Nothing},
};
use sar_runtime::documents::{DiffAlgebra, Document};
use serde_json::{Value, json};

use super::{
    TAG, as_theirs, fetch,
    merge::{State, merge},
    source_of, with_tag,
};
use crate::{
    entities::{Diff, Id},
    features::{Features, FeaturesDiff, Map},
    output,
    search::Searchable,
};

const CHANGED: &str = "Check it out with overwrite, and make your change again.";
const DELETED: &str = "Check it out with overwrite and its id in filter.ids, which drops your copy. \
    To keep it, add it again afterwards.";

output! {
    #[derive(Default)]
    pub struct Committed {
        status: Status,
        added: usize,
        modified: usize,
        removed: usize,
        conflicts: Vec<Conflict>,
    }

    #[derive(Default)]
    enum Status { #[default] Noop, Committed, Conflict }

    struct Conflict {
        id: Id,
        /// What both sides have changed.
        fields: Vec<String>,
        /// How to settle it.
        hint: &'static str,
    }
}

/// A feature that has changed here.
struct Pending {
    id: Id,
    base: State,
    /// As it is in this document.
    local: State,
    /// As the source is to have it: at first without the source's own changes.
    result: State,
}

pub async fn commit(document: Document<Features>, Nothing {}: Nothing) -> Result<Committed, Fault> {
    let call = document.call();
    let Some((source, mut pending)) = document.survey(|map| Ok(pending(map))).await? else {
        return Ok(Committed::default());
    };
    let ids: Vec<_> = pending.iter().map(|it| it.id.clone()).collect();
    let mut theirs = fetch(call, &source, &ids).await?;
    let (mut push, mut report) = (Diff::default(), Committed::default());
    for Pending { id, base, result, .. } in &mut pending {
        let theirs = theirs.remove(id);
        match merge(base, result, &theirs) {
            Ok(merged) => *result = merged,
            Err(fields) => {
                let hint = if theirs.is_some() { CHANGED } else { DELETED };
                report.conflicts.push(Conflict { id: id.clone(), fields, hint });
            }
        }
        *match (&base, &result) {
            (None, _) => &mut report.added,
            (_, None) => &mut report.removed,
            _ => &mut report.modified,
        } += 1;
        push.change(theirs, result.clone());
    }
    if !report.conflicts.is_empty() {
        return Ok(Committed {
            status: Status::Conflict,
            conflicts: report.conflicts,
            ..Committed::default()
        });
    }
    report.status = Status::Committed;
    if push.is_empty() {
        call.propose_nothing_new();
    } else {
        call.propose(Some(json!(push)))?;
        let apply = Invocation::new("document.apply", json!({"diff": push})).keyed("push");
        call.invoke_on(&source, true, apply).await.into_result::<Value>().map_err(overtaken)?;
    }
    if call.is_dry_run() {
        return Ok(report);
    }
    document.edit(move |map| Ok((report, settle(map, &source, pending)))).await
}

fn overtaken(fault: Fault) -> Fault {
    match fault.code {
        Code::EngineRejected => {
            Fault::conflict(format!("the source has refused the change: {fault}"), "Commit again.")
        }
        _ => fault,
    }
}

/// With the source's name, if there are any.
fn pending(map: &Map) -> Option<(Id, Vec<Pending>)> {
    let (source, bases) = (source_of(map)?.id.clone(), &map.checkout.bases);
    let new = map
        .entities()
        .iter()
        .filter(|it| it.props.value(TAG) == &*source && bases.get(&it.id).is_none());
    let all = bases.iter().chain(new).map(|it| {
        let (base, local) = (bases.get(&it.id), map.entities().get(&it.id));
        let result = local.map(|it| as_theirs(it, base));
        Pending { id: it.id.clone(), base: base.cloned(), local: local.cloned(), result }
    });
    let changed: Vec<_> = all.filter(|it| it.result != it.base).collect();
    (!changed.is_empty()).then_some((source, changed))
}

fn settle(map: &Map, source: &str, pending: Vec<Pending>) -> FeaturesDiff {
    // Undoing this would forget what the source holds, and later changes would never reach it.
    let mut diff = Features::planned(map, FeaturesDiff { commits: 1, ..FeaturesDiff::default() });
    for Pending { id, local, result, .. } in pending {
        let now = map.entities().get(&id).cloned();
        let copy = result.as_ref().map(|it| with_tag(it, Some(&source.into())));
        // An edit that was made meanwhile stays. If it clashes, the old base lets the next commit say so.
        if let Ok(settled) = merge(&local, &now, &copy) {
            diff.features.change(now, settled);
            diff.checkout.bases.change(map.checkout.bases.get(&id).cloned(), result);
        }
    }
    diff
}
