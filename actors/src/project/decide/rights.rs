//! What the Agent at a node may decide.

use sar_protocols::{
    Name,
    api::{ControlMode, Snapshot, Wake, WakeReason, groups::GroupDecision},
    workflow::{DecisionBy, Node, Scope, Workflow},
};

use crate::project::{PathId, Run};

/// It is the same in all of a Worker's turns at this node.
pub fn of_worker(workflow: &Workflow, scope: &Scope, id: &Name) -> Option<Snapshot> {
    let node = scope.nodes.get(id)?;
    let can_complete = workflow.termination.automatic && workflow.termination.agent == *id;
    let can_route = picks_its_own_edge(workflow, scope, node);
    (can_complete || can_route).then(|| Snapshot {
        route_candidates: node.targets().filter(|_| can_route).cloned().collect(),
        can_complete,
        ..Snapshot::empty(ControlMode::Worker)
    })
}

pub fn of_leader(run: &Run, path: PathId, wake: &Wake) -> Snapshot {
    let (workflow, is_root) = (&run.spec.workflow, path == PathId::ROOT);
    let can_request_user = is_root && workflow.allow_user_intervention;
    let managing = |decision| Snapshot {
        group_decision: Some(decision),
        can_request_user,
        ..Snapshot::empty(ControlMode::Leader)
    };
    match wake.reason {
        WakeReason::GroupPlan => managing(GroupDecision::Plan),
        WakeReason::GroupIntegration => managing(GroupDecision::Integrate),
        WakeReason::GroupCompletion => managing(GroupDecision::Complete),
        WakeReason::TaskFailed => managing(GroupDecision::Coordinate),
        WakeReason::WeakBranch | WakeReason::RouteMissing
            if wake.candidates.len() > 1 || !is_root =>
        {
            Snapshot {
                route_candidates: wake.candidates.clone(),
                ..Snapshot::empty(ControlMode::WeakBranch)
            }
        }
        reason => {
            let route_candidates: Vec<_> = workflow.root.workers().cloned().collect();
            let ends_the_run = workflow.termination.agent.is_main()
                && !reason.is_aside()
                && (run.a_worker_has_finished || route_candidates.is_empty());
            Snapshot {
                can_complete: ends_the_run || wake.candidates.iter().any(Name::is_finish),
                can_request_user,
                route_candidates,
                ..Snapshot::empty(ControlMode::Autonomous)
            }
        }
    }
}

/// At the root, waking Main and ending the run are not a Worker's to choose.
pub fn picks_its_own_edge(workflow: &Workflow, scope: &Scope, node: &Node) -> bool {
    scope.leaves_a_choice(node)
        && !(scope.is_root() && node.targets().any(|next| next.is_main() || next.is_finish()))
        && node.agent().is_some_and(|agent| workflow.agents[agent].decision_by == DecisionBy::Agent)
}
