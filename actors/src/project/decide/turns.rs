//! The start and the end of a turn.

use sar_protocols::{
    Name, TurnId,
    api::{Artifact, Text, Usage},
    text::clip,
};
use sar_runtime::Draft;

use super::{budget, control, incidents, sequels::Sequel, to_agent, user};
use crate::{
    Policy,
    agent::{AgentEvent, Role, Task, TaskOutcome},
    experiment::rules as experiments,
    lease::Share,
    project::{
        Decision, Event, Halt, HaltKind, PathId, Run, Saved,
        event::TurnOutcome,
        state::{OpenTurn, Stage},
    },
    session::{Ending, Failure, FailureKind, MAX_HANDOFF_CHARS, TurnReport},
};

/// What the files say when a turn ends.
#[derive(Clone, Debug, Default)]
pub struct Findings {
    /// The ids of artifacts that are no longer what was published.
    pub altered: Vec<String>,
    /// With Git, the turn's artifacts as its commit holds them.
    pub committed: Option<Vec<Artifact>>,
    /// With Git, what keeps the task from being delivered.
    pub gaps: Vec<String>,
    /// Without Git, the workspace as the turn has left it.
    pub checkpoint: Option<Saved>,
}

pub fn start(run: &mut Draft<Run>, agent: Name, task: &Task) {
    let turn = TurnId(run.last_turn.0 + 1);
    let share = match task.path {
        _ if run.spec.git.is_some() => Share::Checkout(agent.clone()),
        PathId::ROOT if task.role == Role::Usual => Share::Whole,
        _ => Share::Joint,
    };
    let Some(granted) = run.lease.grant(turn, share) else { return };
    run.emit(granted);
    run.agents[&agent].start(turn).for_each(|event| to_agent(run, &agent, event));
    let is_persistent = run.spec.workflow.agents[&agent].session_persistence;
    if let Some(event) = run.sessions.open(&agent, task.id, turn, is_persistent) {
        run.emit(Event::Session { agent: agent.clone(), event });
    }
    let messages = if task.is_global_mains() { run.messages.len() } else { 0 };
    run.emit(Event::TurnOpened { agent, turn, messages });
}

/// A report of a turn that is no longer open is a duplicate, and changes nothing.
pub fn end(
    run: &mut Draft<Run>,
    turn: TurnId,
    report: TurnReport,
    mut findings: Findings,
    policy: &Policy,
) {
    if !run.open_turns.contains_key(&turn) {
        return;
    }
    if let Some(saved) = findings.checkpoint.take() {
        run.emit(Event::Checkpointed { turn, saved });
    }
    budget::close_turn(run, turn, &report);
    let mut open = run.open_turns[&turn].clone();
    let agent = open.agent.clone();
    let Some(task) = run.agents[&agent].task().cloned() else { return };
    let TurnReport { ending, checkpoint, resume_failure, .. } = report;
    let ended = Ended { sequel: Sequel { agent: &agent, task: &task }, turn, usage: open.usage };

    for event in run.sessions.record(&agent, checkpoint, resume_failure) {
        run.emit(Event::Session { agent: agent.clone(), event });
    }
    if let Some(released) = run.lease.release(turn) {
        run.emit(released);
    }
    let was_told_to_stop = run.agents[&agent].progress.is_stopping;
    let mut last_trace = String::new();
    match ending {
        _ if run.stage == Stage::Cancelling => {
            ended.stopped(run);
            ended.sequel.end_task(run, TaskOutcome::Withdrawn);
            user::withdraw_waiting_tasks(run);
        }
        // Even if it was told to stop: a finished turn never runs twice.
        Ending::Completed { handoff } => ended.completed(run, open, handoff, findings),
        _ if let Some(setback) = open.setback.take() => ended.failed(run, setback, policy),
        Ending::Stopped { last_trace: seen } if was_told_to_stop => {
            last_trace = seen;
            ended.stopped(run);
        }
        Ending::Failed(_) if was_told_to_stop => ended.stopped(run),
        Ending::Stopped { .. } => {
            let failure = Failure::new(FailureKind::CutOff, "it was stopped at an idle limit");
            ended.failed(run, failure, policy);
        }
        Ending::Failed(failure) => ended.failed(run, failure, policy),
    }
    let detail = (!last_trace.is_empty())
        .then(|| format!("The last that {agent} did before it was stopped:\n{last_trace}"));
    if run.is_interrupting && run.open_turns.is_empty() {
        run.emit(Event::InterruptCompleted { last_trace });
    }
    user::attend(run, detail.map(Text::from));
}

struct Ended<'a> {
    sequel: Sequel<'a>,
    turn: TurnId,
    usage: Usage,
}

impl Ended<'_> {
    fn stopped(&self, run: &mut Draft<Run>) {
        to_agent(
            run,
            self.sequel.agent,
            AgentEvent::TurnStopped { turn: self.turn, usage: self.usage },
        );
        self.close(run, TurnOutcome::Interrupted);
    }

    fn failed(&self, run: &mut Draft<Run>, failure: Failure, policy: &Policy) {
        let Self { sequel: Sequel { agent, .. }, turn, usage } = *self;
        let retry_at = run.agents[agent].retry_at(&failure, policy.retry_wait, run.now());
        to_agent(
            run,
            agent,
            AgentEvent::TurnFailed { turn, usage, failure: failure.clone(), retry_at },
        );
        self.close(run, TurnOutcome::Failed);
        match failure.kind {
            _ if retry_at.is_some() => {}
            FailureKind::Failed => {
                let failures = run.agents[agent].progress.failures.clone();
                self.sequel.give_up(run, HaltKind::MainRecovery, failures);
            }
            _ => {
                let reason = format!("{agent} cannot go on: {}", failure.message);
                run.emit(Event::Halted(Halt { kind: HaltKind::HarnessRecovery, reason }));
            }
        }
    }

    fn completed(
        &self,
        run: &mut Draft<Run>,
        mut open: OpenTurn,
        handoff: Text,
        findings: Findings,
    ) {
        let Self { sequel: Sequel { agent, task }, turn, usage } = *self;
        let asked =
            if let Some(Decision::Defer(defer)) = &open.decision { Some(defer) } else { None };
        if let Some(deferral) = experiments::deferral(run, task.id, asked) {
            to_agent(run, agent, AgentEvent::TurnCompleted { turn, usage });
            run.emit(Event::HandoffSaved { agent: agent.clone(), turn, path: None, handoff });
            self.close(run, TurnOutcome::Deferred);
            return to_agent(run, agent, AgentEvent::Deferred(deferral));
        }
        // Managing a path is no step on it, so the next Agent there still reads its predecessor.
        let path = matches!(task.role, Role::Usual | Role::Integrate).then_some(task.path);
        // A repair turn is told not to repeat its work, so it adds to what the task has reported.
        let handoff = match path.and_then(|path| run.paths[&path].handoff.as_ref()) {
            Some((_, earlier)) if run.agents[agent].progress.has_reported => {
                clip(format!("{earlier}\n\n{handoff}").trim(), MAX_HANDOFF_CHARS).into()
            }
            _ => handoff,
        };
        let is_silent = handoff.trim().is_empty() && run.spec.is_modelled(agent);
        to_agent(run, agent, AgentEvent::TurnCompleted { turn, usage });
        run.emit(Event::HandoffSaved { agent: agent.clone(), turn, path, handoff });
        if !findings.gaps.is_empty() {
            self.close(run, TurnOutcome::Undelivered);
            return self.sequel.after_gaps(run, &findings.gaps);
        }
        let messages = open.messages;
        open.decision = open.decision.or_else(|| run.undelivered.get(agent)?.decision.clone());
        let (decision, mut problems) = control::commit(run, open, findings);
        self.close(run, TurnOutcome::Completed);

        match (decision, &task.wake) {
            (Some(Decision::Refer(request)), _) => incidents::raise(
                run,
                agent,
                task,
                None,
                vec![format!("{agent} says: {}", request.reason).into()],
            ),
            (decision, Some(_)) => self.sequel.after_leader(run, decision, messages, problems),
            (decision, None) => {
                if is_silent && decision.is_none() {
                    problems.push(format!("{agent} ended its turn without a handoff.").into());
                }
                self.sequel.after_worker(run, decision, problems);
            }
        }
    }

    fn close(&self, run: &mut Draft<Run>, outcome: TurnOutcome) {
        run.emit(Event::TurnClosed { agent: self.sequel.agent.clone(), turn: self.turn, outcome });
    }
}
