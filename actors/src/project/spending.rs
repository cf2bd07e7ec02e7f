//! A run's accounts: what it has used, and whether that is all that it may.

use std::collections::BTreeMap;

use sar_protocols::{
    Name, Timestamp, TurnId,
    api::{Budget, Limit, Usage},
};
use serde::{Deserialize, Serialize};

use crate::session::Failure;

const HOUR_MS: f64 = 3_600_000.0;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Spending {
    pub budget: Budget,
    pub total: Usage,
    pub by_agent: BTreeMap<Name, Usage>,
    /// The proxied requests in flight, by id.
    pub requests: BTreeMap<String, OpenRequest>,
    worked_ms: u64,
    working_since: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OpenRequest {
    pub turn: TurnId,
    pub gateway: String,
    pub model: String,
    /// What it is charged if its end is never seen.
    pub if_cut_off: Usage,
}

/// A provider's refusal, which explains the turn's end better than the harness can.
#[derive(Clone, Debug, PartialEq)]
pub struct RequestSetback {
    pub failure: Failure,
    pub ends_turn: bool,
}

/// A limit that has been reached.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Exhaustion {
    /// The option of `sarctl budget` that raises it.
    pub limit: String,
    pub reason: String,
}

impl Spending {
    pub fn hours(&self, now: Timestamp) -> f64 {
        let current = self.working_since.map_or(0, |since| now.since(since).as_millis() as u64);
        (self.worked_ms + current) as f64 / HOUR_MS
    }

    /// `turns` is left out for a turn that has begun, which its own count must not stop.
    pub fn exhaustion(&self, turns: Option<u64>, now: Timestamp) -> Option<Exhaustion> {
        fn reached<T: PartialOrd + std::fmt::Display>(
            name: &str,
            limit: Limit<T>,
            used: T,
            unit: &str,
        ) -> Option<Exhaustion> {
            let Limit::At(limit) = limit else { return None };
            let reason =
                format!("The budget of {limit} {unit} is spent: the run has used {used:.4}.");
            (used >= limit).then(|| Exhaustion { limit: name.into(), reason })
        }
        let Budget { tokens, usd, turns: turn_limit, hours } = self.budget;
        reached("tokens", tokens, self.total.charged_tokens(), "tokens")
            .or_else(|| reached("usd", usd, self.total.cost_usd.unwrap_or(0.0), "USD"))
            .or_else(|| reached("turns", turn_limit, turns?, "turns"))
            .or_else(|| reached("hours", hours, self.hours(now), "hours"))
    }

    pub(super) fn charge(&mut self, agent: &Name, usage: Usage) {
        self.total += usage;
        *self.by_agent.entry(agent.clone()).or_default() += usage;
    }

    pub(super) fn set_clock(&mut self, is_working: bool, at: Timestamp) {
        if let Some(since) = self.working_since.take() {
            self.worked_ms += at.since(since).as_millis() as u64;
        }
        self.working_since = is_working.then_some(at);
    }
}
