//! An Agent's records as the events that users see.

use sar_protocols::text::join;
use serde_json::{Value, json};

use super::AgentEvent;

/// Its type, a sentence and its data.
pub fn describe(event: &AgentEvent) -> (&'static str, String, Value) {
    match event {
        AgentEvent::Queued(task) => (
            "agent.queued",
            task.wake
                .as_ref()
                .map_or_else(|| "Queued".into(), |wake| format!("Woken: {}", wake.reason)),
            json!({"task": task.id, "node": task.node, "assignment": task.assignment, "wake": task.wake, "capabilities": task.snapshot()}),
        ),
        AgentEvent::TaskBegun { task } => {
            ("agent.execution.started", format!("Task {task} begins"), json!({"task": task}))
        }
        AgentEvent::TurnStarted { turn, attempt } => (
            "invocation.started",
            format!("Attempt {attempt}"),
            json!({"turn": turn, "attempt": attempt}),
        ),
        AgentEvent::StopRequested { turn } => {
            ("agent.interrupting", format!("Stopping turn {turn}"), json!({"turn": turn}))
        }
        AgentEvent::TurnCompleted { turn, usage } => (
            "invocation.completed",
            "The attempt completed".into(),
            json!({"turn": turn, "usage": usage}),
        ),
        AgentEvent::TurnStopped { turn, usage } => (
            "invocation.stopped",
            "The attempt was stopped".into(),
            json!({"turn": turn, "usage": usage}),
        ),
        AgentEvent::TurnFailed { turn, usage, failure, retry_at } => (
            if failure.kind.is_a_wait() { "invocation.waiting" } else { "invocation.failed" },
            failure.message.clone(),
            json!({"turn": turn, "usage": usage, "kind": failure.kind, "error": failure.message, "retryAt": retry_at}),
        ),
        AgentEvent::RepairRequested { notice } => {
            ("agent.repair.requested", notice.to_string(), json!({}))
        }
        AgentEvent::DeliveryRequested { notice } => {
            ("agent.delivery.requested", notice.to_string(), json!({}))
        }
        AgentEvent::Blocked { task } => (
            "collaboration.task.failed",
            format!("Task {task} waits for a decision"),
            json!({"task": task}),
        ),
        AgentEvent::Unblocked { notice } => {
            ("collaboration.task.retried", notice.to_string(), json!({}))
        }
        AgentEvent::Deferred(deferral) => (
            "agent.deferred",
            format!("Waits for {}", join(deferral.ids.iter().take(20))),
            json!({"experiment_ids": Vec::from_iter(deferral.ids.iter().map(ToString::to_string)), "checkAt": deferral.check_at}),
        ),
        AgentEvent::Woken { notice } => ("agent.woken", notice.to_string(), json!({})),
        AgentEvent::Forgiven => {
            ("agent.retries.reset", "Its attempts count from zero again".into(), json!({}))
        }
        AgentEvent::TaskEnded { task, outcome } => (
            "agent.execution.ended",
            format!("Task {task} ended"),
            json!({"task": task, "outcome": outcome}),
        ),
    }
}
