//! What is kept on disk: its bounds, freeing it, and copying it.

mod backups;
mod bounds;
mod fixture;
mod freeing;
mod journal;

use std::{fs, path::PathBuf, sync::Arc};

use sar::journal::{Batch, Journal, RealDisk};
use sar_testkit::World;
use serde_json::{Value, json};

use crate::{COMPLETE, chain};

const DELIVER: &str = r#"sarctl call deliver '{"message": "Do the work"}' > /dev/null"#;

/// Starts a run whose workspace is in the data directory.
fn start_inside(world: &World, workflow: &Value) -> String {
    let start = json!({"workflow": workflow, "requirement": "Do the work."});
    world.json(&["daemon", "start"]);
    world.json(&["call", "run.start", &start.to_string()])["output"]["id"].as_str().unwrap().into()
}

/// A run whose one Worker has run `script`.
fn completed(world: &World, script: &str) -> String {
    let run = start_inside(world, &chain(&[("a", script)], COMPLETE));
    world.wait(&run, 0);
    run
}

fn with_git(mut workflow: Value) -> Value {
    workflow["git"] = json!({"enabled": true});
    workflow
}

fn in_run(world: &World, run: &str, path: &str) -> PathBuf {
    world.path("data/runs").join(run).join(path)
}

fn text(path: PathBuf) -> String {
    fs::read_to_string(&path).unwrap_or_else(|error| panic!("{path:?}: {error}"))
}

fn listed(world: &World) -> Vec<String> {
    let runs = world.json(&["list"]);
    runs.as_array().unwrap().iter().map(|run| run["id"].as_str().unwrap().into()).collect()
}

/// Stops the daemon for it.
fn open_journal(world: &World) -> Journal {
    world.json(&["daemon", "stop"]);
    Journal::open(&world.path("data/private/journal.redb"), Arc::new(RealDisk)).unwrap()
}

fn commit(journal: &Journal, batch: Batch) {
    tokio::runtime::Runtime::new().unwrap().block_on(journal.commit(batch)).unwrap();
}
