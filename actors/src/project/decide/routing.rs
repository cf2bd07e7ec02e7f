//! Where a token goes next.

use sar_protocols::{
    Name,
    api::{Text, Wake, WakeReason, control::RouteToAgent},
    workflow::{DecisionBy, Performer, Scope, Workflow},
};
use sar_runtime::Draft;

use super::{groups, loops, rights, to_agent};
use crate::{
    agent::{AgentEvent, Role, Task},
    project::{Event, PathId, Run},
};

pub fn arrive(
    run: &mut Draft<Run>,
    path: PathId,
    from: Option<&Name>,
    node: &Name,
    assignment: Option<Text>,
) {
    if node.is_finish() {
        return groups::end_path(run, path);
    }
    loops::count_arrival(run, path, from, node);
    run.emit(Event::Routed { path, from: from.cloned(), to: node.clone() });
    assign(run, path, node, assignment);
}

/// Gives the node's performer its task.
pub fn assign(run: &mut Draft<Run>, path: PathId, node: &Name, assignment: Option<Text>) {
    let planned = || run.groups[&run.group_of(path)?].plan.get(node).cloned();
    let (assignment, scope) = (assignment.or_else(planned), run.scope(path));
    match scope.nodes[node].performer.clone() {
        Performer::Agent(agent) => {
            let snapshot = rights::of_worker(&run.spec.workflow, scope, node);
            queue(
                run,
                &agent,
                Task { assignment, snapshot, ..Task::new(run.seq + 1, path, node.clone()) },
            );
        }
        Performer::Group(group) => groups::open(run, path, node, &group, assignment),
        Performer::Gate(_) => unreachable!("a run with Gates is refused at its start"),
    }
}

/// Follows the graph from a node that has finished. The first rule that applies wins.
pub fn onward(run: &mut Draft<Run>, path: PathId, id: &Name, chosen: Option<&RouteToAgent>) {
    let spec = run.spec.clone();
    let (workflow, scope) = (&spec.workflow, spec.workflow.scope(run.paths[&path].group.as_ref()));
    let node = &scope.nodes[id];
    let from_here = |reason| Wake { from: Some(id.clone()), ..because(reason) };

    if let Some(cycle) = scope.loops.iter().find(|cycle| cycle.from == *id) {
        match if loops::exhaust(run, path, cycle) { &cycle.exit_to } else { &cycle.to } {
            next if next.is_main() => wake(run, path, from_here(WakeReason::LoopLimit)),
            next => arrive(run, path, Some(id), next, None),
        }
    } else if let Some(next) = automatic_way_back(workflow, scope, id) {
        arrive(run, path, Some(id), next, None);
    } else if rights::picks_its_own_edge(workflow, scope, node) {
        match chosen {
            Some(route) => arrive(run, path, Some(id), &route.target, assignment(route)),
            None => wake(run, path, open_choice(scope, id, WakeReason::RouteMissing)),
        }
    } else if scope.leaves_a_choice(node) {
        let leader = match &node.performer {
            Performer::Group(group) if workflow.groups[group].decision_by == DecisionBy::Agent => {
                &workflow.groups[group].leader
            }
            _ => &scope.leader,
        };
        queue_leader(run, path, leader, open_choice(scope, id, WakeReason::WeakBranch), None);
    } else if workflow.termination.agent == *id {
        wake(run, path, open_choice(scope, id, WakeReason::Termination));
    } else {
        match node.targets().find(|next| !next.is_main()) {
            Some(next) => arrive(run, path, Some(id), next, None),
            None => wake(run, path, from_here(WakeReason::DeterministicRoute)),
        }
    }
}

/// Nothing follows by itself from work that was not done, but for a Loop's own counting.
pub fn past_skipped(run: &mut Draft<Run>, path: PathId, id: &Name) {
    let scope = run.scope(path);
    if scope.loops.iter().any(|cycle| cycle.from == *id) {
        return onward(run, path, id, None);
    }
    let mut choice = open_choice(scope, id, WakeReason::WeakBranch);
    choice.candidates.retain(|next| !next.is_finish());
    choice.candidates.push(Name::FINISH.into());
    wake(run, path, choice);
}

/// Carries out a leader's `route_to_agent`.
pub fn direct(run: &mut Draft<Run>, task: &Task, woken: &Wake, route: &RouteToAgent) {
    if route.target.is_finish() && task.path == PathId::ROOT {
        // Picking `finish` completes nothing: it earns Main a turn that may.
        wake(
            run,
            task.path,
            Wake { reason: WakeReason::Termination, details: Vec::new(), ..woken.clone() },
        );
    } else if route.target.is_main() {
        queue_leader(
            run,
            task.path,
            &route.target,
            because(WakeReason::DeterministicRoute),
            assignment(route),
        );
    } else {
        arrive(run, task.path, Some(&task.node), &route.target, assignment(route));
    }
}

pub fn because(reason: WakeReason) -> Wake {
    let (candidates, details) = Default::default();
    Wake { reason, from: None, candidates, decision_plan: None, details, incident: None }
}

/// Wakes the leader of the path's own scope.
pub fn wake(run: &mut Draft<Run>, path: PathId, wake: Wake) {
    let leader = run.scope(path).leader.clone();
    queue_leader(run, path, &leader, wake, None);
}

pub fn queue(run: &mut Draft<Run>, agent: &Name, task: Task) {
    to_agent(run, agent, AgentEvent::Queued(task));
}

pub fn queue_leader(
    run: &mut Draft<Run>,
    path: PathId,
    leader: &Name,
    wake: Wake,
    assignment: Option<Text>,
) {
    let role = match () {
        () if path != PathId::ROOT || !leader.is_main() || wake.incident.is_some() => Role::Manage,
        () if wake.reason.is_aside() => Role::Aside,
        () => Role::Usual,
    };
    let snapshot = Some(rights::of_leader(run, path, &wake));
    run.emit(Event::Routed { path, from: wake.from.clone(), to: leader.clone() });
    let task = Task::new(run.seq + 1, path, leader.clone());
    queue(run, leader, Task { role, assignment, wake: Some(Box::new(wake)), snapshot, ..task });
}

fn open_choice(scope: &Scope, id: &Name, reason: WakeReason) -> Wake {
    let node = &scope.nodes[id];
    let (candidates, decision_plan) =
        (node.targets().cloned().collect(), node.decision_plan.clone());
    Wake { from: Some(id.clone()), candidates, decision_plan, ..because(reason) }
}

/// The Worker to which an automatic termination Agent sends back what it does not complete.
fn automatic_way_back<'a>(workflow: &Workflow, scope: &'a Scope, id: &Name) -> Option<&'a Name> {
    let node = &scope.nodes[id];
    let is_automatic = workflow.termination.automatic && workflow.termination.agent == *id;
    let applies = is_automatic && node.agent().is_some() && node.edges.len() == 2;
    node.targets().find(|target| applies && !target.is_main() && !target.is_finish())
}

pub fn assignment(route: &RouteToAgent) -> Option<Text> {
    let mut parts: Vec<_> = route.assignment.iter().cloned().collect();
    parts.extend(route.context.iter().map(|context| format!("Context: {context}")));
    if !route.success_criteria.is_empty() {
        parts.push(format!("Success criteria:\n- {}", route.success_criteria.join("\n- ")));
    }
    (!parts.is_empty()).then(|| parts.join("\n\n").into())
}
