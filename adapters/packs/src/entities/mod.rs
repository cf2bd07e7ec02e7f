//! A state engine for anything that is kept by id.

mod diff;

use std::sync::Arc;

use sar_protocols::{Code, Fault, text::clip};
use sar_runtime::documents::StateEngine;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::DeserializeOwned};
use serde_json::{Value, json};

pub use self::diff::{Diff, Edit};

const MAX_ID_BYTES: usize = 256;

pub type Id = Arc<str>;
/// `[minX, minY, maxX, maxY]`
pub type Bbox = [f64; 4];

pub trait Entity:
    Clone + PartialEq + Serialize + DeserializeOwned + JsonSchema + Send + Sync + 'static
{
    fn id(&self) -> &Id;

    /// Says why it may not enter a document, as the rest of a sentence that begins with its id.
    fn check(&self) -> Result<(), String> {
        Ok(())
    }

    /// Where it lies, for the fence of a guardrail.
    fn extent(&self) -> Option<Bbox> {
        None
    }
}

/// A clone costs nothing, and a look-up or a change by the logarithm of the size.
#[derive(Clone, Debug, PartialEq)]
pub struct Entities<T>(imbl::OrdMap<Id, Arc<T>>);

impl<T: Entity> Entities<T> {
    pub fn get(&self, id: &str) -> Option<&Arc<T>> {
        self.0.get(id)
    }

    pub fn require(&self, id: &str) -> Result<&Arc<T>, Fault> {
        self.get(id).ok_or_else(|| {
            let message = format!("the document has no `{}`", clip(id, 80));
            Fault::new(Code::NotFound, message, "Make a query to see the ids.")
        })
    }

    /// In the order of their ids.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<T>> {
        self.0.values()
    }
}

impl<T: Entity> StateEngine for Entities<T> {
    type Diff = Diff<T>;

    fn check(&self, diff: &Diff<T>) -> Result<(), Fault> {
        for (id, Edit { before, after }) in diff.edits() {
            let about = |problem: &str| format!("`{}` {problem}", clip(id, 80));
            let misfit = match (self.get(id), before) {
                (Some(_), None) => Some(("exists already", "Choose another id, or leave it out.")),
                (None, Some(_)) => Some(("does not exist", "Read the document again.")),
                (now, _) if now != before.as_ref() => {
                    Some(("is not as the change expects it", "Read it again, and start from that."))
                }
                _ => None,
            };
            if let Some((problem, hint)) = misfit {
                return Err(Fault::conflict(about(problem), hint));
            } else if id.is_empty() || id.len() > MAX_ID_BYTES {
                let hint = format!("An id has 1 to {MAX_ID_BYTES} bytes.");
                return Err(Fault::invalid(about("cannot be an id"), hint));
            } else if let Some(Err(problem)) = after.as_ref().map(|it| it.check()) {
                return Err(Fault::invalid(
                    about(&problem),
                    "Correct it, and send the call again.",
                ));
            }
        }
        Ok(())
    }

    fn apply(&mut self, diff: &Diff<T>) {
        for (id, edit) in diff.edits() {
            match &edit.after {
                Some(after) => self.0.insert(id.clone(), after.clone()),
                None => self.0.remove(id),
            };
        }
    }

    fn entity_count(&self) -> usize {
        self.0.len()
    }

    fn ids(&self) -> impl Iterator<Item = impl AsRef<str>> {
        self.0.keys()
    }

    fn entity(&self, id: &str) -> Option<Value> {
        self.get(id).map(|entity| json!(entity))
    }
}

impl<T> Default for Entities<T> {
    fn default() -> Self {
        Self(imbl::OrdMap::new())
    }
}

impl<T: Entity> Serialize for Entities<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.values())
    }
}

impl<'de, T: Entity> Deserialize<'de> for Entities<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let all = Vec::<Arc<T>>::deserialize(deserializer)?;
        Ok(Self(all.into_iter().map(|entity| (entity.id().clone(), entity)).collect()))
    }
}
