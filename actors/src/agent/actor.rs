use std::{sync::Arc, time::Duration};

use sar_protocols::{Fault, Timestamp, TurnId, api::Usage};
use sar_runtime::supervisor::{ActorId, Address, Child, Supervised, Timer};

use crate::{
    project::ProjectMessage,
    services::Services,
    session::{
        Activity, Ending, FailureKind, Order, Seat, SessionActor, SessionMessage, TurnReport,
    },
};

pub enum AgentMessage {
    /// From the Project: what the journal now says this Agent should be doing.
    /// `wake_at` is when its retry is due or, during a turn, when its sleep ends.
    Obey {
        order: Order,
        wake_at: Option<Timestamp>,
    },
    TurnEnded(TurnId, TurnReport),
    Used(TurnId, Usage),
    Dismissed,
    CheckIdle,
    RetryDue,
    RestartSession,
}

pub struct AgentActor {
    myself: Address<AgentMessage>,
    project: Address<ProjectMessage>,
    services: Arc<Services>,
    seat: Arc<Seat>,
    session: Child<SessionMessage>,
    /// Kept to be given again to a restarted session.
    order: Option<Order>,
    activity: Arc<Activity>,
    /// Why this actor has stopped the running turn, if it has.
    stall: Option<Ending>,
    asleep_until: Timestamp,
    idle_check: Option<Timer>,
    retry: Option<Timer>,
}

impl Supervised for AgentActor {
    const KIND: &'static str = "agent";
    type Message = AgentMessage;
    type Arguments = (Arc<Services>, Address<ProjectMessage>, Arc<Seat>);

    async fn start(
        myself: Address<AgentMessage>,
        (services, project, seat): Self::Arguments,
    ) -> Result<Self, Fault> {
        let (session, activity) = Default::default();
        Ok(Self {
            myself,
            project,
            services,
            seat,
            session,
            activity,
            order: None,
            stall: None,
            asleep_until: Timestamp::default(),
            idle_check: None,
            retry: None,
        })
    }

    async fn handle(&mut self, message: AgentMessage) -> Result<(), Fault> {
        match message {
            AgentMessage::Obey { order, wake_at } => {
                let (retry_at, asleep_until) =
                    if order.turn().is_some() { (None, wake_at) } else { (wake_at, None) };
                self.retry = retry_at.map(|at| {
                    self.myself.tell_after(at.since(Timestamp::now()), AgentMessage::RetryDue)
                });
                self.asleep_until = asleep_until.unwrap_or_default();
                if order.turn() != self.order.as_ref().and_then(Order::turn) {
                    self.stall = None;
                    self.activity.reset();
                }
                self.order = Some(order);
                if self.idle_check.is_none() {
                    self.check_idle();
                }
                self.instruct_session().await;
            }
            AgentMessage::TurnEnded(turn, mut report) => {
                self.order.take_if(|order| order.turn() == Some(turn));
                if let (Ending::Stopped { .. }, Some(stall)) = (&report.ending, self.stall.take()) {
                    report.ending = stall;
                }
                self.project.tell(ProjectMessage::TurnEnded(turn, report));
            }
            AgentMessage::Used(turn, usage) => self.project.tell(ProjectMessage::Used(turn, usage)),
            AgentMessage::Dismissed => {
                self.project.tell(ProjectMessage::Dismissed(self.seat.name.clone()))
            }
            AgentMessage::CheckIdle => {
                self.check_idle();
                if self.stall.is_some() {
                    self.instruct_session().await;
                }
            }
            AgentMessage::RetryDue => {
                self.project.tell(ProjectMessage::RetryDue(self.seat.name.clone()))
            }
            AgentMessage::RestartSession => {
                self.session.end_backoff();
                if let Some(Order::Run { is_adopted, .. }) = &mut self.order {
                    *is_adopted = true;
                }
                self.instruct_session().await;
            }
        }
        Ok(())
    }

    async fn child_exited(&mut self, _: ActorId, failure: Option<String>) -> Result<(), Fault> {
        self.session.failed(
            failure.unwrap_or_default(),
            &self.myself,
            AgentMessage::RestartSession,
        );
        self.report_broken_session();
        Ok(())
    }
}

impl AgentActor {
    async fn instruct_session(&mut self) {
        if self.session.is_unstarted() {
            let arguments = (
                self.services.clone(),
                self.myself.clone(),
                self.seat.clone(),
                self.activity.clone(),
            );
            self.session
                .start::<SessionActor, _>(&self.myself, arguments, AgentMessage::RestartSession)
                .await;
            self.report_broken_session();
        }
        if let (Some(session), Some(order)) = (self.session.address(), &self.order) {
            session.tell(SessionMessage::Obey(order.clone()));
        }
    }

    fn report_broken_session(&self) {
        if let Some(cause) = self.session.given_up() {
            self.project.tell(ProjectMessage::AgentBroken(self.seat.name.clone(), cause.into()));
        }
    }

    /// One timer serves all turns: it is set for the earliest moment at which a limit could pass.
    fn check_idle(&mut self) {
        self.idle_check = None;
        let Some(Order::Run { should_stop, .. }) = &mut self.order else { return };
        let settings = self.seat.settings();
        let model_limit = Duration::from_secs(settings.model_idle_seconds);
        let tool_limit = settings.tool_idle_seconds.map_or(Duration::MAX, Duration::from_secs);
        let (limit, kind, silent) = if self.activity.is_in_tool() {
            (tool_limit, FailureKind::Failed, "a tool")
        } else {
            (model_limit, FailureKind::Transient, "the model")
        };
        // A declared wait is not a stall.
        let silence = self.activity.silence().min(Timestamp::now().since(self.asleep_until));
        match limit.checked_sub(silence) {
            Some(left) => {
                let wait = left.min(model_limit).min(tool_limit);
                self.idle_check = Some(self.myself.tell_after(wait, AgentMessage::CheckIdle));
            }
            None if *should_stop => {}
            None => {
                *should_stop = true;
                self.stall = Some(Ending::failed(
                    kind,
                    format!("{silent} was silent for {} s, its idle limit", limit.as_secs()),
                ));
            }
        }
    }
}
