use std::{borrow::Cow, sync::Arc};

use sar_protocols::{Fault, text::clip};
use sar_runtime::documents::{Change, DiffAlgebra};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use serde_json::json;

use super::{Entity, Id};

/// At most one edit for each id. As JSON it is `{added, removed, modified: [{id, before, after}]}`.
#[derive(Clone, Debug, PartialEq)]
pub struct Diff<T>(imbl::OrdMap<Id, Edit<T>>);

/// One of the two is there at least.
#[derive(Clone, Debug, PartialEq)]
pub struct Edit<T> {
    pub before: Option<Arc<T>>,
    pub after: Option<Arc<T>>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Lists<T> {
    #[serde(default = "Vec::<Arc<T>>::new")]
    added: Vec<Arc<T>>,
    #[serde(default = "Vec::<Arc<T>>::new")]
    removed: Vec<Arc<T>>,
    #[serde(default = "Vec::<Modified<T>>::new")]
    modified: Vec<Modified<T>>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Modified<T> {
    id: Id,
    before: Arc<T>,
    after: Arc<T>,
}

impl<T: Entity> Diff<T> {
    /// Refuses an id that it has already.
    pub fn add(&mut self, entity: impl Into<Arc<T>>) -> Result<(), Fault> {
        let entity = entity.into();
        self.insert(entity.id().clone(), Edit { before: None, after: Some(entity) })
    }

    pub fn remove(&mut self, entity: &Arc<T>) {
        self.change(Some(entity.clone()), None);
    }

    pub fn modify(&mut self, before: &Arc<T>, after: T) {
        self.change(Some(before.clone()), Some(Arc::new(after)));
    }

    /// Adds the step between two states of one id, unless they are the same.
    pub fn change(&mut self, before: Option<Arc<T>>, after: Option<Arc<T>>) {
        if let Some(entity) = before.as_ref().or(after.as_ref()).filter(|_| before != after) {
            self.follow(entity.id().clone(), Edit { before, after });
        }
    }

    /// In the order of their ids.
    pub fn edits(&self) -> impl Iterator<Item = (&Id, &Edit<T>)> {
        self.0.iter()
    }

    pub fn edit_of(&self, id: &str) -> Option<&Edit<T>> {
        self.0.get(id)
    }

    fn insert(&mut self, id: Id, edit: Edit<T>) -> Result<(), Fault> {
        self.0.insert(id.clone(), edit).map_or(Ok(()), |_| {
            let message = format!("the id `{}` is given twice", clip(&id, 80));
            Err(Fault::invalid(message, "Give each its own id."))
        })
    }

    fn follow(&mut self, id: Id, later: Edit<T>) {
        let before = self.0.remove(&id).map_or(later.before, |earlier| earlier.before);
        if before.is_some() || later.after.is_some() {
            self.0.insert(id, Edit { before, after: later.after });
        }
    }
}

impl<T: Entity> DiffAlgebra for Diff<T> {
    fn merge(&mut self, later: Self) {
        later.0.into_iter().for_each(|(id, edit)| self.follow(id, edit));
    }

    fn invert(&self) -> Self {
        let back = |it: &Edit<T>| Edit { before: it.after.clone(), after: it.before.clone() };
        Self(self.edits().map(|(id, edit)| (id.clone(), back(edit))).collect())
    }

    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn changes(&self) -> Vec<Change> {
        let changes = self.edits().map(|(id, Edit { before, after })| Change {
            id: id.to_string(),
            before: before.as_ref().map(|it| json!(it)),
            after: after.as_ref().map(|it| json!(it)),
            extents: before.iter().chain(after).filter_map(|it| it.extent()).collect(),
        });
        changes.collect()
    }
}

impl<T> Default for Diff<T> {
    fn default() -> Self {
        Self(imbl::OrdMap::new())
    }
}

impl<T: Entity> Serialize for Diff<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut lists = Lists { added: Vec::new(), removed: Vec::new(), modified: Vec::new() };
        for (id, edit) in self.edits() {
            match (edit.before.clone(), edit.after.clone()) {
                (Some(before), Some(after)) => {
                    lists.modified.push(Modified { id: id.clone(), before, after })
                }
                (Some(before), None) => lists.removed.push(before),
                (None, after) => lists.added.extend(after),
            }
        }
        lists.serialize(serializer)
    }
}

impl<'de, T: Entity> Deserialize<'de> for Diff<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Lists::<T> { added, removed, modified } = Lists::deserialize(deserializer)?;
        let added = added.into_iter().map(|it| (it.id().clone(), None, Some(it)));
        let removed = removed.into_iter().map(|it| (it.id().clone(), Some(it), None));
        let modified = modified.into_iter().map(|it| (it.id, Some(it.before), Some(it.after)));
        let mut diff = Self::default();
        for (id, before, after) in added.chain(removed).chain(modified) {
            if before.iter().chain(&after).any(|it| *it.id() != id) {
                let id = clip(&id, 80);
                return Err(Error::custom(format!("before and after must have the id `{id}`")));
            }
            diff.insert(id, Edit { before, after }).map_err(Error::custom)?;
        }
        Ok(diff)
    }
}

impl<T: Entity> JsonSchema for Diff<T> {
    fn schema_name() -> Cow<'static, str> {
        format!("{}Diff", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        Lists::<T>::json_schema(generator)
    }
}
