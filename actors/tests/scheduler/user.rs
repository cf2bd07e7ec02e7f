use sar_actors::{project::Command, session::Ending};
use sar_protocols::api::{SendMode, Status};

use crate::simulation::{Simulation, ask, complete, graph, looping, route_to};

fn chain() -> Simulation {
    Simulation::of(graph(&["a => b", "b => finish"], "b"))
}

fn cancel() -> Command {
    Command::Cancel { actor: Default::default(), reason: Default::default(), keep_jobs: false }
}

#[test]
fn a_message_takes_the_next_turn_and_is_pending_until_main_commits() {
    let mut run =
        Simulation::of(looping(graph(&["a => b", "b => a"], "main"), "b", "a", 5, "main"));
    run.finish().send(SendMode::Wait).finish();
    assert_eq!((run.run.messages.len(), run.counters()), (1, (1, 1, 1)));

    run.finish_with(route_to("b"));
    assert_eq!((run.run.messages.len(), &*run.turns()), (0, "a b main:user b"));
}

#[test]
fn a_message_that_main_has_not_seen_defers_completion() {
    let mut run = chain();
    run.finish().finish().send(SendMode::Wait).finish_with(complete());
    assert_eq!(run.run.status(), Status::Running);

    run.finish_with(complete());
    assert_eq!(
        (&*run.turns(), run.run.status()),
        ("a b main:termination main:user", Status::Completed)
    );
}

#[test]
fn an_interrupt_stops_the_turn_and_tells_main_what_was_going_on() {
    let mut run = chain();
    assert_eq!(run.send(SendMode::Interrupt).run.status(), Status::Interrupting);
    run.end(Ending::Stopped { last_trace: "make all".into() });

    assert_eq!(run.turns(), "a main:user");
    assert!(run.wake().details.join(" ").contains("make all"));
    assert!(!run.snapshot().can_complete);
}

#[test]
fn a_pause_waits_for_the_turn_and_can_be_withdrawn() {
    let mut run = chain();
    assert_eq!(run.command(Command::Pause { now: false }).run.status(), Status::Pausing);
    assert_eq!(run.command(Command::Resume).run.status(), Status::Running);
    assert_eq!(run.command(Command::Pause { now: false }).finish().run.status(), Status::Paused);

    assert_eq!(run.send(SendMode::Wait).run.status(), Status::Paused);
    assert_eq!(run.command(Command::Resume).turns(), "a main:user");
}

#[test]
fn a_turn_that_finishes_as_it_is_stopped_is_not_run_again() {
    let mut run = chain();
    run.command(Command::Pause { now: true }).finish().command(Command::Resume);

    assert_eq!(run.turns(), "a b");
}

#[test]
fn an_answer_restores_the_decision_that_was_pending() {
    let mut run = chain();
    run.finish().finish().finish_with(ask());
    assert_eq!(run.phase(), "user-intervention-required");
    assert!(run.step(Some(Command::Resume)).unwrap_err().hint.starts_with("sarctl answer"));

    assert!(run.command(Command::Answer { message: "That one.".into() }).snapshot().can_complete);
    assert_eq!(run.run.messages[0].in_reply_to.as_deref(), Some("Which?"));
}

#[test]
fn a_message_reopens_a_completed_run() {
    let mut run = chain();
    run.finish().finish().finish_with(complete());
    assert!(run.step(Some(Command::Resume)).is_err());

    assert_eq!(run.send(SendMode::Wait).run.full_status(Default::default()).cycle, 2);
    assert_eq!((&*run.phase(), run.snapshot().can_complete), ("main:running", false));
}

#[test]
fn cancelling_drops_the_turns_result_and_is_final() {
    let mut run = chain();
    run.command(cancel()).command(Command::Settle);
    assert_eq!(run.run.status(), Status::Cancelling);

    run.finish().command(Command::Settle);
    assert_eq!(
        (run.run.status(), run.run.history.len(), &*run.turns()),
        (Status::Cancelled, 0, "a")
    );
    assert!(
        run.step(Some(Command::Send { message: "Hello?".into(), mode: SendMode::Wait })).is_err()
    );
}

#[test]
fn at_most_a_hundred_messages_wait() {
    let mut run = chain();
    let accepted = (0..101).filter(|_| {
        run.step(Some(Command::Send { message: "More.".into(), mode: SendMode::Wait })).is_ok()
    });

    assert_eq!(accepted.count(), 100);
}
