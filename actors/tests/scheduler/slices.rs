//! Each slice's rules hold without a Project.

use std::time::Duration;

use sar_actors::{
    agent::{AgentEvent, AgentState, Task, TaskOutcome},
    lease::{Lease, Share},
    project::PathId,
    session::{Failure, FailureKind, Sessions},
};
use sar_protocols::{Name, TaskId, Timestamp, TurnId};

#[test]
fn a_lease_fences_out_its_last_holder_and_is_shared_only_within_a_group() {
    let mut lease = Lease::default();
    lease.apply(&lease.grant(TurnId(1), Share::Whole).unwrap());
    let first = lease.fence_of(TurnId(1));
    assert_eq!((lease.grant(TurnId(2), Share::Joint), lease.release(TurnId(2))), (None, None));

    lease.apply(&lease.release(TurnId(1)).unwrap());
    [2, 3]
        .into_iter()
        .for_each(|turn| lease.apply(&lease.grant(TurnId(turn), Share::Joint).unwrap()));
    let second = lease.fence_of(TurnId(2));
    assert!(second > first && lease.check(TurnId(2), second).is_ok());
    assert!(lease.check(TurnId(1), first).is_err() && lease.check(TurnId(3), second).is_err());
    assert_eq!(lease.grant(TurnId(4), Share::Whole), None);

    let (mut lease, checkout) = (Lease::default(), |agent: &str| Share::Checkout(agent.into()));
    lease.apply(&lease.grant(TurnId(1), checkout("a")).unwrap());
    assert!(
        lease.grant(TurnId(2), checkout("a")).is_none()
            && lease.grant(TurnId(2), checkout("b")).is_some()
    );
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
        agent.apply(&AgentEvent::Queued(Task::new(id.0, PathId::ROOT, "a".into())), now);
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
