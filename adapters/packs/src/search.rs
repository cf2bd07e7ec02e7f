//! How a call says which entities it means, in either pack.

use std::sync::Arc;

use sar_protocols::Fault;
use sar_runtime::documents::{StateEngine, View};

use crate::{
    Props,
    entities::{Bbox, Diff, Entities, Entity, Id},
    input,
    props::{Condition, same},
};

/// Entities of a document, each once and in the order of their ids.
pub type Found<'a, E> = Vec<&'a Arc<<E as Searchable>::Item>>;

pub trait Searchable: StateEngine<Diff: From<Diff<<Self as Searchable>::Item>>> {
    type Item: Entity;

    fn entities(&self) -> &Entities<Self::Item>;

    /// Adds to a diff what only the document knows.
    fn planned(_: &View<Self>, diff: impl Into<Self::Diff>) -> Self::Diff {
        diff.into()
    }

    fn props(item: &Self::Item) -> &Props;

    fn props_mut(item: &mut Self::Item) -> &mut Props;

    /// Those that lie in `bbox` or touch it: of `among`, or else of all.
    fn meeting<'a>(
        view: &'a View<Self>,
        bbox: Bbox,
        among: Option<Found<'a, Self>>,
    ) -> Result<Found<'a, Self>, Fault>;
}

input! {
    /// All that is given must hold. An empty filter matches everything.
    #[derive(Default)]
    pub struct Filter {
        /// Ids that do not exist match nothing.
        pub ids: Option<Vec<Id>>,
        /// Properties that must have exactly these values.
        pub props_equals: Option<Props>,
        /// [minX, minY, maxX, maxY]: what lies in this box or touches it.
        pub bbox: Option<Bbox>,
        /// Conditions on properties.
        #[serde(default)]
        pub r#where: Vec<Condition>,
        /// Whether all conditions of `where` must hold (and, the default) or one (or).
        pub logic: Option<Logic>,
    }

    #[derive(PartialEq)]
    pub enum Logic { And, Or }

    /// Exactly one of setId, ids and filter. It must not come to nothing.
    pub struct Target {
        /// From an earlier query.
        set_id: Option<String>,
        ids: Option<Vec<Id>>,
        filter: Option<Filter>,
    }
}

impl Filter {
    pub fn find<'a, E: Searchable>(&self, view: &'a View<E>) -> Result<Found<'a, E>, Fault> {
        self.r#where.iter().try_for_each(Condition::check)?;
        let all = view.entities();
        let named = self.ids.as_ref().map(|ids| ids.iter().filter_map(|id| all.get(id)).collect());
        let mut found = match (self.bbox, named.map(in_order)) {
            (Some(bbox), named) => E::meeting(view, bbox, named)?,
            (None, named) => named.unwrap_or_else(|| all.iter().collect()),
        };
        found.retain(|item| self.passes(E::props(item)));
        Ok(found)
    }

    /// As to the conditions on properties.
    pub fn passes(&self, props: &Props) -> bool {
        let mut wanted = self.props_equals.iter().flat_map(|it| &it.0);
        let mut conditions = self.r#where.iter().map(|it| it.holds(props));
        wanted.all(|(key, value)| same(props.value(key), value))
            && match self.logic {
                Some(Logic::Or) if !self.r#where.is_empty() => conditions.any(|holds| holds),
                _ => conditions.all(|holds| holds),
            }
    }
}

/// What a call acts on. All of it must exist.
pub fn chosen<'a, E: Searchable>(
    view: &'a View<E>,
    ids: Option<Vec<Id>>,
    target: Option<Target>,
) -> Result<Found<'a, E>, Fault> {
    let found = match (ids, target) {
        (Some(ids), None) | (None, Some(Target { ids: Some(ids), set_id: None, filter: None })) => {
            named(view, &ids)?
        }
        (None, Some(Target { set_id: Some(set), ids: None, filter: None })) => {
            named(view, &view.set(&set)?)?
        }
        (None, Some(Target { filter: Some(filter), ids: None, set_id: None })) => {
            filter.find(view)?
        }
        _ => return Err(one_of("ids, target.setId, target.ids and target.filter")),
    };
    match found.is_empty() {
        true => Err(Fault::invalid("nothing is chosen", "Give ids, or a target that has matches.")),
        false => Ok(found),
    }
}

pub fn named<'a, E: Searchable>(view: &'a View<E>, ids: &[Id]) -> Result<Found<'a, E>, Fault> {
    ids.iter().map(|id| view.entities().require(id)).collect::<Result<_, _>>().map(in_order)
}

pub fn in_order<T: Entity>(mut items: Vec<&Arc<T>>) -> Vec<&Arc<T>> {
    items.sort_unstable_by(|a, b| a.id().cmp(b.id()));
    items.dedup_by(|a, b| a.id() == b.id());
    items
}

pub fn ids_of<T: Entity>(items: &[&Arc<T>]) -> Vec<Id> {
    items.iter().map(|item| item.id().clone()).collect()
}

pub fn one_of(keys: &str) -> Fault {
    Fault::invalid(format!("exactly one of {keys} is needed"), "Give one, and not the others.")
}

pub fn inverted_box() -> Fault {
    Fault::invalid("bbox has a minimum above its maximum", "Write it as [minX, minY, maxX, maxY].")
}
