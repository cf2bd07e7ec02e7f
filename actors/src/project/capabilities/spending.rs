use std::collections::BTreeMap;

use sar_protocols::{
    Fault,
    api::{Acknowledged, RunRef, SetBudget, TurnUsage, Usage, UsageReport},
};
use sar_runtime::funnel::Call;

use crate::{
    Tree,
    project::{Command, Event, Run},
};

pub async fn set_budget(tree: Tree, call: Call, input: SetBudget) -> Result<Acknowledged, Fault> {
    tree.command(
        tree.resolve(&input.run)?,
        call,
        Command::SetBudget(input.budget),
        Run::acknowledgement,
    )
    .await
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
