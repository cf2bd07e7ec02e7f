//! Ties each model-backed Agent to a harness, a gateway and a model.

use std::collections::BTreeMap;

use sar_protocols::{
    Code, Fault, Name,
    api::StartRun,
    text::{join, suggest},
    workflow::{HARNESSES, Permission, Workflow, file::WorkflowFile},
};

use crate::{Ports, Tree, project::RunSpec};

pub fn apply_overrides(
    workflow: &mut Workflow,
    input: &StartRun,
    ports: &Ports,
) -> Result<(), Fault> {
    let known = || {
        HARNESSES
            .into_iter()
            .chain(ports.harnesses.keys().map(|name| &**name))
            .filter(|name| *name != "command")
    };
    if let Some(typed) =
        input.harness.as_deref().filter(|typed| !known().any(|name| name == *typed))
    {
        let choices: std::collections::BTreeSet<_> = known().collect();
        return Err(Fault::invalid(
            format!("`{typed}` is not a harness for a model"),
            suggest(typed, choices),
        ));
    }
    for agent in workflow.agents.values_mut().filter(|agent| agent.harness != "command") {
        agent.harness = input.harness.clone().unwrap_or_else(|| agent.harness.clone());
        agent.model = input.model.clone().or(agent.model.take());
    }
    Ok(())
}

/// Returns each Agent's gateway. What a gateway lacks is switched off, with a warning.
pub async fn bind(
    tree: &Tree,
    file: &WorkflowFile,
    workflow: &mut Workflow,
    input: &StartRun,
    warnings: &mut Vec<String>,
) -> Result<BTreeMap<Name, String>, Fault> {
    let protocols = |harness: &str| tree.services.ports.harnesses[harness].protocols();
    let agents: Vec<_> = workflow
        .agents
        .iter_mut()
        .filter(|(_, agent)| !protocols(&agent.harness).is_empty())
        .collect();
    if agents.is_empty() && input.gateway.is_none() {
        return Ok(BTreeMap::new());
    }
    let gateway = tree.gateway(input.gateway.as_deref()).await?;
    let (mut bound, mut without_search, mut without_option) =
        (BTreeMap::new(), Vec::new(), Vec::new());
    for (name, agent) in agents {
        let spoken = protocols(&agent.harness);
        if !spoken.contains(&gateway.protocol) {
            return Err(Fault::new(
                Code::Unsupported,
                format!(
                    "{name} needs protocol translation, which this version of SAR lacks: {} does not speak {}",
                    agent.harness, gateway.protocol
                ),
                format!("Use a gateway with --protocol {}.", join(spoken)),
            ));
        }
        agent.model.get_or_insert_with(|| gateway.model.clone());
        if agent.web_search && !gateway.web_search {
            agent.web_search = false;
            without_search.push(name);
        }
        if file.agents.get(name).is_some_and(|given| given.gateway_reasoning_option.is_some()) {
            without_option.push(name);
        }
        bound.insert(name.clone(), gateway.name.clone());
    }
    for (what, names) in [("web search", without_search), ("reasoning options", without_option)] {
        if !names.is_empty() {
            warnings.push(format!(
                "Gateway {} declares no {what}; going without for {}.",
                gateway.name,
                join(names)
            ));
        }
    }
    Ok(bound)
}

pub fn unconfined_warning(spec: &RunSpec) -> Option<String> {
    let agents = spec.workflow.agents.iter();
    let free: Vec<_> = agents
        .filter(|(_, agent)| spec.unconfined || agent.permission == Permission::Yolo)
        .map(|(name, _)| name)
        .collect();
    let why = if spec.unconfined { "--unconfined" } else { "yolo" };
    (!free.is_empty()).then(|| {
        format!("Not confined ({why}), and so able to do whatever you can: {}.", join(free))
    })
}
