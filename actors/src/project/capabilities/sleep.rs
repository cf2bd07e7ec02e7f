//! A wait that costs no token. Its end is journalled, so a restart neither shortens nor repeats it.

use std::time::Duration;

use sar_protocols::{
    Fault, Timestamp,
    api::control::{Sleep, Slept},
};
use sar_runtime::funnel::Call;

use crate::{
    Tree,
    identity::ActingTurn,
    project::{Command, Event, runs},
};

pub async fn sleep(tree: Tree, call: Call, Sleep { duration_ms }: Sleep) -> Result<Slept, Fault> {
    let ActingTurn { run, turn, fence, .. } = ActingTurn::of(call.caller())?;
    let key = hex::encode(call.key());
    let begin = Command::BeginSleep {
        turn,
        fence,
        call: key.clone(),
        duration: Duration::from_millis(duration_ms),
    };
    tree.intend(run, begin).await?;

    loop {
        let key = key.clone();
        let (until, interruption, seq) = tree
            .inspect(run, move |run, _| {
                let open = run
                    .open_turns
                    .get(&turn)
                    .filter(|open| !run.agents[&open.agent].progress.is_stopping);
                let interruption = match open {
                    None => Some("The turn is being stopped."),
                    Some(open) if run.messages.len() > open.messages => {
                        Some("The user has written. End your turn soon.")
                    }
                    Some(_) => run.is_paused.then_some("The run is pausing. End your turn soon."),
                };
                (
                    open.and_then(|open| open.sleeps.get(&key).copied()).unwrap_or_default(),
                    interruption,
                    run.seq,
                )
            })
            .await?;
        let left = until.since(Timestamp::now());
        if left.is_zero() || interruption.is_some() {
            return Ok(Slept {
                remaining_ms: left.as_millis() as u64,
                interrupted_because: interruption.map(Into::into),
            });
        }
        let mut cursor = tree.services.journal.cursor(runs::stream(run), seq);
        tokio::time::timeout(left, cursor.next::<Event>(1)).await.ok().transpose()?;
    }
}
