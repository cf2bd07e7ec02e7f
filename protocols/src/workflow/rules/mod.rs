//! What a schema cannot say: that names refer to something, and that the graph is sound.

mod agents;
mod bundles;
mod gates;
mod graph;
mod groups;
mod inputs;
mod search_tree;

use std::collections::HashSet;

use super::{Workflow, file::WorkflowFile, resolve};
use crate::{
    Issue,
    shape::MAX_ISSUES,
    text::{clip, suggest},
};

pub fn check(
    file: &WorkflowFile,
    workflow: &Workflow,
    own_harnesses: &[&str],
    issues: &mut Vec<Issue>,
) {
    let orchestration = resolve::orchestration(file);
    let mut report = Report { misshapen: issues.len(), issues };
    agents::check_roster(&orchestration, &mut report);
    agents::check_settings(file, workflow, own_harnesses, &mut report);
    graph::check_root(&orchestration, workflow, &mut report);
    groups::check(&orchestration, workflow, &mut report);
    gates::check(&orchestration, workflow, &mut report);
    bundles::check(file, &mut report);
    inputs::check(file, &mut report);
    search_tree::check(file, &mut report);
}

/// Gives a better cure than a near miss for keys that belong on the command line.
pub fn explain_start_arguments(issues: &mut [Issue]) {
    for issue in issues.iter_mut().filter(|issue| issue.message.starts_with("unknown key")) {
        let key = issue.path.rsplit('.').next().unwrap_or_default().to_lowercase();
        let is_binding =
            ["gateway", "apikey", "baseurl", "profile"].iter().any(|w| key.contains(w));
        if is_binding && !issue.message.contains("Did you mean") {
            issue.message = "gateways and keys never go in a workflow. \
                Use `sarctl gateway add`, then `sarctl run --gateway`."
                .into();
        } else if key == "requirement" {
            issue.message = "the requirement is not part of a workflow. \
                Put it in requirement.md beside the file, or pass `-r TEXT`."
                .into();
        }
    }
}

struct Report<'a> {
    issues: &'a mut Vec<Issue>,
    /// How many of `issues` the schema found. What lies beneath those is not worth a second word.
    misshapen: usize,
}

impl Report<'_> {
    fn add(&mut self, path: &str, message: impl Into<String>) {
        let explained = self.issues[..self.misshapen].iter().any(|issue| {
            let beneath = path.strip_prefix(&issue.path);
            beneath.is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
        });
        if !explained && self.issues.len() < MAX_ISSUES {
            self.issues.push(Issue::new(path, message));
        }
    }

    fn unknown<'k>(
        &mut self,
        path: &str,
        what: &str,
        typed: &str,
        known: impl IntoIterator<Item = &'k str>,
    ) {
        if self.issues.len() < MAX_ISSUES {
            self.add(
                path,
                format!("`{}` is not {what}. {}", clip(typed, 80), suggest(typed, known)),
            );
        }
    }

    fn require_name(&mut self, path: &str, name: &str) {
        if ["input", "finish", "user"].contains(&name) {
            self.add(path, format!("`{name}` is reserved; choose another name"));
        } else if !name.starts_with(char::is_alphanumeric)
            || name.chars().count() > 64
            || !name.chars().all(|c| c.is_alphanumeric() || c == '_' || c == '-')
        {
            self.add(
                path,
                "a name is 1-64 letters, digits, `_` or `-`, and starts with a letter or digit",
            );
        }
    }

    fn require_new(&mut self, path: &str, name: &str, seen: &mut HashSet<String>) {
        if !seen.insert(name.into()) {
            self.add(path, format!("`{name}` is already used; each must be different"));
        }
    }

    fn require_agent(&mut self, path: &str, name: &str, workflow: &Workflow) {
        if !workflow.agents.contains_key(name) {
            let roster = workflow.agents.keys().map(|name| &**name);
            self.unknown(path, "in the roster (orchestration.agents)", name, roster);
        }
    }
}

/// Each item with its path.
fn numbered<'a, T>(path: &str, items: &'a [T]) -> impl Iterator<Item = (String, &'a T)> {
    items.iter().enumerate().map(move |(index, item)| (format!("{path}[{index}]"), item))
}
