//! One request, from its admission to its entry in the run's accounts.

use std::time::Duration;

use sar_protocols::{
    Code, Fault, Timestamp,
    api::{Prices, Usage},
};
use sar_runtime::random_hex;
use tokio::sync::OwnedSemaphorePermit;

use super::{Pass, Route};
use crate::{
    project::{Command, OpenRequest, RequestSetback},
    session::{Failure, FailureKind},
};

const BYTES_PER_TOKEN: usize = 4;
/// A harness sits out a shorter wait by itself. For a longer one its turn gives up the slot.
const LONGEST_WAIT_IN_TURN: Duration = Duration::from_secs(10);
const LONGEST_WAIT: Duration = Duration::from_secs(7 * 24 * 60 * 60);
/// How long a fallback stands in when the provider has named no time.
const REST: Duration = Duration::from_secs(60);
/// Longer than it takes to stop a turn.
const STOP_PATIENCE: Duration = Duration::from_secs(15);

/// Holds a place under the gateway's cap. One that is dropped unclosed counts as cut off.
pub struct Ticket {
    pass: Pass,
    /// Its id in the run's accounts, until it is closed there.
    entry: Option<String>,
    gateway: String,
    model: String,
    prices: Option<Prices>,
    estimated_tokens: u64,
    other: Option<(String, String)>,
    place: Option<OwnedSemaphorePermit>,
}

#[derive(Default)]
pub struct Outcome {
    /// Absent if the provider may have worked on it, and has not said how much.
    pub usage: Option<Usage>,
    /// What an estimate rests on if `usage` is absent.
    pub least_input_tokens: u64,
    pub reply_bytes: usize,
    /// With the provider's words.
    pub setback: Option<(Setback, String)>,
}

#[derive(Clone, Copy)]
pub enum Setback {
    RateLimit(Option<Duration>),
    Quota(Option<Duration>),
    KeyRejected,
    Outage,
}

impl Pass {
    /// Waits for room at the gateway. A turn's request is then checked against the run's budget,
    /// and is on disk before it is sent, so that no crash can hide it.
    pub async fn admit(&self, route: &Route, request_bytes: usize) -> Result<Ticket, Fault> {
        let Route { upstream, model, described, .. } = route;
        let mut ticket = Ticket {
            pass: self.clone(),
            entry: None,
            gateway: upstream.name.clone(),
            model: model.clone(),
            prices: described.prices,
            estimated_tokens: described.context().min((request_bytes / BYTES_PER_TOKEN) as u64),
            other: route.other.clone(),
            place: self.tree.services.lanes.enter(&upstream.name, route.cap).await,
        };
        let Some((run, turn)) = self.payer else { return Ok(ticket) };
        let request = OpenRequest {
            turn,
            gateway: upstream.name.clone(),
            model: model.clone(),
            if_cut_off: Usage::unknown(ticket.estimated_tokens).priced(ticket.prices),
        };
        let id = ticket
            .entry
            .insert(self.tree.services.incarnation.clone() + &random_hex()[..12])
            .clone();
        let admitted = self.tree.intend(run, Command::OpenRequest { id, request }).await;
        if let Err(refusal) = &admitted
            && refusal.code == Code::BudgetSpent
        {
            (ticket.entry, ticket.place) = (None, None);
            self.tree.intend(run, Command::CheckBudget { turn }).await?;
            self.await_turns_end().await;
        }
        admitted.map(|()| ticket)
    }

    /// An answer could let a script carry on to a normal end without the model's reply.
    async fn await_turns_end(&self) {
        if let Some((run, turn)) = self.payer {
            let ended = self
                .tree
                .until(run, move |run| (!run.open_turns.contains_key(&turn)).then_some(()));
            // Either way the request is refused.
            let _ = tokio::time::timeout(STOP_PATIENCE, ended).await;
        }
    }
}

impl Ticket {
    /// Returns once the request is counted, with whether a fallback will take the next one.
    pub async fn close(&mut self, outcome: Outcome) -> bool {
        self.place = None;
        let is_relieved = outcome.setback.as_ref().is_some_and(|(setback, _)| self.rest(*setback));
        if let Some(closing) = self.closing(outcome, is_relieved) {
            // In a task of its own, which a client that hangs up cannot cancel.
            let _counted_or_left_open = tokio::spawn(closing).await;
        }
        is_relieved
    }

    /// Counts the request without waiting, unless it is closed already.
    pub fn cut_off(&mut self, outcome: Outcome) {
        if let Some(closing) = self.closing(outcome, false)
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(closing);
        }
    }

    fn rest(&self, setback: Setback) -> bool {
        let lanes = &self.pass.tree.services.lanes;
        let wait = match (setback, &self.other) {
            (_, None) | (Setback::KeyRejected, _) => return false,
            (Setback::RateLimit(wait), _) => wait.unwrap_or(REST),
            (Setback::Quota(wait), _) => wait.unwrap_or(10 * REST),
            (Setback::Outage, _) => REST,
        };
        lanes.rest(&self.gateway, &self.model, Timestamp::now() + wait.min(LONGEST_WAIT));
        self.other
            .as_ref()
            .is_some_and(|(gateway, model)| lanes.rests_until(gateway, model).is_none())
    }

    /// Should the journal be away, the request stays open, and ends with its turn as unknown.
    fn closing(
        &mut self,
        outcome: Outcome,
        is_relieved: bool,
    ) -> Option<impl Future<Output = Result<(), Fault>> + use<>> {
        let (id, (run, _)) = self.entry.take().zip(self.pass.payer)?;
        let input = self.estimated_tokens.max(outcome.least_input_tokens);
        let output = (outcome.reply_bytes / BYTES_PER_TOKEN) as u64;
        let estimate = Usage {
            estimated_output_tokens: output,
            ..Usage::unknown(input.saturating_add(output))
        };
        let usage = outcome.usage.unwrap_or(estimate);
        let usage = if usage.is_nothing() { usage } else { usage.priced(self.prices) };
        let setback =
            outcome.setback.and_then(|(setback, said)| self.judge(setback, &said, is_relieved));
        let tree = self.pass.tree.clone();
        Some(async move { tree.intend(run, Command::CloseRequest { id, usage, setback }).await })
    }

    fn judge(&self, setback: Setback, said: &str, is_relieved: bool) -> Option<RequestSetback> {
        let (gateway, now) = (&self.gateway, Timestamp::now());
        let (kind, wait, what) = match setback {
            Setback::Outage => return None,
            Setback::KeyRejected => {
                let message = format!(
                    "gateway {gateway} rejects its key ({said}). To give it another: \
                     sarctl gateway edit {gateway} --key-env VAR"
                );
                return Some(RequestSetback {
                    failure: Failure::new(FailureKind::Fatal, message),
                    ends_turn: true,
                });
            }
            Setback::RateLimit(wait) => (FailureKind::RateLimit, wait, "is rate limited"),
            Setback::Quota(wait) => (FailureKind::Quota, wait, "has spent its quota"),
        };
        let lanes = &self.pass.tree.services.lanes;
        let other_is_back = self
            .other
            .as_ref()
            .map(|(gateway, model)| lanes.rests_until(gateway, model).unwrap_or(now));
        let until =
            wait.map(|wait| now + wait.min(LONGEST_WAIT)).into_iter().chain(other_is_back).min();
        let is_long = until
            .map_or(kind == FailureKind::Quota, |until| until.since(now) > LONGEST_WAIT_IN_TURN);
        Some(RequestSetback {
            failure: Failure { kind, message: format!("gateway {gateway} {what}: {said}"), until },
            // A script may have hours of other work in hand, so it decides for itself.
            ends_turn: is_long && !is_relieved && self.pass.is_a_harness(),
        })
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.cut_off(Outcome::default());
    }
}
