use sar_actors::{
    project::Command,
    session::{Ending, FailureKind},
};
use sar_protocols::{TurnId, api::Status};

use crate::simulation::{Simulation, graph, route_to};

fn worker_then_main() -> Simulation {
    Simulation::of(graph(&["a => main"], "main"))
}

#[test]
fn a_workers_fifth_failure_wakes_main_with_all_five() {
    let mut run = worker_then_main();
    for expected in [2.0, 4.0, 8.0, 16.0] {
        let wait = run.fail(FailureKind::Failed);
        assert!((0.85..=1.15).contains(&(wait / expected)), "{wait} for {expected}");
    }
    run.fail(FailureKind::Failed);

    assert_eq!((&*run.turns(), run.wake().details.len()), ("a a a a a main:exception", 5));
}

#[test]
fn a_providers_failures_use_no_attempt_but_do_not_go_on_for_ever() {
    let mut run = worker_then_main();
    let waits: Vec<_> =
        std::iter::from_fn(|| run.run.need().is_none().then(|| run.fail(FailureKind::Transient)))
            .collect();

    assert!(
        waits[0] <= 1.15
            && waits.iter().all(|wait| *wait <= 69.0)
            && waits.iter().sum::<f64>() > 1500.0,
        "{waits:?}"
    );
    assert_eq!(run.phase(), "harness-recovery-required");
    assert_eq!(run.command(Command::Resume).phase(), "a:running");
}

#[test]
fn main_needs_the_user_after_two_failures_or_two_turns_without_a_decision() {
    let mut run = worker_then_main();
    run.finish().fail(FailureKind::Failed);
    run.fail(FailureKind::Failed);
    assert_eq!((run.run.status(), &*run.phase()), (Status::Interrupted, "main-recovery-required"));

    assert_eq!(run.command(Command::Resume).finish().phase(), "main:running");
    assert_eq!(run.finish().phase(), "main-decision-required");
    assert_eq!(run.command(Command::Resume).finish_with(route_to("a")).phase(), "a:running");
}

#[test]
fn a_cut_off_turn_loses_its_decision_and_is_told_so_at_once() {
    let mut run = worker_then_main();
    run.finish().stage(route_to("a")).unwrap();

    assert_eq!(run.fail(FailureKind::CutOff), 0.0);
    assert!(run.run.agents["main"].progress.notice.as_ref().unwrap().contains("was cut off"));
    assert_eq!(run.finish().phase(), "main:running");
}

#[test]
fn a_second_report_and_a_late_call_change_nothing() {
    let mut run = worker_then_main();
    let fence = run.run.lease.fence_of(TurnId(1));
    let before = run.finish().run.clone();

    run.command(Command::EndTurn {
        turn: TurnId(1),
        report: Ending::stopped().into(),
        findings: Default::default(),
    });
    let late = run.step(Some(Command::Stage {
        turn: TurnId(1),
        fence,
        action: route_to("a"),
        altered: Vec::new(),
    }));
    assert_eq!((late.unwrap_err().code, run.run), (sar_protocols::Code::Fenced, before));
}
