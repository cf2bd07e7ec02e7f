//! A stored record as the event that users see.

use sar_protocols::{
    Name, RunId,
    api::{self, Level},
    text::clip,
};
use sar_runtime::journal::Record;
use serde_json::{Value, json};

use super::{
    Action, Decision, Event,
    event::{LoopStep, TurnOutcome},
};
use crate::{lease::LeaseEvent, session::SessionEvent};

/// Its type, a sentence and its data.
type Description = (&'static str, String, Value);

pub fn describe(run: RunId, Record { seq, at, event, .. }: &Record<Event>) -> api::Event {
    let (kind, message, data) = of_run(event);
    let level = match kind {
        "project.halted" | "invocation.failed" | "agent.failed" => Level::Error,
        "control.action.rejected"
        | "session.resume_failed"
        | "session.replaced"
        | "collaboration.task.failed"
        | "agent.delivery.requested"
        | "git.waiting"
        | "disk.low"
        | "experiment.outage"
        | "budget.exhausted"
        | "project.stalled"
        | "checkpoint.failed"
        | "invocation.waiting"
        | "agent.repair.requested" => Level::Warning,
        _ => Level::Info,
    };
    api::Event {
        id: format!("{run}:{seq}"),
        seq: *seq,
        project_id: run,
        ts: at.to_string(),
        kind: kind.into(),
        level,
        agent: agent_of(event).cloned(),
        message: clip(&message, 500).into(),
        data,
    }
}

pub fn agent_of(event: &Event) -> Option<&Name> {
    match event {
        Event::Agent { name: agent, .. }
        | Event::Session { agent, .. }
        | Event::TurnOpened { agent, .. }
        | Event::Staged { agent, .. }
        | Event::Rejected { agent, .. }
        | Event::Decided { agent, .. }
        | Event::HandoffSaved { agent, .. }
        | Event::ReportInherited { agent, .. }
        | Event::TurnClosed { agent, .. }
        | Event::Displayed { agent, .. }
        | Event::TaskReceipt { agent, .. }
        | Event::NotesPatched { agent, .. }
        | Event::Skipped { agent, .. }
        | Event::SleepBegun { agent, .. }
        | Event::ApprovalAwaited { agent, .. }
        | Event::ApprovalEnded { agent, .. }
        | Event::RequestOpened { agent, .. }
        | Event::RequestClosed { agent, .. }
        | Event::UsageCounted { agent, .. }
        | Event::AppendBegun { agent, .. } => Some(agent),
        Event::Published(artifact) => Some(&artifact.agent),
        _ => None,
    }
}

fn of_run(event: &Event) -> Description {
    let plain = |kind, message: &str| (kind, message.to_owned(), json!({}));
    match event {
        Event::Created(spec) => (
            "project.created",
            spec.title.clone(),
            json!({"title": spec.title, "requirement": spec.requirement, "workspace": spec.workspace}),
        ),
        Event::PathOpened { group: None, .. } => {
            plain("configuration.locked", "The workflow is fixed for this run")
        }
        Event::PathOpened { path, group, owner } => (
            "workflow.path.opened",
            "A path starts".into(),
            json!({"path": path, "group": group, "groupRunId": owner}),
        ),
        Event::PathClosed { path } => {
            ("workflow.path.closed", "A path has finished".into(), json!({"path": path}))
        }
        Event::GroupOpened { id, run } => (
            "collaboration.group.started",
            format!("Group {} starts", run.group),
            json!({"groupRunId": id, "groupId": run.group, "nodeId": run.node}),
        ),
        Event::GroupPlanned { id, plan } => (
            "collaboration.group.planned",
            format!("{} assignments", plan.len()),
            json!({"groupRunId": id, "tasks": plan}),
        ),
        Event::GroupClosed { id, output: Some(output) } => (
            "collaboration.group.completed",
            output.to_string(),
            json!({"groupRunId": id, "output": output}),
        ),
        Event::GroupClosed { id, .. } => (
            "collaboration.group.cancelled",
            "A group is abandoned".into(),
            json!({"groupRunId": id}),
        ),
        Event::Redirected { directive } => plain("main.assignment.committed", directive),
        Event::Skipped { handoff, .. } => plain("collaboration.task.skipped", handoff),
        Event::Repository(event) => crate::repository::describe(event),
        Event::Experiment { id, event } => crate::experiment::describe(*id, event),
        Event::StatusChanged { status, need } => {
            ("project.status", status.to_string(), json!({"status": status, "needsUser": need}))
        }

        Event::Agent { event, .. } => crate::agent::describe(event),
        Event::Session { event, .. } => match event {
            SessionEvent::Started { id, .. } => {
                ("session.started", "A new conversation".into(), json!({"session": id}))
            }
            SessionEvent::Checkpointed(at) => (
                "session.saved",
                "The conversation can be resumed".into(),
                json!({"nativeId": at.native_id}),
            ),
            SessionEvent::ResumeFailed { reason } => plain("session.resume_failed", reason),
            SessionEvent::Replaced => {
                plain("session.replaced", "A fresh conversation took the old one's place")
            }
        },
        Event::Lease(LeaseEvent::Granted { turn, fence, .. }) => (
            "lease.granted",
            format!("Turn {turn} may write"),
            json!({"turn": turn, "fence": fence}),
        ),
        Event::Lease(LeaseEvent::Released { turn }) => {
            ("lease.released", format!("Turn {turn} writes no more"), json!({"turn": turn}))
        }

        Event::TurnOpened { turn, .. } => {
            ("agent.started", format!("Turn {turn} started"), json!({"turn": turn}))
        }
        Event::Staged { turn, action, .. } => {
            let (tool, arguments) = match &**action {
                Action::Decide(decision) => (decision.tool(), of_decision(decision).1),
                Action::Publish(artifact) => ("publish_artifact", json!(artifact)),
                Action::Display(display) => ("select_display", json!(display)),
            };
            (
                "control.action.staged",
                tool.into(),
                json!({"turn": turn, "tool": tool, "arguments": arguments}),
            )
        }
        Event::Rejected { reason, .. } => plain("control.action.rejected", reason),
        Event::Decided { decision, .. } => {
            let (message, arguments) = of_decision(decision);
            (
                "control.action.committed",
                message,
                json!({"tool": decision.tool(), "arguments": arguments}),
            )
        }
        Event::HandoffSaved { turn, handoff, .. } => {
            ("handoff.saved", clip(handoff, 501).into(), json!({"turn": turn, "handoff": handoff}))
        }
        Event::TurnClosed { turn, outcome, .. } => {
            let (kind, how) = match outcome {
                TurnOutcome::Completed => ("agent.completed", "completed"),
                TurnOutcome::Undelivered => ("agent.completed", "ended with work to deliver"),
                TurnOutcome::Deferred => ("agent.completed", "ended to wait for experiments"),
                TurnOutcome::Failed => ("agent.failed", "failed"),
                TurnOutcome::Interrupted => ("agent.interrupted", "was stopped"),
            };
            (kind, format!("Turn {turn} {how}"), json!({"turn": turn}))
        }

        Event::Routed { from, to, .. } => {
            ("route.queued", format!("Next: {to}"), json!({"from": from, "target": to}))
        }
        Event::LoopAdvanced { id, step, counters, .. } => {
            let round = format!("round {} of {}", counters.iterations, counters.max_iterations);
            let (kind, what) = match step {
                LoopStep::BatchStarted => ("workflow.loop.batch.started", round),
                LoopStep::Iteration => ("workflow.loop.iteration", round),
                LoopStep::Exhausted => ("workflow.loop.exhausted", "finished".into()),
            };
            let mut data = json!(counters);
            data["loopId"] = json!(id);
            (kind, format!("Loop {id}, batch {}: {what}", counters.batch), data)
        }

        Event::Published(artifact) => {
            ("artifact.published", format!("Published {}", artifact.path), json!(artifact))
        }
        Event::Displayed { display, .. } => {
            ("display.selected", format!("The result is {}", display.primary.path), json!(display))
        }
        Event::TaskReceipt { receipt, .. } => {
            ("task.finish.requested", receipt.summary.clone().unwrap_or_default(), json!(receipt))
        }
        Event::NotesPatched { patch, .. } => {
            ("state.patched", format!("Notes of {}: {}", patch.object, patch.reason), json!(patch))
        }
        Event::AppendBegun { path, offset, .. } => (
            "workspace.append",
            format!("Appends to {path}"),
            json!({"path": path, "offset": offset}),
        ),

        Event::SleepBegun { until, .. } => {
            ("agent.sleeping", format!("Sleeps until {until}"), json!({"until": until}))
        }

        Event::ApprovalAwaited { turn, id, capability, .. } => (
            "agent.approval.awaited",
            format!("{capability} waits for approval"),
            json!({"turn": turn, "approvalId": id, "capabilityId": capability}),
        ),
        Event::ApprovalEnded { turn, id, .. } => (
            "agent.approval.ended",
            "The approval is decided".into(),
            json!({"turn": turn, "approvalId": id}),
        ),

        Event::RequestOpened { id, request, .. } => (
            "model.request.started",
            format!("{} at {}", request.model, request.gateway),
            json!({"turn": request.turn, "request": id, "gateway": request.gateway, "model": request.model}),
        ),
        Event::RequestClosed { turn, id, usage, setback, .. } => (
            "model.request.ended",
            setback.as_ref().map_or_else(|| usage.to_string(), |it| it.message.clone()),
            json!({"turn": turn, "request": id, "usage": usage, "setback": setback}),
        ),
        Event::UsageCounted { turn, usage, .. } => {
            ("usage.counted", usage.to_string(), json!({"turn": turn, "usage": usage}))
        }
        Event::BudgetSet(budget) => {
            ("budget.set", format!("The budget is {budget}"), json!(budget))
        }
        Event::BudgetSpent(spent) => ("budget.exhausted", spent.reason.clone(), json!(spent)),

        Event::MessageQueued(message) => {
            ("user.input.queued", message.message.to_string(), json!(message))
        }
        Event::MessagesDelivered { count } => (
            "user.input.delivered",
            "Main has read the user's messages".into(),
            json!({"count": count}),
        ),
        Event::InterruptRequested => plain("user.input.interrupt.requested", "The user interrupts"),
        Event::InterruptCompleted { last_trace } => (
            "user.input.interrupt.completed",
            "The turn is over".into(),
            json!({"lastTrace": last_trace}),
        ),
        Event::Asked { question, .. } => {
            ("user.intervention.requested", question.to_string(), json!({"message": question}))
        }
        Event::Answered => plain("user.intervention.answered", "The user has answered"),

        Event::Recovered(found) => super::recovery::describe(found),
        Event::FilesChanged { .. } => {
            plain("workspace.observed", "The count towards a stall starts from these files")
        }
        Event::Stalled { reason } => plain("project.stalled", reason),
        Event::Checkpointed { turn, saved } => super::checkpoints::describe(*turn, saved),
        Event::ReportInherited { turn, handoff, .. } => (
            "handoff.inherited",
            clip(handoff, 501).into(),
            json!({"turn": turn, "handoff": handoff}),
        ),
        Event::ExperimentInherited { id, entry } => {
            ("experiment.inherited", format!("{id}: {}", entry.view.state), json!(entry.view))
        }
        Event::Forked(from) => (
            "project.forked",
            format!("Goes on from run {} at {}", from.source, from.seq),
            json!({"source": from.source, "seq": from.seq, "commit": from.commit}),
        ),

        Event::Paused => plain("project.pause.requested", "Pause requested"),
        Event::Halted(halt) => (
            "project.halted",
            halt.reason.clone(),
            json!({"phase": halt.kind.phase(), "reason": halt.reason}),
        ),
        Event::Resumed => plain("project.resumed", "Resumed"),
        Event::CancelRequested { actor, reason } => (
            "project.cancellation.requested",
            "Cancellation requested".into(),
            json!({"actor": actor, "reason": reason}),
        ),
        Event::Cancelled => plain("project.cancellation.settled", "Cancelled; no process is left"),
        Event::Completed { rationale } => {
            ("project.completed", rationale.to_string(), json!({"rationale": rationale}))
        }
        Event::Storage(event) => event.describe(),
        Event::Reopened => plain("project.reopened", "Reopened"),
    }
}

fn of_decision(decision: &Decision) -> (String, Value) {
    match decision {
        Decision::Route(route) => {
            let why = route
                .assignment
                .as_ref()
                .or(route.rationale.as_ref())
                .map(|text| format!(": {text}"));
            (format!("Routes to {}{}", route.target, why.unwrap_or_default()), json!(route))
        }
        Decision::Complete(complete) => ("Completes the run".into(), json!(complete)),
        Decision::Ask(ask) => ("Asks the user".into(), json!(ask)),
        Decision::Plan(plan) => ("Plans the group".into(), json!(plan)),
        Decision::Integrate(request) => ("Has the group's work integrated".into(), json!(request)),
        Decision::Conclude(conclusion) => ("Completes the group".into(), json!(conclusion)),
        Decision::Coordinate(remedy) => {
            (format!("{}: {}", remedy.operation, remedy.rationale), json!(remedy))
        }
        Decision::Defer(defer) => ("Waits for experiments".into(), json!(defer)),
        Decision::Refer(request) => (format!("Turns to Main: {}", request.reason), json!(request)),
    }
}
