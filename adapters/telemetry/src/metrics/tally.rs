//! The counters that are sums over the journal's records.

use std::sync::atomic::AtomicU64;

use prometheus_client::{
    metrics::{counter::Counter, family::Family},
    registry::Registry,
};
use sar_actors::project::Event;
use sar_protocols::{Fault, api::Usage};
use sar_runtime::journal::Journal;

use super::{Label, add};
use crate::{events_of, outcome_of, word};

pub struct Tally {
    /// That of the first row which is not counted yet.
    position: u64,
    rows: Counter,
    turns: Family<Label, Counter>,
    requests: Family<Label, Counter>,
    tokens: Family<Label, Counter>,
    cost: Counter<f64, AtomicU64>,
}

impl Tally {
    pub fn new(all: &mut Registry, position: u64) -> Self {
        let tally = Self {
            position,
            rows: add(all, "journal_rows", "Rows written to the journal"),
            turns: add(all, "turns", "Turns that have ended, by outcome"),
            requests: add(all, "model_requests", "Turns' requests through the proxy, by outcome"),
            tokens: add(all, "tokens", "Tokens that runs have used; input includes the cache's"),
            cost: add(all, "cost_usd", "What the tokens that have a price have cost"),
        };
        // A rate needs the zero before the first increase.
        tally.charge(&Usage::default());
        tally
    }

    pub fn catch_up(&mut self, journal: &Journal) -> Result<(), Fault> {
        let end = journal.log_end()?;
        while self.position < end {
            let rows = journal.rows(self.position)?;
            let records = rows.iter().filter_map(events_of).flat_map(|(_, records)| records);
            records.for_each(|record| self.count(&record.event));
            self.rows.inc_by(rows.len() as u64);
            self.position = rows.last().map_or(end, |row| row.position + 1);
        }
        Ok(())
    }

    fn count(&self, event: &Event) {
        match event {
            Event::TurnClosed { outcome, .. } => {
                self.turns.get_or_create(&[("outcome", word(outcome))]).inc();
            }
            Event::RequestClosed { usage, setback, .. } => {
                let outcome = outcome_of(usage, setback.as_ref());
                self.requests.get_or_create(&[("outcome", outcome)]).inc();
                self.charge(usage);
            }
            Event::UsageCounted { usage, .. } => self.charge(usage),
            _ => {}
        }
    }

    fn charge(&self, usage: &Usage) {
        for (kind, count) in [
            ("input", usage.input_tokens),
            ("output", usage.output_tokens),
            ("cache_read", usage.cached_tokens),
            ("cache_write", usage.cache_write_tokens),
            ("estimated", usage.estimated_tokens),
        ] {
            self.tokens.get_or_create(&[("type", kind.into())]).inc_by(count);
        }
        self.cost.inc_by(usage.cost_usd.unwrap_or(0.0));
    }
}
