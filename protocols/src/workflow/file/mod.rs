//! The workflow as it is written. Doc comments here become the schema's descriptions.

/// An object of fixed shape. Missing keys are the schema's business, not serde's, so that a file
/// with some missing still yields a value for the rules to look at.
macro_rules! object {
    ($(#[$meta:meta])* $name:ident $(requires $required:tt)? { $($fields:tt)* }) => {
        $(#[$meta])*
        #[derive(Clone, Debug, Default, serde::Deserialize, schemars::JsonSchema)]
        #[serde(default, deny_unknown_fields, rename_all = "camelCase")]
        $(#[schemars(extend("required" = $required))])?
        pub struct $name { $($fields)* }
    };
}

/// A choice of lower-case words, of which the first is the default.
macro_rules! words {
    ($name:ident { $first:ident $(, $rest:ident)* }) => {
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(rename_all = "kebab-case")]
        pub enum $name { #[default] $first, $($rest),* }
    };
}
pub(super) use words;

mod agent;
mod canvas;
mod gate;
mod orchestration;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

pub use self::{agent::*, canvas::*, gate::*, orchestration::*};
use crate::Name;

object! {
    /// Several workflows in one file.
    Library requires ["presets"] {
        #[schemars(extend("const" = 2))]
        pub schema_version: Option<u32>,
        #[schemars(length(min = 1))]
        pub presets: Vec<Value>,
    }
}

object! {
    /// A team of Agents and the graph that routes work among them.
    WorkflowFile {
        /// For editors; SAR ignores it.
        #[serde(rename = "$schema")]
        pub schema: Option<String>,
        /// The version of this wrapper, unrelated to `orchestration.schemaVersion`.
        #[schemars(extend("const" = 2))]
        pub schema_version: Option<u32>,
        #[schemars(extend("const" = "scienceevolve-agent-config-preset"))]
        pub kind: Option<String>,
        /// Names this preset in a library.
        pub id: Option<String>,
        pub name: Option<String>,
        pub source_project_id: Option<String>,
        pub source_project_title: Option<String>,
        pub created_at: Option<String>,
        pub updated_at: Option<String>,
        pub builtin: bool,
        /// Settings by Agent name. An Agent without an entry takes its template's defaults.
        pub agents: BTreeMap<Name, AgentSettings>,
        pub orchestration: Option<Orchestration>,
        #[schemars(extend("maxProperties" = 50))]
        pub skill_definitions: BTreeMap<String, SkillBundle>,
        #[schemars(extend("maxProperties" = 32))]
        pub mcp_definitions: BTreeMap<String, McpBundle>,
        pub git: Git,
        /// Files and folders, relative to this file, that are copied to `user_inputs/`.
        #[schemars(length(max = 1000))]
        pub inputs: Vec<InputEntry>,
        #[schemars(length(max = 2000))]
        pub input_description: String,
        pub search_tree: Option<SearchTree>,
        pub budget: Option<Budget>,
        /// Pauses the run after this many turns in a row that spend tokens and change nothing;
        /// 0 never does. By default the daemon's, which is 20.
        #[schemars(range(max = 1_000_000))]
        pub stall_turns: Option<u32>,
        /// Without Git, commits the workspace after each turn, so that the run can be forked.
        pub checkpoints: bool,
    }
}

/// A path, or `{path, name}` to copy it under another name.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum InputEntry {
    Path(String),
    Named(NamedInput),
}

object! {
    NamedInput requires ["path"] {
        pub path: String,
        #[schemars(length(min = 1, max = 1024))]
        pub name: Option<String>,
    }
}

impl InputEntry {
    pub fn path(&self) -> &str {
        match self {
            Self::Path(path) | Self::Named(NamedInput { path, .. }) => path,
        }
    }

    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Path(_) => None,
            Self::Named(input) => input.name.as_deref(),
        }
    }
}

words!(Forge { Local, Github, Gitea });
words!(Visibility { Private, Public });

object! {
    Git {
        pub enabled: bool,
        pub provider: Forge,
        #[schemars(length(max = 100), pattern(r"^([A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?)?$"))]
        pub repository_name: String,
        pub repository_visibility: Visibility,
        /// A program and its arguments, run to prepare each checkout.
        pub setup: Vec<String>,
        /// A program and its arguments, which must pass before work is merged.
        pub check: Vec<String>,
        /// How long those two may take together; 3600 by default.
        #[schemars(range(min = 1, max = 31_536_000))]
        pub timeout_seconds: Option<u64>,
    }
}

object! {
    /// Limits on what a run may spend.
    Budget {
        #[schemars(range(min = 1))]
        pub tokens: Option<u64>,
        #[schemars(range(min = 1))]
        pub turns: Option<u64>,
        #[schemars(range(min = 0))]
        pub usd: Option<f64>,
        #[schemars(range(min = 0))]
        pub hours: Option<f64>,
    }
}

object! {
    SearchTree requires ["root"] {
        pub root: SearchRoot,
        #[schemars(length(max = 2000))]
        pub directions: Vec<Direction>,
    }
}

object! {
    SearchRoot requires ["name"] {
        #[schemars(length(min = 1))]
        pub name: String,
        pub description: String,
        pub input_files: Vec<String>,
    }
}

object! {
    Direction requires ["id", "kind", "parentId", "name"] {
        #[schemars(length(min = 1))]
        pub id: String,
        #[schemars(extend("const" = "direction"))]
        pub kind: String,
        /// Another direction, or `root`.
        pub parent_id: String,
        #[schemars(length(min = 1))]
        pub name: String,
        pub description: String,
    }
}
