//! A document as a working copy of another, which is its source.

mod commit;
mod merge;

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use sar_protocols::{
    Code, Fault,
    api::{
        ApprovalNeed, CapabilityKind, ExternalEffect, Idempotency, Invocation, Nothing,
        StateEffect, documents::Resources,
    },
};
use sar_runtime::{
    documents::{Document, StateEngine},
    funnel::{Call, Capability},
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Feature, Features, FeaturesDiff, Map,
    engine::Source,
    maths::space::{Options, Space},
};
use crate::{
    Props,
    entities::{Bbox, Diff, Edit, Id},
    input, output,
    search::{Filter, Searchable},
};

/// The property that names a feature's source.
const TAG: &str = "_source";

input! {
    struct Checkout {
        /// A geo document from source.list.
        resource: Id,
        #[schemars(with = "Option<Filter>")]
        filter: Option<serde_json::Map<String, Value>>,
        /// [minX, minY, maxX, maxY]
        bbox: Option<Bbox>,
        /// How many matches to skip.
        #[serde(default)]
        offset: usize,
        /// 100 by default.
        #[schemars(range(min = 1, max = 500))]
        limit: Option<usize>,
        /// Gives up your changes to the matches, as to settle a conflict.
        #[serde(default)]
        overwrite: bool,
    }
}

output! {
    struct CheckedOut {
        /// Of the features that are now as at the source.
        count: usize,
        /// Stands for those in a `target`.
        set_id: String,
        /// Those that you have changed, and that were left as they are.
        kept: Vec<Id>,
        /// Those of filter.ids that the source has deleted, and whose copies were dropped.
        removed: Vec<Id>,
        /// Whether the source has more matches, for a higher offset.
        has_more: bool,
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    samples: Vec<Sample>,
    has_more: bool,
    crs: String,
}

#[derive(Deserialize)]
struct Sample {
    id: Id,
}

pub fn capabilities() -> Vec<Capability> {
    let list = |map: &Map, Nothing {}| {
        let mut resources = map.call().resources();
        resources.retain(|it| it.id != map.info().name);
        Ok(Resources { resources })
    };
    let all = [
        Capability::query(
            "source.list",
            "Lists the other documents and resources that you may read. Geo documents can be checked out.",
            list,
        ),
        Capability::on_document(
            CapabilityKind::Write,
            "source.checkout",
            "Copies features from another geo document, or refreshes copies that you have not \
             changed. They, and features made here afterwards, get the property _source.",
            checkout,
        )
        .described(|about| about.effects.external = ExternalEffect::Read),
        Capability::on_document(
            CapabilityKind::Action,
            "source.commit",
            "Writes your changes and deletions of checked-out features, and new features whose \
             _source names it, to the source. Changes made there to other fields are merged. The \
             status is committed, noop, or conflict, with which nothing is written. A commit \
             cannot be undone, nor what came before it.",
            commit::commit,
        )
        .previewed()
        .needing_approval(ApprovalNeed::Always)
        .described(|about| {
            let effects = &mut about.effects;
            (effects.state, effects.external) = (StateEffect::Irreversible, ExternalEffect::Write);
            effects.idempotency = Idempotency::Keyed;
        }),
    ];
    all.map(|it| it.tagged(&["geo", "source", "sync"])).into()
}

fn source_of(features: &Features) -> Option<&Arc<Source>> {
    features.checkout.source.iter().next()
}

fn with_tag(feature: &Feature, tag: Option<&Value>) -> Arc<Feature> {
    let mut feature = feature.clone();
    match tag {
        Some(tag) => feature.props.0.insert(TAG.into(), tag.clone()),
        None => feature.props.0.shift_remove(TAG),
    };
    Arc::new(feature)
}

/// A feature of this document as it would be at the source, which may have a source itself.
fn as_theirs(feature: &Feature, base: Option<&Arc<Feature>>) -> Arc<Feature> {
    with_tag(feature, base.and_then(|it| it.props.0.get(TAG)))
}

pub fn untagged(props: &Props) -> Props {
    let mut props = props.clone();
    props.0.shift_remove(TAG);
    props
}

/// What is made in a working copy belongs to its source, unless it says otherwise.
pub fn with_additions_tagged(map: &Map, diff: Diff<Feature>) -> Diff<Feature> {
    let Some(tag) = source_of(map).map(|source| json!(source.id)) else { return diff };
    let mut tagged = Diff::default();
    for (_, Edit { before, after }) in diff.edits() {
        let new = after.as_ref().filter(|it| before.is_none() && !it.props.0.contains_key(TAG));
        tagged.change(before.clone(), new.map(|it| with_tag(it, Some(&tag))).or(after.clone()));
    }
    tagged
}

async fn fetch(call: &Call, source: &str, ids: &[Id]) -> Result<HashMap<Id, Arc<Feature>>, Fault> {
    #[derive(Deserialize)]
    struct Items {
        items: Vec<Arc<Feature>>,
    }
    let mut all = HashMap::new();
    for ids in ids.chunks(500) {
        let get = Invocation::new("document.get", json!({"ids": ids}));
        let Items { items } = call.invoke_on(source, false, get).await.into_result()?;
        all.extend(items.into_iter().map(|it| (it.id.clone(), it)));
    }
    Ok(all)
}

async fn checkout(document: Document<Features>, input: Checkout) -> Result<CheckedOut, Fault> {
    let (call, Checkout { resource, filter, bbox, offset, limit, overwrite }) =
        (document.call(), input);
    let mut query = Value::Object(filter.unwrap_or_default());
    if call.document_name() == Some(&resource) {
        return Err(Fault::invalid("a document cannot be its own source", "See source.list."));
    } else if bbox.is_some() && !query["bbox"].is_null() {
        return Err(Fault::invalid("bbox is given twice", "Leave it out of the filter."));
    } else if bbox.is_some() {
        query["bbox"] = json!(bbox);
    }
    (query["offset"], query["limit"]) = (offset.into(), limit.unwrap_or(100).into());
    let named = Vec::<Id>::deserialize(&query["ids"]).unwrap_or_default();
    let found = call.invoke_on(&resource, false, Invocation::new("features.query", query)).await;
    let page: Page = found.into_result().map_err(|fault| match fault.code {
        Code::CapabilityNotFound | Code::Unsupported => {
            Fault::invalid(format!("{resource} is not a geo document"), "Choose another source.")
        }
        _ => fault,
    })?;
    let ids: Vec<_> = page.samples.iter().map(|it| it.id.clone()).collect();
    let wanted = BTreeSet::from_iter(ids.iter().chain(&named).cloned());
    let theirs = fetch(call, &resource, &Vec::from_iter(wanted.clone())).await?;
    let copy = document.edit(move |map| {
        let (mut diff, crs) = (link(map, &resource)?, Options::of(map).crs());
        if page.crs != crs {
            let message = format!("{resource} has the crs {}, and this document {crs}", page.crs);
            return Err(Fault::invalid(message, "Check out into a document with the same crs."));
        }
        let (mut copied, mut kept, space) = (Vec::new(), Vec::new(), Space::of(map));
        for theirs in ids.iter().filter_map(|id| theirs.get(id)) {
            let (mine, base) = (map.entities().get(&theirs.id), map.checkout.bases.get(&theirs.id));
            if overwrite || mine.map(|it| as_theirs(it, base)).as_ref() == base {
                space.check(theirs)?;
                diff.features.change(mine.cloned(), Some(with_tag(theirs, Some(&json!(resource)))));
                diff.checkout.bases.change(base.cloned(), Some(theirs.clone()));
                copied.push(theirs.id.clone());
            } else if base.is_some() {
                kept.push(theirs.id.clone());
            } else {
                return Err(
                    theirs.fault("exists here already", "Remove it, or check out with overwrite.")
                );
            }
        }
        let mut removed = Vec::new();
        let gone = wanted.into_iter().filter(|id| !theirs.contains_key(id));
        for base in gone.filter_map(|id| map.checkout.bases.get(&id)) {
            let mine = map.entities().get(&base.id);
            if overwrite || mine.is_none_or(|it| as_theirs(it, Some(base)) == *base) {
                diff.features.change(mine.cloned(), None);
                diff.checkout.bases.remove(base);
                removed.push(base.id.clone());
            } else {
                kept.push(base.id.clone());
            }
        }
        let (count, has_more) = (copied.len(), page.has_more);
        let output = CheckedOut { count, set_id: map.name_set(copied), kept, removed, has_more };
        Ok((output, Features::planned(map, diff)))
    });
    copy.await
}

/// Makes `resource` the document's one source.
fn link(map: &Map, resource: &Id) -> Result<FeaturesDiff, Fault> {
    let mut diff = FeaturesDiff::default();
    match source_of(map) {
        Some(source) if source.id == *resource => return Ok(diff),
        Some(source) if map.checkout.bases.entity_count() > 0 => {
            let message = format!("this document is a working copy of {}", source.id);
            return Err(Fault::conflict(message, "Create another document for another source."));
        }
        Some(source) => diff.checkout.source.remove(source),
        None => {}
    }
    diff.checkout.source.add(Source { id: resource.clone() }).map(|()| diff)
}
