use sar_protocols::Fault;
use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

/// A document's state. Readers and groups each keep a clone, so cloning must not cost by its size:
/// build it on persistent collections, such as those of `imbl`.
pub trait StateEngine:
    Clone + Default + Serialize + DeserializeOwned + Send + Sync + 'static
{
    type Diff: DiffAlgebra;
    /// Raise it whenever the state's stored shape changes: older snapshots are then ignored.
    const SNAPSHOT_VERSION: u16 = 1;

    /// Refuses a diff that adds an id which exists, or whose `before` is not what is there.
    /// Callers can send any diff, so this is also where a malformed entity is refused.
    fn check(&self, diff: &Self::Diff) -> Result<(), Fault>;

    /// Applies a diff that has passed [`Self::check`].
    fn apply(&mut self, diff: &Self::Diff);

    fn entity_count(&self) -> usize;

    /// In an order that depends on the state alone.
    fn ids(&self) -> impl Iterator<Item = impl AsRef<str>>;

    fn entity(&self, id: &str) -> Option<Value>;
}

/// A change that holds what it replaces. It is a stored format, and must read the same as JSON.
///
/// Applying a diff and then its inverse restores the state, and applying a merged diff equals
/// applying its parts in order. The default one is empty.
pub trait DiffAlgebra:
    Clone + Default + Serialize + DeserializeOwned + JsonSchema + Send + Sync + 'static
{
    /// Should cost by the size of `later` alone.
    fn merge(&mut self, later: Self);

    fn invert(&self) -> Self;

    fn is_empty(&self) -> bool;

    /// What guardrails look at.
    fn changes(&self) -> Vec<Change>;
}

/// What a diff does to one entity.
pub struct Change {
    pub id: String,
    pub before: Option<Value>,
    pub after: Option<Value>,
    /// Where it lies before and after, as `[minX, minY, maxX, maxY]`, if it has a place.
    pub extents: Vec<[f64; 4]>,
}
