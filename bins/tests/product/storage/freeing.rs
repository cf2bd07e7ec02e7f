use std::{
    fs::{self, File},
    time::{Duration, SystemTime},
};

use sar::journal::{Batch, StreamId};
use sar_protocols::Timestamp;
use sar_testkit::Finished;
use serde_json::{Value, json};

use super::{DELIVER, commit, completed, in_run, listed, open_journal, start_inside, with_git};
use crate::{COMPLETE, chain, world};

const WORK: &str = "head -c 2000000 /dev/urandom > result; echo cache > $HOME/cache; echo Done.";

#[test]
fn use_is_told_by_run_and_kind() {
    let world = world();
    let (large, _small) = (completed(&world, WORK), completed(&world, "true"));

    let all = world.json(&["disk"]);
    let bytes = |value: &Value| value.as_u64().unwrap();
    assert_eq!((&all["runs"][0]["id"], all["runs"].as_array().unwrap().len()), (&json!(large), 2));
    assert!(
        (2_000_000..2_500_000).contains(&bytes(&all["runs"][0]["kinds"]["workspace"])),
        "{all}"
    );
    assert!(bytes(&all["shared"]["journal"]) > 0 && bytes(&all["free"]) > bytes(&all["floor"]));
    world.sarctl(&["disk", &large[..6]]).exits(0).says("workspace 1.9 MiB").says("homes");
}

#[test]
fn an_archived_run_stays_readable_says_where_its_files_are_and_comes_back() {
    let world = world();
    let run = completed(&world, &format!("{WORK}; echo end > holes; truncate -s 1G holes"));
    let (result, events) =
        (fs::read(in_run(&world, &run, "workspace/result")), world.events(&run, ""));
    world.json(&["archive", &run, "run.tar.zst"]);

    assert!(!in_run(&world, &run, "").exists());
    assert_eq!(world.events(&run, ""), events);
    assert_eq!(world.wait(&run, 0)["archive"], world.path("run.tar.zst").to_str().unwrap());
    world.sarctl(&["list"]).says("completed (archived)");
    for command in [
        &["logs", &run][..],
        &["send", &run, "More."],
        &["export", &run, "out"],
        &["archive", &run],
    ] {
        world.sarctl(command).exits(1).says("run.tar.zst").says("sarctl unarchive");
    }

    fs::rename(world.path("run.tar.zst"), world.path("moved")).unwrap();
    world.sarctl(&["unarchive", &run]).exits(2).says("If the archive has moved");
    world.json(&["unarchive", &run, "moved"]);
    assert!(fs::read(in_run(&world, &run, "workspace/result")).unwrap() == result.unwrap());
    assert_eq!(in_run(&world, &run, "workspace/holes").metadata().unwrap().len(), 1 << 30);
    assert!(world.json(&["disk"])["runs"][0]["total"].as_u64().unwrap() < 3_000_000);
    world.sarctl(&["logs", &run]).exits(0).says("Done.");
    world.json(&["send", &run, "More."]);
    assert_eq!(world.wait(&run, 0)["cycle"], 2);

    world.json(&["archive", &run]);
    world.sarctl(&["unarchive", &run, "moved"]).exits(2).says("before the run's last turns");
    world.json(&["unarchive", &run]);
    assert_eq!(world.json(&["disk"])["runs"][0]["archive"], Value::Null);
}

#[test]
fn a_run_that_is_reopened_while_it_is_archived_is_whole_either_way() {
    let world = world();
    let run = completed(&world, WORK);
    for _ in 0..3 {
        let racing = [&["archive", &run][..], &["send", &run, "More."]]
            .map(|command| world.command("sarctl", command).spawn().unwrap());
        let [archived, sent] = racing.map(|child| Finished::of(child).code == 0);
        assert!(archived || sent);
        if archived {
            world.json(&["unarchive", &run]);
        }
        world.wait(&run, 0);
        assert_eq!(in_run(&world, &run, "workspace/result").metadata().unwrap().len(), 2_000_000);
    }
}

#[test]
fn removing_refuses_what_is_unfinished_or_exists_nowhere_else() {
    let world = world();
    let plain = completed(&world, WORK);
    let script = format!("echo work > merged; {DELIVER}");
    let git = start_inside(&world, &with_git(chain(&[("a", &script)], COMPLETE)));
    world.wait(&git, 0);
    let gate = world.gate("gate");
    let script = format!("echo work > draft; read _ < {}", world.path("workspace/gate").display());
    let unmerged = start_inside(&world, &with_git(chain(&[("a", &script)], COMPLETE)));
    let _held = gate.arrival();

    world.sarctl(&["rm", &unmerged, "--force"]).exits(1).says("has not finished");
    world.sarctl(&["archive", &unmerged]).exits(1).says("has not finished");
    world.json(&["cancel", &unmerged]);
    world.wait(&unmerged, 4);
    let refused = world.sarctl(&["rm", &plain, &git, &unmerged]).exits(1);
    refused.says("workspace: has not been exported").says("main: what").says("refs/rescued/a");
    assert_eq!(listed(&world).len(), 3);

    world.json(&["export", &plain, "plain"]);
    world.json(&["export", &git, "git"]);
    world.sarctl(&["rm", &plain, &git]).exits(0);
    world.json(&["rm", &unmerged, "--force"]);
    assert_eq!(fs::read_dir(world.path("data/runs")).unwrap().count(), 0);
    world.sarctl(&["status", &plain]).exits(2);
    assert!(!world.sarctl(&["journal", "dump"]).exits(0).stdout.contains("Created"));
    world.sarctl(&["journal", "verify"]).exits(0);
}

#[test]
fn nothing_touches_a_users_workspace_or_follows_a_link_into_it() {
    let mut world = world();
    world.drop_privileges();
    let script = "echo mine > result; ln -s $PWD $HOME/link; mkdir $HOME/ro; touch $HOME/ro/f; chmod 500 $HOME/ro";
    let run = world.start_run(&chain(&[("a", script)], COMPLETE));
    world.wait(&run, 0);
    let temporary = in_run(&world, &run, "agents/a/tmp");
    fs::remove_dir(&temporary).unwrap();
    std::os::unix::fs::symlink(world.path("workspace"), temporary).unwrap();

    world.json(&["archive", &run]);
    world.json(&["unarchive", &run]);
    assert_eq!(world.json(&["gc", "--older-than", "0s"])["skipped"], json!([]));
    world.json(&["rm", &run]);
    assert_eq!(world.lines("result"), ["mine"]);
}

#[test]
fn a_removal_that_a_crash_has_cut_off_is_finished_at_the_next_start() {
    let world = world();
    completed(&world, "true");
    world.write("data/runs/0123456789ab/workspace/left", "over");
    let mut batch = Batch::default();
    batch.put("discarded/0123456789ab".into(), &"0123456789ab");
    commit(&open_journal(&world), batch);

    // `gc` only passes the time: it waits for its turn, and finds the folder too young.
    for _ in (0..100).take_while(|_| world.path("data/runs/0123456789ab").exists()) {
        assert_eq!(world.json(&["gc"])["folders"], json!([]));
    }
    assert_eq!(fs::read_dir(world.path("data/runs")).unwrap().count(), 1);
}

#[test]
fn garbage_is_only_what_is_old_and_safely_finished() {
    let world = world();
    let gate = world.gate("gate");
    let (finished, live) =
        (completed(&world, WORK), world.start_run(&chain(&[("a", "read _ < gate")], COMPLETE)));
    let held = gate.arrival();
    let mut batch = Batch::default();
    batch.put("call/old".into(), &json!({"at": 1}));
    batch.put("call/recent".into(), &json!({"at": Timestamp::now()}));
    batch.put("call/undated".into(), &json!({}));
    commit(&open_journal(&world), batch);
    world.json(&["daemon", "start"]);
    for path in
        ["runs/00000000000a/file", "runs/00000000000b/file", "runs/mine/file", "helpers/old/sarctl"]
    {
        world.write(&format!("data/{path}"), "bytes");
    }
    for old in ["data/runs/00000000000a", "data/runs/mine"] {
        let long_ago = SystemTime::now() - Duration::from_hours(24 * 8);
        File::open(world.path(old)).unwrap().set_modified(long_ago).unwrap();
    }

    let usual = world.json(&["gc", "--dry-run"]);
    let kinds = usual["folders"].as_array().unwrap().iter().map(|it| it["kind"].as_str().unwrap());
    assert_eq!(Vec::from_iter(kinds), ["unknown run", "helper"]);
    assert_eq!((&usual["callOutcomes"], &usual["auditRecords"]), (&json!(1), &json!(0)));
    let all = ["gc", "--older-than", "0s", "--audit-older-than", "0s"];
    let (foretold, done) = (world.json(&[&all[..], &["--dry-run"]].concat()), world.json(&all));
    assert_eq!(foretold["folders"], done["folders"]);
    assert!(done["auditRecords"].as_u64() > Some(0), "{done}");

    let exists = |run, path| in_run(&world, run, path).exists();
    assert!(!exists(&finished, "agents/a/home") && !exists("00000000000a", ""));
    assert!(exists(&finished, "workspace/result") && exists(&finished, "traces"));
    assert!(exists(&live, "agents/a/home") && exists("00000000000b", "") && exists("mine", ""));
    assert!(!world.sarctl(&["call", "audit.read"]).exits(0).stdout.contains("run.start"));
    drop(held);
    world.json(&["send", &finished, "More."]);
    [finished, live].iter().for_each(|run| drop(world.wait(run, 0)));
    let journal = open_journal(&world);
    let is_kept = |key| journal.entry::<Value>(key).unwrap().is_some();
    assert_eq!(["call/old", "call/recent", "call/undated"].map(is_kept), [false, true, true]);
    assert!(journal.read::<Value>(StreamId(0), 0, 1).unwrap()[0].seq > 1);
}
