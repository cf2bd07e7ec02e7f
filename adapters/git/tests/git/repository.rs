use sar_actors::repository::git::Git;
use sar_git::Gitoxide;
use sar_protocols::Code;

use crate::world::*;

#[test]
fn a_ref_moves_only_from_where_it_is_said_to_be() {
    let world = World::with(&[("a", "")]);
    let (repository, first) = (&world.repository, &world.first);
    let work = world.commit("ann", |dir| dir.write("b", ""));
    world.bare.git("pack-refs --all");
    let code = |name, from, to| repository.move_ref(name, from, to).unwrap_err().code;
    assert_eq!(code(MAIN, None, &work), Code::Conflict);
    assert_eq!(code("refs/heads/main/x", None, &work), Code::Conflict);
    assert_eq!(code("refs/../config", None, &work), Code::ValidationFailed);
    let unknown = "1".repeat(40);
    assert_eq!(code(MAIN, Some(first), &unknown), Code::NotFound);
    for _ in 0..2 {
        repository.move_ref(MAIN, Some(first), &work).unwrap();
    }
    assert_eq!(world.bare.git("rev-parse main"), work);
    assert_eq!(repository.head("refs/heads/none").unwrap(), None);
    assert!(repository.holds(&work, first).unwrap() && !repository.holds(first, &work).unwrap());
    assert!(!repository.holds(&work, &unknown).unwrap());
}

#[test]
fn of_racing_moves_exactly_one_wins() {
    let world = World::with(&[("a", "")]);
    let commits = ["a", "b", "c", "d"].map(|name| world.commit(name, |dir| dir.write("a", name)));
    let has_won = std::thread::scope(|threads| {
        let race = |to| Gitoxide.open(&world.bare.0)?.move_ref(MAIN, Some(&world.first), to);
        commits
            .each_ref()
            .map(|to| threads.spawn(move || race(to)))
            .map(|it| it.join().unwrap().is_ok())
    });
    assert_eq!(has_won.iter().filter(|has_won| **has_won).count(), 1);
}

#[test]
fn recovery_clears_locks_and_drafts() {
    let world = World::with(&[("a", "")]);
    let litter = ["refs/heads/main.lock", "packed-refs.lock", "objects/.sar-draft-1/half.pack"];
    for path in litter {
        world.bare.write(path, "");
    }
    Gitoxide.recover(&world.bare.0).unwrap();
    assert!(!litter.iter().any(|path| world.bare.has(path)));
    world.bare.fsck();
    Gitoxide.recover(&world.top.at("never-made")).unwrap();
    assert_eq!(Gitoxide.open(&world.source.0).err().unwrap().code, Code::NotFound);
}

#[test]
fn a_merge_follows_renames_and_attributes_as_git_does_and_repeats_itself() {
    let world =
        World::with(&[("poem", POEM), ("d/.gitattributes", "log merge=union"), ("d/log", "0\n")]);
    let ours = world
        .commit("ann", |dir| dir.delete("poem").write("verse", POEM).write("d/log", "0\nann\n"));
    let theirs = world.commit("bob", |dir| {
        dir.write("poem", POEM.replace("six", "6")).write("d/log", "0\nbob\n")
    });
    let merge = || clean(world.repository.merge(&ours, &theirs, &by("Merge")).unwrap());
    let merged = merge();
    assert_eq!(merge(), merged);
    assert_eq!(world.bare.git(&format!("rev-parse {merged}^@")), format!("{ours}\n{theirs}"));
    assert_eq!(world.show(&merged, "verse"), POEM.replace("six", "6").trim_end());
    assert_eq!(world.show(&merged, "d/log"), "0\nann\nbob");
    assert_eq!(world.repository.head(MAIN).unwrap(), Some(world.first.clone()));
    world.bare.fsck();
}

#[test]
fn a_conflicting_merge_names_its_files_and_writes_nothing() {
    let world = World::with(&[("binary", "\0"), ("gone", "x"), ("text", "x")]);
    let ours =
        world.commit("ann", |dir| dir.write("binary", "\0a").delete("gone").write("text", "a"));
    let theirs =
        world.commit("bob", |dir| dir.write("binary", "\0b").write("gone", "b").write("text", "b"));
    let before = world.bare.fingerprint();
    let merge = world.repository.merge(&ours, &theirs, &by("Merge")).unwrap();
    assert_eq!(merge, conflicts(&["binary", "gone", "text"]));
    assert_eq!(world.bare.fingerprint(), before);
}

#[test]
fn only_regular_files_within_the_limit_are_read() {
    let world = World::seeded(|source| seed_of(source.write("d/f", "12345").link("l", "d/f")));
    let read = |path, max_bytes| world.repository.read(&world.first, path, max_bytes);
    assert_eq!(read("d/f", 5).unwrap().unwrap(), b"12345");
    assert!(read("d/f", 4).is_err());
    for path in ["d", "l", "none", "d/f/x"] {
        assert_eq!(read(path, 99).unwrap(), None);
    }
}

#[test]
fn a_diff_is_the_one_that_git_writes() {
    let world =
        World::with(&[("bin", "\0"), ("gone", "x\n"), ("mode", ""), ("poem", POEM), ("swap", "x")]);
    let work = world.commit("ann", |dir| {
        dir.write("bin", "\0\0").delete("gone").chmod("mode", 0o755).link("swap", "poem");
        dir.write("poem", POEM.replace("one", "1") + "end")
            .write("new", "a\nb\n")
            .write("notes/n", "")
    });
    let (repository, first) = (&world.repository, &world.first);
    let expected = world.bare.git(&format!("diff --no-renames {first} {work} -- :!notes"));
    assert_eq!(repository.diff(first, &work, &["notes"]).unwrap().trim_end(), expected);
    let changes = listed(&repository.changes(first, &work).unwrap());
    assert_eq!(changes[..4], ["modified bin", "deleted gone", "modified mode", "added new"]);
}

#[test]
fn an_export_holds_just_the_files_and_needs_an_empty_folder() {
    let world = World::seeded(|source| {
        seed_of(source.write("d/run", "x").chmod("d/run", 0o755).link("l", "d"))
    });
    let out = world.top.sub("deep/out");
    world.repository.export(&world.first, &out.0).unwrap();
    assert_eq!(out.0.read_dir().unwrap().count(), 2);
    assert_eq!(world.repository.export(&world.first, &out.0).unwrap_err().code, Code::Conflict);
    assert_eq!(out.init().git("rev-parse HEAD^{tree}"), world.bare.git("rev-parse main^{tree}"));
}

#[test]
fn an_unmerged_branch_is_listed_unless_another_one_holds_it() {
    let world = World::with(&[("a", "0")]);
    let [ann, bob, _] =
        ["ann", "bob", "cid"].map(|name| world.commit(name, |dir| dir.write(name, "")));
    let group = clean(world.repository.merge(&ann, &bob, &by("Merge")).unwrap());
    world.repository.move_ref("refs/heads/group", None, &group).unwrap();
    assert_eq!(
        world.repository.unmerged(&world.first).unwrap(),
        ["refs/heads/cid", "refs/heads/group"]
    );
    assert_eq!(world.repository.unmerged(&group).unwrap(), ["refs/heads/cid"]);
}
