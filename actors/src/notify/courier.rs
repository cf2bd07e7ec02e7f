//! Empties the outbox: one notification at a time for each target, the one that is due first.

use std::{collections::HashMap, sync::Arc};

use sar_protocols::{Fault, Timestamp};
use sar_runtime::{
    journal::Batch,
    supervisor::{Address, Supervised, Timer},
};
use tokio_util::task::AbortOnDropHandle;

use super::outbox::{BELL, Letter, letters};
use crate::{effect, services::Services};

/// In first waits, which are two seconds by default.
const LONGEST_WAIT: u32 = 300;

pub enum CourierMessage {
    Look,
    Sent(Box<Letter>, Result<(), String>),
}

pub struct Courier {
    myself: Address<CourierMessage>,
    services: Arc<Services>,
    /// By target.
    sending: HashMap<String, AbortOnDropHandle<()>>,
    next_look: Option<Timer>,
    _listening: AbortOnDropHandle<()>,
}

impl Supervised for Courier {
    const KIND: &'static str = "courier";
    type Message = CourierMessage;
    type Arguments = Arc<Services>;

    async fn start(
        myself: Address<CourierMessage>,
        services: Arc<Services>,
    ) -> Result<Self, Fault> {
        let (journal, address) = (services.journal.clone(), myself.clone());
        let mut bell = journal.watch_entry(BELL.into());
        let _listening = AbortOnDropHandle::new(tokio::spawn(async move {
            // After a failure the whole tree is started again.
            while journal.failure().is_none() {
                address.tell(CourierMessage::Look);
                bell.changed().await;
            }
        }));
        Ok(Self { myself, services, sending: HashMap::new(), next_look: None, _listening })
    }

    async fn handle(&mut self, message: CourierMessage) -> Result<(), Fault> {
        if let CourierMessage::Sent(letter, outcome) = message {
            self.sending.remove(&letter.target);
            self.record(*letter, outcome).await?;
        }
        let (now, mut expired) = (Timestamp::now(), Batch::default());
        let mut letters = letters(&self.services.journal)?;
        for letter in letters.extract_if(.., |it| it.has_expired(&self.services.ports, now)) {
            tracing::error!(id = letter.notification.id, "a notification is given up");
            expired.remove(letter.key());
        }
        if !expired.is_empty() {
            self.services.journal.commit(expired).await?;
        }
        // A wait that is longer than any means that the clock has been set back.
        let latest = now + self.services.policy.retry_wait * LONGEST_WAIT;
        letters.iter_mut().filter(|it| it.due_at > latest).for_each(|it| it.due_at = now);
        letters.sort_by_key(|letter| letter.due_at);
        let next = letters.iter().find(|letter| letter.due_at > now);
        self.next_look =
            next.map(|it| self.myself.tell_after(it.due_at.since(now), CourierMessage::Look));
        letters.into_iter().take_while(|it| it.due_at <= now).for_each(|it| self.begin(it));
        Ok(())
    }
}

impl Courier {
    /// Unless its target is busy, or is not set.
    fn begin(&mut self, letter: Letter) {
        let target = self.services.ports.notifiers.iter().find(|it| it.name() == letter.target);
        let Some(target) = target.filter(|it| !self.sending.contains_key(it.name())) else {
            return;
        };
        let send = super::send(self.services.clone(), target.clone(), letter.notification.clone());
        let myself = self.myself.clone();
        let task = effect::spawn("the notifier", async { Ok(send.await) }, move |sent| {
            let sent = sent.unwrap_or_else(|panic| Err(panic.message));
            myself.tell(CourierMessage::Sent(Box::new(letter), sent))
        });
        self.sending.insert(target.name().into(), task);
    }

    async fn record(&mut self, letter: Letter, outcome: Result<(), String>) -> Result<(), Fault> {
        let mut batch = Batch::default();
        match outcome {
            Ok(()) => batch.remove(letter.key()),
            Err(problem) => {
                let (id, target) = (&letter.notification.id, &letter.target);
                tracing::warn!(id, to = target, "a notification is not delivered: {problem}");
                let waits = 2u32.saturating_pow(letter.failures).min(LONGEST_WAIT);
                let due_at = Timestamp::now() + self.services.policy.retry_wait * waits;
                let (failures, problem) = (letter.failures + 1, Some(problem));
                batch.put(letter.key(), &Letter { failures, due_at, problem, ..letter });
            }
        }
        self.services.journal.commit(batch).await
    }
}
