//! The scheduler. Every function here is pure: state and time in, events out.

mod budget;
mod control;
pub(super) mod fork;
mod groups;
mod incidents;
mod loops;
mod restore;
mod rights;
mod routing;
mod sequels;
mod turns;
mod user;

use std::{sync::Arc, time::Duration};

use sar_protocols::{
    Fault, Name, TaskId, Timestamp, TurnId,
    api::{
        Budget, BudgetChange, CancelActor, CancelReason, SendMode, Text, Usage, WakeReason,
        control::{FinishTask, StatePatch},
        git::CommitId,
    },
};
use sar_runtime::Draft;

pub use self::turns::Findings;
pub(crate) use self::{
    budget::{check as check_budget, unpriced},
    control::artifacts_to_verify,
    restore::RESTORED,
    rights::of_worker,
};
use super::{
    Action, Event, Halt, OpenRequest, PathId, RequestSetback, Run, RunSpec,
    recovery::Found,
    stall::{self, Look},
    state::Stage,
};
use crate::{
    Policy,
    agent::{AgentEvent, Role, Task},
    experiment::{
        ExperimentEvent, ExperimentId,
        rules::{self as experiments, Wish},
    },
    lease::Fence,
    repository::{
        Chore, RepositoryEvent,
        rules::{self, Step},
    },
    session::TurnReport,
};

#[derive(Clone, Debug)]
pub enum Command {
    EndTurn {
        turn: TurnId,
        report: TurnReport,
        findings: Findings,
    },
    /// `altered` holds the ids of artifacts that are no longer what was published.
    Stage {
        turn: TurnId,
        fence: Fence,
        action: Action,
        altered: Vec<String>,
    },
    FinishTask {
        turn: TurnId,
        fence: Fence,
        receipt: FinishTask,
    },
    PatchNotes {
        turn: TurnId,
        fence: Fence,
        patch: StatePatch,
    },
    BeginAppend {
        turn: TurnId,
        fence: Fence,
        call: String,
        path: String,
        offset: u64,
    },

    BeginSleep {
        turn: TurnId,
        fence: Fence,
        call: String,
        duration: Duration,
    },

    AwaitApproval {
        turn: TurnId,
        fence: Fence,
        id: String,
        capability: String,
    },
    EndApproval(String),

    Deliver {
        turn: TurnId,
        fence: Fence,
        step: Step,
    },
    Record(Box<Chore>, RepositoryEvent),
    WrittenBack(CommitId),

    Experiment {
        turn: TurnId,
        fence: Fence,
        wish: Wish,
    },
    Monitored(ExperimentId, ExperimentEvent),
    CancelExperiment(ExperimentId),

    OpenRequest {
        id: String,
        request: OpenRequest,
    },
    CloseRequest {
        id: String,
        usage: Usage,
        setback: Option<RequestSetback>,
    },
    /// Closes the requests whose ids do not start with this daemon's mark.
    ForgetRequests {
        incarnation: String,
    },
    /// A harness's own count of its turn so far.
    Count {
        turn: TurnId,
        usage: Usage,
    },
    CheckBudget {
        turn: TurnId,
    },
    SetBudget(BudgetChange),

    Send {
        message: Text,
        mode: SendMode,
    },
    Answer {
        message: Text,
    },
    Pause {
        now: bool,
    },
    Resume,
    Cancel {
        actor: CancelActor,
        reason: CancelReason,
        keep_jobs: bool,
    },

    Recovered(Vec<Found>),
    Looked(Look),
    Halt(Halt),
    /// All processes of a finished run are gone.
    Settle,
    /// It is a copy, made from a backup.
    Restore,
}

/// A task's need of a slot.
#[derive(Clone, Copy, Debug)]
pub struct Claim {
    pub task: TaskId,
    pub is_main: bool,
    pub since: Timestamp,
    /// A running turn keeps its slot whatever the limit.
    pub is_running: bool,
}

/// The first events of a run.
pub fn begin(run: &mut Draft<Run>, spec: Arc<RunSpec>, budget: Budget) {
    open(run, spec.clone(), budget);
    for node in &spec.workflow.root.entry {
        match node.is_main() {
            true => routing::wake(run, PathId::ROOT, routing::because(WakeReason::Initial)),
            false => routing::arrive(run, PathId::ROOT, None, node, None),
        }
    }
}

fn open(run: &mut Draft<Run>, spec: Arc<RunSpec>, budget: Budget) {
    run.emit(Event::Created(spec));
    if budget != Budget::default() {
        run.emit(Event::BudgetSet(budget));
    }
    run.emit(Event::PathOpened { path: PathId::ROOT, group: None, owner: None });
}

/// A refusal emits nothing. [`dispatch`] follows in the same epoch.
pub fn decide(run: &mut Draft<Run>, command: Command, policy: &Policy) -> Result<(), Fault> {
    match command {
        Command::EndTurn { turn, report, findings } => {
            turns::end(run, turn, report, findings, policy)
        }
        Command::Stage { turn, fence, action, altered } => {
            control::stage(run, turn, fence, action, &altered)?
        }
        Command::FinishTask { turn, fence, receipt } => {
            let agent = control::acting_agent(run, turn, fence)?;
            if let Some(task) = run.agents[&agent].task().map(|task| task.id) {
                experiments::require_results(run, task)?;
                if run.spec.git.is_some() {
                    run.emit(RepositoryEvent::Receipted { task });
                }
            }
            run.emit(Event::TaskReceipt { agent, turn, receipt });
        }
        Command::Deliver { turn, fence, step } => {
            let agent = control::acting_agent(run, turn, fence)?;
            run.agents[&agent]
                .task()
                .map(|task| task.id)
                .map_or(Ok(()), |task| rules::take(run, task, step))?
        }
        Command::Experiment { turn, fence, wish } => {
            let agent = control::acting_agent(run, turn, fence)?;
            experiments::grant(run, &agent, wish)?
        }
        Command::Monitored(id, event) => experiments::record(run, id, event),
        Command::CancelExperiment(id) => experiments::cancel(run, id),
        Command::Record(chore, event) => rules::record(run, &chore, event),
        Command::WrittenBack(commit) => run.emit(RepositoryEvent::WrittenBack(Ok(commit))),
        Command::PatchNotes { turn, fence, patch } => {
            control::patch_notes(run, turn, fence, patch)?
        }
        Command::BeginAppend { turn, fence, call, path, offset } => {
            let agent = control::acting_agent(run, turn, fence)?;
            control::check_append(run, &agent, &path)?;
            if !run.open_turns[&turn].appends.contains_key(&call) {
                run.emit(Event::AppendBegun { agent, turn, call, path, offset });
            }
        }
        Command::BeginSleep { turn, fence, call, duration } => {
            let agent = control::acting_agent(run, turn, fence)?;
            if !run.open_turns[&turn].sleeps.contains_key(&call) {
                run.emit(Event::SleepBegun { agent, turn, call, until: run.now() + duration });
            }
        }
        Command::AwaitApproval { turn, fence, id, capability } => {
            let agent = control::acting_agent(run, turn, fence)?;
            if run.turn_awaiting(&id).is_none() {
                run.emit(Event::ApprovalAwaited { agent, turn, id, capability });
            }
        }
        Command::EndApproval(id) => {
            if let Some(turn) = run.turn_awaiting(&id) {
                run.emit(Event::ApprovalEnded {
                    agent: run.open_turns[&turn].agent.clone(),
                    turn,
                    id,
                });
            }
        }
        Command::OpenRequest { id, request } => budget::open_request(run, id, request)?,
        Command::CloseRequest { id, usage, setback } => {
            budget::close_request(run, id, usage, setback)
        }
        Command::ForgetRequests { incarnation } => {
            budget::cut_off_requests(run, |id, _| !id.starts_with(&incarnation))
        }
        Command::Count { turn, usage } => {
            budget::count(run, turn, usage);
            budget::enforce(run, turn);
        }
        Command::CheckBudget { turn } => budget::enforce(run, turn),
        Command::SetBudget(change) => budget::change(run, change)?,
        Command::Send { message, mode } => user::send(run, message, mode)?,
        Command::Answer { message } => user::answer(run, message)?,
        Command::Pause { now } => user::pause(run, now)?,
        Command::Resume => user::resume(run)?,
        Command::Cancel { actor, reason, keep_jobs } => {
            user::cancel(run, actor, reason)?;
            if keep_jobs {
                experiments::give_up_cancelling(run)
            } else {
                experiments::cancel_all(run)
            }
        }
        Command::Recovered(found) => run.emit(Event::Recovered(found)),
        Command::Looked(look) => stall::judge(run, look),
        Command::Halt(halt) if run.halt.is_none() => run.emit(Event::Halted(halt)),
        Command::Settle if run.stage == Stage::Cancelling && run.open_turns.is_empty() => {
            run.emit(Event::Cancelled)
        }
        Command::Restore => restore::restore(run, policy),
        Command::Halt(_) | Command::Settle => {}
    }
    Ok(())
}

/// Starts the turns to which `admit` gives a slot, and announces the status that results.
pub fn dispatch(run: &mut Draft<Run>, admit: impl FnOnce(Vec<Claim>) -> Vec<TaskId>) {
    if run.spec.git.is_some() {
        rules::tidy(run);
    }
    match run.stage {
        Stage::Open => experiments::wake_who_is_due(run),
        Stage::Completed { .. } => experiments::cancel_all(run),
        Stage::Cancelling | Stage::Cancelled => {}
    }
    let mut claims = run.claims(run.now());
    if claims.iter().any(|claim| !claim.is_running) && !budget::allows_a_turn(run) {
        claims.retain(|claim| claim.is_running);
    }
    for admitted in admit(claims) {
        let ready = run.agents.iter().filter(|(_, agent)| agent.is_ready(run.now()));
        let waiting = ready
            .filter_map(|(name, agent)| Some((name, agent.task()?)))
            .find(|(_, task)| task.id == admitted);
        if let Some((agent, task)) = waiting.map(|(name, task)| (name.clone(), task.clone()))
            && budget::allows_a_turn(run)
        {
            turns::start(run, agent, &task);
        }
    }
    let (status, need) = (run.status(), run.need());
    if run.announced.as_ref().is_none_or(|announced| announced.0 != status || announced.1 != need) {
        run.emit(Event::StatusChanged { status, need });
    }
}

impl Run {
    pub fn claims(&self, now: Timestamp) -> Vec<Claim> {
        let is_stopped = self.is_paused
            || self.halt.is_some()
            || self.exhausted.is_some()
            || self.storage.shortage.is_some()
            || self.question.is_some();
        let claims = self.agents.iter().filter_map(|(name, agent)| {
            let (task, is_running) = (agent.task()?, agent.progress.turn.is_some());
            let may_start = || {
                self.stage == Stage::Open
                    && !is_stopped
                    && agent.is_ready(now)
                    && self.is_prepared(task.id)
                    && !self.holds_back(name, task)
            };
            let is_main = name.is_main() || task.role == Role::Manage;
            (is_running || may_start()).then_some(Claim {
                task: task.id,
                is_main,
                since: agent.progress.since,
                is_running,
            })
        });
        claims.collect()
    }

    /// New work waits while Main has messages to read, and while its own group is being managed.
    fn holds_back(&self, agent: &Name, task: &Task) -> bool {
        let mut running = self.agents.values().filter_map(|agent| Some(agent.working()?.1));
        let is_managed = |other: &Task| {
            other.role == Role::Manage && self.group_of(other.path) == self.group_of(task.path)
        };
        !agent.is_main()
            && (!self.messages.is_empty() || task.role != Role::Manage && running.any(is_managed))
    }
}

fn to_agent(run: &mut Draft<Run>, name: &Name, event: AgentEvent) {
    run.emit(Event::Agent { name: name.clone(), event });
}
