use sar_actors::{
    project::{Action, Decision},
    session::FailureKind,
};
use sar_protocols::{
    Code,
    api::{SendMode, WakeReason, groups::Remedy},
};
use sar_testkit::graphs::{Group, graph, grouped};
use serde_json::{Value, json};

use crate::simulation::{Simulation, complete, conclude, plan, remedy, route_to};

fn one_group(entry: &str, edges: &[&str]) -> Value {
    grouped(&["team => main"], "main", &[Group { id: "team", leader: "lead", entry, edges }])
}

fn nested() -> Value {
    grouped(
        &["outer => main"],
        "main",
        &[
            Group {
                id: "outer",
                leader: "chief",
                entry: "a sub",
                edges: &["a => finish", "sub@inner => c", "c => finish"],
            },
            Group { id: "inner", leader: "lead", entry: "b", edges: &["b => finish"] },
        ],
    )
}

fn planned(document: Value) -> Simulation {
    let mut run = Simulation::of(document);
    run.finish_with(plan(&[]));
    run
}

fn exhaust(run: &mut Simulation, agent: &str) {
    while !run.run.agents[agent].progress.is_blocked {
        run.by(agent).fail(FailureKind::Failed);
    }
}

#[test]
fn members_start_together_after_the_plan_and_the_group_ends_after_its_last_path() {
    let mut run = Simulation::of(one_group("a b", &["a => finish", "b => c", "c => finish"]));
    assert_eq!(run.running(), "lead");

    run.finish_with(plan(&[("c", "Review it.")]));
    assert_eq!(run.running(), "a b");
    run.by("b").finish();
    assert_eq!(run.by("c").working().1.assignment.as_deref(), Some("Review it."));
    run.finish();
    assert_eq!(run.running(), "a");

    run.by("a").finish();
    assert_eq!(run.by("lead").wake().reason, WakeReason::GroupCompletion);
    run.finish_with(conclude()).by("main").finish_with(complete());
    assert_eq!((run.phase(), run.run.paths.len()), ("accepted".into(), 1));
}

#[test]
fn two_paths_at_one_node_run_it_twice_and_in_their_order() {
    let mut run = planned(one_group("a b", &["a => c", "b => c", "c => finish"]));
    run.by("b").finish().by("a").finish();

    for expected in ["b", "a"] {
        let path = run.by("c").working().1.path;
        assert_eq!(&*run.run.paths[&path].handoff.as_ref().unwrap().0, expected);
        run.finish();
    }
    assert_eq!(run.running(), "lead");
}

#[test]
fn each_path_counts_a_loop_for_itself() {
    let mut document = one_group("a b", &["a => x", "b => x", "x => y", "y => x", "z => finish"]);
    document["orchestration"]["scopedWorkflow"]["groups"][0]["workflow"]["loops"] =
        json!([{"id": "l", "from": "y", "to": "x", "maxIterations": 3, "exitTo": "z"}]);
    let mut run = planned(document);

    let mut turns = Vec::new();
    while run.running() != "lead" {
        turns.push(run.running().split(' ').next().unwrap().to_owned());
        run.by(turns.last().unwrap()).finish();
    }
    let count = |agent| turns.iter().filter(|it| *it == agent).count();
    assert_eq!([count("x"), count("y"), count("z")], [6, 6, 2]);
}

#[test]
fn even_a_lone_weak_edge_needs_a_choice_by_the_member_or_else_its_leader() {
    let mut document = one_group("a b", &["a -> finish", "b -> c finish", "c => finish"]);
    document["agents"] = json!({"b": {"decisionBy": "agent"}});
    let mut run = planned(document);

    run.by("b").finish_with(route_to("finish")).by("a").finish();
    assert_eq!(run.by("lead").snapshot().route_candidates, ["finish".into()]);
    assert_eq!(run.stage(route_to("c")).unwrap_err().code, Code::ValidationFailed);
    run.finish_with(route_to("finish"));
    assert_eq!(run.wake().reason, WakeReason::GroupCompletion);
}

#[test]
fn a_nested_group_is_one_node_of_its_parents_path() {
    let mut run = planned(nested());
    run.by("lead").finish_with(plan(&[])).by("b").finish().by("lead").finish_with(conclude());

    let path = run.by("c").working().1.path;
    assert_eq!(run.run.paths[&path].handoff, Some(("inner".into(), "All done.".into())));
    run.finish().by("a").finish().by("chief").finish_with(conclude());
    assert_eq!(run.running(), "main");
}

#[test]
fn a_failure_holds_up_only_its_agent_and_climbs_from_leader_to_leader_to_main() {
    let mut run = planned(nested());
    run.by("lead").finish_with(plan(&[]));
    exhaust(&mut run, "b");
    assert_eq!(run.running(), "a lead");

    assert_eq!(
        run.by("lead").stage(remedy(Remedy::Skip)).unwrap_err().code,
        Code::PermissionDenied
    );
    run.finish_with(remedy(Remedy::Escalate)).by("chief").finish_with(remedy(Remedy::Escalate));
    assert!(run.by("main").stage(remedy(Remedy::Escalate)).is_err());
    assert_eq!(&*run.wake().incident.as_ref().unwrap().agent, "b");

    let task = run.run.agents["b"].task().unwrap().id;
    run.finish_with(remedy(Remedy::Retry));
    assert_eq!(run.by("b").working().1.id, task);
    assert!(run.run.agents["b"].progress.notice.as_ref().unwrap().contains("main says: Try so."));
}

#[test]
fn after_a_skip_the_leader_picks_what_follows_and_nobody_is_told_that_it_was_done() {
    let mut run = planned(one_group("a", &["a => b", "b => finish"]));
    exhaust(&mut run, "a");
    run.by("lead").finish_with(remedy(Remedy::Escalate));
    run.by("main").finish_with(remedy(Remedy::Skip));

    assert_eq!(run.by("lead").snapshot().route_candidates, ["b".into(), "finish".into()]);
    let path = run.finish_with(route_to("b")).by("b").working().1.path;
    assert!(run.run.paths[&path].handoff.as_ref().unwrap().1.contains("is not done"));
}

#[test]
fn a_leader_that_never_decides_is_passed_over_and_main_that_never_does_needs_the_user() {
    let mut run = Simulation::of(one_group("a", &["a => finish"]));
    run.finish().finish();
    assert_eq!(&*run.by("main").wake().incident.as_ref().unwrap().agent, "lead");

    assert_eq!(run.finish().finish().phase(), "main-decision-required");
}

#[test]
fn a_leaders_call_must_fit_its_turn() {
    let mut run = Simulation::of(one_group("a", &["a => finish"]));
    let stale = |fields| Action::Decide(Decision::Plan(serde_json::from_value(fields).unwrap()));
    let refusals = [
        conclude(),
        complete(),
        plan(&[("z", "Go.")]),
        stale(json!({"coordinatorEpoch": 99})),
        stale(json!({"groupRunId": "99"})),
    ];
    assert_eq!(
        refusals.map(|action| run.stage(action).unwrap_err().code),
        [
            Code::PermissionDenied,
            Code::PermissionDenied,
            Code::ValidationFailed,
            Code::Fenced,
            Code::Fenced
        ]
    );
}

#[test]
fn a_message_reaches_main_at_the_next_safe_point_and_the_group_goes_on() {
    let mut run = planned(one_group("a b", &["a => c", "b => finish", "c => finish"]));
    run.send(SendMode::Wait).by("a").finish();
    assert_eq!(run.running(), "b");

    run.by("b").finish();
    assert_eq!(run.by("main").wake().reason, WakeReason::UserDuringGroup);
    assert!(!run.snapshot().can_complete);
    assert_eq!(run.finish().running(), "c");
}

#[test]
fn main_may_end_a_group_by_routing_elsewhere() {
    let team =
        Group { id: "team", leader: "lead", entry: "a", edges: &["a => a2", "a2@a => finish"] };
    let mut run = planned(grouped(&["team => solo", "solo => main"], "main", &[team]));
    run.send(SendMode::Wait).finish().by("main").finish_with(route_to("solo"));

    assert_eq!((run.running(), run.run.groups.len(), run.run.paths.len()), ("solo".into(), 0, 1));
    assert!(run.run.agents["a"].task().is_none());
}

#[test]
fn a_version_2_group_is_led_by_main_with_its_members_side_by_side() {
    let mut document = graph(&["pair => main"], "main");
    let orchestration = &mut document["orchestration"];
    orchestration["schemaVersion"] = json!(2);
    orchestration["agents"] = json!([{"name": "a"}, {"name": "b"}]);
    orchestration["collaborations"] = json!([
        {"id": "pair", "displayName": "Pair", "memberAgentIds": ["a", "b"], "renamePolicy": "editable"},
    ]);
    let mut run = planned(document);
    assert_eq!(run.running(), "a b");

    run.by("a").finish().by("b").finish().by("main").finish_with(conclude());
    assert_eq!(run.finish_with(complete()).phase(), "accepted");
}
