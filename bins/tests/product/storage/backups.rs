use std::{fs, os::unix::fs::MetadataExt};

use sar_testkit::{
    World,
    experiments::{experimenter, job},
    forge::git,
};

use super::{DELIVER, completed, in_run, listed, start_inside, text, with_git};
use crate::{COMPLETE, chain, world};

const WORKERS: [&str; 8] = ["a", "b", "c", "d", "e", "f", "g", "h"];

/// Its Agents see `$COPY`.
fn copy_of(original: &World) -> World {
    let mut copy = world();
    copy.set_env("SAR_PASS_ENV", "COPY");
    copy.set_env("COPY", "yes");
    copy.json(&["restore", original.path("backup.tar.zst").to_str().unwrap()]);
    copy.json(&["daemon", "start"]);
    copy
}

fn at_gate(world: &World, name: &str) -> String {
    format!(r#"[ -n "$COPY" ] || read _ < {}"#, world.path("workspace").join(name).display())
}

#[test]
fn a_backup_taken_under_load_restores_paused_runs_that_then_complete() {
    let original = world();
    let finished = completed(&original, "echo kept > result");
    let busy = [false, true, false, true].map(|has_git| {
        let then = if has_git { DELIVER } else { "" };
        let scripts = WORKERS.map(|me| format!("echo {me} > {me}.txt\n{then}\ntrue"));
        let workers = Vec::from_iter(WORKERS.into_iter().zip(scripts.iter().map(String::as_str)));
        let workflow = chain(&workers, &format!(r#"[ -n "$COPY" ] || sleep 1000; {COMPLETE}"#));
        start_inside(&original, &if has_git { with_git(workflow) } else { workflow })
    });
    original.await_event(&busy[1], "handoff.saved");
    original.json(&["backup", "backup.tar.zst"]);
    assert_eq!(fs::metadata(original.path("backup.tar.zst")).unwrap().mode() & 0o777, 0o600);
    // The original's files must not be needed.
    for run in &busy {
        original.json(&["cancel", run]);
        original.wait(run, 4);
        original.json(&["rm", run, "--force"]);
    }

    let copy = copy_of(&original);
    copy.sarctl(&["journal", "verify"]).exits(0);
    assert_eq!(
        copy.wait(&finished, 0)["workspace"],
        in_run(&copy, &finished, "workspace").to_str().unwrap()
    );
    assert_eq!(text(in_run(&copy, &finished, "workspace/result")), "kept\n");
    for run in &busy {
        assert_eq!(copy.wait(run, 3)["status"], "paused");
    }
    assert!(copy.keepers().is_empty());
    busy.iter().for_each(|run| drop(copy.json(&["resume", run])));
    for run in &busy {
        if let Some(repository) = copy.wait(run, 0)["git"]["path"].as_str() {
            assert_eq!(git(repository.as_ref(), &["fsck", "--full", "--no-dangling"]), "");
        } else {
            assert_eq!(copy.events(run, "handoff.saved").len(), WORKERS.len() + 1);
        }
        for me in WORKERS {
            assert_eq!(text(in_run(&copy, run, &format!("workspace/{me}.txt"))).trim(), me);
        }
    }
}

#[test]
fn a_restored_run_leaves_the_turns_and_jobs_of_its_original_alone() {
    let original = world();
    let gates = ["turn", "job"].map(|name| original.gate(name));
    let script = format!(
        "echo draft >> notes; git add notes; {}; git log && {DELIVER}",
        at_gate(&original, "turn")
    );
    let working = start_inside(&original, &with_git(chain(&[("a", &script)], COMPLETE)));
    let submit =
        format!("sarctl call experiment_submit '{}'", job("train", &at_gate(&original, "job")));
    let waiting = start_inside(&original, &experimenter(&submit, "true"));
    let held = gates.each_ref().map(|gate| gate.arrival());
    original.await_event(&waiting, "agent.deferred");
    original.json(&["backup", "backup.tar.zst"]);

    let copy = copy_of(&original);
    let alternates = in_run(&copy, &working, "agents/a/checkout/.git/objects/info/alternates");
    assert!(text(alternates).starts_with(copy.path("data").to_str().unwrap()));
    for run in [&working, &waiting] {
        copy.sarctl(&["wait", run]).exits(3).says("restored from a backup");
        copy.json(&["resume", run]);
        copy.wait(run, 0);
    }
    assert_eq!(text(in_run(&copy, &working, "workspace/notes")), "draft\ndraft\n");
    let lost = &copy.json(&["experiments", &waiting])[0];
    assert_eq!(lost["state"], "lost");
    assert!(!lost.to_string().contains(original.path("data").to_str().unwrap()), "{lost}");

    drop(held);
    original.wait(&working, 0);
    original.wait(&waiting, 0);
    assert_eq!(original.turns(&working), ["a", "main"]);
    assert_eq!(original.json(&["experiments", &waiting])[0]["state"], "succeeded");
}

#[test]
fn a_file_that_is_cut_short_or_foreign_is_refused_and_leaves_nothing() {
    let world = world();
    let run = completed(&world, "head -c 300000 /dev/urandom > noise");
    world.json(&["backup", "backup"]);
    world.json(&["archive", &run, "archive"]);
    let whole = fs::read(world.path("backup")).unwrap();
    let mut flipped = whole.clone();
    flipped[200_000] ^= 1;
    world.write("flipped", flipped);
    world.write("short", &whole[..whole.len() - 1]);
    world.write("foreign", "Dear diary");

    for (file, cause) in [
        ("short", "cut short"),
        ("flipped", "damaged"),
        ("foreign", "is not a backup"),
        ("archive", "is an archive of"),
        ("absent", "No such file"),
    ] {
        world.sarctl(&["--data-dir", "new/data", "restore", file]).exits(2).says(cause);
        assert!(!world.path("new").exists());
    }
    world.sarctl(&["restore", "backup"]).exits(2).says("is not empty");
    assert_eq!(listed(&world), [run]);
}

#[test]
fn a_backup_replaces_only_a_backup_and_follows_no_link() {
    let world = world();
    world.sarctl(&["backup", "backup.tar.zst"]).exits(1).says("is not running");
    world.write("home/private", "mine");
    let run =
        completed(&world, &format!("ln -s {} out; mkfifo pipe", world.path("home").display()));

    world.sarctl(&["backup", "home/private"]).exits(2).says("exists, and is not a backup");
    world.sarctl(&["backup", "data/backup"]).exits(2).says("lies in the data directory");
    (0..2).for_each(|_| drop(world.json(&["backup", "backup.tar.zst"])));
    assert_eq!(text(world.path("home/private")), "mine");
    let copy = copy_of(&world);
    assert_eq!(fs::read_link(in_run(&copy, &run, "workspace/out")).unwrap(), world.path("home"));
}
