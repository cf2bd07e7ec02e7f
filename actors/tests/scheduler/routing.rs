use sar_protocols::{
    Code, Name,
    api::{ControlMode, Status},
};
use serde_json::json;

use crate::simulation::{Simulation, ask, complete, graph, looping, route_to};

#[test]
fn a_loop_entered_in_mid_round_makes_one_uncounted_pass() {
    let mut run = Simulation::of(looping(
        graph(&["run => judge", "judge => tune", "tune => run"], "main"),
        "judge",
        "tune",
        2,
        "main",
    ));
    assert_eq!(run.finish().counters(), (0, 0, 0));
    assert_eq!(run.finish().counters(), (1, 1, 1));
    assert_eq!(run.finish().finish().finish().counters(), (1, 2, 2));
    assert_eq!(run.finish().finish().finish().counters(), (1, 2, 2));
    assert_eq!(run.finish_with(route_to("tune")).counters(), (2, 1, 3));

    assert_eq!(run.turns(), "run judge tune run judge tune run judge main:loop-limit tune");
}

#[test]
fn a_loops_end_gives_no_right_to_complete() {
    let mut run = Simulation::of(looping(
        graph(&["a => b", "b => a", "judge => finish"], "judge"),
        "b",
        "a",
        1,
        "main",
    ));
    run.finish().finish();
    assert_eq!(run.stage(complete()).unwrap_err().code, Code::PermissionDenied);

    run.finish_with(route_to("judge")).finish().finish_with(complete());
    assert_eq!(
        (&*run.turns(), run.run.status()),
        ("a b main:loop-limit judge main:termination", Status::Completed)
    );
}

#[test]
fn at_a_weak_branch_main_may_only_pick_and_finish_earns_another_turn() {
    let mut run = Simulation::of(graph(&["a -> b finish main", "b -> a", "c -> a"], "a"));
    let snapshot = run.finish().snapshot();
    assert_eq!(
        (snapshot.control_mode, snapshot.can_complete, snapshot.can_request_user),
        (ControlMode::WeakBranch, false, false)
    );
    assert_eq!(snapshot.route_candidates, ["b", "finish", "main"].map(Name::from));
    assert!(
        [route_to("c"), complete(), ask()].into_iter().all(|action| run.stage(action).is_err())
    );

    assert!(!run.finish_with(route_to("main")).snapshot().can_complete);
    run.finish_with(route_to("b"))
        .finish()
        .finish()
        .finish_with(route_to("finish"))
        .finish_with(complete());
    assert_eq!(
        run.turns(),
        "a main:weak-branch main:deterministic-route b a main:weak-branch main:termination"
    );
}

#[test]
fn an_automatic_termination_agent_completes_or_sends_work_back_without_main() {
    let mut document = graph(&["work => judge", "judge -> work finish"], "judge");
    document["orchestration"]["termination"]["automatic"] = json!(true);
    let mut run = Simulation::of(document);
    assert!(run.stage(complete()).is_err());

    run.finish().finish().finish().finish_with(complete());
    assert_eq!((&*run.turns(), run.run.status()), ("work judge work judge", Status::Completed));
}

#[test]
fn a_worker_that_picks_its_own_edge_gets_one_reminder_and_then_main_picks() {
    let mut document = graph(&["a -> b c", "b => a", "c => main"], "main");
    document["agents"] = json!({"a": {"decisionBy": "agent"}});
    let mut run = Simulation::of(document);

    run.finish_with(route_to("b")).finish().finish().finish();
    assert_eq!(
        &*run.run.paths.values().next().unwrap().handoff.as_ref().unwrap().1,
        "Did it.\n\nDid it."
    );
    assert_eq!(run.snapshot().route_candidates, ["b", "c"].map(Name::from));
    assert_eq!(run.finish_with(route_to("c")).turns(), "a b a a main:route-missing c");
}

#[test]
fn main_ends_the_run_only_after_a_worker_has_finished_unless_it_is_alone() {
    let mut document = graph(&["a => main"], "main");
    document["orchestration"]["input"]["target"] = json!("main");
    let mut run = Simulation::of(document);

    assert!(!run.snapshot().can_complete);
    assert!(run.finish_with(route_to("a")).finish().snapshot().can_complete);
    assert!(Simulation::of(graph(&[], "main")).snapshot().can_complete);
}

#[test]
fn a_turn_has_one_decision_which_may_be_repeated() {
    let mut run = Simulation::of(graph(&["a => main", "b => main"], "main"));
    run.finish().stage(route_to("a")).unwrap();

    assert_eq!(run.stage(route_to("a")), Ok(()));
    assert_eq!(run.stage(route_to("b")).unwrap_err().code, Code::Conflict);
    assert_eq!(run.finish().turns(), "a main:deterministic-route a");
}
