//! The decisions of Agents, for tests that call the scheduler directly.

use sar_actors::project::{Action, Decision};
use sar_protocols::api::{
    Snapshot,
    control::{CompleteProject, RequestUser, RouteToAgent},
    groups::{GroupDecision, Remedy},
};
use serde_json::{Value, json};

pub fn route_to(target: &str) -> Action {
    let (assignment, rationale) = (Some("Go.".into()), Some("Because.".into()));
    Action::Decide(Decision::Route(RouteToAgent {
        target: target.into(),
        assignment,
        rationale,
        ..RouteToAgent::default()
    }))
}

pub fn complete() -> Action {
    Action::Decide(Decision::Complete(CompleteProject { rationale: "Done.".into() }))
}

pub fn ask() -> Action {
    Action::Decide(Decision::Ask(RequestUser {
        message: "Which?".into(),
        ..RequestUser::default()
    }))
}

pub fn plan(tasks: &[(&str, &str)]) -> Action {
    let tasks = tasks.iter().map(|(node, text)| json!({"taskId": node, "assignment": text}));
    decision(Decision::Plan, json!({"tasks": Vec::from_iter(tasks)}))
}

pub fn conclude() -> Action {
    decision(Decision::Conclude, json!({"output": "All done."}))
}

pub fn remedy(operation: Remedy) -> Action {
    decision(Decision::Coordinate, json!({"operation": operation, "rationale": "Try so."}))
}

pub fn decision<T: serde::de::DeserializeOwned>(kind: fn(T) -> Decision, fields: Value) -> Action {
    Action::Decide(kind(serde_json::from_value(fields).unwrap()))
}

/// What a turn's Inbox asks for. `pick` chooses one of so many.
pub fn expected(snapshot: &Snapshot, pick: impl FnOnce(usize) -> usize) -> Option<Action> {
    Some(match snapshot.group_decision {
        Some(GroupDecision::Plan) => plan(&[]),
        Some(GroupDecision::Integrate) => decision(Decision::Integrate, json!({})),
        Some(GroupDecision::Complete) => conclude(),
        Some(GroupDecision::Coordinate) => {
            remedy([Remedy::Retry, Remedy::Escalate, Remedy::Skip][pick(3)])
        }
        None => {
            let candidates = &snapshot.route_candidates;
            route_to(candidates.get(pick(candidates.len().max(1)))?)
        }
    })
}
