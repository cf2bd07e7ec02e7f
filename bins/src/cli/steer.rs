use sar_protocols::{
    Fault,
    api::{
        Acknowledged, Answer, BudgetChange, Cancel, Pause, RunRef, SendMessage, SendMode, SetBudget,
    },
};

use super::{Context, arguments::Steer, daemon, output::Exit};

pub async fn execute(context: &Context, command: Steer) -> Result<Exit, Fault> {
    let client = daemon::ensure(context).await?;
    let acknowledged: Acknowledged = match command {
        Steer::Send { run, text, interrupt } => {
            let mode = if interrupt { SendMode::Interrupt } else { SendMode::Wait };
            client.call("run.send", SendMessage { run, message: text, mode }).await?
        }
        Steer::Answer { run, text } => {
            client.call("run.answer", Answer { run, message: text }).await?
        }
        Steer::Pause { run, now } => client.call("run.pause", Pause { run, now }).await?,
        Steer::Resume { run } => client.call("run.resume", RunRef { run }).await?,
        Steer::Budget { run, tokens, usd, turns, hours } => {
            let budget = BudgetChange { tokens, usd, turns, hours };
            client.call("run.budget", SetBudget { run, budget }).await?
        }
        Steer::Cancel { run, keep_jobs } => {
            client.call("run.cancel", Cancel { run, keep_jobs, ..Cancel::default() }).await?
        }
    };
    Ok(context.output.show(&acknowledged, |Acknowledged { id, status, needs_user }| {
        let next = needs_user.as_ref().map(|need| format!(" To go on: {}", need.hint));
        format!("Run {id} is {status}.{}", next.unwrap_or_default())
    }))
}
