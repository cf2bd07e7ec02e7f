//! Scenarios: calls on a fresh document, and what must hold afterwards. Each runs three times, and
//! must leave the same entities each time.

use std::{collections::BTreeMap, path::Path};

use sar_protocols::{
    Fault,
    api::{
        Entry, Invocation, Nothing,
        documents::{Items, holds},
        governance::AuditPage,
    },
};
use sar_runtime::funnel::{Caller, Parts, TOOLS_PER_GOAL, select_tools};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::{Lab, lab};

const RUNS: usize = 3;
const DOCUMENT: &str = "scenario";
const TRACE: &str = "plan";

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scenario {
    pub name: String,
    pub pack: String,
    #[serde(default)]
    pub options: Map<String, Value>,
    #[serde(default)]
    pub setup: Vec<Invocation>,
    pub plan: Plan,
    #[serde(default)]
    pub expect: Expectations,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(untagged, deny_unknown_fields)]
#[serde(expecting = "a plan: a list of `undo`, `redo` and {id, input}, or {goal, calls}")]
pub enum Plan {
    Steps(Vec<Step>),
    /// What a model would call for this goal, of the tools that the selector gives it.
    Scripted {
        goal: String,
        calls: Vec<ToolCall>,
    },
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Step {
    Undo,
    Redo,
    #[serde(untagged)]
    Invoke(Box<Invocation>),
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ToolCall {
    /// As in `records__add`.
    pub tool: String,
    #[serde(default)]
    pub arguments: Value,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Expectations {
    pub entity_count: Option<usize>,
    /// With the setup's writes.
    pub undo_depth: Option<usize>,
    /// By id: the values that it must hold, or null if it must be absent.
    pub entities: BTreeMap<String, Option<Map<String, Value>>>,
    /// Capabilities that the plan must have called in this order, with any others between them.
    pub audit_sequence: Vec<String>,
    /// Whether a capability's last call succeeds. One that is not named here must never fail.
    pub outcomes: BTreeMap<String, bool>,
}

#[derive(Debug)]
pub struct Verdict {
    /// Of each run: the 32-bit FNV-1a of the entities as JSON, with ids and keys sorted.
    pub hashes: Vec<u32>,
    /// Empty if it has passed.
    pub failures: Vec<String>,
}

impl Scenario {
    /// From JSON or YAML.
    pub fn read(file: impl AsRef<Path>) -> Result<Self, Fault> {
        lab::read(file.as_ref())
    }

    /// `parts` gives what the funnel of each run is made of.
    pub async fn run(&self, parts: impl Fn() -> Parts) -> Verdict {
        let (mut hashes, mut failures) = (Vec::new(), Vec::new());
        for _ in 0..RUNS {
            let mut found = Vec::new();
            match self.run_once(parts(), &mut found).await {
                Ok(hash) => hashes.push(hash),
                Err(fault) => found.push(lab::told(&fault)),
            }
            found.retain(|failure| !failures.contains(failure));
            failures.extend(found);
        }
        if hashes.windows(2).any(|pair| pair[0] != pair[1]) {
            failures.push(format!("the runs end in different states: {hashes:08x?}"));
        }
        Verdict { hashes, failures }
    }

    async fn run_once(&self, parts: Parts, failures: &mut Vec<String>) -> Result<u32, Fault> {
        let lab = Lab::open(parts).await?;
        lab.create(DOCUMENT, (&self.pack, &self.options), &self.setup, "setup").await?;
        for (index, mut call) in self.calls(&lab)?.into_iter().enumerate() {
            call.key.get_or_insert(format!("plan {index}"));
            call.trace_id = Some(TRACE.into());
            let id = call.id.clone();
            if let Err(fault) = lab.invoke(call.on(DOCUMENT)).await.into_result::<Value>()
                && !self.expect.outcomes.contains_key(&id)
            {
                failures.push(format!("step {} ({id}) fails: {}", index + 1, lab::told(&fault)));
            }
        }
        self.expect.compare_calls(&lab, failures).await?;
        self.expect.compare_state(&lab, failures).await?;
        let text = json!(lab.entities(DOCUMENT).await?).to_string();
        let step = |hash: u32, byte: u8| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
        Ok(text.bytes().fold(0x811c_9dc5, step))
    }

    fn calls(&self, lab: &Lab) -> Result<Vec<Invocation>, Fault> {
        match &self.plan {
            Plan::Steps(steps) => {
                let calls = steps.iter().map(|step| match step {
                    Step::Undo => Invocation::new("history.undo", Nothing {}),
                    Step::Redo => Invocation::new("history.redo", Nothing {}),
                    Step::Invoke(invocation) => *invocation.clone(),
                });
                Ok(calls.collect())
            }
            Plan::Scripted { goal, calls } => {
                let grant = Caller::operator(Entry::Program).grant;
                let catalog = lab.funnel.catalog_of(&grant, DOCUMENT)?;
                let offered = select_tools(catalog, goal, TOOLS_PER_GOAL);
                let calls = calls.iter().map(|ToolCall { tool, arguments }| {
                    let found = offered.iter().find(|it| it.id.replace('.', "__") == *tool);
                    found.map(|it| Invocation::new(&it.id, arguments)).ok_or_else(|| {
                        let message = format!("{tool} is not among the tools for this goal");
                        Fault::invalid(message, "Check its name, or give it fitting tags.")
                    })
                });
                calls.collect()
            }
        }
    }
}

impl Expectations {
    async fn compare_calls(&self, lab: &Lab, failures: &mut Vec<String>) -> Result<(), Fault> {
        let read = Invocation::new("audit.read", json!({"traceId": TRACE, "limit": 10_000}));
        let AuditPage { records, .. } = lab.invoke(read).await.into_result()?;
        let mut called = records.iter().map(|it| &it.capability_id);
        if let Some(missing) = self.audit_sequence.iter().find(|id| !called.any(|it| it == *id)) {
            failures.push(format!("auditSequence: {missing} was not called in its place"));
        }
        for (id, expected) in &self.outcomes {
            match records.iter().rfind(|it| it.capability_id == *id) {
                Some(last) if last.ok == *expected => {}
                Some(last) => failures.push(format!("outcomes: {id} ended with ok {}", last.ok)),
                None => failures.push(format!("outcomes: {id} was not called")),
            }
        }
        Ok(())
    }

    async fn compare_state(&self, lab: &Lab, failures: &mut Vec<String>) -> Result<(), Fault> {
        let stats = lab.stats(DOCUMENT).await?;
        for (name, expected, found) in [
            ("entityCount", self.entity_count, stats.entity_count),
            ("undoDepth", self.undo_depth, stats.undo_depth),
        ] {
            let missed = expected.filter(|expected| *expected != found);
            failures.extend(missed.map(|expected| format!("{name} is {found}, not {expected}")));
        }
        for (id, expected) in &self.entities {
            let get = Invocation::new("document.get", json!({"ids": [id]})).on(DOCUMENT);
            let Items { items, .. } = lab.invoke(get).await.into_result()?;
            match (items.first(), expected) {
                (None, None) => {}
                (Some(found), Some(wanted)) if holds(found, wanted) => {}
                (found, _) => failures.push(format!(
                    "entities: {id} is {}, not {}",
                    json!(found),
                    json!(expected)
                )),
            }
        }
        Ok(())
    }
}
