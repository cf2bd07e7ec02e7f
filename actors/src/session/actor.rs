use std::{sync::Arc, time::Duration};

use sar_protocols::{Code, Fault, TurnId};
use sar_runtime::supervisor::{Address, Supervised, Timer};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{Activity, Attempt, Ending, Harness, Seat, Trace, Turn, TurnReport};
use crate::{agent::AgentMessage, effect, services::Services};

const WAIT_FOR_SPACE: Duration = Duration::from_millis(500);

/// What a session should be doing. Giving the same order twice changes nothing.
#[derive(Clone)]
pub enum Order {
    Run {
        turn: Arc<Turn>,
        is_adopted: bool,
        should_stop: bool,
    },
    /// Between turns, keeping the process that this turn launched.
    Rest {
        resident: Option<TurnId>,
    },
    /// The run is over: end every process, and say so.
    Dismiss,
}

impl Order {
    pub fn turn(&self) -> Option<TurnId> {
        match self {
            Self::Run { turn, .. } => Some(turn.inbox.turn),
            Self::Rest { .. } | Self::Dismiss => None,
        }
    }
}

pub enum SessionMessage {
    Obey(Order),
    Ended(TurnId, Result<TurnReport, Fault>),
    IdleTooLong,
}

pub struct SessionActor {
    myself: Address<SessionMessage>,
    agent: Address<AgentMessage>,
    services: Arc<Services>,
    seat: Arc<Seat>,
    harness: Arc<dyn Harness>,
    activity: Arc<Activity>,
    /// The latest turn, kept after its end so that a repeated order does not run it again.
    attempt: Option<Running>,
    idle: Option<Timer>,
}

struct Running {
    turn: TurnId,
    stop: CancellationToken,
    task: AbortOnDropHandle<()>,
}

impl Supervised for SessionActor {
    const KIND: &'static str = "session";
    type Message = SessionMessage;
    type Arguments = (Arc<Services>, Address<AgentMessage>, Arc<Seat>, Arc<Activity>);

    async fn start(
        myself: Address<SessionMessage>,
        (services, agent, seat, activity): Self::Arguments,
    ) -> Result<Self, Fault> {
        let name = &seat.settings().harness;
        let harness = services.ports.harnesses.get(name).cloned().ok_or_else(|| {
            Fault::new(
                Code::Unsupported,
                format!("this runtime has no harness `{name}`"),
                "Start it with that harness.",
            )
        })?;
        Ok(Self { myself, agent, services, seat, harness, activity, attempt: None, idle: None })
    }

    async fn handle(&mut self, message: SessionMessage) -> Result<(), Fault> {
        // A second look at a turn that is over could find its files cleared away, and run it again.
        if let SessionMessage::Obey(order) = &message
            && let Some(Running { task, .. }) =
                self.attempt.take_if(|it| Some(it.turn) != order.turn())
        {
            task.abort();
            let _ended_or_aborted = task.await;
        }
        match message {
            SessionMessage::Obey(Order::Run { turn, is_adopted, should_stop }) => {
                self.idle = None;
                let attempt = match self.attempt.take() {
                    Some(attempt) => attempt,
                    None => self.begin(turn, is_adopted, should_stop),
                };
                if should_stop {
                    attempt.stop.cancel();
                }
                self.attempt = Some(attempt);
            }
            SessionMessage::Obey(Order::Rest { resident }) => {
                self.harness.release(&self.seat, resident.as_slice()).await?;
                let wait = self.services.policy.resident_for;
                self.idle =
                    resident.map(|_| self.myself.tell_after(wait, SessionMessage::IdleTooLong));
            }
            SessionMessage::Obey(Order::Dismiss) => {
                self.harness.release(&self.seat, &[]).await?;
                self.agent.tell(AgentMessage::Dismissed);
            }
            // A timer that was withdrawn too late finds `idle` empty.
            SessionMessage::IdleTooLong if self.idle.take().is_some() => {
                self.harness.release(&self.seat, &[]).await?
            }
            SessionMessage::IdleTooLong => {}
            SessionMessage::Ended(turn, report) => {
                self.agent.tell(AgentMessage::TurnEnded(turn, report?))
            }
        }
        Ok(())
    }
}

impl SessionActor {
    fn begin(&self, turn: Arc<Turn>, is_adopted: bool, should_stop: bool) -> Running {
        let (id, stop) = (turn.inbox.turn, CancellationToken::new());
        if should_stop {
            stop.cancel();
        }
        let work = perform(
            self.harness.clone(),
            self.agent.clone(),
            self.seat.clone(),
            (self.activity.clone(), self.services.policy.max_log_bytes),
            turn,
            is_adopted,
            stop.clone(),
        );
        let myself = self.myself.clone();
        let task = effect::spawn("the harness", work, move |report| {
            myself.tell(SessionMessage::Ended(id, report))
        });
        Running { turn: id, stop, task }
    }
}

async fn perform(
    harness: Arc<dyn Harness>,
    agent: Address<AgentMessage>,
    seat: Arc<Seat>,
    (activity, max_log_bytes): (Arc<Activity>, u64),
    turn: Arc<Turn>,
    mut is_adopted: bool,
    stop: CancellationToken,
) -> Result<TurnReport, Fault> {
    let id = turn.inbox.turn;
    harness
        .release(&seat, &[id, turn.checkpoint.resident.map_or(id, |resident| resident.launched_by)])
        .await?;
    let meter = |usage| {
        // The proxy counts for an Agent with a gateway.
        if seat.binding().is_none() {
            agent.tell(AgentMessage::Used(id, usage));
        }
    };
    loop {
        let mut trace = Trace::new(seat.clone(), id, activity.clone(), max_log_bytes);
        let attempt = Attempt {
            seat: &seat,
            turn: &turn,
            is_adopted,
            stop: stop.clone(),
            trace: &mut trace,
            meter: &meter,
        };
        match harness.run(attempt).await {
            Ok(mut report) => {
                if let Ending::Stopped { last_trace } = &mut report.ending {
                    *last_trace = trace.into_recent();
                }
                return Ok(report);
            }
            // A full disk is nobody's failure, so it uses neither a retry nor a restart.
            Err(fault) if fault.is_passing() => {
                trace.aside(&format!("Waiting: {fault}"));
                tokio::time::sleep(WAIT_FOR_SPACE).await;
            }
            Err(fault) => return Err(fault),
        }
        is_adopted = true;
    }
}
