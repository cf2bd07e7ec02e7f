//! The start and the end of a turn.

use sar_protocols::{
    Name, TaskId, TurnId,
    api::{Text, Usage, Wake, WakeReason},
    text::clip,
};
use sar_runtime::Draft;

use super::{
    budget, control,
    routing::{self, because},
    to_agent, user,
};
use crate::{
    Policy,
    agent::{AgentEvent, Task, TaskOutcome},
    project::{
        Decision, Event, Halt, HaltKind, Run,
        event::TurnOutcome,
        state::{OpenTurn, Stage},
    },
    session::{Ending, Failure, FailureKind, MAX_HANDOFF_CHARS, TurnReport},
};

pub fn start(run: &mut Draft<Run>, agent: Name, task: TaskId) {
    let turn = TurnId(run.last_turn.0 + 1);
    let Some(granted) = run.lease.grant(turn) else { return };
    run.emit(granted);
    run.agents[&agent].start(turn).for_each(|event| to_agent(run, &agent, event));
    let is_persistent = run.spec.workflow.agents[&agent].session_persistence;
    if let Some(event) = run.sessions.open(&agent, task, turn, is_persistent) {
        run.emit(Event::Session { agent: agent.clone(), event });
    }
    let messages = if agent.is_main() { run.messages.len() } else { 0 };
    run.emit(Event::TurnOpened { agent, turn, messages });
}

/// A report of a turn that is no longer open is a duplicate, and changes nothing.
pub fn end(
    run: &mut Draft<Run>,
    turn: TurnId,
    report: TurnReport,
    altered: &[String],
    policy: &Policy,
) {
    if !run.open_turns.contains_key(&turn) {
        return;
    }
    budget::close_turn(run, turn, &report);
    let mut open = run.open_turns[&turn].clone();
    let agent = open.agent.clone();
    let Some(task) = run.agents[&agent].task().cloned() else { return };
    let TurnReport { ending, checkpoint, resume_failure, .. } = report;
    let ended = Ended { agent: &agent, task: &task, turn, usage: open.usage };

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
            ended.end_task(run, TaskOutcome::Withdrawn);
        }
        // Even if it was told to stop: a finished turn never runs twice.
        Ending::Completed { handoff } => ended.completed(run, open, handoff, altered),
        _ if let Some(setback) = open.setback.take() => ended.failed(run, setback, policy),
        Ending::Stopped { last_trace: seen } if was_told_to_stop => {
            last_trace = seen;
            ended.stopped(run);
        }
        Ending::Failed(_) if was_told_to_stop => ended.stopped(run),
        Ending::Stopped { .. } => {
            ended.failed(
                run,
                Failure::new(FailureKind::CutOff, "it was stopped at an idle limit"),
                policy,
            );
        }
        Ending::Failed(failure) => ended.failed(run, failure, policy),
    }
    let detail = (!last_trace.is_empty())
        .then(|| format!("The last that {agent} did before it was stopped:\n{last_trace}"));
    if run.is_interrupting {
        run.emit(Event::InterruptCompleted { last_trace });
    }
    user::attend(run, detail.map(Text::from));
}

struct Ended<'a> {
    agent: &'a Name,
    task: &'a Task,
    turn: TurnId,
    usage: Usage,
}

impl Ended<'_> {
    fn stopped(&self, run: &mut Draft<Run>) {
        to_agent(run, self.agent, AgentEvent::TurnStopped { turn: self.turn, usage: self.usage });
        self.close(run, TurnOutcome::Interrupted);
    }

    fn failed(&self, run: &mut Draft<Run>, failure: Failure, policy: &Policy) {
        let Self { agent, turn, usage, .. } = *self;
        let retry_at = run.agents[agent].retry_at(&failure, policy.retry_wait, run.now());
        to_agent(
            run,
            agent,
            AgentEvent::TurnFailed { turn, usage, failure: failure.clone(), retry_at },
        );
        self.close(run, TurnOutcome::Failed);
        let kind = match failure.kind {
            _ if retry_at.is_some() => return,
            FailureKind::Failed if self.task.wake.is_none() => {
                let failures = run.agents[agent].progress.failures.clone();
                return self.escalate(run, failures);
            }
            FailureKind::Failed => HaltKind::MainRecovery,
            _ => HaltKind::HarnessRecovery,
        };
        run.emit(Event::Halted(Halt {
            kind,
            reason: format!("{agent} cannot go on: {}", failure.message),
        }));
    }

    fn completed(&self, run: &mut Draft<Run>, open: OpenTurn, handoff: Text, altered: &[String]) {
        let Self { agent, task, turn, usage } = *self;
        // A repair turn is told not to repeat its work, so it adds to what the task has reported.
        let handoff = match &run.paths[&task.path].handoff {
            Some((_, earlier)) if run.agents[agent].progress.was_repaired => {
                clip(format!("{earlier}\n\n{handoff}").trim(), MAX_HANDOFF_CHARS).into()
            }
            _ => handoff,
        };
        let is_silent = handoff.trim().is_empty() && run.spec.is_modelled(agent);
        to_agent(run, agent, AgentEvent::TurnCompleted { turn, usage });
        run.emit(Event::HandoffSaved { agent: agent.clone(), turn, path: task.path, handoff });
        let messages = open.messages;
        let (decision, mut problems) = control::commit(run, open, altered);
        self.close(run, TurnOutcome::Completed);

        match &task.wake {
            Some(_) => self.after_leader(run, decision, messages, problems),
            None => {
                if is_silent && decision.is_none() {
                    problems.push(format!("{agent} ended its turn without a handoff.").into());
                }
                self.after_worker(run, decision, problems);
            }
        }
    }

    fn after_worker(&self, run: &mut Draft<Run>, decision: Option<Decision>, problems: Vec<Text>) {
        if !problems.is_empty() {
            return self.escalate(run, problems);
        }
        let owes_a_route = decision.is_none() && !self.task.snapshot().route_candidates.is_empty();
        if owes_a_route
            && run.messages.is_empty()
            && self.repair(run, "You ended your turn without calling route_to_agent.")
        {
            return;
        }
        self.end_task(run, TaskOutcome::Completed);
        match decision {
            _ if !run.messages.is_empty() => {
                let wished_to_complete = matches!(decision, Some(Decision::Complete(_)));
                let candidates =
                    wished_to_complete.then(|| Name::FINISH.into()).into_iter().collect();
                let wake = Wake {
                    from: Some(self.task.node.clone()),
                    candidates,
                    ..because(WakeReason::User)
                };
                routing::wake(run, self.task.path, wake);
            }
            Some(decision) => self.carry_out(run, decision),
            None => routing::onward(run, self.task, None),
        }
    }

    fn after_leader(
        &self,
        run: &mut Draft<Run>,
        decision: Option<Decision>,
        messages: usize,
        problems: Vec<Text>,
    ) {
        let Some(decision) = decision else {
            let problem =
                format!("Your turn ended without a decision that stands. {}", problems.join(" "));
            if !self.repair(run, problem.trim_end()) {
                let reason = format!(
                    "{} twice ended its turn without a decision. {}",
                    self.agent,
                    problems.join(" ")
                );
                run.emit(Event::Halted(Halt {
                    kind: HaltKind::MainDecision,
                    reason: reason.trim_end().into(),
                }));
            }
            return;
        };
        if messages > 0 {
            run.emit(Event::MessagesDelivered { count: messages });
        }
        self.end_task(run, TaskOutcome::Completed);
        if run.messages.is_empty() {
            return self.carry_out(run, decision);
        }
        let reason = format!(
            "{} was set aside, because the user wrote while it was being decided.",
            decision.tool()
        );
        run.emit(Event::Rejected { agent: self.agent.clone(), reason: reason.clone() });
        routing::wake(
            run,
            self.task.path,
            Wake { details: vec![reason.into()], ..user::rewoken(self.task) },
        );
    }

    fn carry_out(&self, run: &mut Draft<Run>, decision: Decision) {
        run.emit(Event::Decided {
            agent: self.agent.clone(),
            decision: Box::new(decision.clone()),
        });
        match (decision, &self.task.wake) {
            (Decision::Complete(complete), _) => {
                run.emit(Event::Completed { rationale: complete.rationale.into() })
            }
            (Decision::Route(route), Some(woken)) => routing::direct(run, self.task, woken, &route),
            (Decision::Route(route), None) => routing::onward(run, self.task, Some(&route)),
            (Decision::Ask(ask), _) => {
                let question = [Some(ask.message), ask.context]
                    .into_iter()
                    .flatten()
                    .collect::<Vec<_>>()
                    .join("\n\n");
                run.emit(Event::Asked {
                    question: question.into(),
                    wake: Box::new(user::rewoken(self.task)),
                });
            }
        }
    }

    /// Gives the task its one repair turn, unless it has had it.
    fn repair(&self, run: &mut Draft<Run>, problem: &str) -> bool {
        let is_due = !run.agents[self.agent].progress.was_repaired;
        if is_due {
            let notice =
                format!("{problem} Your work is kept, so do not repeat it. Make the decision now.");
            to_agent(run, self.agent, AgentEvent::RepairRequested { notice: notice.into() });
        }
        is_due
    }

    fn escalate(&self, run: &mut Draft<Run>, details: Vec<Text>) {
        self.end_task(run, TaskOutcome::Failed);
        let wake =
            Wake { from: Some(self.task.node.clone()), details, ..because(WakeReason::Exception) };
        routing::wake(run, self.task.path, wake);
    }

    fn close(&self, run: &mut Draft<Run>, outcome: TurnOutcome) {
        run.emit(Event::TurnClosed { agent: self.agent.clone(), turn: self.turn, outcome });
    }

    fn end_task(&self, run: &mut Draft<Run>, outcome: TaskOutcome) {
        to_agent(run, self.agent, AgentEvent::TaskEnded { task: self.task.id, outcome });
    }
}
