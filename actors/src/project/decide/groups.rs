//! The life of a group: plan, parallel paths, integration, completion.

use sar_protocols::{
    Code, Fault, Name,
    api::{
        Text, WakeReason,
        groups::{AssignGroupTasks, CompleteGroup, GroupDecision, RequestGroupIntegration},
    },
    text::suggest,
};
use sar_runtime::Draft;

use super::{
    incidents,
    routing::{self, because},
};
use crate::{
    agent::{Role, Task},
    lease::Fence,
    project::{Decision, Event, GroupRun, PathId, Run},
};

pub fn open(
    run: &mut Draft<Run>,
    parent: PathId,
    node: &Name,
    group: &Name,
    assignment: Option<Text>,
) {
    let (id, (plan, results)) = (PathId(run.seq + 1), Default::default());
    let opened =
        GroupRun { group: group.clone(), parent, node: node.clone(), assignment, plan, results };
    run.emit(Event::GroupOpened { id, run: Box::new(opened) });
    routing::wake(run, id, because(WakeReason::GroupPlan));
}

/// Every path is opened before any is set going, so that none finds itself the last.
pub fn plan(run: &mut Draft<Run>, id: PathId, AssignGroupTasks { tasks, .. }: AssignGroupTasks) {
    let plan = tasks.into_iter().map(|task| (task.task_id, task.assignment.into())).collect();
    run.emit(Event::GroupPlanned { id, plan });
    let (group, entries) = (run.groups[&id].group.clone(), run.scope(id).entry.clone());
    let paths = entries.iter().map(|_| {
        let path = PathId(run.seq + 1);
        run.emit(Event::PathOpened { path, group: Some(group.clone()), owner: Some(id) });
        path
    });
    for (path, node) in paths.collect::<Vec<_>>().into_iter().zip(&entries) {
        routing::arrive(run, path, None, node, None);
    }
}

/// A token has reached `finish`.
pub fn end_path(run: &mut Draft<Run>, path: PathId) {
    let Some(id) = run.group_of(path) else { return };
    run.emit(Event::PathClosed { path });
    if run.open_paths(id) == 0 {
        let has_work = run.repository.has_merges(id);
        let reason =
            if has_work { WakeReason::GroupIntegration } else { WakeReason::GroupCompletion };
        routing::wake(run, id, because(reason));
    }
}

pub fn integrate(run: &mut Draft<Run>, id: PathId, owner: Option<Name>) {
    let group = &run.groups[&id];
    let owner = owner.or_else(|| run.spec.workflow.members(&group.group).into_iter().next());
    let task = Task { role: Role::Integrate, ..Task::new(run.seq + 1, id, group.node.clone()) };
    routing::queue(run, &owner.expect("a group has a member"), task);
}

pub fn complete(run: &mut Draft<Run>, id: PathId, CompleteGroup { output, .. }: CompleteGroup) {
    let GroupRun { parent, node, .. } = run.groups[&id].clone();
    run.emit(Event::GroupClosed { id, output: Some(output.into()) });
    routing::onward(run, parent, &node, None);
}

/// Their tasks must have been withdrawn. What they have merged stays on their branches.
pub fn abandon_all(run: &mut Draft<Run>) {
    while let Some(id) = run.groups.keys().next_back().copied() {
        run.emit(Event::GroupClosed { id, output: None });
    }
}

/// Checks a Leader's decision against its turn.
pub fn check(run: &Run, task: &Task, fence: Fence, decision: &Decision) -> Result<(), Fault> {
    let (kind, group_run_id, epoch) = match decision {
        Decision::Plan(it) => (GroupDecision::Plan, &it.group_run_id, it.coordinator_epoch),
        Decision::Integrate(it) => {
            (GroupDecision::Integrate, &it.group_run_id, it.coordinator_epoch)
        }
        Decision::Conclude(it) => (GroupDecision::Complete, &it.group_run_id, it.coordinator_epoch),
        Decision::Coordinate(it) => {
            (GroupDecision::Coordinate, &it.group_run_id, it.coordinator_epoch)
        }
        _ => return Ok(()),
    };
    let own = run.group_of(task.path).map(|id| id.to_string());
    if task.snapshot().group_decision != Some(kind) {
        let message = format!("this turn may not call {kind}");
        return Err(Fault::new(
            Code::PermissionDenied,
            message,
            "See `capabilities.groupDecision`.",
        ));
    } else if epoch.is_some_and(|epoch| epoch != fence.0)
        || group_run_id.is_some() && own.is_some() && *group_run_id != own
    {
        let message = "the groupRunId or the coordinatorEpoch is not this turn's";
        return Err(Fault::new(Code::Fenced, message, "Leave both out."));
    }
    match decision {
        Decision::Plan(plan) => check_plan(run, task.path, plan),
        Decision::Integrate(RequestGroupIntegration {
            integration_owner_agent_id: Some(owner),
            ..
        }) => {
            let members = run.spec.workflow.members(&run.groups[&task.path].group);
            require(owner, "a member of this group", members.iter())
        }
        Decision::Coordinate(remedy) => incidents::check(run, task, remedy),
        _ => Ok(()),
    }
}

fn check_plan(
    run: &Run,
    id: PathId,
    AssignGroupTasks { tasks, .. }: &AssignGroupTasks,
) -> Result<(), Fault> {
    let mut seen = std::collections::HashSet::new();
    for node in tasks.iter().map(|task| &task.task_id) {
        require(node, "a node of this group", run.scope(id).nodes.keys())?;
        if !seen.insert(node) {
            return Err(Fault::invalid(format!("`{node}` has two assignments"), "Join them."));
        }
    }
    Ok(())
}

pub fn require<'a>(
    name: &Name,
    what: &str,
    known: impl Iterator<Item = &'a Name> + Clone,
) -> Result<(), Fault> {
    match known.clone().any(|known| known == name) {
        true => Ok(()),
        false => Err(Fault::invalid(
            format!("`{name}` is not {what}"),
            suggest(name, known.map(|it| &**it)),
        )),
    }
}
