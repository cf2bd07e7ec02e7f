//! A task in a group that has failed goes to its Leader, to each Leader above, and then to Main.

use sar_protocols::{
    Code, Fault, Name,
    api::{
        Text, Wake, WakeReason,
        groups::{CoordinateGroupTask, Incident, Remedy},
    },
    text::join,
};
use sar_runtime::Draft;

use super::{
    groups,
    routing::{self, because},
    to_agent,
};
use crate::{
    agent::{AgentEvent, Role, Task, TaskOutcome},
    project::{Event, PathId, Run},
};

/// The task keeps its place, its files and its conversation. `level` is the group that decides first.
pub fn raise(
    run: &mut Draft<Run>,
    agent: &Name,
    task: &Task,
    level: Option<PathId>,
    mut details: Vec<Text>,
) {
    // A Leader that fails to settle an incident passes that same one on.
    if let Some(wake) = task.wake.as_ref().filter(|wake| wake.incident.is_some()) {
        to_agent(run, agent, AgentEvent::TaskEnded { task: task.id, outcome: TaskOutcome::Failed });
        details.splice(..0, wake.details.clone());
        return refer(run, agent, level, Wake { details, ..*wake.clone() });
    }
    to_agent(run, agent, AgentEvent::Blocked { task: task.id });
    let incident = Incident {
        arrival_request_id: task.id.to_string(),
        agent: agent.clone(),
        node: task.node.clone(),
    };
    refer(
        run,
        agent,
        level,
        Wake { incident: Some(incident), details, ..because(WakeReason::TaskFailed) },
    );
}

pub fn settle(run: &mut Draft<Run>, manager: &Name, own: &Task, remedy: CoordinateGroupTask) {
    let Some((wake, agent, failed)) = subject(run, own) else { return };
    let advice = format!("{manager} says: {}", remedy.rationale);
    let end = |outcome| AgentEvent::TaskEnded { task: failed.id, outcome };
    match (remedy.operation, remedy.repair_node_id) {
        (Remedy::Escalate, _) => {
            let details = [wake.details.clone(), vec![advice.into()]].concat();
            refer(run, manager, run.group_of(own.path), Wake { details, ..wake });
        }
        (Remedy::Skip, _) => {
            to_agent(run, &agent, end(TaskOutcome::Skipped));
            let handoff = format!(
                "The task of {agent} at {} was skipped, and is not done. {advice}",
                failed.node
            );
            run.emit(Event::Skipped { agent, path: failed.path, handoff: handoff.into() });
            routing::past_skipped(run, failed.path, &failed.node);
        }
        (Remedy::Retry, Some(node)) => {
            to_agent(run, &agent, end(TaskOutcome::Failed));
            groups::integrate(
                run,
                failed.path,
                run.scope(failed.path).nodes[&node].agent().cloned(),
            );
        }
        (Remedy::Retry | Remedy::CloseWorktree, _) => {
            let chore = remedy.closing.map(|closing| {
                format!(" Only deliver or delete these files: {}.", join(closing.paths))
            });
            let last = wake.details.first().map_or("", |it| it);
            let notice =
                format!("This task had failed: {last}\n{advice}{}", chore.unwrap_or_default());
            to_agent(run, &agent, AgentEvent::Unblocked { notice: notice.into() });
        }
    }
}

pub fn check(run: &Run, own: &Task, remedy: &CoordinateGroupTask) -> Result<(), Fault> {
    let refuse = |message: &str, hint: &str| Err(Fault::new(Code::PermissionDenied, message, hint));
    let Some((_, _, failed)) = subject(run, own) else { return Ok(()) };
    let is_last_level = own.path == PathId::ROOT;
    match (remedy.operation, &remedy.repair_node_id) {
        _ if remedy.arrival_request_id.as_ref().is_some_and(|id| *id != failed.id.to_string()) => {
            Err(Fault::invalid("that is not this turn's incident", "Leave its id out."))
        }
        (Remedy::Escalate, _) if is_last_level => {
            refuse("nobody is above Main", "Retry, skip, or ask the user.")
        }
        (Remedy::Skip, _) if !is_last_level => {
            refuse("a Leader may not skip a task", "Escalate it to Main.")
        }
        (Remedy::Skip, _) if failed.role != Role::Usual => {
            refuse("only a member's task can be skipped", "Retry it, or ask the user.")
        }
        (Remedy::Retry, Some(node)) if failed.role == Role::Integrate => {
            let nodes =
                run.scope(failed.path).nodes.iter().filter(|(_, node)| node.agent().is_some());
            groups::require(node, "an Agent's node in that group", nodes.map(|(id, _)| id))
        }
        (_, Some(_)) => {
            Err(Fault::invalid("repairNodeId is only for retrying an integration", "Leave it out."))
        }
        (_, None) => Ok(()),
    }
}

fn subject(run: &Run, own: &Task) -> Option<(Wake, Name, Task)> {
    let wake = own.wake.as_deref()?;
    let agent = &wake.incident.as_ref()?.agent;
    Some((wake.clone(), agent.clone(), run.agents[agent].task()?.clone()))
}

/// Passes over the Leaders that cannot decide: the one it comes from, and any that is held up itself.
fn refer(run: &mut Draft<Run>, from: &Name, level: Option<PathId>, wake: Wake) {
    let mut levels = std::iter::successors(level, |id| run.group_of(run.groups[id].parent));
    let able = levels.find(|id| {
        let leader = &run.scope(*id).leader;
        leader != from && run.agents.get(leader).is_none_or(|it| !it.progress.is_blocked)
    });
    routing::wake(run, able.unwrap_or(PathId::ROOT), wake);
}
