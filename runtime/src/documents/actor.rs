//! The only writer of a document's stream. What arrives during one commit goes into the next.

use std::{collections::VecDeque, sync::Arc};

use parking_lot::RwLock;
use sar_protocols::Fault;

use super::{StateEngine, state::DocumentState};
use crate::{
    Durable, blocking,
    journal::{Journal, StreamId},
    supervisor::{Address, Supervised},
};

/// What is on disk, for readers. It is emptied when the actor ends.
pub(super) type Committed<E> = Arc<RwLock<Option<Arc<DocumentState<E>>>>>;

/// Answers the caller, once the commit is done.
pub(super) type Answer = Box<dyn FnOnce() + Send>;
type Work<E> = Box<dyn FnOnce(&mut Durable<DocumentState<E>>) -> Answer + Send>;

pub(super) struct Order<E: StateEngine> {
    /// It reads earlier records from the journal, so they must be there.
    pub reads_history: bool,
    pub work: Work<E>,
}

pub(super) enum DocumentMessage<E: StateEngine> {
    Order(Order<E>),
    Commit,
}

pub(super) struct DocumentActor<E: StateEngine> {
    myself: Address<DocumentMessage<E>>,
    /// Away while orders are being worked off.
    durable: Option<Durable<DocumentState<E>>>,
    committed: Committed<E>,
    orders: VecDeque<Order<E>>,
}

impl<E: StateEngine> Supervised for DocumentActor<E> {
    const KIND: &'static str = "document";
    type Message = DocumentMessage<E>;
    type Arguments = (Journal, StreamId, Committed<E>);

    async fn start(
        myself: Address<Self::Message>,
        (journal, stream, committed): Self::Arguments,
    ) -> Result<Self, Fault> {
        // The actor before this one may have left a commit in the queue.
        journal.barrier().await?;
        let durable = blocking(move || Durable::<DocumentState<E>>::load(&journal, stream)).await?;
        *committed.write() = Some(Arc::new(durable.state().clone()));
        Ok(Self { myself, durable: Some(durable), committed, orders: VecDeque::new() })
    }

    async fn handle(&mut self, message: Self::Message) -> Result<(), Fault> {
        match message {
            DocumentMessage::Order(order) => {
                // It comes after all that is in the mailbox now.
                if self.orders.is_empty() {
                    self.myself.tell(DocumentMessage::Commit);
                }
                self.orders.push_back(order);
            }
            DocumentMessage::Commit => {
                while !self.orders.is_empty() {
                    self.commit_some().await?;
                }
            }
        }
        Ok(())
    }
}

impl<E: StateEngine> DocumentActor<E> {
    async fn commit_some(&mut self) -> Result<(), Fault> {
        let count = 1 + self.orders.iter().skip(1).take_while(|order| !order.reads_history).count();
        let orders: Vec<_> = self.orders.drain(..count).collect();
        let mut durable = self.durable.take().expect("a failure ends the actor");
        let (mut durable, answers) = blocking(move || {
            let answers: Vec<_> =
                orders.into_iter().map(|order| (order.work)(&mut durable)).collect();
            durable.snapshot_if_due();
            (durable, answers)
        })
        .await;
        durable.commit().await?;
        let before = self.committed.write().replace(Arc::new(durable.state().clone()));
        answers.into_iter().for_each(|answer| answer());
        drop(before);
        self.durable = Some(durable);
        Ok(())
    }
}

impl<E: StateEngine> Drop for DocumentActor<E> {
    fn drop(&mut self) {
        self.committed.write().take();
    }
}
