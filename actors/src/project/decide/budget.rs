//! Counting what turns use, and pausing the run at its budget.

use sar_protocols::{
    Code, Fault, TurnId,
    api::{Budget, BudgetChange, Limit, Usage},
};
use sar_runtime::Draft;

use super::to_agent;
use crate::{
    project::{Event, OpenRequest, RequestSetback, Run, RunSpec},
    session::{Ending, FailureKind, TurnReport},
};

pub fn open_request(run: &mut Draft<Run>, id: String, request: OpenRequest) -> Result<(), Fault> {
    let Some(agent) = run.open_turns.get(&request.turn).map(|open| open.agent.clone()) else {
        return Err(Fault::new(
            Code::Fenced,
            "the turn has ended",
            "Make the request during a turn.",
        ));
    };
    if let Some(spent) = run.spending.exhaustion(None, run.now()) {
        return Err(Fault::new(Code::BudgetSpent, spent.reason, "The run's user can raise it."));
    } else if run.spending.budget.usd != Limit::Unlimited && request.if_cut_off.cost_usd.is_none() {
        return Err(unpriced(&request.gateway, &request.model));
    }
    run.emit(Event::RequestOpened { agent, id, request });
    Ok(())
}

/// A request that has been closed already, as when its turn ended, is not counted again.
pub fn close_request(
    run: &mut Draft<Run>,
    id: String,
    usage: Usage,
    setback: Option<RequestSetback>,
) {
    let Some(turn) = run.spending.requests.get(&id).map(|request| request.turn) else { return };
    let (agent, ends_turn) =
        (run.open_turns[&turn].agent.clone(), setback.as_ref().is_some_and(|it| it.ends_turn));
    run.emit(Event::RequestClosed {
        agent,
        turn,
        id,
        usage,
        setback: setback.map(|it| it.failure),
    });
    if ends_turn {
        stop(run, turn);
    }
}

/// Closes as unknown the requests of a turn that has ended, or those of a daemon that has.
pub fn cut_off_requests(run: &mut Draft<Run>, is_lost: impl Fn(&str, TurnId) -> bool) {
    let requests = run.spending.requests.iter().filter(|(id, it)| is_lost(id, it.turn));
    for (id, usage) in requests.map(|(id, it)| (id.clone(), it.if_cut_off)).collect::<Vec<_>>() {
        close_request(run, id, usage, None);
    }
}

/// Takes a harness's own count of its whole turn so far. The proxy's is better, where there is one.
pub fn count(run: &mut Draft<Run>, turn: TurnId, reported: Usage) {
    let Some(open) = run.open_turns.get(&turn).filter(|open| !open.is_proxied) else { return };
    let (agent, more) = (open.agent.clone(), reported.beyond(open.usage));
    if !more.is_nothing() {
        let usage = more.priced(run.spec.prices.get(&agent).copied());
        run.emit(Event::UsageCounted { agent, turn, usage });
    }
}

/// Settles the accounts of a turn that has ended.
pub fn close_turn(run: &mut Draft<Run>, turn: TurnId, report: &TurnReport) {
    cut_off_requests(run, |_, of| of == turn);
    count(run, turn, report.usage);
    let open = &run.open_turns[&turn];
    let may_have_used_more = match &report.ending {
        Ending::Completed { .. } => open.usage.is_nothing(),
        Ending::Stopped { .. } => !run.spec.gateways.contains_key(&open.agent),
        Ending::Failed(failure) => {
            failure.kind == FailureKind::CutOff && !run.spec.gateways.contains_key(&open.agent)
        }
    };
    if may_have_used_more && !open.is_proxied && run.spec.is_modelled(&open.agent) {
        run.emit(Event::UsageCounted { agent: open.agent.clone(), turn, usage: Usage::unknown(0) });
    }
}

/// Stops a turn that would spend more.
pub fn enforce(run: &mut Draft<Run>, turn: TurnId) {
    if let Some(spent) =
        run.spending.exhaustion(None, run.now()).filter(|_| run.open_turns.contains_key(&turn))
    {
        if run.exhausted.is_none() {
            run.emit(Event::BudgetSpent(spent));
        }
        stop(run, turn);
    }
}

/// Whether another turn may start. If not, the run pauses.
pub fn allows_a_turn(run: &mut Draft<Run>) -> bool {
    let spent = run.spending.exhaustion(Some(run.last_turn.0), run.now());
    if let Some(spent) = spent.filter(|_| run.exhausted.is_none()) {
        run.emit(Event::BudgetSpent(spent));
    }
    run.exhausted.is_none()
}

/// A run that has paused for its budget goes on, and pauses again if that is still too small.
pub fn change(run: &mut Draft<Run>, change: BudgetChange) -> Result<(), Fault> {
    let budget = run.spending.budget.with(change);
    check(&budget, &run.spec)?;
    run.emit(Event::BudgetSet(budget));
    Ok(())
}

pub fn check(budget: &Budget, spec: &RunSpec) -> Result<(), Fault> {
    if [budget.usd, budget.hours].iter().any(|limit| matches!(limit, Limit::At(..0.0))) {
        return Err(Fault::invalid(
            "a budget cannot be negative",
            "Give 0 or more, or `unlimited`.",
        ));
    }
    // A gateway's prices are looked up at each request, but these were fixed when the run began.
    let mut unmetered = spec.equipment.keys().filter(|agent| !spec.gateways.contains_key(*agent));
    match unmetered
        .find(|agent| budget.usd != Limit::Unlimited && !spec.prices.contains_key(*agent))
    {
        Some(agent) => Err(Fault::invalid(
            format!("a budget in USD needs prices, and {agent} uses no gateway"),
            "Budget in tokens, or start the run with a --model that one of your gateways has prices for.",
        )),
        None => Ok(()),
    }
}

pub fn unpriced(gateway: &str, model: &str) -> Fault {
    Fault::invalid(
        format!("the run has a budget in USD, and {model} has no prices"),
        format!("sarctl gateway model {gateway} {model} --input-price USD --output-price USD"),
    )
}

fn stop(run: &mut Draft<Run>, turn: TurnId) {
    let agent = run.open_turns[&turn].agent.clone();
    if let Some(event) = run.agents[&agent].stop() {
        to_agent(run, &agent, event);
    }
}
