use std::{ffi::OsStr, os::unix::ffi::OsStrExt};

use sar_actors::repository::git::{Git, Seed};
use sar_git::Gitoxide;
use sar_protocols::Code;
use sha2::{Digest, Sha256};

use crate::world::*;

pub fn lfs_pointer(content: &str) -> String {
    let hex: String = Sha256::digest(content).iter().map(|byte| format!("{byte:02x}")).collect();
    format!(
        "version https://git-lfs.github.com/spec/v1\noid sha256:{hex}\nsize {}\n",
        content.len()
    )
}

#[test]
fn tracked_files_are_taken_as_they_are_now_and_the_source_is_only_read() {
    let mut before = String::new();
    let world = World::seeded(|source| {
        source.write("changed", "old").write("deleted", "x").write("data.bin", [0, 1, 255]);
        source.write("run.sh", "true").chmod("run.sh", 0o755).link("link", "../elsewhere");
        source.write(OsStr::from_bytes(b"caf\xe9"), "latin").init();
        source.write("changed", "new").delete("deleted").write("untracked", "x");
        before = source.fingerprint();
        seed_of(source)
    });
    assert_eq!(world.source.fingerprint(), before);
    world.source.git("add -u");
    assert_eq!(world.bare.git("rev-parse main^{tree}"), world.source.git("write-tree"));
    assert_eq!(paths_of(&world.issues), ["untracked"]);
    world.bare.fsck();
}

#[test]
fn a_plain_folder_brings_what_is_not_ignored_and_names_what_git_cannot_hold() {
    let world = World::seeded(|source| {
        source.write(".gitignore", "*.log\nbuild/\n").write("a.log", "").write("build/x", "");
        source.write("src/.gitignore", "!keep.log").write("src/keep.log", "").fifo("pipe");
        source.write("src/.gitmodules", "[submodule \"x\"]\n\turl = -bad\n");
        seed_of(source)
    });
    assert_eq!(world.files("main"), [".gitignore", "src/.gitignore", "src/keep.log"]);
    assert_eq!(paths_of(&world.issues), ["pipe", "src/.gitmodules"]);
}

#[test]
fn secrets_are_left_out_and_named() {
    let secrets = [".aws/credentials", ".env", ".netrc", "app/.env.local", "id_rsa", "key.pem"];
    let world = World::seeded(|source| {
        for secret in secrets {
            source.write(secret, "-----BEGIN PRIVATE KEY-----");
        }
        seed_of(
            source
                .write(".env.example", "")
                .write("cert.pem", "-----BEGIN CERTIFICATE-----")
                .init(),
        )
    });
    assert_eq!(world.files("main"), [".env.example", "cert.pem"]);
    assert_eq!(paths_of(&world.issues), secrets);
}

#[test]
fn submodules_and_lfs_pointers_are_kept_and_named() {
    let world = World::seeded(|source| {
        source.sub("vendor").write("lib.c", "").init();
        source.write(".gitmodules", "[submodule \"vendor\"]\n\tpath = vendor\n\turl = ../vendor\n");
        source
            .write(".gitattributes", "*.bin filter=lfs -text")
            .write("w.bin", lfs_pointer("weights"));
        seed_of(source.init().write("w.bin", "weights"))
    });
    assert_eq!(world.bare.git("rev-parse main^{tree}"), world.source.git("rev-parse HEAD^{tree}"));
    assert_eq!(paths_of(&world.issues), ["vendor", "w.bin"]);
    let (checkout, dir) = world.checkout("ann");
    assert_eq!(dir.git("status --porcelain"), "");
    assert!(checkout.status().unwrap().is_clean());
}

#[test]
fn the_source_may_be_a_subfolder_of_a_linked_worktree() {
    let world = World::seeded(|source| {
        let main = source.sub("main");
        main.write("outside", "").write("app/inside", "").write("app/.env", "").init();
        main.git("worktree add ../linked");
        seed_of(source.sub("linked/app").write("untracked", ""))
    });
    assert_eq!(world.files("main"), ["inside"]);
    assert_eq!(paths_of(&world.issues), [".env", "untracked"]);
}

#[test]
fn a_selection_replaces_the_tracked_files_and_an_overlay_wins() {
    let world = World::seeded(|source| {
        source
            .write(".gitignore", "*.csv")
            .write("src/a", "")
            .write("src/b", "")
            .write("other", "")
            .init();
        source.write("src/new", "").write("src/junk.csv", "").write("data.csv", "");
        let overlay = source.sub("../overlay");
        overlay.write("src/a", "laid over").write("src/b/now-a-folder.csv", "");
        Seed {
            selection: strings(&["src/", "data.csv"]),
            overlay: Some(overlay.0),
            ..seed_of(source)
        }
    });
    assert_eq!(world.files("main"), ["data.csv", "src/a", "src/b/now-a-folder.csv", "src/new"]);
    assert_eq!(world.show("main", "src/a"), "laid over");
}

#[test]
fn no_source_gives_an_empty_commit_that_can_be_worked_on() {
    let world = World::seeded(|source| Seed { source: None, ..seed_of(source) });
    assert_eq!(world.files("main"), [""; 0]);
    assert_eq!(world.files(&world.commit("ann", |dir| dir.write("a", ""))), ["a"]);
    world.bare.fsck();
}

#[test]
fn a_bad_source_is_refused_before_anything_is_made() {
    let (_guard, top) = scratch();
    let refusal = |seed| Gitoxide.create(&top.at("repository"), &seed).unwrap_err();
    let missing = refusal(seed_of(&top.sub("nowhere")));
    assert!(missing.code == Code::NotFound && missing.message.contains("nowhere"));
    let selecting = |path| Seed { selection: strings(&[path]), ..seed_of(&top) };
    assert_eq!(refusal(selecting("absent")).code, Code::NotFound);
    assert_eq!(refusal(selecting("../up")).code, Code::ValidationFailed);
    top.write("d/".repeat(300) + "file", "");
    assert!(refusal(seed_of(&top)).message.contains("folders deep"));
    assert!(!top.has("repository"));
}

#[test]
fn creating_again_changes_nothing_and_finishes_what_was_cut_short() {
    let world = World::with(&[("a", "1"), (".env", "")]);
    let outcome = (world.first.clone(), world.issues.clone());
    world.bare.delete(MAIN).write("refs/heads/.sar-draft", "half");
    assert_eq!(Gitoxide.create(&world.bare.0, &seed_of(&world.source)).unwrap(), outcome);
    world.source.delete("");
    assert_eq!(Gitoxide.create(&world.bare.0, &seed_of(&world.source)).unwrap(), outcome);
    world.bare.fsck();
}

#[test]
fn many_files_arrive_as_one_pack() {
    let world = World::seeded(|source| {
        for number in 0..400 {
            source.write(format!("d{}/f{number}", number % 7), number.to_string());
        }
        seed_of(source)
    });
    assert!(world.bare.git("count-objects -v").contains("packs: 1\n"));
    world.bare.fsck();
    assert_eq!(world.checkout("ann").1.read("d0/f399"), "399");
}

#[test]
fn a_subfolders_checkouts_ignore_what_its_repository_ignores_there() {
    let world = World::seeded(|source| {
        let top = "__pycache__/\n*.log\n/top\n/a/pkg/built\n/*/p?g/out/\n\
            **/pkg/deep\na/**/gen\nb/pkg/x\n";
        source.write(".gitignore", top).write("a/.gitignore", "!keep.log\n/pkg/near\n");
        source.write("a/pkg/m.py", "").init().write(".git/info/exclude", "private\n");
        seed_of(source.sub("a/pkg").write("old.log", ""))
    });
    assert_eq!(world.issues, []);
    let ignored = ["__pycache__/m", "a.log", "built", "out/o", "deep", "d/gen", "near", "private"];
    let delivered = ["d/built", "keep.log", "m.py", "top", "x"];
    let work = world.commit("ann", |dir| {
        ignored.iter().chain(&delivered).fold(dir, |dir, path| dir.write(path, "1"))
    });
    assert_eq!(world.files(&work), delivered);
}
