//! Each slice's rules hold without a Project.

use std::time::Duration;

use sar_actors::{
    agent::{AgentEvent, AgentState, Task, TaskOutcome},
    lease::Lease,
    project::PathId,
    session::{Failure, FailureKind, Sessions},
};
use sar_protocols::{Name, TaskId, Timestamp, TurnId};

#[test]
fn a_lease_has_one_holder_and_fences_out_the_last() {
    let mut lease = Lease::default();
    lease.apply(&lease.grant(TurnId(1)).unwrap());
    let first = lease.fence();
    assert_eq!((lease.grant(TurnId(2)), lease.release(TurnId(2))), (None, None));

    lease.apply(&lease.release(TurnId(1)).unwrap());
    lease.apply(&lease.grant(TurnId(2)).unwrap());
    assert!(lease.fence() > first && lease.check(TurnId(2), lease.fence()).is_ok());
    assert!(lease.check(TurnId(1), first).is_err() && lease.check(TurnId(2), first).is_err());
}

#[test]
fn a_session_serves_one_task_unless_it_is_persistent() {
    for is_persistent in [false, true] {
        let (mut sessions, agent) = (Sessions::default(), Name::from("a"));
        sessions
            .apply(&agent, &sessions.open(&agent, TaskId(5), TurnId(1), is_persistent).unwrap());

        assert_eq!(sessions.open(&agent, TaskId(5), TurnId(2), is_persistent), None);
        assert_eq!(
            sessions.open(&agent, TaskId(9), TurnId(3), is_persistent).is_none(),
            is_persistent
        );
    }
}

#[test]
fn an_agent_takes_its_tasks_in_order_and_one_at_a_time() {
    let (mut agent, now) = (AgentState::default(), Timestamp(0));
    for id in [TaskId(1), TaskId(2)] {
        agent.apply(
            &AgentEvent::Queued(Task {
                id,
                path: PathId::ROOT,
                node: "a".into(),
                assignment: None,
                wake: None,
                snapshot: None,
            }),
            now,
        );
    }
    agent.start(TurnId(1)).for_each(|event| agent.apply(&event, now));
    assert_eq!((agent.working().unwrap().1.id, agent.is_ready(now)), (TaskId(1), false));
    assert_eq!(
        agent.retry_at(&Failure::new(FailureKind::Fatal, ""), Duration::from_secs(2), now),
        None
    );

    agent.apply(&AgentEvent::TaskEnded { task: TaskId(1), outcome: TaskOutcome::Completed }, now);
    assert_eq!((agent.task().unwrap().id, agent.is_ready(now)), (TaskId(2), true));
}
