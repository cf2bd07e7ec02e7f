use std::time::Duration;

use sar_actors::{
    experiment::{Entry, ExperimentEvent, ExperimentId, backend::Outcome, rules::Wish},
    project::{Command, Decision},
    session::FailureKind,
};
use sar_protocols::api::{SendMode, experiments::Experiment};
use serde_json::{Value, json};

use crate::simulation::{Simulation, complete, decision, graph, route_to};

/// `a` has submitted two, and deferred with these arguments.
fn waiting(defer: Value) -> Simulation {
    let mut run = Simulation::of(graph(&["a => b", "b => main"], "main"));
    for request_id in ["one", "two"] {
        let (turn, task) = run.working();
        let (agent, task, fence) = ("a".into(), task.id, run.run.lease.fence_of(turn));
        let view = Experiment {
            request_id: request_id.into(),
            agent,
            task,
            required_for_task: true,
            ..Default::default()
        };
        run.command(Command::Experiment {
            turn,
            fence,
            wish: Wish::Submit(Box::new(Entry { view, ..Entry::default() })),
        });
    }
    run.finish_with(decision(Decision::Defer, defer));
    run
}

fn end(run: &mut Simulation, id: u64) -> String {
    let ended = ExperimentEvent::Ended {
        outcome: Outcome::exited(0),
        metrics: Default::default(),
        log_tail: "".into(),
        span: None,
    };
    run.command(Command::Monitored(ExperimentId(id), ended)).running()
}

fn news(run: &Simulation) -> Vec<&str> {
    run.run.experiments.news_for(&"a".into()).map(|it| &*it.request_id).collect()
}

#[test]
fn the_agent_wakes_when_the_last_has_ended_and_hears_again_if_that_turn_fails() {
    let mut run = waiting(json!({"experiment_ids": ["exp-1", "exp-2"]}));
    assert!(run.run.claims(run.now + Duration::from_hours(999)).is_empty());
    assert_eq!([end(&mut run, 2), end(&mut run, 2), end(&mut run, 1)], ["", "", "a"]);

    run.fail(FailureKind::Failed);
    assert_eq!(news(&run), ["one", "two"]);
    assert!(run.stage(decision(Decision::Defer, json!({"experiment_ids": ["exp-1"]}))).is_err());
    assert_eq!((run.finish().running(), run.run.experiments.live.len()), ("b".into(), 0));
}

#[test]
fn a_check_in_comes_when_asked_for_and_settles_nothing() {
    let mut run =
        waiting(json!({"experiment_ids": ["exp-1", "exp-2"], "check_interval_minutes": 5}));
    end(&mut run, 1);
    run.now = run.now + Duration::from_mins(5);
    run.step(None).unwrap();
    assert_eq!(run.running(), "a");

    assert_eq!(run.finish().running(), "");
    assert_eq!(news(&run), ["two"]);
    assert_eq!(end(&mut run, 2), "a");
}

#[test]
fn main_can_wake_the_waiting_worker_or_end_its_task_and_the_jobs_go_on() {
    let mut run = waiting(json!({"experiment_ids": ["exp-1"]}));
    assert_eq!(run.send(SendMode::Wait).finish_with(route_to("a")).running(), "a");
    assert_eq!(run.run.agents["a"].progress.notice.as_deref(), Some("Main says: Go."));

    assert_eq!(run.finish().send(SendMode::Wait).finish_with(route_to("b")).running(), "b");
    assert_eq!((news(&run), run.run.experiments.is_cancelling()), (vec!["one", "two"], false));
    assert!(
        run.finish().stage(complete()).unwrap_err().message.contains("exp-1 of a has not ended")
    );
}
