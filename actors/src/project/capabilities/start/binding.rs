//! Ties each model-backed Agent to a harness, a gateway and a model.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use sar_protocols::{
    Code, Fault, Name,
    api::{Gateway, StartRun},
    text::{join, suggest},
    workflow::{HARNESSES, Permission, Workflow, file::WorkflowFile},
};

use crate::{
    Ports, Tree,
    project::{Binding, RunSpec},
    settings::Login,
};

pub fn apply_overrides(
    workflow: &mut Workflow,
    input: &StartRun,
    ports: &Ports,
) -> Result<(), Fault> {
    let all = HARNESSES.into_iter().chain(ports.harnesses.keys().map(|name| &**name));
    // These two run an Agent's own command, which no option gives.
    let known: BTreeSet<_> = all.filter(|name| !["command", "acp"].contains(name)).collect();
    if let Some(typed) = input.harness.as_deref().filter(|typed| !known.contains(typed)) {
        return Err(Fault::invalid(
            format!("`{typed}` is not a harness that --harness can choose"),
            suggest(typed, known),
        ));
    }
    for agent in workflow.agents.values_mut().filter(|agent| agent.harness != "command") {
        agent.harness = input.harness.clone().unwrap_or_else(|| agent.harness.clone());
        agent.model = input.model.clone().or(agent.model.take());
    }
    Ok(())
}

/// Gives each Agent its harness's login, if there is one and no gateway is chosen.
pub async fn sign_in(
    tree: &Tree,
    workflow: &Workflow,
    input: &StartRun,
) -> Result<BTreeMap<Name, PathBuf>, Fault> {
    let logins = if input.gateway.is_some() { BTreeMap::new() } else { tree.logins().await? };
    let mut profiles = BTreeMap::new();
    for (name, agent) in &workflow.agents {
        let Some(Login { profile, holds_only_credentials }) = logins.get(&agent.harness) else {
            continue;
        };
        if !holds_only_credentials && !input.unconfined && agent.permission != Permission::Yolo {
            return Err(Fault::invalid(
                format!(
                    "{name} is confined, and must not be able to change the settings in {}",
                    profile.display()
                ),
                format!(
                    "Run `sarctl harness login {}` for a profile of SAR's own, or pass --gateway.",
                    agent.harness
                ),
            ));
        }
        profiles.insert(name.clone(), profile.clone());
    }
    Ok(profiles)
}

/// Gives each other Agent the chosen gateway, or else the first whose protocol its harness speaks.
/// What the two lack is switched off, with a warning.
pub async fn bind(
    tree: &Tree,
    file: &WorkflowFile,
    workflow: &mut Workflow,
    input: &StartRun,
    logins: &BTreeMap<Name, PathBuf>,
    warnings: &mut Vec<String>,
) -> Result<BTreeMap<Name, Binding>, Fault> {
    let harnesses = &tree.services.ports.harnesses;
    let agents: Vec<_> = workflow
        .agents
        .iter_mut()
        .filter(|(name, agent)| {
            !logins.contains_key(*name) && !harnesses[&agent.harness].protocols().is_empty()
        })
        .collect();
    if agents.is_empty() && input.gateway.is_none() {
        return Ok(BTreeMap::new());
    }
    let gateways = candidates(tree.gateways().await?, input.gateway.as_deref())?;
    let (mut bound, mut remarks) = (BTreeMap::new(), BTreeMap::<String, Vec<&Name>>::new());
    for (name, agent) in agents {
        let harness = &harnesses[&agent.harness];
        let gateway = match gateways
            .iter()
            .find(|gateway| harness.protocols().contains(&gateway.protocol))
        {
            Some(gateway) => gateway,
            None if harness.brings_its_own_model() => continue,
            None => {
                let protocol = harness.protocols()[0];
                let (code, problem) = match &gateways[..] {
                    [] => (Code::ValidationFailed, "there is no gateway yet".into()),
                    _ => (
                        Code::Unsupported,
                        format!(
                            "{} speaks only {protocol}; this version of SAR has no protocol translation",
                            agent.harness
                        ),
                    ),
                };
                let hint = format!(
                    "Add one: sarctl gateway add NAME --url URL --protocol {protocol} --model M --key-env VAR\nOr use a subscription: sarctl harness login HARNESS"
                );
                return Err(Fault::new(code, format!("{name} needs a model, and {problem}"), hint));
            }
        };
        let mut remark = |applies: bool, text: String| {
            remarks.entry(text).or_default().extend(applies.then_some(name))
        };
        remark(
            gateway.name != gateways[0].name,
            format!("Using gateway {}, since the default's protocol will not do", gateway.name),
        );
        remark(
            agent.web_search && !harness.has_web_search(),
            format!("Going without web search, which {} lacks", agent.harness),
        );
        agent.web_search &= harness.has_web_search();
        remark(
            agent.web_search && !gateway.web_search,
            format!("Gateway {} declares no web search; going without", gateway.name),
        );
        agent.web_search &= gateway.web_search;
        let has_option =
            file.agents.get(name).is_some_and(|given| given.gateway_reasoning_option.is_some());
        remark(
            has_option,
            format!("Gateway {} declares no reasoning options; going without", gateway.name),
        );

        agent.model.get_or_insert_with(|| gateway.model.clone());
        bound.insert(
            name.clone(),
            Binding { gateway: gateway.name.clone(), protocol: gateway.protocol },
        );
    }
    let remarks = remarks.into_iter().filter(|(_, names)| !names.is_empty());
    warnings.extend(remarks.map(|(remark, names)| format!("{remark}: {}.", join(names))));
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

fn candidates(all: Vec<Gateway>, chosen: Option<&str>) -> Result<Vec<Gateway>, Fault> {
    let Some(chosen) = chosen else { return Ok(all) };
    match all.iter().find(|gateway| gateway.name == chosen) {
        Some(gateway) => Ok(vec![gateway.clone()]),
        None => Err(Fault::invalid(
            format!("there is no gateway `{chosen}`"),
            suggest(chosen, all.iter().map(|gateway| &*gateway.name)),
        )),
    }
}
