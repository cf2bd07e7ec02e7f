//! What all harnesses share that stay between turns and speak JSON lines.
//!
//! A turn is a function of the process's spool: the dialect is fed every line since the turn
//! began, and each thing it sends has a key that the keeper accepts once. So adopting a turn is
//! running it again, and needs no code of its own.

mod conversation;
mod exchange;
mod setup;

use std::{ffi::OsStr, marker::PhantomData, path::PathBuf, sync::Arc};

use async_trait::async_trait;
use sar_actors::session::{
    Attempt, Ending, FailureKind, Harness, Residence, Seat, TurnReport,
    process::{Launch, Processes},
};
use sar_protocols::{Code, Fault, TurnId, api::Protocol};
use serde_json::Value;

use self::conversation::converse;
pub use self::{
    exchange::{Counted, Exchange, PROMPT},
    setup::{Reach, Setup, TOOL_SECONDS, ToolServer},
};
use crate::{command::require_on_path, programs::Program, prompt};

/// One harness's launch settings and wire protocol. A value lasts for one turn.
pub trait Dialect: Default + Send + 'static {
    /// Its name in workflows. Unless a [`Program`] has it too, the Agent's `command` is run.
    const NAME: &str;
    const PROTOCOLS: &[Protocol];
    const HAS_WEB_SEARCH: bool = false;
    /// As some do when a background command ends.
    const STARTS_OWN_TURNS: bool = false;

    /// The arguments are those after the program.
    fn launch(setup: &Setup) -> Launch;

    /// Greets a process that has just started, and in time calls [`Self::prompt`].
    fn greet(&mut self, exchange: &mut Exchange);

    /// Calls [`Exchange::send_prompt`]. For a process that has taken turns before, this comes first.
    fn prompt(&mut self, exchange: &mut Exchange);

    fn hear(&mut self, message: &Value, exchange: &mut Exchange) -> Option<Ending>;

    /// Returns whether the harness could be asked to stop. If not, it is ended.
    fn interrupt(&mut self, exchange: &mut Exchange) -> bool;
}

pub struct Resident<D> {
    processes: Arc<dyn Processes>,
    installed: PathBuf,
    dialect: PhantomData<fn() -> D>,
}

impl<D: Dialect> Resident<D> {
    pub fn new(processes: Arc<dyn Processes>, installed: PathBuf) -> Self {
        Self { processes, installed, dialect: PhantomData }
    }

    fn command(&self, seat: &Seat) -> Result<Vec<String>, Fault> {
        let Some(program) = Program::of(D::NAME) else {
            return require_on_path(seat).map(|()| seat.settings().command.clone());
        };
        let found = program.find(&self.installed, &seat.search_path()).ok_or_else(|| {
            Fault::new(
                Code::Unsupported,
                format!(
                    "cannot find the program {}, which {} needs",
                    program.executable, seat.name
                ),
                format!(
                    "Run `sarctl harness install {}`, or start sard with {} set to its path.",
                    D::NAME,
                    program.variable
                ),
            )
        })?;
        Ok(vec![found.to_string_lossy().into()])
    }
}

#[async_trait]
impl<D: Dialect> Harness for Resident<D> {
    fn protocols(&self) -> &[Protocol] {
        D::PROTOCOLS
    }

    fn brings_its_own_model(&self) -> bool {
        Program::of(D::NAME).is_none()
    }

    fn has_web_search(&self) -> bool {
        D::HAS_WEB_SEARCH
    }

    fn program(&self, search_path: &OsStr) -> Option<PathBuf> {
        Program::of(D::NAME)?.find(&self.installed, search_path)
    }

    fn check(&self, seat: &Seat) -> Result<(), Fault> {
        let login = Program::of(D::NAME).and_then(|program| program.login.as_ref());
        if seat.login().is_some()
            && seat.is_confined()
            && login.is_some_and(|login| login.can_name_commands)
        {
            return Err(Fault::invalid(
                format!(
                    "{} is confined, and a {} login would let it run commands as its other users",
                    seat.name,
                    D::NAME
                ),
                "Pass --gateway, or give it the permission `yolo`.",
            ));
        }
        self.command(seat).and_then(|_| self.processes.check(seat))
    }

    async fn run(&self, mut attempt: Attempt<'_>) -> Result<TurnReport, Fault> {
        let Attempt { seat, turn, .. } = attempt;
        let (id, setup) = (turn.inbox.turn, Setup { seat, turn });
        let unstarted =
            |ending: Ending| TurnReport { checkpoint: turn.checkpoint.clone(), ..ending.into() };
        let prompt = match prompt::render(&turn.inbox, setup.context_tokens()) {
            Ok(prompt) => prompt,
            Err(problem) => return Ok(unstarted(Ending::failed(FailureKind::Fatal, problem))),
        };

        let own = self.processes.find(seat, id, 0).await?;
        if own.is_none()
            && let Some(Residence { launched_by, offset }) = turn.checkpoint.resident
            && let Some(process) = self.processes.find(seat, launched_by, offset).await?
            && let Some(report) = converse::<D>(process, launched_by, &prompt, &mut attempt).await?
        {
            return Ok(report);
        }
        let process = match (own, self.command(seat)) {
            (Some(process), _) => process,
            _ if attempt.stop.is_cancelled() => {
                return self.release(seat, &[]).await.map(|()| unstarted(Ending::stopped()));
            }
            (None, Err(fault)) => {
                return Ok(unstarted(Ending::failed(FailureKind::Fatal, fault.message)));
            }
            (None, Ok(command)) => {
                self.processes.launch(seat, id, setup.complete(command, D::launch(&setup))).await?
            }
        };
        let report = converse::<D>(process, id, &prompt, &mut attempt).await?;
        Ok(report.expect("a process that this turn launched always has a report"))
    }

    async fn release(&self, seat: &Seat, keep: &[TurnId]) -> Result<(), Fault> {
        self.processes.release(seat, keep).await
    }
}
