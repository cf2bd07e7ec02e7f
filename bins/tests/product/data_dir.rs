use std::{collections::BTreeMap, fs, path::PathBuf};

use sar_testkit::{Finished, World};
use serde_json::{Value, json};

use crate::{COMPLETE, chain, world};

fn used_world() -> World {
    let world = world();
    world.wait(&world.start_run(&chain(&[], COMPLETE)), 0);
    world.json(&["daemon", "stop"]);
    world
}

fn contents(world: &World) -> BTreeMap<PathBuf, (std::time::SystemTime, u64)> {
    let entries = walkdir::WalkDir::new(world.path("data")).into_iter().map(Result::unwrap);
    entries
        .map(|entry| {
            (
                entry.path().into(),
                entry.metadata().map(|it| (it.modified().unwrap(), it.len())).unwrap(),
            )
        })
        .collect()
}

/// Both ways of starting a daemon say why not, and touch nothing.
#[track_caller]
fn assert_refused(world: &World, cause: &str, cure: &str) {
    let before = contents(world);
    Finished::of(world.command("sard", &[]).spawn().unwrap()).exits(1).says(cause).says(cure);
    world.sarctl(&["daemon", "start"]).exits(1).says(cause).says(cure);
    assert_eq!(contents(world), before);
}

fn edit_marker(world: &World, key: &str, value: Value) {
    let mut marker: Value =
        serde_json::from_slice(&fs::read(world.path("data/sar.json")).unwrap()).unwrap();
    marker[key] = value;
    world.write("data/sar.json", marker.to_string());
}

#[test]
fn a_second_daemon_is_refused_and_the_first_goes_on() {
    let mut world = world();
    world.start_daemon();
    let before = contents(&world);

    Finished::of(world.command("sard", &[]).spawn().unwrap())
        .exits(1)
        .says("another sard is already running");
    assert_eq!(contents(&world), before);
    assert_eq!(world.json(&["daemon", "status"])["ready"], true);
}

#[test]
fn clients_that_start_a_daemon_at_once_share_one() {
    let world = world();
    let starts =
        [(); 3].map(|()| world.command("sarctl", &["--json", "daemon", "start"]).spawn().unwrap());

    let pids = starts.map(|start| Finished::of(start).exits(0).json()["pid"].clone());
    assert!(pids.iter().all(|pid| *pid == pids[0]), "{pids:?}");
}

#[test]
fn another_hosts_directory_is_refused_until_it_is_adopted() {
    let world = used_world();
    edit_marker(&world, "host", json!("login-node-2"));
    assert_refused(&world, "belongs to the host `login-node-2`", "--adopt-host");

    let mut adopting = world.command("sard", &["--adopt-host", "--detached"]).spawn().unwrap();
    std::io::read_to_string(adopting.stdout.take().unwrap()).unwrap();
    assert_eq!(world.json(&["list"])[0]["status"], "completed");
    world.json(&["daemon", "stop"]);
    Finished::of(adopting).exits(0);
}

#[test]
fn a_newer_format_is_refused() {
    let world = used_world();
    edit_marker(&world, "format", json!(99));
    assert_refused(&world, "newer format 99", "Upgrade SAR");
}

#[test]
fn a_foreign_directory_is_refused() {
    let world = world();
    world.write("data/thesis.tex", "years of work");
    assert_refused(&world, "holds `thesis.tex`", "empty or new folder");
}

#[test]
fn a_damaged_or_missing_journal_is_refused() {
    let world = used_world();
    let journal = world.path("data/private/journal.redb");
    let mut bytes = fs::read(&journal).unwrap();
    bytes[4096..].iter_mut().step_by(509).for_each(|byte| *byte ^= 0x55);
    fs::write(&journal, bytes).unwrap();
    assert_refused(&world, "is damaged", "Restore it from a backup");

    fs::remove_file(journal).unwrap();
    assert_refused(&world, "has runs but no journal", "Restore");
}

#[test]
fn a_data_directory_may_lie_deeper_than_a_socket_path_reaches() {
    let mut world = world();
    world.set_env("SAR_DATA_DIR", world.path(&["a long folder name"; 10].join("/")));

    assert_eq!(world.wait(&world.start_run(&chain(&[], COMPLETE)), 0)["status"], "completed");
}
