//! The versions of one feature, which are read from the document's journal.

use std::sync::Arc;

use sar_protocols::{
    Code, Fault, Timestamp,
    api::{
        CapabilityKind,
        documents::{Done, Operation},
    },
    text::clip,
};
use sar_runtime::{
    documents::{DiffAlgebra, Document},
    funnel::Capability,
};

use super::{Feature, Features, finding::Sample};
use crate::{
    entities::{Diff, Id},
    input, output,
    search::Searchable,
};

input! {
    struct List {
        feature_id: Id,
        /// 20 by default.
        #[schemars(range(min = 1, max = 100))]
        limit: Option<usize>,
        /// Only versions below this one.
        before: Option<u64>,
    }

    struct Rollback {
        feature_id: Id,
        /// From history.list.
        version: u64,
    }
}

output! {
    struct Versions {
        /// The newest first.
        versions: Vec<Version>,
        has_more: bool,
    }

    struct Version {
        /// The number of the document's change that made it.
        version: u64,
        at: Timestamp,
        /// added, modified or removed.
        change: &'static str,
        op: Operation,
        capability_id: String,
        caller_id: String,
        /// Null if it was removed.
        feature: Option<Sample>,
    }
}

pub fn capabilities() -> Vec<Capability> {
    let all = [
        Capability::on_document(
            CapabilityKind::Read,
            "history.list",
            "Lists the versions of a feature, even a deleted one, with who made each and when.",
            list,
        ),
        Capability::on_document(
            CapabilityKind::Write,
            "history.rollback",
            "Makes a feature what it was in a version, as a new change that can be undone.",
            rollback,
        ),
    ];
    all.map(|it| it.tagged(&["geo", "versions", "restore"])).into()
}

async fn list(document: Document<Features>, input: List) -> Result<Versions, Fault> {
    let (limit, mut before) = (input.limit.unwrap_or(20), input.before.unwrap_or(u64::MAX));
    let mut versions = Vec::new();
    while versions.len() <= limit {
        let page = document.history(before).await?;
        let Some(oldest) = page.last() else { break };
        before = oldest.seq;
        versions.extend(page.into_iter().filter_map(|record| {
            let edit = record.event.diff.as_ref()?.features.edit_of(&input.feature_id)?;
            Some(Version {
                version: record.seq,
                at: record.at,
                change: match (&edit.before, &edit.after) {
                    (None, _) => "added",
                    (_, None) => "removed",
                    _ => "modified",
                },
                feature: edit.after.as_deref().map(Sample::of),
                op: record.event.op,
                capability_id: record.event.capability_id,
                caller_id: record.event.caller_id,
            })
        }));
    }
    let has_more = versions.len() > limit;
    versions.truncate(limit);
    Ok(Versions { versions, has_more })
}

async fn rollback(document: Document<Features>, input: Rollback) -> Result<Done, Fault> {
    let Rollback { feature_id, version } = input;
    let page = document.history(version.saturating_add(1)).await?;
    let diff = page.first().filter(|it| it.seq == version).and_then(|it| it.event.diff.as_ref());
    let edit = diff.and_then(|it| it.features.edit_of(&feature_id)).ok_or_else(|| {
        let message = format!("`{}` has no version {version}", clip(&feature_id, 80));
        Fault::new(Code::NotFound, message, "history.list has its versions.")
    })?;
    let then: Option<Arc<Feature>> = edit.after.clone();
    let restore = document.edit(move |map| {
        let mut diff = Diff::default();
        diff.change(map.entities().get(&feature_id).cloned(), then);
        Ok((Done { done: !diff.is_empty() }, Features::planned(map, diff)))
    });
    restore.await
}
