//! What `sarctl doctor` can learn only from the tree.

use sar_protocols::{
    Fault,
    api::{Finding, Level, Probe},
};

use crate::Tree;

impl Tree {
    /// Harnesses are looked for on `search_path`.
    pub fn examine(&self, search_path: &Option<String>) -> Result<Vec<Finding>, Fault> {
        let (settings, probes) = (self.services.settings(), self.probes(search_path)?);
        let mut findings = Vec::from_iter(probes.iter().map(of_probe));
        for name in settings.gateways.iter().map(|saved| &saved.gateway.name) {
            if probes.iter().all(|probe| probe.gateway != *name) {
                let untested = Finding::new("gateway", Level::Info, "It has not been tested.");
                findings
                    .push(untested.about(name).with_hint(format!("sarctl gateway test {name}")));
            }
        }
        if settings.gateways.is_empty() && settings.logins.is_empty() {
            let message = "There is no gateway and no login, so only programs can be Agents.";
            let none = Finding::new("gateway", Level::Info, message);
            findings.push(none.with_hint("sarctl gateway add --help"));
        }
        findings.extend(self.examine_outbox()?);
        Ok(findings)
    }
}

fn of_probe(Probe { gateway, model, harness, problem, at, stale }: &Probe) -> Finding {
    let (subject, hint) = match harness {
        Some(harness) => (
            format!("The probe of {harness} on {model}"),
            format!("sarctl harness probe {harness} --gateway {gateway} --model {model}"),
        ),
        None => (
            format!("The test of {model}"),
            format!("sarctl gateway test {gateway} --model {model}"),
        ),
    };
    let finding = |level, what: &str| Finding::new("gateway", level, format!("{subject} {what}"));
    let found = match problem {
        _ if *stale => {
            finding(Level::Warning, "is stale: the gateway, SAR or the harness has changed since.")
                .with_hint(hint)
        }
        Some(problem) => finding(Level::Warning, &format!("failed: {problem}")).with_hint(hint),
        None => finding(Level::Info, &format!("passed at {at}.")),
    };
    found.about(gateway)
}
