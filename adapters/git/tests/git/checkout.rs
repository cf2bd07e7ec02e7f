use std::{
    fs::File,
    os::unix::fs::MetadataExt,
    time::{Duration, SystemTime},
};

use sar_actors::repository::git::Comparison;
use sar_protocols::Code;

use crate::world::*;

#[test]
fn a_checkout_is_an_ordinary_clone_that_holds_no_objects() {
    let world = World::with(&[("a", "1")]);
    let (checkout, dir) = world.checkout("ann");
    assert_eq!(dir.git("status --porcelain --branch"), "## ann");
    assert!(dir.git("count-objects").starts_with("0 objects"));
    dir.git("fetch");
    assert_eq!(dir.git("rev-parse origin/main"), world.first);
    dir.write("a", "2").git("commit -am Plain");
    assert_eq!(checkout.publish().unwrap(), dir.git("rev-parse HEAD"));
    dir.fsck();
    world.bare.fsck();
}

#[test]
fn staging_mixes_with_plain_git() {
    let world = World::with(&[(".gitignore", "*.log"), ("gone", ""), ("src/a", "1")]);
    let (checkout, dir) = world.checkout("ann");
    dir.write("src/a", "2").write("src/b", "").write("new", "").write("x.log", "").delete("gone");
    dir.git("add -N new");
    dir.git("update-index --index-version 4");
    checkout.stage(&strings(&["src", "gone"])).unwrap();
    checkout.unstage(&strings(&["./src/b"])).unwrap();
    assert_eq!(dir.git("status --porcelain"), "D  gone\n A new\nM  src/a\n?? src/b");
    let status = checkout.status().unwrap();
    assert_eq!(listed(&status.staged), ["deleted gone", "modified src/a"]);
    assert_eq!(listed(&status.unstaged), ["added new", "added src/b"]);
    assert_eq!(status.branch.as_deref(), Some("ann"));
    assert_eq!(checkout.diff(&Comparison::Staged).unwrap().trim_end(), dir.git("diff --cached"));

    let code = |path| checkout.stage(&strings(&[path])).unwrap_err().code;
    assert_eq!(code("absent"), Code::NotFound);
    assert_eq!(["x.log", "../up", ".git/config"].map(code), [Code::ValidationFailed; 3]);

    checkout.commit(false, &by("Some")).unwrap().unwrap();
    assert_eq!(checkout.commit(false, &by("None")).unwrap(), None);
    assert_eq!(dir.git("status --porcelain"), " A new\n?? src/b");
    assert_eq!(dir.git("rev-parse HEAD@{1}"), world.first);
    dir.fsck();
}

#[test]
fn the_workspace_diff_shows_untracked_files_and_writes_nothing() {
    let world = World::with(&[("a", "1\n")]);
    let (checkout, dir) = world.checkout("ann");
    let before = dir.write("a", "2\n").write("b", "new\n").link("c", "a").fingerprint();
    let diff = checkout.diff(&Comparison::Workspace).unwrap();
    assert_eq!(dir.fingerprint(), before);
    dir.git("add -A");
    assert_eq!(diff.trim_end(), dir.git("diff --cached"));
}

#[test]
fn what_git_has_packed_is_read_and_revisions_mean_what_they_mean_to_git() {
    let world = World::with(&[("poem", POEM)]);
    let (checkout, dir) = world.checkout("ann");
    for number in 1..4 {
        dir.write("poem", POEM.repeat(40) + &number.to_string())
            .git(&format!("commit -am Step{number}"));
    }
    dir.git("tag -a v1 -m Tag HEAD~1");
    dir.write("poem", "").git("stash");
    dir.git("gc --quiet");
    let short = dir.git("rev-parse --short HEAD^");
    for revision in ["@", "ann~2", "v1^{}", "origin/main", "stash@{0}^2", "HEAD^{/Step1}", &short] {
        let expected = dir.git(&format!("rev-parse {revision}"));
        assert_eq!(checkout.log(revision, 0, 1).unwrap()[0].id, expected, "{revision}");
    }
    let messages = checkout.log("origin/main..", 1, 9).unwrap().into_iter().map(|it| it.message);
    assert_eq!(messages.collect::<Vec<_>>(), ["Step2", "Step1"]);
    for revision in ["nothing", "HEAD~9", "../../HEAD", "config", ""] {
        assert_eq!(checkout.log(revision, 0, 1).unwrap_err().code, Code::NotFound, "{revision}");
    }
    let last_step = Comparison::Revisions { from: "v1".into(), to: "HEAD".into() };
    assert!(checkout.diff(&last_step).unwrap().contains("\n+3\n"));
    assert_eq!(world.files(&checkout.publish().unwrap()), ["poem"]);
    world.bare.fsck();
}

#[test]
fn line_endings_follow_the_attributes_and_do_not_look_modified() {
    let world = World::with(&[
        (".gitattributes", "* text=auto\n"),
        ("d/.gitattributes", "*.bat eol=crlf\n"),
        ("d/a.bat", "x\n"),
    ]);
    let (checkout, dir) = world.checkout("ann");
    assert_eq!(dir.read("d/a.bat"), "x\r\n");
    dir.write("d/a.bat", "x\r\n");
    assert!(checkout.status().unwrap().is_clean());
    dir.write("b.txt", "y\r\nz\r\n").write("c.bin", "\0\r\n");
    checkout.commit(true, &by("Add")).unwrap();
    assert_eq!(dir.git("show HEAD:b.txt"), "y\nz");
    assert_eq!(dir.git("cat-file -s HEAD:c.bin"), "3");
    assert_eq!(dir.git("status --porcelain"), "");
}

#[test]
fn an_edit_that_keeps_size_and_time_is_seen() {
    let world = World::with(&[("a", "0")]);
    let (checkout, dir) = world.checkout("ann");
    for digit in 1..10 {
        let modified = dir.at("a").metadata().unwrap().modified().unwrap();
        dir.write("a", digit.to_string());
        File::open(dir.at("a")).unwrap().set_modified(modified).unwrap();
        assert!(checkout.commit(true, &by("Edit")).unwrap().is_some());
    }
}

#[test]
fn beginning_again_touches_only_what_differs_and_keeps_ignored_files() {
    let world = World::with(&[(".gitignore", "venv/"), ("same", ""), ("d/old", "")]);
    let next = world.commit("bob", |dir| dir.delete("d").write("new", ""));
    let (checkout, dir) = world.checkout("ann");
    let identity = || dir.at("same").metadata().map(|it| (it.ino(), it.ctime_nsec())).unwrap();
    let before = identity();
    dir.write("venv/python", "");
    assert_eq!(checkout.begin("task/2", &next, &rescue()).unwrap(), None);
    assert_eq!(identity(), before);
    assert!(dir.has("venv/python") && dir.has("new") && !dir.has("d"));
    assert_eq!(dir.git("status --porcelain --branch"), "## task/2");
}

#[test]
fn stale_locks_stop_neither_sar_nor_the_next_task() {
    let world = World::with(&[("a", "1")]);
    let (checkout, dir) = world.checkout("ann");
    for lock in [".git/index.lock", ".git/HEAD.lock", ".git/refs/heads/ann.lock"] {
        let file = File::open(dir.write(lock, "").at(lock)).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_secs(60)).unwrap();
    }
    dir.write("a", "2");
    checkout.commit(true, &by("Edit")).unwrap().unwrap();
    checkout.begin("ann", &world.first, &rescue()).unwrap();
    dir.write("a", "3").git("commit -am Plain");
}

#[test]
fn a_file_beyond_the_limit_is_refused_by_name() {
    let world = World::with(&[("a", "")]);
    let (checkout, dir) = world.checkout("ann");
    File::create(dir.at("weights")).unwrap().set_len(3 << 30).unwrap();
    assert_eq!(listed(&checkout.status().unwrap().unstaged), ["added weights"]);
    assert!(checkout.commit(true, &by("Big")).unwrap_err().message.starts_with("weights has"));
}

#[test]
fn what_a_setup_leaves_is_undone_or_ignored_and_only_a_full_folder_whole() {
    let world = World::with(&[("gone", "0"), ("lock", "0")]);
    let (checkout, dir) = world.checkout("ann");
    dir.write("lock", "1").delete("gone").write("results/.keep", "").git("add -A");
    for number in 0..101 {
        dir.write(format!("venv/lib/{number}"), "");
    }
    for _ in 0..2 {
        checkout.restore_tracked().unwrap();
        checkout.ignore_untracked().unwrap();
    }
    assert_eq!([dir.read("gone"), dir.read("lock")], ["0", "0"]);
    dir.write("results/table.csv", "").write("venv/later", "");
    assert_eq!(dir.git("status --porcelain -uall"), "?? results/table.csv");
}
