//! The laws of diffs, for each engine.

use proptest::{
    collection::vec,
    prelude::*,
    test_runner::{Config, RngSeed},
};
use sar_packs::{features::Features, records::Records};
use sar_runtime::documents::{DiffAlgebra, Pack, StateEngine};
use serde_json::{Value, json};

use crate::desk::{Desk, standard};

sar_packs::composite! {
    struct Site, SiteDiff { wells: Records, parcels: Features }
}

/// For some of a few ids, what each is to become: a variant, or nothing.
type Step = Vec<(u8, Option<u8>)>;

fn steps() -> impl Strategy<Value = Vec<Step>> {
    vec(vec((0..6u8, proptest::option::weighted(0.7, 0..4u8)), 0..5), 0..10)
}

fn record(id: &str, variant: u8) -> Value {
    json!({"id": id, "x": f64::from(variant) * 0.1, "y": 2.0, "props": {"odd": variant % 2 == 1}})
}

fn feature(id: &str, variant: u8) -> Value {
    let geometry = match variant {
        0 => Value::Null,
        1 => json!({"type": "Point", "coordinates": [0.1, 2.0, 30.0]}),
        2 => json!({"type": "LineString", "coordinates": [[0.0, 0.0], [1.0, 1.0]], "note": 1}),
        _ => json!({"type": "Polygon", "coordinates": [[[0, 0], [4, 0], [0, 3], [0, 0]]]}),
    };
    json!({"id": id, "geometry": geometry, "props": {"odd": variant % 2 == 1}})
}

fn lists(
    engine: &impl StateEngine,
    step: &[(u8, Option<u8>)],
    make: fn(&str, u8) -> Value,
) -> Value {
    let (mut added, mut removed, mut modified) = (vec![], vec![], vec![]);
    for (id, variant) in step.iter().copied().collect::<std::collections::BTreeMap<_, _>>() {
        let id = id.to_string();
        match (engine.entity(&id), variant.map(|it| make(&id, it))) {
            (Some(before), Some(after)) => {
                modified.push(json!({"id": id, "before": before, "after": after}))
            }
            (Some(before), None) => removed.push(before),
            (None, after) => added.extend(after),
        }
    }
    json!({"added": added, "removed": removed, "modified": modified})
}

fn obeys_the_laws<E: StateEngine>(steps: &[Step], diff_of: impl Fn(&E, &Step) -> Value) {
    let applied = |state: &E, diff: &E::Diff| {
        state.check(diff).unwrap();
        let mut state = state.clone();
        state.apply(diff);
        state
    };
    let (mut states, mut diffs) = (vec![E::default()], Vec::<E::Diff>::new());
    for step in steps {
        let before = states.last().unwrap();
        let diff: E::Diff = serde_json::from_value(diff_of(before, step)).unwrap();
        let after = applied(before, &diff);
        assert_eq!(json!(applied(&after, &diff.invert())), json!(before));
        assert_eq!(json!(diff.invert().invert()), json!(diff));
        assert_eq!(json!(serde_json::from_value::<E>(json!(after)).unwrap()), json!(after));
        states.push(after);
        diffs.push(diff);
    }
    let merged = |diffs: &[E::Diff]| {
        let mut all = E::Diff::default();
        diffs.iter().for_each(|diff| all.merge(diff.clone()));
        all
    };
    assert!(merged(&[]).is_empty());
    let last = states.last().unwrap();
    for (cut, state) in states.iter().enumerate() {
        let (mut head, tail) = (merged(&diffs[..cut]), merged(&diffs[cut..]));
        assert_eq!(json!(applied(state, &tail)), json!(last));
        assert_eq!(json!(applied(last, &tail.invert())), json!(state));
        assert_eq!(json!(serde_json::from_value::<E::Diff>(json!(tail)).unwrap()), json!(tail));
        for change in tail.changes() {
            assert_eq!(change.before, state.entity(&change.id));
            assert_eq!(change.after, last.entity(&change.id));
            assert!(change.before.is_some() || change.after.is_some());
        }
        head.merge(tail);
        assert_eq!(json!(head), json!(merged(&diffs)));
    }
}

proptest! {
    #![proptest_config(Config {
        cases: 64,
        rng_seed: RngSeed::Fixed(8),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn records_obey_the_laws(steps in steps()) {
        obeys_the_laws::<Records>(&steps, |engine, step| lists(engine, step, record));
    }

    #[test]
    fn features_obey_the_laws(steps in steps()) {
        obeys_the_laws::<Features>(&steps, |engine, step| lists(engine, step, feature));
    }

    #[test]
    fn a_composite_obeys_the_laws(steps in steps()) {
        obeys_the_laws::<Site>(&steps, |site, step| {
            let (wells, parcels) = step.split_at(step.len() / 2);
            json!([
                {"layer": "wells", "diff": lists(&site.wells, wells, record)},
                {"layer": "parcels", "diff": lists(&site.parcels, parcels, feature)},
            ])
        });
    }
}

#[tokio::test]
async fn a_composite_changes_all_its_layers_or_none_and_undoes_them_as_one() {
    let mut parts = standard();
    parts.packs.push(Pack::new::<Site>("site", []));
    let desk = Desk::with(parts, "site", json!({})).await;
    let adding = |layer, entity| json!({"layer": layer, "diff": {"added": [entity]}});
    let parcel = adding("parcels", feature("a/1", 1));
    desk.call("document.apply", json!({"diff": [adding("wells", record("a", 0)), parcel]})).await;
    assert_eq!(desk.get("wells/a").await, record("a", 0));
    assert_eq!(desk.get("parcels/a/1").await["id"], "a/1");

    let clash = json!({"diff": [adding("wells", record("b", 0)), parcel]});
    desk.refuses("document.apply", clash, "in the layer parcels, `a/1` exists already").await;
    desk.refuses("document.apply", json!({"diff": [parcel, parcel]}), "given twice").await;

    let undone = desk.outcome("history.undo", json!({})).await.diff.unwrap();
    assert_eq!(undone[0]["diff"]["removed"], json!([record("a", 0)]));
    assert_eq!((&undone[1]["layer"], desk.all().await), (&json!("parcels"), json!([])));
}
