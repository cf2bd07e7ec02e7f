//! The parts of the workflow format that this version validates but cannot run.

use std::collections::BTreeSet;

use sar_protocols::{
    Code, Fault, Issue,
    text::join,
    workflow::{Workflow, file::WorkflowFile},
};

use crate::Ports;

/// Refuses a workflow that depends on such a part. Returns warnings for those it can do without.
pub fn check(
    file: &WorkflowFile,
    workflow: &Workflow,
    ports: &Ports,
) -> Result<Vec<String>, Fault> {
    let graph = file.orchestration.as_ref();
    let mut missing = Vec::new();
    let mut needs = |is_needed: bool, path: &str, part: &str| {
        missing.extend(is_needed.then(|| Issue::new(path, part)));
    };
    needs(graph.is_some_and(|graph| !graph.gates.is_empty()), "orchestration.gates", "Gates");
    needs(file.search_tree.is_some(), "searchTree", "the search tree");

    for (name, agent) in &workflow.agents {
        let harness = &agent.harness;
        needs(
            !ports.harnesses.contains_key(harness),
            &format!("agents.{name}.harness"),
            &format!("the {harness} harness"),
        );
    }
    if !missing.is_empty() {
        let parts: BTreeSet<_> = missing.iter().map(|issue| &issue.message).collect();
        let message =
            format!("the workflow is valid, but this version of SAR cannot run {}", join(parts));
        let hint = "Take these parts out of the workflow. --harness replaces a harness.";
        return Err(Fault { issues: missing, ..Fault::new(Code::Unsupported, message, hint) });
    }

    let mut warnings = Vec::new();
    let mut groups = graph.iter().flat_map(|it| &it.scoped_workflow).flat_map(|it| &it.groups);
    if graph.is_some_and(|graph| graph.allow_main_reconfiguration)
        || groups.any(|group| group.allow_leader_reconfiguration)
    {
        warnings.push(
            "Nobody can reconfigure the workflow: this version of SAR has no apply_workflow."
                .into(),
        );
    }
    Ok(warnings)
}
