//! Documents, their macros, and resources.

use serde_json::{Map, Value};

use super::{choice, governance::Guardrails, input, output};
use crate::Timestamp;

input! {
    pub struct CreateDocument {
        #[schemars(pattern(r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$"))]
        pub name: String,
        pub pack: String,
        /// The pack's own, such as geo's `crs`.
        #[serde(default)]
        pub options: Map<String, Value>,
    }

    pub struct ConfigureDocument {
        pub name: String,
        /// Has the writes of everyone but the operator wait for approval.
        pub approval: Option<bool>,
        /// They replace the ones before, and bind the operator too.
        pub guardrails: Option<Guardrails>,
    }

    /// Calls in a row, as one capability. In `input`, `when` and `output`, a text such as
    /// `$input.dx` or `$steps.find.items.*.id` stands for that value, and `$$` begins a plain `$`.
    pub struct Macro {
        #[schemars(pattern(r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$"))]
        pub id: String,
        #[schemars(length(max = 200))]
        pub title: Option<String>,
        #[schemars(length(min = 1, max = 4000))]
        pub description: String,
        /// The JSON Schema of an object. The `default`s of its properties are filled in.
        pub input_schema: Option<Map<String, Value>>,
        #[schemars(length(min = 1, max = 200))]
        pub steps: Vec<MacroStep>,
        /// By default, each step's output under its id.
        #[serde(default)]
        pub output: Value,
        #[serde(default)]
        pub undo: UndoMode,
    }

    pub struct MacroStep {
        #[schemars(pattern(r"^[A-Za-z0-9_-]{1,64}$"))]
        pub id: String,
        pub capability: String,
        #[serde(default)]
        pub input: Value,
        /// The step is skipped if this is null, false, 0 or empty.
        pub when: Option<String>,
    }

    pub struct MacroRef {
        pub id: String,
    }

    pub struct Query {
        /// Items that hold these values, as in `{"props": {"kind": "well"}}`.
        pub filter: Option<Map<String, Value>>,
        #[serde(default)]
        pub page: Page,
    }

    pub struct Page {
        #[serde(default)]
        pub offset: usize,
        /// 100 by default.
        #[schemars(range(min = 1, max = 10_000))]
        pub limit: Option<usize>,
    }

    pub struct QueryResource {
        pub resource: String,
        /// Items that hold these values, as in `{"props": {"kind": "well"}}`.
        pub filter: Option<Map<String, Value>>,
        #[serde(default)]
        pub page: Page,
    }

    pub struct GetEntities {
        #[schemars(length(max = 100_000))]
        pub ids: Vec<String>,
    }
}

choice! {
    /// With `macro`, its writes happen together or not at all, and one undo takes them back. Else
    /// each is committed as it comes.
    #[derive(Default)]
    pub enum UndoMode { #[default] Macro, PerStep, None }

    pub enum Operation { Dispatch, Undo, Redo }
}

output! {
    #[derive(Default)]
    pub struct DocumentInfo {
        pub name: String,
        pub pack: String,
        pub options: Map<String, Value>,
        pub created_at: Timestamp,
        pub approval: bool,
        pub guardrails: Guardrails,
    }

    pub struct Documents {
        pub documents: Vec<DocumentInfo>,
    }

    #[derive(Copy)]
    pub struct Stats {
        pub entity_count: usize,
        pub undo_depth: usize,
        pub redo_depth: usize,
        /// Rises with each change.
        pub seq: u64,
    }

    pub struct Done {
        /// False if there was nothing to do.
        pub done: bool,
    }

    pub struct GroupBegun {
        pub tx_group_id: String,
    }

    pub struct Macros {
        pub macros: Vec<Macro>,
    }

    pub struct Items {
        pub items: Vec<Value>,
        pub total: Option<usize>,
        pub has_more: bool,
    }

    pub struct ResourceInfo {
        pub id: String,
        pub description: String,
    }

    pub struct Resources {
        pub resources: Vec<ResourceInfo>,
    }
}

impl Query {
    /// The page of those `items` that pass the filter.
    pub fn select(&self, items: impl Iterator<Item = Value>) -> Items {
        let limit = self.page.limit.unwrap_or(100);
        let passing = items.filter(|item| self.filter.as_ref().is_none_or(|it| holds(item, it)));
        let mut items: Vec<_> = passing.skip(self.page.offset).take(limit + 1).collect();
        let has_more = items.len() > limit;
        items.truncate(limit);
        Items { items, total: None, has_more }
    }
}

/// Whether `value` has each of the `wanted` keys with that value, and likewise within objects.
pub fn holds(value: &Value, wanted: &Map<String, Value>) -> bool {
    wanted.iter().all(|(key, wanted)| match (&value[key], wanted) {
        (found, Value::Object(inner)) => found.is_object() && holds(found, inner),
        (Value::Number(found), Value::Number(wanted)) if found.is_f64() || wanted.is_f64() => {
            found.as_f64() == wanted.as_f64()
        }
        (found, wanted) => found == wanted,
    })
}
