//! Counts and times the calls that pass the funnel.

use std::collections::HashMap;

use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::RwLock;
use prometheus_client::{
    metrics::{counter::Counter, family::Family, histogram::Histogram},
    registry::Registry,
};
use sar_protocols::api::{Invocation, Outcome};
use sar_runtime::funnel::{Caller, Middleware, Next};

use super::{Label, add};
use crate::{UNKNOWN, capability_of, word};

const MAX_CAPABILITIES: usize = 1000;
const BUCKET_SECONDS: [f64; 10] = [0.0001, 0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0, 600.0];

pub struct Calls {
    counts: Family<[(&'static str, String); 2], Counter>,
    durations: Family<Label, Histogram>,
    /// So that a call which succeeds builds no labels.
    known: RwLock<HashMap<String, Series>>,
}

struct Series {
    succeeded: Counter,
    duration: Histogram,
}

impl Calls {
    pub fn new(registry: &mut Registry) -> Self {
        let durations =
            Family::<Label, Histogram>::new_with_constructor(|| Histogram::new(BUCKET_SECONDS));
        registry.register("call_duration_seconds", "How long calls took", durations.clone());
        let counts = add(registry, "calls", "Calls by capability and outcome");
        Self { counts, durations, known: RwLock::default() }
    }

    fn count(&self, id: &str, outcome: &Outcome) {
        if let Some(series) = self.known.read().get(id) {
            series.duration.observe(outcome.duration_ms / 1000.0);
            match &outcome.error {
                None => series.succeeded.inc(),
                Some(fault) => self.counter(id, word(fault.code)).inc(),
            };
            return;
        }
        self.count(self.admit(id), outcome);
    }

    /// The name under which `id` is counted from now on.
    fn admit<'a>(&self, id: &'a str) -> &'a str {
        let mut known = self.known.write();
        // The encoder escapes nothing.
        let is_plain = id.chars().all(|c| c.is_ascii_graphic() && c != '"' && c != '\\');
        let id = if is_plain && known.len() < MAX_CAPABILITIES { id } else { UNKNOWN };
        known.entry(id.into()).or_insert_with(|| Series {
            succeeded: self.counter(id, "ok".into()),
            duration: self.durations.get_or_create_owned(&[("capability", id.into())]),
        });
        id
    }

    fn counter(&self, id: &str, outcome: String) -> Counter {
        self.counts.get_or_create_owned(&[("capability", id.into()), ("outcome", outcome)])
    }
}

impl Middleware for Calls {
    fn around<'a>(
        &'a self,
        _: &'a Caller,
        invocation: Invocation,
        next: Next<'a>,
    ) -> BoxFuture<'a, Outcome> {
        next.run(invocation).inspect(|outcome| self.count(capability_of(outcome), outcome)).boxed()
    }
}
