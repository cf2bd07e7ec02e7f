//! What all harnesses share that stay between turns and speak JSON lines.
//!
//! A turn is a function of the process's spool: the dialect is fed every line since the turn
//! began, and each thing it sends has a key that the keeper accepts once. So adopting a turn is
//! running it again, and needs no code of its own.

use std::{marker::PhantomData, path::PathBuf, sync::Arc, time::Duration};

use async_trait::async_trait;
use sar_actors::session::{
    Attempt, Checkpoint, Ending, Failure, FailureKind, Harness, Residence, Seat, Trace, Turn,
    TurnReport,
    process::{Frame, Launch, Process, Processes},
};
use sar_protocols::{
    Code, Fault, TurnId,
    api::{Protocol, Usage},
};
use serde_json::Value;
use tokio::time::{Instant, sleep_until};

use crate::{
    output::{Lines, Stderr},
    prompt,
};

/// After this long, a turn that was asked to stop is stopped by force.
const TIME_TO_INTERRUPT: Duration = Duration::from_secs(8);
const MAX_LINE_BYTES: usize = 64 << 20;

/// One harness's wire protocol, for one turn.
pub trait Dialect: Default + Send + 'static {
    const PROGRAM: &str;
    /// The variable that overrides the search for [`Self::PROGRAM`].
    const PROGRAM_VARIABLE: &str;
    const INSTALL_HINT: &str;
    const PROTOCOLS: &[Protocol];

    fn launch(program: String, seat: &Seat, turn: &Turn) -> Launch;

    /// Greets a process that has just started, and in time calls [`Exchange::send_prompt`].
    fn greet(&mut self, exchange: &mut Exchange);

    /// Prompts a process that has taken turns before.
    fn prompt(&mut self, exchange: &mut Exchange);

    fn hear(&mut self, message: &Value, exchange: &mut Exchange) -> Option<Ending>;

    /// Returns whether the harness could be asked to stop.
    fn interrupt(&mut self, exchange: &mut Exchange) -> bool;
}

/// What a dialect works with.
pub struct Exchange<'a> {
    pub seat: &'a Seat,
    pub prompt: &'a str,
    pub trace: &'a mut Trace,
    pub usage: Usage,
    pub native_id: Option<String>,
    pub resume_failure: Option<String>,
    turn: TurnId,
    outbox: Vec<(String, Value)>,
}

impl Exchange<'_> {
    /// An id for `purpose` that is this turn's alone, and the same each time it is replayed.
    pub fn key(&self, purpose: &str) -> String {
        format!("{}.{purpose}", self.turn)
    }

    pub fn send(&mut self, purpose: &str, message: Value) {
        self.outbox.push((self.key(purpose), message));
    }

    pub fn send_prompt(&mut self, message: Value) {
        self.send(PROMPT, message);
    }
}

pub const PROMPT: &str = "prompt";

pub struct Resident<D> {
    processes: Arc<dyn Processes>,
    dialect: PhantomData<fn() -> D>,
}

impl<D: Dialect> Resident<D> {
    pub fn new(processes: Arc<dyn Processes>) -> Self {
        Self { processes, dialect: PhantomData }
    }

    fn program(seat: &Seat) -> Result<PathBuf, Fault> {
        let wanted = std::env::var_os(D::PROGRAM_VARIABLE)
            .filter(|path| !path.is_empty())
            .unwrap_or(D::PROGRAM.into());
        which::which_in(&wanted, Some(seat.search_path()), "/").map_err(|_| {
            let hint = format!(
                "{}, or start sard with {} set to its path.",
                D::INSTALL_HINT,
                D::PROGRAM_VARIABLE
            );
            Fault::new(
                Code::Unsupported,
                format!("cannot find the program {}, which {} needs", wanted.display(), seat.name),
                hint,
            )
        })
    }
}

#[async_trait]
impl<D: Dialect> Harness for Resident<D> {
    fn protocols(&self) -> &[Protocol] {
        D::PROTOCOLS
    }

    fn check(&self, seat: &Seat) -> Result<(), Fault> {
        Self::program(seat).and_then(|_| self.processes.check(seat))
    }

    async fn run(&self, mut attempt: Attempt<'_>) -> Result<TurnReport, Fault> {
        let Attempt { seat, turn, .. } = attempt;
        let id = turn.inbox.turn;
        let unstarted =
            |ending: Ending| TurnReport { checkpoint: turn.checkpoint.clone(), ..ending.into() };
        let prompt = match prompt::render(&turn.inbox) {
            Ok(prompt) => prompt,
            Err(problem) => return Ok(unstarted(Ending::failed(FailureKind::Fatal, problem))),
        };

        let mut own = self.processes.find(seat, id, 0).await?;
        if own.is_none()
            && let Some(Residence { launched_by, offset }) = turn.checkpoint.resident
            && let Some(process) = self.processes.find(seat, launched_by, offset).await?
            && let Some(report) = converse::<D>(process, launched_by, &prompt, &mut attempt).await?
        {
            return Ok(report);
        }
        let process = match (own.take(), Self::program(seat)) {
            (Some(process), _) => process,
            _ if attempt.stop.is_cancelled() => {
                return self.release(seat, &[]).await.map(|()| unstarted(Ending::stopped()));
            }
            (None, Err(fault)) => {
                return Ok(unstarted(Ending::failed(FailureKind::Fatal, fault.message)));
            }
            (None, Ok(program)) => {
                self.processes
                    .launch(seat, id, D::launch(program.to_string_lossy().into(), seat, turn))
                    .await?
            }
        };
        let report = converse::<D>(process, id, &prompt, &mut attempt).await?;
        Ok(report.expect("a process that this turn launched always has a report"))
    }

    async fn release(&self, seat: &Seat, keep: &[TurnId]) -> Result<(), Fault> {
        self.processes.release(seat, keep).await
    }
}

/// `None` if an earlier turn's process ended before this turn's prompt reached it.
async fn converse<D: Dialect>(
    mut process: Box<dyn Process>,
    launched_by: TurnId,
    prompt: &str,
    attempt: &mut Attempt<'_>,
) -> Result<Option<TurnReport>, Fault> {
    let Attempt { seat, turn, is_adopted, stop, trace } = attempt;
    let (id, native_id) = (turn.inbox.turn, turn.checkpoint.native_id.clone());
    let mut exchange = Exchange {
        seat,
        prompt,
        trace,
        usage: Usage::default(),
        native_id,
        resume_failure: None,
        turn: id,
        outbox: Vec::new(),
    };
    let (mut dialect, mut lines, mut stderr) =
        (D::default(), Lines::new(MAX_LINE_BYTES), Stderr::new());
    if launched_by == id {
        dialect.greet(&mut exchange)
    } else {
        dialect.prompt(&mut exchange)
    }

    let (mut was_prompted, mut is_alive, mut is_stopping, mut force_at) =
        (false, true, false, None);
    let mut ending = loop {
        for (key, message) in std::mem::take(&mut exchange.outbox) {
            process.send(&key, format!("{message}\n").as_bytes(), false).await;
        }
        let frame = tokio::select! {
            frame = process.next() => frame?,
            () = stop.cancelled(), if !is_stopping => {
                let patience = if dialect.interrupt(&mut exchange) { TIME_TO_INTERRUPT } else { Duration::ZERO };
                (is_stopping, force_at) = (true, Some(Instant::now() + patience));
                continue;
            }
            () = sleep_until(force_at.unwrap_or_else(Instant::now)), if force_at.is_some() => {
                force_at = None;
                process.stop().await;
                continue;
            }
        };
        match frame {
            Frame::Input(key) => was_prompted |= key == exchange.key(PROMPT),
            Frame::Stderr(bytes) => stderr.push(&bytes, exchange.trace),
            Frame::Stdout(bytes) => {
                exchange.trace.touch();
                let lines = lines.push(&bytes);
                let mut messages =
                    lines.iter().filter_map(|line| serde_json::from_str::<Value>(line).ok());
                if let Some(ending) =
                    messages.find_map(|message| dialect.hear(&message, &mut exchange))
                {
                    break ending;
                }
            }
            Frame::Exit(_) if launched_by != id && !was_prompted => return Ok(None),
            Frame::Exit(exit) => {
                is_alive = false;
                break stderr.ending(D::PROGRAM, exit, exchange.trace);
            }
        }
    };
    if let Ending::Failed(Failure { kind: kind @ FailureKind::Transient, .. }) = &mut ending
        && *is_adopted
    {
        // Most likely the daemon's absence cut the model's stream.
        *kind = FailureKind::CutOff;
    }

    // A process that nobody will prompt again must be dead before the next writer starts.
    let stays = is_alive
        && seat.settings().session_persistence
        && matches!(ending, Ending::Completed { .. });
    let resident = stays.then(|| Residence { launched_by, offset: process.offset() });
    if is_alive && !stays {
        process.stop().await;
        while !matches!(process.next().await?, Frame::Exit(_)) {}
    }
    let Exchange { usage, native_id, resume_failure, .. } = exchange;
    Ok(Some(TurnReport {
        ending,
        usage,
        checkpoint: Checkpoint { native_id, resident },
        resume_failure,
    }))
}
