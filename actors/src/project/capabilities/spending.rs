use std::collections::BTreeMap;

use sar_protocols::{
    Fault,
    api::{Acknowledged, Limit, RunRef, SetBudget, TurnUsage, Usage, UsageReport},
};
use sar_runtime::funnel::Call;

use crate::{
    Tree,
    project::{Command, Event, decide::unpriced},
    settings::Settings,
};

pub async fn set_budget(tree: Tree, call: Call, input: SetBudget) -> Result<Acknowledged, Fault> {
    let run = tree.resolve(&input.run)?;
    if let Some(Limit::At(0.0..)) = input.budget.usd {
        let (spec, settings) =
            (tree.inspect(run, |run, _| run.spec.clone()).await?, tree.services.settings());
        for (agent, binding) in &spec.gateways {
            if let Some(model) = &spec.workflow.agents[agent].model {
                check_prices(&settings, &binding.gateway, model)?;
            }
        }
    }
    super::steer::steer(tree, call, &input.run, Command::SetBudget(input.budget)).await
}

/// A budget in USD needs the fallback's too, or the run would fail just when that should save it.
pub fn check_prices(settings: &Settings, gateway: &str, model: &str) -> Result<(), Fault> {
    let own = settings.gateway(gateway)?;
    if own.gateway.described(model).prices.is_none() {
        return Err(unpriced(gateway, model));
    }
    match settings.fallback_of(own, model) {
        Some((spare, model)) if spare.gateway.described(model).prices.is_none() => {
            let fault = unpriced(&spare.gateway.name, model);
            Err(Fault::invalid(
                format!("{}: it is the fallback of {gateway}", fault.message),
                format!("{}\nOr: sarctl gateway edit {gateway} --no-fallback", fault.hint),
            ))
        }
        _ => Ok(()),
    }
}

/// The turns are history, so they are read from the journal.
pub async fn usage(tree: Tree, _: Call, RunRef { run }: RunRef) -> Result<UsageReport, Fault> {
    let turns = tree.fold(tree.resolve(&run)?, BTreeMap::new(), |turns, record| {
        if let Event::RequestClosed { agent, turn, usage, .. }
        | Event::UsageCounted { agent, turn, usage } = &record.event
        {
            let empty = || TurnUsage { turn: *turn, agent: agent.clone(), usage: Usage::default() };
            turns.entry(*turn).or_insert_with(empty).usage += *usage;
        }
    });
    let turns = turns.await?.into_values().filter(|it| !it.usage.is_nothing()).collect();
    let mut report = UsageReport { total: Usage::default(), agents: BTreeMap::new(), turns };
    for TurnUsage { agent, usage, .. } in &report.turns {
        report.total += *usage;
        *report.agents.entry(agent.clone()).or_default() += *usage;
    }
    Ok(report)
}
