//! Where a token goes next, and what the Agent there may decide.

use sar_protocols::{
    Name, TaskId,
    api::{ControlMode, Snapshot, Text, Wake, WakeReason, control::RouteToAgent},
    workflow::{DecisionBy, EdgeKind, Node, Scope, Workflow},
};
use sar_runtime::Draft;

use super::{loops, to_agent};
use crate::{
    agent::{AgentEvent, Task},
    project::{Event, PathId, Run},
};

pub fn enter(run: &mut Draft<Run>, path: PathId, node: &Name) {
    if *node == run.scope(path).leader {
        wake(run, path, because(WakeReason::Initial));
    } else {
        to_worker(run, path, None, node, None);
    }
}

/// Follows the graph from a Worker that has finished. The first rule that applies wins.
pub fn onward(run: &mut Draft<Run>, task: &Task, chosen: Option<&RouteToAgent>) {
    let spec = run.spec.clone();
    let (path, id) = (task.path, &task.node);
    let scope = spec.workflow.scope(run.paths[&path].group.as_ref());
    let node = &scope.nodes[id];
    let is_last = spec.workflow.termination.agent == *id;
    let open_choice = |reason| Wake {
        from: Some(id.clone()),
        candidates: node.targets().cloned().collect(),
        decision_plan: node.decision_plan.clone(),
        ..because(reason)
    };
    let from_here = |reason| Wake { from: Some(id.clone()), ..because(reason) };

    if let Some(cycle) = scope.loops.iter().find(|cycle| cycle.from == *id) {
        match if loops::exhaust(run, path, cycle) { &cycle.exit_to } else { &cycle.to } {
            next if *next == scope.leader => wake(run, path, from_here(WakeReason::LoopLimit)),
            next => to_worker(run, path, Some(id), next, None),
        }
    } else if let Some(next) = automatic_way_back(&spec.workflow, scope, id) {
        to_worker(run, path, Some(id), next, None);
    } else if picks_its_own_edge(&spec.workflow, scope, node) {
        match chosen {
            Some(route) => to_worker(run, path, Some(id), &route.target, assignment(route)),
            None => wake(run, path, open_choice(WakeReason::RouteMissing)),
        }
    } else if node.edges.len() > 1 {
        wake(run, path, open_choice(WakeReason::WeakBranch));
    } else if is_last {
        wake(run, path, open_choice(WakeReason::Termination));
    } else {
        match node.targets().find(|next| **next != scope.leader) {
            Some(next) => to_worker(run, path, Some(id), next, None),
            None => wake(run, path, from_here(WakeReason::DeterministicRoute)),
        }
    }
}

/// Carries out the leader's `route_to_agent`.
pub fn direct(run: &mut Draft<Run>, task: &Task, woken: &Wake, route: &RouteToAgent) {
    let leader = &task.node;
    if route.target.is_finish() {
        // Picking `finish` completes nothing: it earns a turn that may.
        wake(
            run,
            task.path,
            Wake { reason: WakeReason::Termination, details: Vec::new(), ..woken.clone() },
        );
    } else if route.target == *leader {
        queue_leader(run, task.path, because(WakeReason::DeterministicRoute), assignment(route));
    } else {
        to_worker(run, task.path, Some(leader), &route.target, assignment(route));
    }
}

pub fn because(reason: WakeReason) -> Wake {
    Wake { reason, from: None, candidates: Vec::new(), decision_plan: None, details: Vec::new() }
}

pub fn wake(run: &mut Draft<Run>, path: PathId, wake: Wake) {
    queue_leader(run, path, wake, None);
}

/// What a Worker at this node may decide, which is the same in all its turns.
pub fn standing_snapshot(workflow: &Workflow, scope: &Scope, id: &Name) -> Option<Snapshot> {
    let node = scope.nodes.get(id)?;
    let can_complete = workflow.termination.automatic && workflow.termination.agent == *id;
    let can_route = picks_its_own_edge(workflow, scope, node);
    (can_complete || can_route).then(|| Snapshot {
        route_candidates: node.targets().filter(|_| can_route).cloned().collect(),
        can_complete,
        ..Snapshot::empty(ControlMode::Worker)
    })
}

fn leader_snapshot(run: &Run, scope: &Scope, wake: &Wake) -> Snapshot {
    let is_branch = matches!(wake.reason, WakeReason::WeakBranch | WakeReason::RouteMissing);
    if is_branch && wake.candidates.len() > 1 {
        return Snapshot {
            route_candidates: wake.candidates.clone(),
            ..Snapshot::empty(ControlMode::WeakBranch)
        };
    }
    let workflow = &run.spec.workflow;
    let route_candidates: Vec<_> = scope.workers().cloned().collect();
    let ends_the_run = workflow.termination.agent.is_main()
        && (run.a_worker_has_finished || route_candidates.is_empty());
    Snapshot {
        can_complete: ends_the_run || wake.candidates.iter().any(Name::is_finish),
        can_request_user: workflow.allow_user_intervention,
        route_candidates,
        ..Snapshot::empty(ControlMode::Autonomous)
    }
}

fn queue_leader(run: &mut Draft<Run>, path: PathId, wake: Wake, assignment: Option<Text>) {
    let scope = run.scope(path);
    let (leader, snapshot) = (scope.leader.clone(), Some(leader_snapshot(run, scope, &wake)));
    run.emit(Event::Routed { path, from: wake.from.clone(), to: leader.clone() });
    let task = Task {
        id: TaskId(run.seq + 1),
        path,
        node: leader.clone(),
        assignment,
        wake: Some(Box::new(wake)),
        snapshot,
    };
    to_agent(run, &leader, AgentEvent::Queued(task));
}

fn to_worker(
    run: &mut Draft<Run>,
    path: PathId,
    from: Option<&Name>,
    node: &Name,
    assignment: Option<Text>,
) {
    loops::count_arrival(run, path, from, node);
    run.emit(Event::Routed { path, from: from.cloned(), to: node.clone() });
    let scope = run.scope(path);
    let agent = scope.nodes[node]
        .agent()
        .expect("a run with groups or Gates is refused at its start")
        .clone();
    let snapshot = standing_snapshot(&run.spec.workflow, scope, node);
    let task = Task {
        id: TaskId(run.seq + 1),
        path,
        node: node.clone(),
        assignment,
        wake: None,
        snapshot,
    };
    to_agent(run, &agent, AgentEvent::Queued(task));
}

/// The Worker to which an automatic termination Agent sends back what it does not complete.
fn automatic_way_back<'a>(workflow: &Workflow, scope: &'a Scope, id: &Name) -> Option<&'a Name> {
    let is_automatic = workflow.termination.automatic && workflow.termination.agent == *id;
    let node = &scope.nodes[id];
    node.targets().find(|target| is_automatic && node.edges.len() == 2 && is_worker(scope, target))
}

fn picks_its_own_edge(workflow: &Workflow, scope: &Scope, node: &Node) -> bool {
    node.edges.len() > 1
        && node
            .edges
            .iter()
            .all(|edge| edge.kind == EdgeKind::Weak && is_worker(scope, &edge.target))
        && node.agent().is_some_and(|agent| workflow.agents[agent].decision_by == DecisionBy::Agent)
}

fn is_worker(scope: &Scope, target: &Name) -> bool {
    *target != scope.leader && !target.is_finish()
}

fn assignment(route: &RouteToAgent) -> Option<Text> {
    let mut parts: Vec<_> = route.assignment.iter().cloned().collect();
    parts.extend(route.context.iter().map(|context| format!("Context: {context}")));
    if !route.success_criteria.is_empty() {
        parts.push(format!("Success criteria:\n- {}", route.success_criteria.join("\n- ")));
    }
    (!parts.is_empty()).then(|| parts.join("\n\n").into())
}
