use crate::world::*;

#[test]
fn every_kind_of_leftover_is_saved_before_a_new_task() {
    let world = World::with(&[("a", "0")]);
    let (checkout, dir) = world.checkout("ann");
    dir.git("switch -c side");
    dir.write("a", "on a branch").git("commit -am Side");
    dir.git("switch ann");
    for content in ["first stash", "second stash"] {
        dir.write("a", content).git("stash");
    }
    dir.write("a", "staged").git("add a");
    dir.write("a", "unstaged").write("d/untracked", "u");
    dir.sub("cloned").write("inner", "i").init();

    let saved = checkout.begin("ann", &world.first, &rescue()).unwrap().unwrap();
    assert_eq!(world.repository.head(RESCUED).unwrap().as_ref(), Some(&saved));
    assert_eq!(world.files(&saved), ["a", "cloned/inner", "d/untracked"]);
    let commits = world.bare.git(&format!("rev-list {saved}"));
    let versions: Vec<_> = commits.lines().map(|commit| world.show(commit, "a")).collect();
    for content in ["on a branch", "first stash", "second stash", "staged", "unstaged"] {
        assert!(versions.iter().any(|version| version == content), "{content}");
    }
    assert_eq!(dir.git("status --porcelain"), "");
    assert_eq!(checkout.begin("ann", &world.first, &rescue()).unwrap(), None);
    world.bare.fsck();
}

#[test]
fn a_second_rescue_keeps_the_first_and_removal_can_be_repeated() {
    let world = World::with(&[("a", "0")]);
    let (checkout, dir) = world.checkout("ann");
    dir.write("a", "1");
    let first = checkout.begin("ann", &world.first, &rescue()).unwrap().unwrap();
    dir.write("a", "2");
    let second = checkout.remove(&rescue()).unwrap().unwrap();
    assert!(world.repository.holds(&second, &first).unwrap());
    assert_eq!(world.show(&second, "a"), "2");
    assert_eq!(checkout.remove(&rescue()).unwrap(), None);
    assert_eq!(world.top.0.read_dir().unwrap().count(), 2);
}

#[test]
fn a_checkout_stays_if_its_work_cannot_be_saved() {
    let world = World::with(&[("a", "0")]);
    let (checkout, dir) = world.checkout("ann");
    world.repository.move_ref("refs/rescue", None, &world.first).unwrap();
    dir.write("a", "1");
    assert!(checkout.remove(&rescue()).is_err());
    assert_eq!(dir.read("a"), "1");
}

#[test]
fn delivered_work_and_a_half_done_switch_are_not_leftovers() {
    let world = World::with(&[("a", "0"), ("b", "0")]);
    let next = world.commit("bob", |dir| dir.write("a", "1").write("b", "1"));
    assert_eq!(world.repository.checkout(&world.top.at("bob")).remove(&rescue()).unwrap(), None);
    let (checkout, dir) = world.checkout("ann");
    dir.write("a", "1");
    assert_eq!(checkout.begin("ann", &next, &rescue()).unwrap(), None);
    assert_eq!(dir.read("b"), "1");
}

#[test]
fn files_that_are_no_longer_ignored_are_saved_too() {
    let world = World::with(&[("a", "")]);
    let (checkout, dir) = world.checkout("ann");
    dir.write(".gitignore", "out").write("out/result", "42");
    let saved = checkout.begin("ann", &world.first, &rescue()).unwrap().unwrap();
    assert_eq!(world.show(&saved, "out/result"), "42");
    assert_eq!(dir.git("status --porcelain"), "");
}

#[test]
fn files_are_saved_and_the_checkout_repaired_whatever_became_of_its_git_folder() {
    let damages: [fn(&Dir) -> &Dir; 9] = [
        |dir| dir.delete(".git"),
        |dir| dir.delete(".git").write(".git", "gitdir: ../source"),
        |dir| dir.delete(".git/objects"),
        |dir| dir.write(".git/index", "DIRC and then nonsense, for more than a header's length"),
        |dir| dir.write(".git/HEAD", "nonsense").write(".git/packed-refs", "# nonsense"),
        |dir| dir.write(".git/config", "[[[").write(".git/refs/heads/ann", ""),
        |dir| {
            dir.delete(".git/index")
                .write(".git/index/x", "")
                .delete(".git/refs")
                .write(".git/refs", "")
        },
        |dir| dir.write(".gitmodules", "[submodule \"../x\"]\n\tpath = x\n"),
        |dir| {
            let blob = dir.git("rev-parse HEAD:a");
            let path = format!(".git/objects/{}/{}", &blob[..2], &blob[2..]);
            dir.delete(&path).write(path, "not compressed")
        },
    ];
    let world = World::with(&[("a", "0")]);
    let (checkout, dir) = world.checkout("ann");
    for (number, damage) in damages.into_iter().enumerate() {
        dir.write("a", format!("committed {number}")).git("commit -am Work");
        damage(dir.write("b", "untracked"));
        let saved = checkout.begin("ann", &world.first, &rescue()).unwrap().unwrap();
        assert_eq!(world.show(&saved, "a"), format!("committed {number}"));
        assert_eq!(world.show(&saved, "b"), "untracked");
        assert_eq!(dir.git("status --porcelain --branch"), "## ann");
        dir.fsck();
    }
    world.bare.fsck();
}

#[test]
fn files_in_a_submodules_folder_are_refused_by_name_and_saved() {
    let world = World::seeded(|source| {
        source.sub("lib").write("a.c", "").init();
        seed_of(source.write(".gitignore", "*.o").init())
    });
    let (checkout, dir) = world.checkout("ann");
    dir.write("lib/src/new.c", "fix").write("lib/new.o", "");
    assert_eq!(checkout.status().unwrap().in_submodules, ["lib/src/new.c"]);
    assert!(checkout.commit(true, &by("Fix")).unwrap_err().message.ends_with("lib/src/new.c"));

    let saved = checkout.begin("ann", &world.first, &rescue()).unwrap().unwrap();
    assert_eq!(world.show(&saved, "lib/src/new.c"), "fix");
    assert!(!dir.has("lib/src") && dir.git("status --porcelain").is_empty());

    dir.write("lib/fetched.c", "");
    checkout.ignore_untracked().unwrap();
    assert_eq!(checkout.commit(true, &by("Nothing")).unwrap(), None);
    dir.write("lib/last.c", "more");
    assert_eq!(world.show(&checkout.remove(&rescue()).unwrap().unwrap(), "lib/last.c"), "more");
    world.bare.fsck();
}
