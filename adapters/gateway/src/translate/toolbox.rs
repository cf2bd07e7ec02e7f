//! A request's tools as plain functions with legal names, and the way back from those names.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

const MAX_NAME_CHARS: usize = 64;
/// The one argument of a freeform tool.
pub const FREEFORM_INPUT: &str = "input";

pub struct Tool {
    pub name: String,
    pub description: Option<String>,
    pub parameters: Value,
    pub is_strict: bool,
}

/// A tool as its client knows it.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Origin {
    pub namespace: Option<String>,
    pub name: String,
    pub kind: ToolKind,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum ToolKind {
    #[default]
    Function,
    Freeform,
    /// Codex's search among its deferred tools.
    Search,
}

#[derive(Default)]
pub struct Toolbox {
    pub tools: Vec<Tool>,
    offered: HashSet<String>,
    names: HashMap<Origin, String>,
    origins: HashMap<String, Origin>,
}

impl Origin {
    pub fn function(name: String) -> Self {
        Self { name, ..Self::default() }
    }
}

impl Toolbox {
    pub fn offer(
        &mut self,
        origin: Origin,
        description: Option<String>,
        mut parameters: Value,
        is_strict: bool,
    ) {
        if !parameters.is_object() {
            parameters = json!({});
        }
        // The providers differ in which of the two they insist on.
        for (key, default) in [("type", json!("object")), ("properties", json!({}))] {
            if parameters[key].is_null() {
                parameters[key] = default;
            }
        }
        let name = self.name(origin);
        if self.offered.insert(name.clone()) {
            self.tools.push(Tool { name, description, parameters, is_strict });
        }
    }

    /// The upstream's name for a tool, whether it is offered or only in the history.
    pub fn name(&mut self, origin: Origin) -> String {
        if let Some(known) = self.names.get(&origin) {
            return known.clone();
        }
        let namespace = origin.namespace.as_deref();
        let flat = match namespace {
            Some(namespace) => format!("{}__{}", namespace.trim_end_matches('_'), origin.name),
            None => origin.name.clone(),
        };
        let mut name = flat.clone();
        while !is_legal(&name, MAX_NAME_CHARS) || self.origins.contains_key(&name) {
            let hash = fingerprint(&format!("{}/{name}", namespace.unwrap_or_default()));
            // The end of a name says more than its server's prefix.
            let legal: Vec<_> = flat.chars().filter(|c| is_legal_char(*c)).collect();
            let kept = &legal[legal.len().saturating_sub(MAX_NAME_CHARS - hash.len() - 2)..];
            name = format!("t{hash}_{}", String::from_iter(kept));
        }
        self.names.insert(origin.clone(), name.clone());
        self.origins.insert(name.clone(), origin);
        name
    }

    /// A name that the model has made up goes to the client as it is, to be refused there.
    pub fn origin(&self, name: &str) -> Origin {
        self.origins.get(name).cloned().unwrap_or_else(|| Origin::function(name.into()))
    }
}

pub fn is_legal(word: &str, max_chars: usize) -> bool {
    (1..=max_chars).contains(&word.len()) && word.chars().all(is_legal_char)
}

pub fn fingerprint(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..6])
}

fn is_legal_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}
