use sar_actors::repository::git::Checkout;
use sar_protocols::{Code, api::git::CommitId};

use crate::world::*;

/// Ann has committed one change to the poem, and Bob has published another.
fn diverged(bobs_word: &str) -> (World, Box<dyn Checkout>, Dir, CommitId) {
    let world = World::with(&[("other", "x"), ("poem", POEM)]);
    let (checkout, dir) = world.checkout("ann");
    let bobs = world
        .commit("bob", |dir| dir.write("poem", POEM.replace(bobs_word, "bob")).write("d/new", "b"));
    dir.write("poem", POEM.replace("one", "ann")).git("commit -am Ann");
    (world, checkout, dir, bobs)
}

#[test]
fn a_clean_merge_is_committed_once_and_needs_a_clean_checkout() {
    let (_world, checkout, dir, bobs) = diverged("seven");
    dir.write("other", "uncommitted");
    assert!(checkout.merge(&bobs, &by("Merge")).unwrap_err().message.ends_with("in other"));
    dir.write("other", "x");
    let merged = clean(checkout.merge(&bobs, &by("Merge")).unwrap());
    assert_eq!(clean(checkout.merge(&bobs, &by("Again")).unwrap()), merged);
    assert_eq!(dir.read("poem"), POEM.replace("one", "ann").replace("seven", "bob"));
    assert_eq!(dir.git("rev-parse HEAD HEAD^2 origin/bob"), format!("{merged}\n{bobs}\n{bobs}"));
    assert_eq!(dir.git("status --porcelain"), "");
    dir.fsck();
}

#[test]
fn a_checkout_that_is_behind_is_fast_forwarded() {
    let (world, _, _, bobs) = diverged("seven");
    let (checkout, dir) = world.checkout("cid");
    assert_eq!(clean(checkout.merge(&bobs, &by("Merge")).unwrap()), bobs);
    assert_eq!(dir.git("status --porcelain"), "");
}

#[test]
fn a_merge_that_was_cut_short_is_finished_by_the_next() {
    let (_world, checkout, dir, bobs) = diverged("one");
    dir.write("d/new", "b");
    assert_eq!(checkout.merge(&bobs, &by("Merge")).unwrap(), conflicts(&["poem"]));
    dir.delete(".git/MERGE_HEAD");
    for _ in 0..2 {
        assert_eq!(checkout.merge(&bobs, &by("Merge")).unwrap(), conflicts(&["poem"]));
    }
    assert_eq!(dir.git("status --porcelain"), "A  d/new\nUU poem");
    dir.write("poem", "both").git("commit -a");
    assert_eq!(dir.git("rev-parse HEAD^2"), bobs);
}

#[test]
fn a_conflict_from_plain_git_is_concluded_only_without_its_markers() {
    let (_world, checkout, dir, bobs) = diverged("one");
    dir.try_git(&format!("merge {bobs}"));
    let status = checkout.status().unwrap();
    assert_eq!((status.conflicts, status.merging), (strings(&["poem"]), Some(bobs.clone())));
    for everything in [false, true] {
        assert_eq!(checkout.commit(everything, &by("Merge")).unwrap_err().code, Code::Conflict);
    }
    dir.git("add poem");
    assert!(checkout.commit(false, &by("Merge")).unwrap_err().message.contains("markers"));
    dir.write("poem", "both");
    checkout.commit(true, &by("Merge")).unwrap().unwrap();
    assert_eq!(dir.git("rev-parse HEAD^2"), bobs);

    dir.write(".git/MERGE_HEAD", &bobs);
    assert_eq!(checkout.commit(true, &by("After a kill")).unwrap(), None);
    assert!(checkout.status().unwrap().is_clean());
}

#[test]
fn either_side_can_abort_and_other_edits_stay() {
    let (_world, checkout, dir, bobs) = diverged("one");
    checkout.merge(&bobs, &by("Merge")).unwrap();
    dir.git("merge --abort");
    checkout.merge(&bobs, &by("Merge")).unwrap();
    dir.write("other", "meanwhile");
    for _ in 0..2 {
        checkout.abort().unwrap();
    }
    assert_eq!(dir.git("status --porcelain"), " M other");
    assert_eq!(checkout.status().unwrap().merging, None);
}

#[test]
fn a_file_against_a_folder_conflicts_and_can_be_aborted() {
    let (_world, checkout, dir, bobs) = diverged("seven");
    dir.write("d", "a file");
    checkout.commit(true, &by("File")).unwrap();
    assert_eq!(checkout.merge(&bobs, &by("Merge")).unwrap(), conflicts(&["d~HEAD"]));
    checkout.abort().unwrap();
    assert_eq!((dir.git("status --porcelain"), dir.read("d")), ("".into(), "a file".into()));
}

#[test]
fn a_merge_is_reverted_towards_its_mainline_after_a_preview() {
    let (_world, checkout, dir, bobs) = diverged("seven");
    let merged = clean(checkout.merge(&bobs, &by("Merge")).unwrap());
    let revert = |mainline, is_preview| checkout.revert(&merged, mainline, is_preview, &by("Undo"));
    assert_eq!(revert(None, false).unwrap_err().code, Code::ValidationFailed);
    let before = dir.fingerprint();
    assert_eq!(clean(revert(Some(1), true).unwrap()), merged);
    assert_eq!(dir.fingerprint(), before);
    let undone = clean(revert(Some(1), false).unwrap());
    assert_eq!(clean(revert(Some(1), false).unwrap()), undone);
    assert_eq!(dir.git("diff HEAD~2 HEAD") + &dir.git("status --porcelain"), "");
}

#[test]
fn a_conflicting_revert_is_left_for_plain_git_to_continue() {
    let (_world, checkout, dir, _) = diverged("one");
    dir.write("poem", POEM.replace("one", "later")).git("commit -am Later");
    assert_eq!(checkout.revert("HEAD^", None, false, &by("Undo")).unwrap(), conflicts(&["poem"]));
    assert_eq!(checkout.status().unwrap().reverting, Some(dir.git("rev-parse HEAD^")));
    dir.write("poem", POEM).git("add poem");
    dir.git("revert --continue");
    assert!(checkout.status().unwrap().is_clean());
}

#[test]
fn a_conflict_without_markers_is_concluded_only_once_it_is_staged() {
    let attributes = (".gitattributes", "lock -merge");
    let world =
        World::with(&[attributes, ("bin", "\0"), ("lock", "0"), ("old", "0"), ("text", "0")]);
    let edit = |dir: &Dir, who: &str| {
        dir.write("bin", format!("{who}\0")).write("lock", who).write("text", who);
    };
    let bobs = world.commit("bob", |dir| {
        edit(dir, "bob");
        dir.write("old", "improved")
    });
    let (checkout, dir) = world.checkout("ann");
    edit(dir.delete("old"), "ann");
    checkout.commit(true, &by("Ann")).unwrap();
    checkout.merge(&bobs, &by("Merge")).unwrap();
    dir.write("text", "both");
    let refusal = checkout.commit(true, &by("Merge")).unwrap_err();
    assert!(refusal.message.ends_with("in bin, lock, old"), "{refusal}");

    dir.git("checkout --theirs bin");
    dir.delete("old").git("add lock");
    checkout.stage(&strings(&["bin", "old"])).unwrap();
    checkout.commit(true, &by("Merge")).unwrap().unwrap();
    assert_eq!(dir.git("show HEAD:bin"), "bob\0");
}

#[test]
fn only_a_new_and_whole_set_of_markers_of_the_files_own_size_is_refused() {
    let set = "<<<<<<< ours\na\n=======\nb\n>>>>>>> theirs\n";
    let world = World::with(&[("edited", set), ("gains", set), ("moved", &set.repeat(3))]);
    let work = world.commit("ann", |dir| {
        dir.write("edited", format!("{set}more"))
            .write("gains", set.repeat(2))
            .write("new", set.replace('a', "c"));
        dir.write("heading", "Heading\n=======\n>>>>>>> quoted\n")
            .write("needed", set.replace('a', "d"));
        dir.delete("moved").write("there", set.repeat(3));
        dir.write(".gitattributes", "needed conflict-marker-size=32")
    });
    let checkout = world.repository.checkout(&world.top.at("ann"));
    let refusal = checkout.check_markers(&work, std::slice::from_ref(&world.first)).unwrap_err();
    assert!(refusal.message.ends_with("in gains, new"), "{refusal}");
}

#[test]
fn a_real_conflict_is_seen_in_a_file_with_longer_markers() {
    let world = World::with(&[(".gitattributes", "poem conflict-marker-size=32"), ("poem", POEM)]);
    let bobs = world.commit("bob", |dir| dir.write("poem", "bob\n"));
    let (checkout, dir) = world.checkout("ann");
    dir.write("poem", "ann\n").git("commit -am Ann");
    checkout.merge(&bobs, &by("Merge")).unwrap();
    assert!(checkout.commit(true, &by("Merge")).unwrap_err().message.contains("markers are left"));
}
