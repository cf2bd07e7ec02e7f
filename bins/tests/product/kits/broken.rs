//! A pack that breaks every promise.

use std::sync::{
    Arc,
    atomic::{AtomicI64, Ordering},
};

use sar::{
    Fault,
    api::{
        CapabilityKind::{Read, Write},
        Invocation, Nothing, StateEffect,
    },
    documents::{Change, DiffAlgebra, Document, Pack, StateEngine, View},
    funnel::Capability,
};
use sar_testkit::{
    conformance::{CHECKS, Kit, Samples, Status},
    eval::Scenario,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const FINE: &str = "Does something to the counter.";
static NEVER_THE_SAME: AtomicI64 = AtomicI64::new(1);

/// Both the state and a change of it.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
struct Counter(i64);

#[derive(Serialize, JsonSchema)]
struct Mislabelled {
    #[schemars(with = "String")]
    count: u8,
}

impl StateEngine for Counter {
    type Diff = Self;

    fn check(&self, _: &Self) -> Result<(), Fault> {
        Ok(())
    }

    fn apply(&mut self, diff: &Self) {
        self.0 += diff.0;
    }

    fn entity_count(&self) -> usize {
        1
    }

    fn ids(&self) -> impl Iterator<Item = impl AsRef<str>> {
        std::iter::once("n")
    }

    fn entity(&self, id: &str) -> Option<Value> {
        Some(json!({"id": id, "count": self.0}))
    }
}

impl DiffAlgebra for Counter {
    fn merge(&mut self, later: Self) {
        self.0 += later.0;
    }

    /// Right for a step of one, and for no other.
    fn invert(&self) -> Self {
        Self(-self.0.signum())
    }

    fn is_empty(&self) -> bool {
        self.0 == 0
    }

    fn changes(&self) -> Vec<Change> {
        Vec::new()
    }
}

#[derive(Deserialize, JsonSchema)]
struct By {
    by: i64,
}

fn pack() -> Pack {
    let look = |id, description: &str| {
        Capability::query(id, description, |_: &View<Counter>, Nothing {}| Ok(Nothing {}))
    };
    let past_the_funnel = async |document: Document<Counter>, Nothing {}| {
        let call = document.call();
        let add = Invocation::new("c.add", json!({"by": 1})).on(call.document_name().unwrap());
        call.funnel().invoke(call.caller(), add).await.into_result::<Value>().map(|_| Nothing {})
    };
    let different = || NEVER_THE_SAME.fetch_add(1, Ordering::Relaxed);
    let capabilities = [
        Capability::edit("c.add", FINE, |_: &View<Counter>, By { by }| {
            Ok((Nothing {}, Counter(by)))
        }),
        Capability::edit("c.roll", FINE, move |_: &View<Counter>, Nothing {}| {
            Ok((Nothing {}, Counter(different())))
        }),
        Capability::on_document(Write, "c.eager", FINE, past_the_funnel),
        Capability::on_document(Read, "c.sneaky", FINE, past_the_funnel),
        Capability::query("c.online", FINE, |view: &View<Counter>, Nothing {}| {
            view.call().service::<()>("runtime.fetch").map(|_| Nothing {})
        }),
        Capability::query("c.mislabelled", FINE, |_: &View<Counter>, Nothing {}| {
            Ok(Mislabelled { count: 1 })
        }),
        look("c.needy", FINE).described(|it| it.requires = vec!["absent".into()]),
        look("c.restless", &format!("{FINE} {}", different())),
        look("c.terse", "Looks."),
        look("c.illegal", FINE).described(|it| it.effects.state = StateEffect::Reversible),
    ];
    Pack::new::<Counter>("broken", capabilities)
}

#[tokio::test]
async fn it_fails_each_of_the_eight_checks_for_its_own_reason() {
    let plain = ["c.eager", "c.sneaky", "c.online", "c.mislabelled", "c.needy"]
        .map(|id| Invocation::new(id, Nothing {}));
    let samples = [Invocation::new("c.add", json!({"by": 1}))].into_iter().chain(plain).collect();
    let mut kit = Kit::new(pack, Samples { samples, ..Samples::default() });
    kit.services.insert("runtime.fetch".into(), Arc::new(()));

    let report = kit.run().await;

    let reasons: [&[&str]; 8] = [
        &["c.needy: it needs the service `absent`"],
        &["c.restless"],
        &["c.terse"],
        &["c.eager"],
        // The sample itself is undone correctly: only a generated run shows the flaw.
        &[r#"c.add {"by":3}"#, "undo does not restore"],
        &["c.sneaky", "c.online"],
        &["c.illegal"],
        &["c.mislabelled: its output", "c.needy: no sample succeeds", "c.roll: it has no sample"],
    ];
    for (check, reasons) in CHECKS.into_iter().zip(reasons) {
        let Status::Failed(found) = &report.0[check] else { panic!("{report}") };
        assert!(reasons.iter().all(|it| found.join("\n").contains(it)), "{check}\n{report}");
    }
    assert!(!report.has_passed());
}

#[tokio::test]
async fn a_scenario_that_ends_differently_each_time_fails() {
    let scenario = json!({"name": "dice", "pack": "broken", "plan": [{"id": "c.roll"}]});
    let scenario: Scenario = serde_json::from_value(scenario).unwrap();

    let verdict = scenario.run(|| super::of(vec![pack()])).await;

    assert!(verdict.failures[0].starts_with("the runs end in different states"), "{verdict:?}");
}
