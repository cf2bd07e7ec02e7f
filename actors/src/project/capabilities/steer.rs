use sar_protocols::{
    Fault,
    api::{Acknowledged, Answer, Cancel, Pause, RunRef, SendMessage, Text},
};
use sar_runtime::funnel::Call;

use crate::{
    Tree,
    project::{Command, Run},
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

async fn steer(tree: Tree, call: Call, run: &str, command: Command) -> Steered {
    tree.command(tree.resolve(run)?, call, command, Run::acknowledgement).await
}

fn not_blank(message: String) -> Result<Text, Fault> {
    if message.trim().is_empty() {
        return Err(Fault::invalid("the message is blank", "Write what Main should know."));
    }
    Ok(message.into())
}
