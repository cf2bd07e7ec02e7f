//! The product as users meet it: the real binaries, keepers, kernel and disk.
#![allow(clippy::unwrap_used)]

mod acp;
mod budgets;
mod catalog;
mod command_line;
mod config_file;
mod confinement;
mod control_tools;
mod crashes;
mod data_dir;
mod disk_faults;
mod entries;
mod experiments;
mod forge_logins;
mod forges;
mod gateway;
mod git;
mod kernel;
mod kits;
mod layering;
mod monitoring;
mod mounts;
mod pitfalls;
mod proxy;
mod service;
mod steering;
mod storage;
mod strict_model;
mod supervision;
mod traces;
mod unattended;

use sar_testkit::World;
use serde_json::{Value, json};

const COMPLETE: &str = r#"sarctl call complete_project '{"rationale": "done"}' > /dev/null"#;

fn world() -> World {
    World::new(env!("CARGO_BIN_EXE_sarctl"))
}

/// Shell scripts as Agents. The Workers run in their order, and then Main, which ends the run.
fn chain(workers: &[(&str, &str)], main: &str) -> Value {
    let names: Vec<_> = workers.iter().map(|(name, _)| *name).chain(["main"]).collect();
    let (mut agents, mut routes) = (json!({}), json!({}));
    for (name, script) in workers.iter().chain([&("main", main)]) {
        agents[name] = json!({"harness": "command", "command": ["sh", "-c", script]});
    }
    for pair in names.windows(2) {
        routes[pair[0]] = json!([{"target": pair[1], "kind": "strong"}]);
    }
    json!({"agents": agents, "orchestration": {
        "agents": names.iter().map(|name| json!({"name": name})).collect::<Vec<_>>(),
        "input": {"source": "input", "target": names[0]},
        "routes": routes,
        "termination": {"agent": "main", "condition": "Done.", "decisionBy": "main", "automatic": false},
    }})
}

/// A file of JSON lines in the workspace, such as Inboxes or outcomes.
fn json_lines(world: &World, name: &str) -> Vec<Value> {
    world.lines(name).iter().map(|line| serde_json::from_str(line).unwrap()).collect()
}
