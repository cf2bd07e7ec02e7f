//! Ties each model-backed Agent to a harness, a gateway and a model.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use sar_protocols::{
    Fault, Name,
    api::{Budget, Gateway, Limit, ModelChoice, Prices, Protocol, StartRun},
    text::{join, suggest},
    workflow::{Agent, HARNESSES, Permission, Workflow, file::WorkflowFile},
};

use crate::{
    Ports,
    project::{Binding, RunSpec, capabilities::spending::check_prices},
    settings::{Login, Settings},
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
    for (name, choice) in &input.bindings {
        let advice = suggest(name, workflow.agents.keys().map(|name| &**name));
        let agent = workflow.agents.get_mut(name).ok_or_else(|| {
            Fault::invalid(format!("the workflow has no Agent `{name}` to bind"), advice)
        })?;
        agent.model = choice.model.clone().or(agent.model.take());
    }
    Ok(())
}

/// Gives each Agent its harness's login, if there is one and no gateway is chosen.
pub fn sign_in(
    settings: &Settings,
    workflow: &Workflow,
    input: &StartRun,
) -> Result<BTreeMap<Name, PathBuf>, Fault> {
    let mut profiles = BTreeMap::new();
    for (name, agent) in &workflow.agents {
        let login =
            settings.logins.get(&agent.harness).filter(|_| chosen_gateway(input, name).is_none());
        let Some(Login { profile, holds_only_credentials }) = login else {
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

pub struct Binder<'a> {
    pub settings: &'a Settings,
    pub ports: &'a Ports,
    pub file: &'a WorkflowFile,
    pub input: &'a StartRun,
    pub budget: &'a Budget,
}

impl Binder<'_> {
    /// Gives each model-backed Agent without a login, and each script that is bound by name, its
    /// gateway. What harness and gateway lack is switched off, with a warning.
    pub fn bind(
        &self,
        workflow: &mut Workflow,
        logins: &BTreeMap<Name, PathBuf>,
        warnings: &mut Vec<String>,
    ) -> Result<BTreeMap<Name, Binding>, Fault> {
        self.input.gateway.as_ref().map(|name| self.settings.gateway(name)).transpose()?;
        let (mut bound, mut remarks) = (BTreeMap::new(), BTreeMap::<String, Vec<&Name>>::new());
        for (name, agent) in workflow.agents.iter_mut().filter(|it| !logins.contains_key(it.0)) {
            let harness = &self.ports.harnesses[&agent.harness];
            if harness.protocols().is_empty() && !self.input.bindings.contains_key(name) {
                continue;
            }
            let chosen = chosen_gateway(self.input, name).map(|name| self.settings.gateway(name));
            let gateway = match chosen.transpose()?.or(self.settings.gateways.first()) {
                Some(saved) => &saved.gateway,
                None if harness.brings_its_own_model() => continue,
                None => return Err(no_gateway(name)),
            };
            let remark = |text| remarks.entry(text).or_default().push(name);
            bound.insert(name.clone(), self.tie(name, agent, gateway, remark)?);
        }
        warnings.extend(
            remarks.into_iter().map(|(remark, names)| format!("{remark}: {}.", join(names))),
        );
        Ok(bound)
    }

    fn tie(
        &self,
        name: &Name,
        agent: &mut Agent,
        gateway: &Gateway,
        mut remark: impl FnMut(String),
    ) -> Result<Binding, Fault> {
        let harness = &self.ports.harnesses[&agent.harness];
        let protocol = match harness.protocols() {
            spoken @ [first, ..] if !spoken.contains(&gateway.protocol) => *first,
            _ => gateway.protocol,
        };
        let lack = match harness.has_web_search() {
            true => lack_of_web_search(gateway, protocol),
            false => Some(format!("{} lacks", agent.harness)),
        };
        if let Some(lack) = lack.filter(|_| agent.web_search) {
            agent.web_search = false;
            if !harness.protocols().is_empty() {
                remark(format!("Going without web search, which {lack}"));
            }
        }

        let model = agent.model.get_or_insert_with(|| gateway.model.clone());
        let described = gateway.described(model);
        if self.budget.usd != Limit::Unlimited {
            check_prices(self.settings, &gateway.name, model)?;
        }
        let chosen = self.input.bindings.get(name).and_then(|it| it.reasoning_option.as_ref());
        let option =
            chosen.or_else(|| self.file.agents.get(name)?.gateway_reasoning_option.as_ref());
        let reasoning = option.and_then(|option| described.reasoning_options.get(option)).cloned();
        if let Some(option) = option.filter(|_| reasoning.is_none()) {
            remark(format!(
                "Going without the reasoning option `{option}`, which {} does not declare for {model}",
                gateway.name
            ));
        }
        Ok(Binding {
            gateway: gateway.name.clone(),
            protocol,
            context_tokens: described.context_tokens,
            max_output_tokens: described.max_output_tokens,
            reasoning,
        })
    }
}

/// For the Agents that no proxy meters, from any gateway that has their model's prices.
pub fn prices(
    settings: &Settings,
    workflow: &Workflow,
    bound: &BTreeMap<Name, Binding>,
) -> BTreeMap<Name, Prices> {
    let unbound = workflow.agents.iter().filter(|(name, _)| !bound.contains_key(*name));
    let priced = unbound.filter_map(|(name, agent)| {
        let model = agent.model.as_ref()?;
        let prices =
            settings.gateways.iter().find_map(|it| it.gateway.models.get(model)?.prices)?;
        Some((name.clone(), prices))
    });
    priced.collect()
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

fn chosen_gateway<'a>(input: &'a StartRun, agent: &Name) -> Option<&'a String> {
    let own = input.bindings.get(agent).and_then(|ModelChoice { gateway, .. }| gateway.as_ref());
    own.or(input.gateway.as_ref())
}

/// A hosted tool works only where the harness's requests pass through untranslated.
fn lack_of_web_search(gateway: &Gateway, spoken: Protocol) -> Option<String> {
    let (name, fallback) =
        (&gateway.name, gateway.fallback.as_ref().and_then(|it| it.gateway.as_ref()));
    match fallback.filter(|fallback| *fallback != name) {
        _ if !gateway.web_search => Some(format!("gateway {name} does not declare")),
        _ if spoken != gateway.protocol => Some(format!("cannot be translated for gateway {name}")),
        fallback => {
            fallback.map(|fallback| format!("cannot be carried over to the fallback {fallback}"))
        }
    }
}

fn no_gateway(agent: &Name) -> Fault {
    Fault::invalid(
        format!("{agent} needs a model, and there is no gateway yet"),
        "Add one: sarctl gateway add NAME --url URL --protocol PROTOCOL --model M --key-env VAR\n\
         Or use a subscription: sarctl harness login HARNESS",
    )
}
