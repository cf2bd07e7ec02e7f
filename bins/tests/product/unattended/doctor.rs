use sar_testkit::World;
use serde_json::Value;

use crate::{budgets::greeter, world};

/// The findings of this check.
fn found(world: &World, id: &str) -> Vec<Value> {
    let all = world.sarctl(&["--json", "doctor"]).json()["findings"].take();
    all.as_array().unwrap().iter().filter(|finding| finding["id"] == id).cloned().collect()
}

#[test]
fn without_a_daemon_it_checks_the_machine_and_starts_nothing() {
    let mut world = world();
    world.sarctl(&["doctor"]).exits(0).says("sard is not running").says("GiB are free");
    assert_eq!((found(&world, "landlock").len(), found(&world, "harness").len()), (1, 4));
    assert!(!world.path("data").exists());

    world.write("data/thesis.tex", "");
    world.sarctl(&["doctor"]).exits(1).says("is not SAR's");
    world.set_env("SAR_BACKENDS", "inspire");
    world.set_env("SAR_INSPIRE_BIN", world.path("absent"));
    assert_eq!(found(&world, "backend")[0]["level"], "error");
    assert_eq!(std::fs::read_dir(world.path("data")).unwrap().count(), 1);
}

#[test]
fn the_daemon_reports_its_own_backends_and_stale_probes() {
    let (model, mut world) = (greeter(), world());
    world.set_env("SAR_BACKENDS", "local,inspire");
    world.set_env("SAR_INSPIRE_BIN", world.path("absent"));
    world.start_daemon();
    world.set_env("SAR_BACKENDS", "local");
    world.sarctl(&["doctor"]).exits(1).says("is ready").says("inspire: Not found");

    world.add_gateway("g", &model, "responses");
    assert_eq!(found(&world, "gateway")[0]["hint"], "sarctl gateway test g");
    world.json(&[
        "call",
        "probe.record",
        r#"{"gateway": "g", "model": "scripted", "harness": "pi"}"#,
    ]);
    assert_eq!(found(&world, "gateway")[0]["level"], "info");
    world.json(&["gateway", "edit", "g", "--key-env", "KEY"]);
    world.sarctl(&["doctor"]).says("is stale").says("sarctl harness probe pi --gateway g");
}
