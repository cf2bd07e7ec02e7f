//! Eight checks that a pack keeps the promises of its descriptors, made on a real funnel.

mod common;
mod declared;
mod trials;

use std::{any::Any, collections::BTreeMap, fmt, path::Path, sync::Arc};

use sar_protocols::{Fault, api::Invocation};
use sar_runtime::{documents::Pack, funnel::Parts};
use serde::Deserialize;
use serde_json::{Map, Value};

use self::trials::Trials;
use crate::{Lab, lab};

pub const CHECKS: [&str; 8] = [
    "doctor",
    "schema-roundtrip",
    "description",
    "dryrun-purity",
    "reversibility",
    "effects-honesty",
    "illegal-combo",
    "output-contract",
];

/// Calls that succeed. Each sample is made on a fresh document that `setup` has filled.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Samples {
    pub options: Map<String, Value>,
    /// Fills a second document of the pack, named `source`.
    pub source_setup: Vec<Invocation>,
    pub setup: Vec<Invocation>,
    pub samples: Vec<Invocation>,
}

pub struct Kit {
    pub pack: Box<dyn Fn() -> Pack + Send + Sync>,
    pub samples: Samples,
    /// Makes the doctor's warnings, short descriptions and capabilities without a sample fail.
    pub strict: bool,
    pub services: BTreeMap<String, Arc<dyn Any + Send + Sync>>,
    /// Those of `services` that reach the outside. `runtime.fetch` always counts as one.
    pub outside_services: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Status {
    Passed,
    Failed(Vec<String>),
    Skipped(&'static str),
}

/// By the names in [`CHECKS`].
#[derive(Debug)]
pub struct Report(pub BTreeMap<&'static str, Status>);

impl Samples {
    /// From JSON or YAML.
    pub fn read(file: impl AsRef<Path>) -> Result<Self, Fault> {
        lab::read(file.as_ref())
    }
}

impl Kit {
    /// A strict one.
    pub fn new(pack: impl Fn() -> Pack + Send + Sync + 'static, samples: Samples) -> Self {
        let (services, outside_services) = Default::default();
        Self { pack: Box::new(pack), samples, strict: true, services, outside_services }
    }

    pub async fn run(&self) -> Report {
        let mut report = Report(BTreeMap::new());
        let skip_the_rest = |mut report: Report, reason| {
            for check in CHECKS {
                report.0.entry(check).or_insert(Status::Skipped(reason));
            }
            report
        };
        let lab = match self.lab(true).await {
            Ok(lab) => lab,
            Err(fault) => {
                report.note("doctor", [lab::told(&fault)]);
                return skip_the_rest(report, "the funnel refuses the pack");
            }
        };
        self.check_declarations(&lab, &mut report);
        if self.samples.samples.is_empty() {
            return skip_the_rest(report, "there are no samples");
        }
        if let Err(fault) = Trials::run(self, &lab, &mut report).await {
            report.note("output-contract", [lab::told(&fault)]);
        }
        skip_the_rest(report, "no sample has come that far")
    }

    async fn lab(&self, reaches_outside: bool) -> Result<Lab, Fault> {
        let mut services = self.services.clone();
        services.retain(|name, _| reaches_outside || !self.is_outside(name));
        Lab::open(Parts { packs: vec![(self.pack)()], services, ..Parts::default() }).await
    }

    fn is_outside(&self, service: &str) -> bool {
        service == "runtime.fetch" || self.outside_services.iter().any(|it| it == service)
    }
}

impl Report {
    pub fn has_passed(&self) -> bool {
        !self.0.values().any(|status| matches!(status, Status::Failed(_)))
    }

    /// The check has been made, and has found these.
    fn note(&mut self, check: &'static str, problems: impl IntoIterator<Item = String>) {
        let status = self.0.entry(check).or_insert(Status::Passed);
        for problem in problems {
            match status {
                Status::Failed(known) if known.contains(&problem) => {}
                Status::Failed(known) => known.push(problem),
                _ => *status = Status::Failed(vec![problem]),
            }
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        CHECKS.iter().try_for_each(|check| match &self.0[check] {
            Status::Passed => writeln!(f, "pass     {check}"),
            Status::Skipped(reason) => writeln!(f, "skipped  {check}: {reason}"),
            Status::Failed(found) => writeln!(f, "fail     {check}\n  {}", found.join("\n  ")),
        })
    }
}
