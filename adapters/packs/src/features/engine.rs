//! The state of a geo document.

use std::sync::{Arc, OnceLock};

use rstar::{
    AABB, RTree,
    primitives::{GeomWithData, Rectangle},
};
use sar_protocols::Fault;
use sar_runtime::documents::{Change, DiffAlgebra, StateEngine, View};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Feature,
    finding::Area,
    maths::{shape::bounds, space::Space},
};
use crate::{
    Props,
    entities::{Bbox, Diff, Entities, Entity, Id},
    props::check_depth,
    search::{Found, Searchable},
};

/// The index starts afresh after changes to this many features, or to one in `STALE_SHARE`.
const MIN_STALE: usize = 256;
const STALE_SHARE: usize = 64;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(from = "Stored")]
pub struct Features {
    features: Entities<Feature>,
    pub(super) checkout: Checkout,
    pub(super) collection: Entities<Collection>,
    #[serde(skip)]
    index: Index,
}

#[derive(Deserialize)]
struct Stored {
    features: Entities<Feature>,
    checkout: Checkout,
    #[serde(default)]
    collection: Entities<Collection>,
}

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FeaturesDiff {
    #[serde(flatten)]
    pub features: Diff<Feature>,
    /// What source.checkout and source.commit note of the source.
    #[serde(default, skip_serializing_if = "CheckoutDiff::is_empty")]
    pub(super) checkout: CheckoutDiff,
    /// The members of imported collections, such as name.
    #[serde(default, skip_serializing_if = "Diff::is_empty")]
    pub(super) collection: Diff<Collection>,
    /// How many commits to the source it notes. It is below 0 in their undoing, which is refused.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub(super) commits: i32,
    /// Known only to the call that has planned it. Without it, a fence takes for degrees what may be.
    #[serde(skip)]
    pub(super) is_planar: bool,
}

fn is_zero(count: &i32) -> bool {
    *count == 0
}

crate::composite! {
    /// The source, and its features as they were last seen. Undo takes this back with the copies,
    /// or else an undone checkout would look like deletions to be committed.
    pub(super) struct Checkout, CheckoutDiff { source: Entities<Source>, bases: Entities<Feature> }
}

#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Source {
    pub id: Id,
}

/// A document has at most one.
#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Collection {
    pub id: Id,
    pub members: Props,
}

/// An R-tree of an earlier state, which clones share and the first search builds.
#[derive(Clone, Default)]
struct Index {
    base: Entities<Feature>,
    tree: Arc<OnceLock<RTree<Entry>>>,
    stale: imbl::OrdSet<Id>,
}

type Entry = GeomWithData<Rectangle<[f64; 2]>, Arc<Feature>>;

impl Features {
    /// All that may meet one of the boxes, and some more; in no order, and some twice.
    pub(super) fn near(&self, boxes: impl Iterator<Item = Bbox>) -> Vec<&Arc<Feature>> {
        let Index { base, tree, stale } = &self.index;
        let tree = tree.get_or_init(|| RTree::bulk_load(base.iter().filter_map(entry).collect()));
        let hits = boxes.flat_map(|[left, bottom, right, top]| {
            tree.locate_in_envelope_intersecting(AABB::from_corners([left, bottom], [right, top]))
        });
        let current = hits.map(|hit| &hit.data).filter(|it| !stale.contains(&it.id));
        current.chain(stale.iter().filter_map(|id| self.features.get(id))).collect()
    }
}

fn entry(feature: &Arc<Feature>) -> Option<Entry> {
    let [mut left, mut bottom, mut right, mut top] = feature.extent()?;
    // If these are degrees, it may go round the back of the earth or a pole.
    if right - left > 180.0 && left.max(-right) <= 360.0 && bottom.max(-top) <= 90.0 {
        (left, bottom) = (left.min(-360.0), bottom.min(-90.0));
        (right, top) = (right.max(360.0), top.max(90.0));
    }
    Some(Entry::new(Rectangle::from_corners([left, bottom], [right, top]), feature.clone()))
}

/// Where a feature reaches if an edge of it jumps over the antimeridian.
fn round_the_back(feature: &Feature) -> Option<Bbox> {
    let space =
        Some(Space::LonLat).filter(|it| it.has_jump(feature) && it.check(feature).is_ok())?;
    let [_, south, _, north] = bounds(&space.shape(feature))?;
    Some([-180.0, south, 180.0, north])
}

impl From<Stored> for Features {
    fn from(Stored { features, checkout, collection }: Stored) -> Self {
        let index = Index { base: features.clone(), ..Index::default() };
        Self { index, features, checkout, collection }
    }
}

impl StateEngine for Features {
    type Diff = FeaturesDiff;

    fn check(&self, diff: &FeaturesDiff) -> Result<(), Fault> {
        if diff.commits < 0 {
            return Err(Fault::conflict(
                "a commit to the source cannot be undone, nor what came before it",
                "Change the features back, as with history.rollback, and commit again.",
            ));
        }
        self.features.check(&diff.features)?;
        self.collection.check(&diff.collection)?;
        self.checkout.check(&diff.checkout)
    }

    fn apply(&mut self, diff: &FeaturesDiff) {
        self.features.apply(&diff.features);
        self.checkout.apply(&diff.checkout);
        self.collection.apply(&diff.collection);
        let limit = MIN_STALE.max(self.entity_count() / STALE_SHARE);
        self.index.stale.extend(diff.features.edits().take(limit + 1).map(|(id, _)| id.clone()));
        if self.index.stale.len() > limit {
            self.index = Index { base: self.features.clone(), ..Index::default() };
        }
    }

    fn entity_count(&self) -> usize {
        self.features.entity_count()
    }

    fn ids(&self) -> impl Iterator<Item = impl AsRef<str>> {
        self.features.ids()
    }

    fn entity(&self, id: &str) -> Option<Value> {
        self.features.entity(id)
    }
}

impl DiffAlgebra for FeaturesDiff {
    fn merge(&mut self, later: Self) {
        self.features.merge(later.features);
        self.checkout.merge(later.checkout);
        self.collection.merge(later.collection);
        self.commits = self.commits.saturating_add(later.commits);
        self.is_planar |= later.is_planar;
    }

    fn invert(&self) -> Self {
        Self {
            features: self.features.invert(),
            checkout: self.checkout.invert(),
            collection: self.collection.invert(),
            commits: self.commits.saturating_neg(),
            is_planar: self.is_planar,
        }
    }

    fn is_empty(&self) -> bool {
        let Self { features, checkout, collection, commits, .. } = self;
        features.is_empty() && checkout.is_empty() && collection.is_empty() && *commits == 0
    }

    fn changes(&self) -> Vec<Change> {
        let mut changes = self.features.changes();
        for (change, (_, edit)) in changes.iter_mut().zip(self.features.edits()) {
            let sides = edit.before.iter().chain(&edit.after).filter(|_| !self.is_planar);
            change.extents.extend(sides.filter_map(|it| round_the_back(it)));
        }
        let members = |side: Option<Value>| side.map(|mut it| it["members"].take());
        changes.extend(self.collection.changes().into_iter().map(|it| Change {
            before: members(it.before),
            after: members(it.after),
            ..it
        }));
        changes
    }
}

impl From<Diff<Feature>> for FeaturesDiff {
    fn from(features: Diff<Feature>) -> Self {
        Self { features, ..Self::default() }
    }
}

impl Entity for Collection {
    fn id(&self) -> &Id {
        &self.id
    }

    fn check(&self) -> Result<(), String> {
        check_depth(&self.members.0)
    }
}

impl Entity for Source {
    fn id(&self) -> &Id {
        &self.id
    }
}

impl Searchable for Features {
    type Item = Feature;

    fn entities(&self) -> &Entities<Feature> {
        &self.features
    }

    fn planned(map: &View<Self>, diff: impl Into<FeaturesDiff>) -> FeaturesDiff {
        FeaturesDiff { is_planar: Space::of(map) != Space::LonLat, ..diff.into() }
    }

    fn props(feature: &Feature) -> &Props {
        &feature.props
    }

    fn props_mut(feature: &mut Feature) -> &mut Props {
        &mut feature.props
    }

    fn meeting<'a>(
        map: &'a View<Self>,
        bbox: Bbox,
        among: Option<Found<'a, Self>>,
    ) -> Result<Found<'a, Self>, Fault> {
        Area::of_box(Space::of(map), bbox)?.meeting(map, among)
    }
}
