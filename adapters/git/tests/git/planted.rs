//! What an Agent leaves in its checkout has no effect outside it.

use sar_actors::repository::git::{Checkout, Comparison};
use sar_protocols::Code;

use crate::world::*;

/// Each may fail, but the new task must begin.
fn call_everything(world: &World, checkout: &dyn Checkout, other: &String) {
    let _ = checkout.status();
    let _ = checkout.diff(&Comparison::Workspace);
    let _ = checkout.stage(&strings(&["."]));
    let _ = checkout.commit(true, &by("Work"));
    let _ = checkout.publish();
    let _ = checkout.log("HEAD", 0, 9);
    let _ = checkout.merge(other, &by("Merge"));
    let _ = checkout.abort();
    let _ = checkout.revert("HEAD", None, false, &by("Undo"));
    checkout.begin("ann", other, &rescue()).unwrap();
    checkout.begin("ann", &world.first, &rescue()).unwrap();
}

#[test]
fn no_hook_filter_or_driver_is_run_and_no_setting_is_obeyed() {
    let world = World::with(&[(".gitattributes", "* filter=x merge=x diff=x"), ("poem", POEM)]);
    let other = world.commit("bob", |dir| dir.write("poem", POEM.replace("one", "bob")));
    let (checkout, dir) = world.checkout("ann");
    let outside = world.top.sub("outside");
    let script = format!("#!/bin/sh\ntouch {}\n", outside.at("ran").display());
    let program = outside.write("program", &script).chmod("program", 0o755).at("program");
    for hook in
        ["pre-commit", "post-commit", "post-checkout", "post-merge", "reference-transaction"]
    {
        dir.write(format!(".git/hooks/{hook}"), &script)
            .chmod(&format!(".git/hooks/{hook}"), 0o755);
    }
    let (program, place) = (program.display(), outside.0.display());
    let settings = format!(
        "[filter \"x\"]\nclean={program}\nsmudge={program}\n[merge \"x\"]\ndriver={program}\n\
         [diff \"x\"]\ntextconv={program}\n[core]\nfsmonitor={program}\nworktree={place}\n"
    );
    outside.write("included", &settings);
    dir.write(".git/config", format!("{settings}[include]\npath={place}/included\n"));
    let before = outside.fingerprint();
    dir.write("poem", POEM.replace("one", "ann"));
    call_everything(&world, &*checkout, &other);
    assert_eq!(outside.fingerprint(), before);
}

#[test]
fn no_link_or_fifo_leads_outside_or_hangs() {
    let world = World::with(&[("d/a", "0"), ("f", "0")]);
    let other = world.commit("bob", |dir| dir.write("d/a", "bob").write("f", "bob"));
    let (checkout, dir) = world.checkout("ann");
    let outside = world.top.sub("outside");
    let secret = outside.write("a", "secret").init().git("rev-parse HEAD:a");
    let before = outside.fingerprint();
    let in_git =
        ["", "/index", "/HEAD", "/objects", "/objects/pack", "/refs", "/refs/heads", "/logs"];
    for path in in_git.map(|path| format!(".git{path}")) {
        dir.write("f", "edited").link(&path, outside.at(&path));
        call_everything(&world, &*checkout, &other);
    }
    for (path, target) in [("d", ""), ("f", "a"), (".gitattributes", "a"), (".git/.sar-draft", "a")]
    {
        dir.link(path, outside.at(target));
        call_everything(&world, &*checkout, &other);
    }
    for path in [
        "f",
        ".gitignore",
        ".gitattributes",
        ".git/index",
        ".git/HEAD",
        ".git/packed-refs",
        ".git/objects/pack/p.idx",
    ] {
        dir.fifo(path);
        call_everything(&world, &*checkout, &other);
    }
    world.top.link("ann", &outside.0);
    call_everything(&world, &*checkout, &other);
    dir.link("d", &outside.0);
    checkout.remove(&rescue()).unwrap();
    assert_eq!(outside.fingerprint(), before);
    assert!(!world.bare.try_git(&format!("cat-file -e {secret}")).status.success());
    world.bare.fsck();
}

#[test]
fn another_repository_is_not_read_through_the_alternates() {
    let world = World::with(&[("a", "")]);
    let (checkout, dir) = world.checkout("ann");
    let outside = world.top.sub("outside");
    let foreign = outside.write("secret", "secret").init().git("rev-parse HEAD");
    dir.write(".git/objects/info/alternates", outside.at(".git/objects").to_str().unwrap());
    dir.write(".git/refs/heads/ann", &foreign);
    assert_eq!(checkout.publish().unwrap_err().code, Code::IntegrityFailed);
    assert!(checkout.log("HEAD", 0, 1).is_err());
}

#[test]
fn an_object_that_fsck_rejects_is_never_published() {
    let world = World::with(&[("a", "0")]);
    let (checkout, dir) = world.checkout("ann");
    let blob = dir.git("rev-parse HEAD:a");
    let id: Vec<_> =
        (0..20).map(|at| u8::from_str_radix(&blob[2 * at..][..2], 16).unwrap()).collect();
    let store = |kind: &str, content: Vec<u8>| {
        dir.write("object", content).git(&format!("hash-object -w --literally -t {kind} object"))
    };
    let tree = |entries: &[&str]| {
        store("tree", entries.iter().flat_map(|it| [it.as_bytes(), b"\0", &id].concat()).collect())
    };
    let commit = |tree: String, who: &str| {
        store("commit", format!("tree {tree}\nauthor {who}\ncommitter {who}\n\nBad\n").into())
    };
    let bad_trees: [&[&str]; 8] = [
        &["100644 .git"],
        &["100644 .GIT"],
        &["100644 .."],
        &["100644 a/b"],
        &["100644 a", "100644 a"],
        &["100644 b", "100644 a"],
        &["100666 a"],
        &["40000 a"],
    ];
    let mut commits = bad_trees.map(|entries| commit(tree(entries), "A <a@b> 1 +0000")).to_vec();
    commits.push(commit(tree(&["100644 fine"]), "A <a@b> 01 +0000"));
    let before = world.bare.fingerprint();
    for commit in commits {
        dir.write(".git/refs/heads/ann", commit);
        assert_eq!(checkout.publish().unwrap_err().code, Code::IntegrityFailed);
    }
    assert_eq!(world.bare.fingerprint(), before);
}

#[test]
fn an_object_under_another_name_is_never_published() {
    let world = World::with(&[("a", "0")]);
    let (checkout, dir) = world.checkout("ann");
    dir.write("a", "honest").write("b", "forged");
    checkout.commit(true, &by("Work")).unwrap();
    let [honest, forged] = ["a", "b"].map(|path| {
        let id = dir.git(&format!("rev-parse HEAD:{path}"));
        format!(".git/objects/{}/{}", &id[..2], &id[2..])
    });
    dir.delete(&honest).write(&honest, std::fs::read(dir.at(forged)).unwrap());
    assert!(checkout.publish().unwrap_err().message.contains("does not match its hash"));
}

#[test]
fn an_endlessly_nested_cache_in_the_index_is_not_parsed() {
    let world = World::with(&[("a", "0")]);
    let (checkout, dir) = world.checkout("ann");
    let (index, cache) =
        (std::fs::read(dir.at(".git/index")).unwrap(), b"d\0-1 1\n".repeat(200_000));
    let (entries, checksum) = index.split_at(index.len() - 20);
    dir.write(
        ".git/index",
        [entries, b"TREE", &(cache.len() as u32).to_be_bytes(), &cache, checksum].concat(),
    );
    assert!(checkout.status().unwrap().is_clean());
}
