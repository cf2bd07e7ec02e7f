//! Tests against real programs. `.ci/real` installs those and runs these in a sealed environment.
#![allow(clippy::unwrap_used)]

mod codex;
mod full_disk;
mod samples;

use sar_testkit::{World, model::ScriptedModel};

const KEY: &str = "sk-dummy-0123456789";

fn world() -> World {
    let interfaces = std::fs::read_to_string("/proc/net/route").unwrap();
    assert_eq!(
        interfaces.lines().skip(1).count(),
        0,
        "real harnesses run only without a network: use .ci/real"
    );
    World::new(env!("CARGO_BIN_EXE_sarctl"))
}

/// With a daemon, and `model` as its gateway.
fn world_with(model: &ScriptedModel, env: &[(&str, &str)]) -> World {
    let mut world = world();
    world.set_env("KEY", KEY);
    env.iter().for_each(|(name, value)| world.set_env(name, value));
    world.start_daemon();
    let options =
        ["--protocol", "responses", "--model", "scripted", "--key-env", "KEY", "--allow-local"];
    world.json(&[&["gateway", "add", "local", "--url", &model.url][..], &options].concat());
    world
}
