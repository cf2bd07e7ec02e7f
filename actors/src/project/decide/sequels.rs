//! What follows from a turn that has been completed.

use sar_protocols::{
    Name,
    api::{Text, Wake, WakeReason},
};
use sar_runtime::Draft;

use super::{
    groups, incidents,
    routing::{self, because},
    to_agent, user,
};
use crate::{
    agent::{AgentEvent, Role, Task, TaskOutcome},
    project::{Decision, Event, Halt, HaltKind, PathId, Run},
};

const DELIVERY_REMINDERS: u32 = 2;

pub struct Sequel<'a> {
    pub agent: &'a Name,
    pub task: &'a Task,
}

impl Sequel<'_> {
    pub fn after_worker(
        &self,
        run: &mut Draft<Run>,
        decision: Option<Decision>,
        problems: Vec<Text>,
    ) {
        if !problems.is_empty() {
            return self.give_up(run, HaltKind::MainDecision, problems);
        }
        let Task { path, node, role, .. } = self.task;
        let yields_to_user = *path == PathId::ROOT && !run.messages.is_empty();
        let owes_a_route = decision.is_none() && !self.task.snapshot().route_candidates.is_empty();
        if owes_a_route
            && !yields_to_user
            && self.repair(run, "You ended your turn without calling route_to_agent.")
        {
            return;
        }
        self.end_task(run, TaskOutcome::Completed);
        match decision {
            _ if yields_to_user => {
                let wished_to_complete = matches!(decision, Some(Decision::Complete(_)));
                let candidates = Vec::from_iter(wished_to_complete.then(|| Name::FINISH.into()));
                routing::wake(
                    run,
                    *path,
                    Wake { from: Some(node.clone()), candidates, ..because(WakeReason::User) },
                );
            }
            Some(decision) => self.carry_out(run, decision),
            None if *role == Role::Integrate => {
                routing::wake(run, *path, because(WakeReason::GroupCompletion))
            }
            None => routing::onward(run, *path, node, None),
        }
    }

    /// `messages` is how many of the user's it was shown.
    pub fn after_leader(
        &self,
        run: &mut Draft<Run>,
        decision: Option<Decision>,
        messages: usize,
        problems: Vec<Text>,
    ) {
        if decision.is_none() && (self.task.role != Role::Aside || !problems.is_empty()) {
            let problem =
                format!("Your turn ended without a decision that stands. {}", problems.join(" "));
            if !self.repair(run, problem.trim_end()) {
                let reason =
                    format!("it twice ended its turn without a decision. {}", problems.join(" "));
                self.give_up(run, HaltKind::MainDecision, vec![reason.trim_end().into()]);
            }
            return;
        }
        if messages > 0 {
            run.emit(Event::MessagesDelivered { count: messages });
        }
        self.end_task(run, TaskOutcome::Completed);
        let Some(decision) = decision else { return };
        if run.messages.is_empty() || self.task.role == Role::Manage {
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

    /// The turn has left work that is not merged.
    pub fn after_gaps(&self, run: &mut Draft<Run>, gaps: &[String]) {
        let gaps = gaps.join(" ");
        if run.agents[self.agent].progress.reminders < DELIVERY_REMINDERS {
            let notice = format!(
                "Your task is not delivered. {gaps} Your work, publications and decision are kept, so do \
                 only what is missing. `deliver` does all of it."
            );
            return to_agent(
                run,
                self.agent,
                AgentEvent::DeliveryRequested { notice: notice.into() },
            );
        }
        self.give_up(
            run,
            HaltKind::MainDecision,
            vec![format!("its work is not delivered. {gaps}").into()],
        );
    }

    /// Hands the task to whoever is above its Agent. Above Main, that is the user.
    pub fn give_up(&self, run: &mut Draft<Run>, kind: HaltKind, details: Vec<Text>) {
        let Self { agent, task } = *self;
        if agent.is_main() {
            let reason =
                format!("{agent} cannot go on: {}", details.last().map_or("", |last| last));
            run.emit(Event::Halted(Halt { kind, reason }));
        } else if task.path != PathId::ROOT || task.role == Role::Manage {
            incidents::raise(run, agent, task, run.group_of(task.path), details);
        } else {
            self.end_task(run, TaskOutcome::Failed);
            let wake =
                Wake { from: Some(task.node.clone()), details, ..because(WakeReason::Exception) };
            routing::wake(run, task.path, wake);
        }
    }

    pub fn end_task(&self, run: &mut Draft<Run>, outcome: TaskOutcome) {
        to_agent(run, self.agent, AgentEvent::TaskEnded { task: self.task.id, outcome });
    }

    fn carry_out(&self, run: &mut Draft<Run>, decision: Decision) {
        let Self { agent, task } = *self;
        run.emit(Event::Decided { agent: agent.clone(), decision: Box::new(decision.clone()) });
        match (decision, &task.wake) {
            (Decision::Complete(complete), _) => {
                run.emit(Event::Completed { rationale: complete.rationale.into() })
            }
            (Decision::Route(route), Some(woken)) if task.role == Role::Aside => {
                user::redirect(run, task, woken, &route)
            }
            (Decision::Route(route), Some(woken)) => routing::direct(run, task, woken, &route),
            (Decision::Route(route), None) => {
                routing::onward(run, task.path, &task.node, Some(&route))
            }
            (Decision::Ask(ask), _) => {
                let question =
                    Vec::from_iter([ask.message].into_iter().chain(ask.context)).join("\n\n");
                run.emit(Event::Asked {
                    question: question.into(),
                    wake: Box::new(user::rewoken(task)),
                });
            }
            (Decision::Plan(plan), _) => groups::plan(run, task.path, plan),
            (Decision::Integrate(request), _) => {
                groups::integrate(run, task.path, request.integration_owner_agent_id)
            }
            (Decision::Conclude(conclusion), _) => groups::complete(run, task.path, conclusion),
            (Decision::Coordinate(remedy), _) => incidents::settle(run, agent, task, remedy),
            (Decision::Refer(_) | Decision::Defer(_), _) => {
                unreachable!("these do not end their task")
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
}
