use sar_protocols::{
    Fault, Timestamp,
    api::{Acknowledged, Answer, Cancel, Pause, RunRef, SendMessage, Text},
};
use sar_runtime::{Draft, funnel::Call};
use serde_json::{Value, json};

use crate::{
    Tree,
    project::{Command, Run, Stage, decide},
};

type Steered = Result<Acknowledged, Fault>;

pub async fn send(
    tree: Tree,
    call: Call,
    SendMessage { run, message, mode }: SendMessage,
) -> Steered {
    steer(tree, call, &run, Command::Send { message: not_blank(message)?, mode }).await
}

pub async fn answer(tree: Tree, call: Call, Answer { run, message }: Answer) -> Steered {
    steer(tree, call, &run, Command::Answer { message: not_blank(message)? }).await
}

pub async fn pause(tree: Tree, call: Call, Pause { run, now }: Pause) -> Steered {
    steer(tree, call, &run, Command::Pause { now }).await
}

pub async fn resume(tree: Tree, call: Call, RunRef { run }: RunRef) -> Steered {
    steer(tree, call, &run, Command::Resume).await
}

pub async fn cancel(
    tree: Tree,
    call: Call,
    Cancel { run, actor, reason, keep_jobs }: Cancel,
) -> Steered {
    steer(tree, call, &run, Command::Cancel { actor, reason, keep_jobs }).await
}

pub async fn steer(tree: Tree, call: Call, run: &str, command: Command) -> Steered {
    let run = tree.resolve(run)?;
    if !call.is_dry_run() {
        return tree.command(run, call, command, Run::acknowledgement).await;
    }
    let (before, mut after) = tree.inspect(run, |run, _| (run.clone(), run.clone())).await?;
    decide(&mut Draft::new(&mut after, Timestamp::now()), command, &tree.services.policy)?;
    let changed = controls(&before).into_iter().zip(controls(&after)).filter(|(was, is)| was != is);
    let mut diff = json!({"run": run, "title": before.spec.title});
    changed.for_each(|((key, before), (_, after))| {
        diff[key] = json!({"before": before, "after": after})
    });
    if let Some(sent) = after.messages.get(before.messages.len()) {
        diff["message"] = json!(sent.message);
    }
    call.propose(Some(diff)).map(|()| after.acknowledgement())
}

/// What a user steers. It leaves out what the run's own work changes, or every approval would be stale.
fn controls(run: &Run) -> [(&'static str, Value); 5] {
    let stage = if run.stage == Stage::Open { json!("open") } else { json!(run.status()) };
    [
        ("stage", stage),
        ("paused", json!(run.is_paused)),
        ("halt", json!(run.halt.as_ref().map(|halt| &halt.reason))),
        ("question", json!(run.question.as_ref().map(|(question, _)| question))),
        ("budget", json!(run.spending.budget)),
    ]
}

fn not_blank(message: String) -> Result<Text, Fault> {
    if message.trim().is_empty() {
        return Err(Fault::invalid("the message is blank", "Write what Main should know."));
    }
    Ok(message.into())
}
