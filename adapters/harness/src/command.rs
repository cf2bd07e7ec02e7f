//! Any program as an Agent: the Inbox on its stdin, its handoff on its stdout.

use std::sync::Arc;

use async_trait::async_trait;
use sar_actors::session::{
    Attempt, Ending, Harness, MAX_HANDOFF_CHARS, Seat, TurnReport,
    process::{Exit, Frame, Launch, Processes},
};
use sar_protocols::{
    Fault, TurnId,
    api::{Protocol, TraceKind},
    env,
};

use crate::{
    output::{Lines, PENDING, Stderr},
    resident::Setup,
};

/// More than the longest handoff takes in UTF-8.
const KEPT_BYTES: usize = 5 * MAX_HANDOFF_CHARS;
const CUT: &str = "[The start of this output is cut off.]\n";

pub struct CommandHarness(pub Arc<dyn Processes>);

#[async_trait]
impl Harness for CommandHarness {
    fn check(&self, seat: &Seat) -> Result<(), Fault> {
        require_on_path(seat).and_then(|()| self.0.check(seat))
    }

    async fn run(
        &self,
        Attempt { seat, turn, stop, trace, .. }: Attempt<'_>,
    ) -> Result<TurnReport, Fault> {
        let id = turn.inbox.turn;
        let mut process = match self.0.find(seat, id, 0).await? {
            Some(process) => process,
            None if stop.is_cancelled() => {
                return self.release(seat, &[]).await.map(|()| Ending::stopped().into());
            }
            None => {
                let (argv, relay) = (seat.settings().command.clone(), seat.binding().is_some());
                let mut env = vec![(env::TOKEN.into(), turn.token.clone())];
                if relay {
                    let protocols = [Protocol::Responses, Protocol::AnthropicMessages];
                    env.extend(Setup { seat, turn }.client_variables(&protocols));
                }
                let launch = Launch { argv, env, relay, ..Launch::default() };
                self.0.launch(seat, id, launch).await?
            }
        };
        process
            .send("inbox", format!("{}\n", serde_json::json!(turn.inbox)).as_bytes(), true)
            .await;
        let command = &seat.settings().command;
        trace.record(TraceKind::ToolStarted, &command.join(" "));

        let (mut stdout, mut lines, mut stderr) = (Vec::new(), Lines::for_tracing(), Stderr::new());
        let mut is_stopping = false;
        let exit = loop {
            tokio::select! {
                () = stop.cancelled(), if !is_stopping => {
                    is_stopping = true;
                    process.stop().await;
                }
                frame = process.next() => match frame? {
                    Frame::Stdout(bytes) => {
                        trace.touch();
                        lines.push(&bytes).iter().for_each(|line| trace.record(TraceKind::Text, line));
                        stdout.extend(bytes);
                        if stdout.len() > 2 * KEPT_BYTES {
                            stdout.drain(..stdout.len() - KEPT_BYTES);
                        }
                    }
                    Frame::Stderr(bytes) => stderr.push(&bytes, trace),
                    Frame::Pending => trace.aside(PENDING),
                    Frame::Dropped { bytes, had_stdout } => {
                        trace.skip(bytes);
                        if had_stdout {
                            (stdout, lines) = (CUT.into(), Lines::for_tracing());
                        }
                    }
                    Frame::Relaying(_) | Frame::Input(_) => {}
                    Frame::Exit(exit) => break exit,
                },
            }
        };
        lines.rest().inspect(|line| trace.record(TraceKind::Text, line));
        let is_success = exit == Exit::Code(0);
        let failure = stderr.ending(command.first().map_or("", String::as_str), exit, trace);
        Ok(if is_success { completed(&stdout) } else { failure }.into())
    }

    async fn release(&self, seat: &Seat, keep: &[TurnId]) -> Result<(), Fault> {
        self.0.release(seat, keep).await
    }
}

pub fn require_on_path(seat: &Seat) -> Result<(), Fault> {
    seat.require_on_path(&format!("the command of {}", seat.name), &seat.settings().command)
}

/// The program has done its work, so too much output must not fail the turn.
fn completed(stdout: &[u8]) -> Ending {
    let text = String::from_utf8_lossy(stdout);
    let text = text.trim_end();
    let handoff = match text.chars().count().saturating_sub(MAX_HANDOFF_CHARS) {
        0 => text.into(),
        excess => {
            CUT.chars().chain(text.chars().skip(excess + CUT.len())).collect::<String>().into()
        }
    };
    Ending::Completed { handoff }
}
