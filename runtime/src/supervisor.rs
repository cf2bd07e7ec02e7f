//! Supervision on ractor, which has no restart strategy of its own.

use std::{marker::PhantomData, time::Duration};

pub use ractor::{ActorCell, ActorId, ActorRef};
use ractor::{ActorProcessingErr, SupervisionEvent};
use sar_protocols::{Code, Fault};
use tokio::{sync::oneshot, time::Instant};
use tokio_util::task::AbortOnDropHandle;

/// An actor whose state is the value itself. An error or a panic ends it and all beneath it.
pub trait Supervised: Sized + Send + 'static {
    const KIND: &'static str;
    type Message: Send + 'static;
    type Arguments: Send + 'static;

    fn start(
        myself: Address<Self::Message>,
        arguments: Self::Arguments,
    ) -> impl Future<Output = Result<Self, Fault>> + Send;

    fn handle(&mut self, message: Self::Message) -> impl Future<Output = Result<(), Fault>> + Send;

    /// `failure` is absent when the child stopped of its own accord.
    fn child_exited(
        &mut self,
        _child: ActorId,
        _failure: Option<String>,
    ) -> impl Future<Output = Result<(), Fault>> + Send {
        async { Ok(()) }
    }
}

/// Where an actor's messages go. One sent to a dead actor is dropped: its successor is told
/// everything again from the journal.
pub struct Address<M>(ActorRef<M>);

impl<M> Clone for Address<M> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

pub type Reply<T> = oneshot::Sender<Result<T, Fault>>;

/// Answers a caller, unless it has stopped waiting.
pub fn answer<T>(reply: Reply<T>, outcome: Result<T, Fault>) {
    let _ = reply.send(outcome);
}

/// A message that is due later; dropping this withdraws it.
pub type Timer = AbortOnDropHandle<()>;

impl<M: Send + 'static> Address<M> {
    pub fn id(&self) -> ActorId {
        self.0.get_id()
    }

    pub fn cell(&self) -> ActorCell {
        self.0.get_cell()
    }

    pub fn tell(&self, message: M) {
        let _ = self.0.send_message(message);
    }

    pub fn tell_after(&self, wait: Duration, message: M) -> Timer {
        let address = self.clone();
        AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::time::sleep(wait).await;
            address.tell(message);
        }))
    }

    pub async fn ask<T>(&self, message: impl FnOnce(Reply<T>) -> M) -> Result<T, Fault> {
        let (reply, outcome) = oneshot::channel();
        self.tell(message(reply));
        outcome.await.unwrap_or_else(|_| Err(Fault::unavailable("an actor is restarting")))
    }

    /// Ends the actor after its current message; its children are killed.
    pub fn stop(&self) {
        self.0.stop(None);
    }

    pub async fn stopped(&self) {
        // Without a time limit this cannot fail.
        let _ = self.0.wait(None).await;
    }
}

/// Starts an actor, unnamed because ractor's names are shared by the whole process.
pub async fn spawn<A: Supervised>(
    parent: Option<ActorCell>,
    arguments: A::Arguments,
) -> Result<Address<A::Message>, Fault> {
    let shell = Shell::<A>(PhantomData);
    let spawned = match parent {
        Some(parent) => ractor::Actor::spawn_linked(None, shell, arguments, parent).await,
        None => ractor::Actor::spawn(None, shell, arguments).await,
    };
    spawned.map(|(actor, _)| Address(actor)).map_err(|error| {
        let cause: ActorProcessingErr = match error {
            ractor::SpawnErr::StartupFailed(cause) => cause,
            other => other.into(),
        };
        cause.downcast::<Fault>().map_or_else(
            |cause| {
                Fault::new(
                    Code::HandlerError,
                    format!("the {} actor cannot start: {cause}", A::KIND),
                    "See private/sard.log.",
                )
            },
            |fault| *fault,
        )
    })
}

struct Shell<A>(PhantomData<fn() -> A>);

impl<A: Supervised> ractor::Actor for Shell<A> {
    type Msg = A::Message;
    type State = A;
    type Arguments = A::Arguments;

    async fn pre_start(
        &self,
        myself: ActorRef<A::Message>,
        arguments: A::Arguments,
    ) -> Result<A, ActorProcessingErr> {
        tracing::debug!(actor = A::KIND, "starting");
        Ok(A::start(Address(myself), arguments).await?)
    }

    async fn handle(
        &self,
        _: ActorRef<A::Message>,
        message: A::Message,
        actor: &mut A,
    ) -> Result<(), ActorProcessingErr> {
        tracing::trace!(actor = A::KIND, "handling");
        Ok(actor.handle(message).await?)
    }

    async fn handle_supervisor_evt(
        &self,
        _: ActorRef<A::Message>,
        event: SupervisionEvent,
        actor: &mut A,
    ) -> Result<(), ActorProcessingErr> {
        match event {
            SupervisionEvent::ActorTerminated(child, ..) => {
                actor.child_exited(child.get_id(), None).await?
            }
            SupervisionEvent::ActorFailed(child, cause) => {
                tracing::warn!(parent = A::KIND, %cause, "an actor failed");
                actor.child_exited(child.get_id(), Some(cause.to_string())).await?;
            }
            _ => {}
        }
        Ok(())
    }
}

/// How often, and how soon, one child is started again.
#[derive(Default)]
pub struct RestartBudget {
    recent_failures: Vec<Instant>,
}

impl RestartBudget {
    const RESTARTS: usize = 5;
    const WINDOW: Duration = Duration::from_secs(60);
    const FIRST_BACKOFF: Duration = Duration::from_millis(10);

    /// Records a failure. Gives the time to wait, or `None` when the budget is spent.
    pub fn backoff(&mut self) -> Option<Duration> {
        self.recent_failures.retain(|at| at.elapsed() < Self::WINDOW);
        let earlier = self.recent_failures.len();
        self.recent_failures.push(Instant::now());
        (earlier < Self::RESTARTS).then(|| Self::FIRST_BACKOFF * 3u32.pow(earlier as u32))
    }
}

/// A parent's hold on one child, across its restarts.
pub struct Child<M> {
    life: Life<M>,
    budget: RestartBudget,
}

enum Life<M> {
    Unstarted,
    Running(Address<M>),
    BackingOff { _timer: Timer },
    GivenUp(String),
}

impl<M> Default for Child<M> {
    fn default() -> Self {
        Self { life: Life::Unstarted, budget: RestartBudget::default() }
    }
}

impl<M: Send + 'static> Child<M> {
    pub fn address(&self) -> Option<&Address<M>> {
        match &self.life {
            Life::Running(address) => Some(address),
            _ => None,
        }
    }

    pub fn is(&self, id: ActorId) -> bool {
        self.address().is_some_and(|address| address.id() == id)
    }

    pub fn is_unstarted(&self) -> bool {
        matches!(self.life, Life::Unstarted)
    }

    /// The last failure, once the restart budget is spent.
    pub fn given_up(&self) -> Option<&str> {
        match &self.life {
            Life::GivenUp(cause) => Some(cause),
            _ => None,
        }
    }

    /// Starts the child. A failure to start counts like any other; see [`Self::failed`].
    pub async fn start<A, P>(&mut self, parent: &Address<P>, arguments: A::Arguments, restart: P)
    where
        A: Supervised<Message = M>,
        P: Send + 'static,
    {
        match spawn::<A>(Some(parent.cell()), arguments).await {
            Ok(address) => self.life = Life::Running(address),
            Err(fault) => self.failed(fault.message, parent, restart),
        }
    }

    /// Sends `restart` to the parent after a backoff, or gives the child up.
    pub fn failed<P: Send + 'static>(&mut self, cause: String, parent: &Address<P>, restart: P) {
        self.life = match self.budget.backoff() {
            Some(wait) => Life::BackingOff { _timer: parent.tell_after(wait, restart) },
            None => Life::GivenUp(cause),
        };
    }

    pub fn give_up(&mut self, cause: String) {
        self.address().inspect(|address| address.stop());
        self.life = Life::GivenUp(cause);
    }

    /// Gives a child that was given up a fresh budget.
    pub fn forgive(&mut self) {
        if self.given_up().is_some() {
            *self = Self::default();
        }
    }

    /// Call it on the `restart` message: the child can then be started again.
    pub fn end_backoff(&mut self) {
        if matches!(self.life, Life::BackingOff { .. }) {
            self.life = Life::Unstarted;
        }
    }
}
