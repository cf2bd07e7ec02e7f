//! Any program as an Agent: the Inbox on its stdin, its handoff on its stdout.

use std::{path::Path, sync::Arc};

use async_trait::async_trait;
use sar_actors::session::{
    Attempt, Ending, FailureKind, Harness, MAX_HANDOFF_CHARS, Seat, TurnReport,
    process::{Exit, Frame, Launch, Processes},
};
use sar_protocols::{Fault, TurnId, api::TraceKind, env};

use crate::output::{Lines, Stderr};

/// No handoff within the limit is longer than this in UTF-8.
const MAX_HANDOFF_BYTES: usize = 4 * MAX_HANDOFF_CHARS;

pub struct CommandHarness(pub Arc<dyn Processes>);

#[async_trait]
impl Harness for CommandHarness {
    fn check(&self, seat: &Seat) -> Result<(), Fault> {
        self.0.check(seat)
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
                let launch = Launch {
                    argv: argv(seat),
                    env: vec![(env::TOKEN.into(), turn.token.clone())],
                    relay: false,
                };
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
                        stdout.extend(bytes.iter().take((MAX_HANDOFF_BYTES + 1).saturating_sub(stdout.len())));
                    }
                    Frame::Stderr(bytes) => stderr.push(&bytes, trace),
                    Frame::Input(_) => {}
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

fn completed(stdout: &[u8]) -> Ending {
    let handoff = String::from_utf8_lossy(stdout);
    if stdout.len() > MAX_HANDOFF_BYTES || handoff.trim_end().chars().count() > MAX_HANDOFF_CHARS {
        // The program did its work, so no retry may run it again unasked.
        let message = format!(
            "its stdout is longer than the {MAX_HANDOFF_CHARS} characters of a handoff; send logs to stderr or a file"
        );
        return Ending::failed(FailureKind::Fatal, message);
    }
    Ending::Completed { handoff: handoff.trim_end().into() }
}

/// The command, with its program or script taken from beside the workflow if the workspace lacks it.
fn argv(seat: &Seat) -> Vec<String> {
    let mut argv = seat.settings().command.clone();
    let Some(folder) = &seat.run.workflow_dir else { return argv };
    let script = argv.iter().skip(1).position(|word| !word.starts_with('-')).map(|index| index + 1);
    let is_on_path = |program: &str| {
        !program.contains('/') && which::which_in(program, Some(seat.search_path()), "/").is_ok()
    };
    let candidates = [Some(0), script].into_iter().flatten().filter(|index| {
        let word = Path::new(&argv[*index]);
        word.is_relative() && folder.join(word).is_file() && !seat.run.workspace.join(word).exists()
    });
    let found = candidates.into_iter().find(|index| *index > 0 || !is_on_path(&argv[0]));
    if let Some(index) = found {
        argv[index] = folder.join(&argv[index]).to_string_lossy().into();
    }
    argv
}
