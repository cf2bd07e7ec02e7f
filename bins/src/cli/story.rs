//! A run's events as the few lines that a person wants to read.

use std::collections::HashMap;

use sar_protocols::{Name, api::Event, workflow::Workflow};

use super::output::{clock, one_line};

pub struct Story<'a> {
    workflow: &'a Workflow,
    /// What each Agent was last queued for.
    tasks: HashMap<Name, String>,
}

impl<'a> Story<'a> {
    pub fn of(workflow: &'a Workflow) -> Self {
        Self { workflow, tasks: HashMap::new() }
    }

    pub fn tell(&mut self, event: &Event) -> Option<String> {
        let agent = event.agent.clone().unwrap_or_default();
        let text = match &*event.kind {
            "agent.queued" => {
                let described = self.workflow.agents.get(&agent).map_or("", |it| &it.description);
                let task = [&event.data["assignment"], &event.data["wake"]["reason"]]
                    .into_iter()
                    .find_map(|it| it.as_str());
                self.tasks.insert(agent, task.unwrap_or(described).into());
                return None;
            }
            "agent.started" => match self.tasks.get(&agent).filter(|task| !task.is_empty()) {
                Some(task) => format!("Turn {}: {task}", event.data["turn"]),
                None => format!("Turn {}", event.data["turn"]),
            },
            "handoff.saved" if !event.message.is_empty() => event.message.clone(),
            kind if kind.starts_with("workflow.loop.") || TOLD_AS_THEY_ARE.contains(&kind) => {
                event.message.clone()
            }
            _ => return None,
        };
        Some(format!("{} {:<10} {}", clock(&event.ts), &*agent, one_line(&text, 160)))
    }
}

const TOLD_AS_THEY_ARE: [&str; 26] = [
    "project.forked",
    "project.recovered",
    "project.stalled",
    "checkpoint.failed",
    "collaboration.group.started",
    "collaboration.task.failed",
    "collaboration.task.skipped",
    "agent.delivery.requested",
    "git.setup.failed",
    "git.waiting",
    "pull.request.opened",
    "pull.request.conflicted",
    "pull.request.check_failed",
    "pull.request.refused",
    "pull.request.merged",
    "invocation.waiting",
    "budget.set",
    "invocation.failed",
    "agent.interrupted",
    "agent.repair.requested",
    "control.action.committed",
    "control.action.rejected",
    "artifact.published",
    "session.replaced",
    "user.input.queued",
    "project.resumed",
];
