//! A Leader's tools. Each is the turn's one decision.

use sar_protocols::{
    Fault,
    api::{
        control::Accepted,
        groups::{
            AssignGroupTasks, CompleteGroup, CoordinateAgentReceipt, CoordinateGroupTask,
            RequestGroupIntegration, StateRequest,
        },
    },
};
use sar_runtime::funnel::Call;

use super::control::decide;
use crate::{Tree, project::Decision};

type Decided = Result<Accepted, Fault>;

pub async fn assign(tree: Tree, call: Call, plan: AssignGroupTasks) -> Decided {
    decide(tree, call, Decision::Plan(plan)).await
}

pub async fn integrate(tree: Tree, call: Call, request: RequestGroupIntegration) -> Decided {
    decide(tree, call, Decision::Integrate(request)).await
}

pub async fn complete(tree: Tree, call: Call, conclusion: CompleteGroup) -> Decided {
    decide(tree, call, Decision::Conclude(conclusion)).await
}

pub async fn coordinate(tree: Tree, call: Call, remedy: CoordinateGroupTask) -> Decided {
    decide(tree, call, Decision::Coordinate(remedy)).await
}

pub async fn coordinate_receipt(tree: Tree, call: Call, input: CoordinateAgentReceipt) -> Decided {
    let CoordinateAgentReceipt { incident_id: arrival_request_id, operation, rationale } = input;
    coordinate(
        tree,
        call,
        CoordinateGroupTask { arrival_request_id, operation, rationale, ..Default::default() },
    )
    .await
}

pub async fn refer(tree: Tree, call: Call, request: StateRequest) -> Decided {
    decide(tree, call, Decision::Refer(request)).await
}
