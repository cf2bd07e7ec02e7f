//! The eval harness and the conformance kit, on the shipped packs, the example and a broken pack.

mod broken;
#[allow(dead_code, reason = "its `main` is for `cargo run`")]
#[path = "../../../../examples/pack/stock.rs"]
mod stock;

use std::path::{Path, PathBuf};

use sar::{documents::Pack, funnel::Parts};
use sar_testkit::{
    conformance::{CHECKS, Kit, Report, Samples, Status},
    eval::Scenario,
};
use serde_json::json;

use crate::world;

fn file(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

fn of(packs: Vec<Pack>) -> Parts {
    Parts { packs, ..Parts::default() }
}

#[track_caller]
fn assert_passes_all(report: Report) {
    assert!(CHECKS.iter().all(|check| report.0[check] == Status::Passed), "{report}");
}

#[tokio::test]
async fn every_shipped_pack_passes_strictly() {
    assert!(!sar_packs::standard().is_empty());
    for (index, pack) in sar_packs::standard().iter().enumerate() {
        let samples =
            Samples::read(file(&format!("adapters/packs/tests/samples/{}.json", pack.name())));
        let kit = Kit::new(move || sar_packs::standard().swap_remove(index), samples.unwrap());
        assert_passes_all(kit.run().await);
    }
}

#[tokio::test]
async fn the_example_runs_and_passes_both_kits() {
    let world = world();
    assert_eq!(stock::run(world.path("data")).await.unwrap(), json!({"count": 10}));
    assert_eq!(stock::run(world.path("data")).await.unwrap(), json!({"count": 20}));

    let samples = Samples::read(file("examples/pack/samples.yaml")).unwrap();
    assert_passes_all(Kit::new(stock::pack, samples).run().await);
    let scenario = Scenario::read(file("examples/pack/scenario.yaml")).unwrap();
    assert_eq!(scenario.run(|| of(vec![stock::pack()])).await.failures, [""; 0]);
}

#[tokio::test]
async fn without_samples_the_checks_of_behaviour_are_skipped() {
    let report = Kit { strict: false, ..Kit::new(stock::pack, Samples::default()) }.run().await;

    let passed: Vec<_> = CHECKS.into_iter().filter(|it| report.0[it] == Status::Passed).collect();
    assert_eq!(
        (passed, report.has_passed()),
        (vec!["doctor", "schema-roundtrip", "illegal-combo"], true)
    );
}

#[tokio::test]
async fn the_scenarios_pass_with_one_hash_in_three_runs() {
    let files: Vec<_> = std::fs::read_dir(file("testkit/scenarios")).unwrap().collect();
    assert!(files.len() >= 3);
    for file in files {
        let scenario = Scenario::read(file.unwrap().path()).unwrap();
        let verdict = scenario.run(|| of(sar_packs::standard())).await;
        assert_eq!(verdict.failures, [""; 0], "{}", scenario.name);
        assert_eq!(verdict.hashes, [verdict.hashes[0]; 3]);
    }
}

#[tokio::test]
async fn a_scenario_names_each_expectation_that_it_misses() {
    let book = json!({"id": "stock.book", "input": {"article": "nut", "change": 1}});
    let scenario = json!({"name": "wrong", "pack": "stock", "plan": [book, "undo", "redo", {"id": "stock.count"}], "expect": {
        "entityCount": 2,
        "undoDepth": 0,
        "entities": {"bolt": {}, "nut": null},
        "auditSequence": ["history.redo", "history.undo"],
        "outcomes": {"stock.book": false},
    }});
    let scenario: Scenario = serde_json::from_value(scenario).unwrap();

    let failures = scenario.run(|| of(vec![stock::pack()])).await.failures;

    let expected = [
        "step 4 (stock.count) fails",
        "auditSequence: history.undo",
        "outcomes: stock.book",
        "entityCount is 1, not 2",
        "undoDepth is 1, not 0",
        "entities: bolt is null",
        "entities: nut is {",
    ];
    assert_eq!(failures.len(), expected.len(), "{failures:#?}");
    assert!(
        failures.iter().zip(expected).all(|(found, start)| found.starts_with(start)),
        "{failures:#?}"
    );
}
