//! A Project's Agents. After each commit they are told what the state now asks of them, so a
//! start, a restart and an ordinary step are one and the same.

use std::{collections::BTreeMap, sync::Arc};

use sar_protocols::{Name, Timestamp, TurnId, api::Brief};
use sar_runtime::supervisor::{ActorId, Address, Child};

use super::{ProjectMessage, Run, inbox, state::Stage};
use crate::{
    agent::{AgentActor, AgentMessage, AgentState},
    identity::session_token,
    services::Services,
    session::{Order, Purpose, Seat, Turn},
};

pub struct Crew {
    services: Arc<Services>,
    project: Address<ProjectMessage>,
    brief: Arc<Brief>,
    members: BTreeMap<Name, Member>,
    /// Turns up to this one may already be under way somewhere.
    last_handed: TurnId,
}

#[derive(Default)]
struct Member {
    actor: Child<AgentMessage>,
    told: Option<Duty>,
    is_dismissed: bool,
}

/// An order in brief, to tell whether it has changed.
#[derive(Clone, Copy, PartialEq)]
enum Duty {
    Run { turn: TurnId, should_stop: bool, asleep_until: Option<Timestamp> },
    Rest { resident: Option<TurnId>, wake_at: Option<Timestamp> },
    Dismiss,
}

impl Crew {
    pub fn new(services: Arc<Services>, project: Address<ProjectMessage>, run: &Run) -> Self {
        let brief = Arc::new(inbox::brief(&run.spec));
        Self { services, project, brief, members: BTreeMap::new(), last_handed: run.last_turn }
    }

    /// `decided_at` is when the state was last checked for retries that are due.
    pub async fn instruct(&mut self, run: &Run, decided_at: Timestamp) {
        for (name, agent) in run.agents.iter().filter(|(name, _)| run.sessions.has_had(name)) {
            let duty = duty(run, name, agent, decided_at);
            if self.members.get(name).is_some_and(|member| member.told == Some(duty)) {
                continue;
            }
            let message = self.order(run, name, duty);
            let member = self.members.entry(name.clone()).or_default();
            if member.actor.is_unstarted() {
                let seat = Seat {
                    run: run.spec.clone(),
                    name: name.clone(),
                    data_dir: self.services.dir.clone(),
                    purpose: Purpose::Turns,
                };
                let arguments = (self.services.clone(), self.project.clone(), Arc::new(seat));
                member
                    .actor
                    .start::<AgentActor, _>(
                        &self.project,
                        arguments,
                        ProjectMessage::RestartAgent(name.clone()),
                    )
                    .await;
            }
            if let Some(actor) = member.actor.address() {
                actor.tell(message);
                (member.told, member.is_dismissed) = (Some(duty), false);
            }
        }
        self.last_handed = run.last_turn;
    }

    pub fn agent_exited(&mut self, actor: ActorId, cause: String) {
        if let Some((name, member)) =
            self.members.iter_mut().find(|(_, member)| member.actor.is(actor))
        {
            member.told = None;
            member.actor.failed(cause, &self.project, ProjectMessage::RestartAgent(name.clone()));
        }
    }

    pub fn end_backoff(&mut self, name: Name) {
        self.member(name).actor.end_backoff();
    }

    /// Has the Agent told its duty again, as when its timer fired before the wall clock agreed.
    pub fn remind(&mut self, name: Name) {
        self.member(name).told.take_if(|told| matches!(told, Duty::Rest { .. }));
    }

    pub fn give_up(&mut self, name: Name, cause: String) {
        let member = self.member(name);
        member.actor.give_up(cause);
        member.told = None;
    }

    pub fn forgive(&mut self) {
        self.members.values_mut().for_each(|member| member.actor.forgive());
    }

    pub fn failure(&self) -> Option<String> {
        self.members.iter().find_map(|(name, member)| {
            Some(format!("{name} keeps failing: {}", member.actor.given_up()?))
        })
    }

    pub fn dismissed(&mut self, name: Name) {
        let member = self.member(name);
        member.is_dismissed = member.told == Some(Duty::Dismiss);
    }

    pub fn is_dismissed(&self) -> bool {
        self.members.values().all(|member| member.is_dismissed)
    }

    fn member(&mut self, name: Name) -> &mut Member {
        self.members.entry(name).or_default()
    }

    fn order(&self, run: &Run, name: &Name, duty: Duty) -> AgentMessage {
        let working = run.agents[name]
            .working()
            .and_then(|(id, task)| Some((id, task, run.sessions.of(name, Some(task.id))?)));
        let (order, wake_at) = match (duty, working) {
            (Duty::Run { should_stop, asleep_until, .. }, Some((id, task, session))) => {
                let turn = Turn {
                    inbox: inbox::inbox(run, &self.brief, name, id, task),
                    checkpoint: session.checkpoint.clone(),
                    token: session_token(&self.services.secrets, run.spec.id, session.id),
                };
                (
                    Order::Run {
                        turn: Arc::new(turn),
                        is_adopted: id <= self.last_handed,
                        should_stop,
                    },
                    asleep_until,
                )
            }
            (Duty::Run { .. }, None) => unreachable!("a turn starts with its task and its session"),
            (Duty::Rest { resident, wake_at }, _) => (Order::Rest { resident }, wake_at),
            (Duty::Dismiss, _) => (Order::Dismiss, None),
        };
        AgentMessage::Obey { order, wake_at }
    }
}

fn duty(run: &Run, name: &Name, agent: &AgentState, now: Timestamp) -> Duty {
    match agent.progress.turn {
        Some(turn) => {
            let open = &run.open_turns[&turn];
            let for_approval = (!open.approvals.is_empty()).then_some(Timestamp(u64::MAX));
            let asleep_until = for_approval.or(open.sleeps.values().max().copied());
            Duty::Run { turn, should_stop: agent.progress.is_stopping, asleep_until }
        }
        None if run.stage != Stage::Open => Duty::Dismiss,
        None => {
            let session = run.sessions.of(name, agent.task().map(|task| task.id));
            let deferral = agent.progress.deferral.as_ref();
            let resident =
                session.and_then(|it| it.checkpoint.resident).filter(|_| deferral.is_none());
            let due = deferral.map_or(agent.progress.retry_at, |deferral| deferral.check_at);
            Duty::Rest {
                resident: resident.map(|it| it.launched_by),
                wake_at: due.filter(|at| *at > now),
            }
        }
    }
}
