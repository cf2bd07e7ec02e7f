//! Prometheus metrics. Only calls are counted as they happen; the rest is read when it is asked for.

mod calls;
mod tally;

use std::sync::Arc;

use parking_lot::Mutex;
use prometheus_client::{
    encoding::text::encode,
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};
use sar_actors::Tree;
use sar_protocols::{
    Fault,
    api::{Nothing, Status},
};
use sar_runtime::{
    blocking,
    funnel::{Capability, Middleware, OPERATE},
    journal::Journal,
};

use self::{calls::Calls, tally::Tally};
use crate::Traces;

pub const ID: &str = "daemon.metrics";

/// One label. Its values are always SAR's own words, so that there are few.
type Label = [(&'static str, String); 1];

#[derive(Clone)]
pub struct Metrics {
    calls: Arc<Calls>,
    reader: Arc<Mutex<Reader>>,
}

struct Reader {
    journal: Journal,
    registry: Registry,
    tally: Tally,
    runs: Family<Label, Gauge>,
    needing_user: Gauge,
    running: Family<Label, Gauge>,
    queued: Family<Label, Gauge>,
    slots: Family<Label, Gauge>,
    writable: Gauge,
}

impl Metrics {
    /// Counts from now on.
    pub fn new(journal: &Journal, traces: Option<&Traces>) -> Result<Self, Fault> {
        let mut registry = Registry::with_prefix("sar");
        let all = &mut registry;
        let calls = Arc::new(Calls::new(all));
        traces.inspect(|traces| traces.register(all));
        let reader = Reader {
            journal: journal.clone(),
            tally: Tally::new(all, journal.log_end()?),
            runs: add(all, "runs", "Runs by status"),
            needing_user: add(all, "runs_needing_user", "Runs that wait for their user"),
            running: add(all, "turns_running", "Turns that hold a slot"),
            queued: add(all, "turns_queued", "Turns that wait for a slot"),
            slots: add(all, "turn_slots", "Turns that may run at once"),
            writable: add(all, "journal_writable", "Whether the journal can be written"),
            registry,
        };
        Ok(Self { calls, reader: Arc::new(Mutex::new(reader)) })
    }

    pub fn middleware(&self) -> Arc<dyn Middleware> {
        self.calls.clone()
    }

    pub fn capability(&self, tree: &Tree) -> Capability {
        Capability::read(
            ID,
            "Gives the daemon's metrics in the OpenMetrics text format.",
            OPERATE,
            (self.clone(), tree.clone()),
            async |(metrics, tree): (Self, Tree), _, Nothing {}| {
                Ok(blocking(move || metrics.reader.lock().read(&tree)).await)
            },
        )
    }
}

impl Reader {
    fn read(&mut self, tree: &Tree) -> String {
        // Without the journal the last figures stand, and this one says so.
        let is_current = self.tally.catch_up(&self.journal).and_then(|()| self.count_runs(tree));
        self.writable.set(is_current.is_ok().into());
        for (role, load) in ["worker", "main"].into_iter().zip(tree.load()) {
            let role = [("role", role.into())];
            self.running.get_or_create(&role).set(load.running as i64);
            self.queued.get_or_create(&role).set(load.queued as i64);
            self.slots.get_or_create(&role).set(load.limit as i64);
        }
        let mut text = String::new();
        encode(&mut text, &self.registry).expect("a String takes any text");
        text
    }

    fn count_runs(&self, tree: &Tree) -> Result<(), Fault> {
        use Status::*;
        let runs = tree.all_runs()?;
        let usual = [Queued, Running, Retrying, Paused, Interrupted, Cancelled, Completed];
        let of = |status: Status| self.runs.get_or_create_owned(&[("status", status.to_string())]);
        self.runs.clear();
        usual.into_iter().for_each(|status| drop(of(status)));
        runs.iter().for_each(|run| _ = of(run.status).inc());
        self.needing_user.set(runs.iter().filter(|run| run.needs_user.is_some()).count() as i64);
        Ok(())
    }
}

fn add<M>(registry: &mut Registry, name: &str, help: &str) -> M
where
    M: prometheus_client::registry::Metric + Default + Clone,
{
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}
