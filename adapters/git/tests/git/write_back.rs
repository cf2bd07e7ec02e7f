use crate::{seed::lfs_pointer, world::*};

/// Twice, since a repeat must find nothing to object to or to write.
fn write_back(world: &World, to: &String) -> Vec<String> {
    let run = || world.repository.write_back(&world.first, to, &["notes"], &world.source.0);
    let changes = run().unwrap().unwrap();
    let after = world.source.fingerprint();
    assert_eq!(run().unwrap().unwrap(), changes);
    assert_eq!(world.source.fingerprint(), after);
    listed(&changes)
}

#[test]
fn the_runs_changes_are_merged_with_the_users_and_their_git_is_untouched() {
    let world = World::seeded(|source| {
        seed_of(
            source
                .write("poem", POEM)
                .write("old/gone", "")
                .write("run", "x")
                .write("mine", "0")
                .init(),
        )
    });
    let work = world.commit("ann", |dir| {
        dir.write("poem", POEM.replace("one", "ann")).delete("old").chmod("run", 0o755);
        dir.write("new/file", "n").link("link", "poem").write("notes/plan", "")
    });
    let user = &world.source;
    user.write("poem", POEM.replace("seven", "user")).chmod("poem", 0o600).write("mine", "1");
    let before = user.sub(".git").fingerprint();
    let changes = write_back(&world, &work);
    assert_eq!(
        changes,
        ["added link", "added new/file", "deleted old/gone", "modified poem", "modified run"]
    );
    assert_eq!(user.read("link"), POEM.replace("one", "ann").replace("seven", "user"));
    assert_eq!(
        (user.mode("poem"), user.mode("run") & 0o100, user.read("mine")),
        (0o600, 0o100, "1".into())
    );
    assert!(!user.has("old") && !user.has("notes"));
    assert_eq!(user.sub(".git").fingerprint(), before);
}

#[test]
fn any_conflict_stops_everything_and_each_is_named() {
    let files = ["both", "d/inner", "edited", "fine", "removed", "tree/tracked", ".env"];
    let world = World::with(&files.map(|path| (path, "0")));
    let work = world.commit("ann", |dir| {
        dir.delete("edited").delete("tree");
        ["both", "d/new", "fine", "removed", "tree", ".env"]
            .iter()
            .fold(dir, |dir, it| dir.write(it, "ann"))
    });
    world.top.write("outside/inner", "0");
    let user = world.source.write("both", "user").write("edited", "user").delete("removed");
    user.write("tree/untracked", "user").link("d", "../outside");
    let before = world.top.fingerprint();
    let issues =
        world.repository.write_back(&world.first, &work, &[], &user.0).unwrap().unwrap_err();
    assert_eq!(paths_of(&issues), ["edited", ".env", "both", "d/new", "removed", "tree"]);
    assert_eq!(world.top.fingerprint(), before);
}

#[test]
fn files_folders_and_links_trade_places_even_after_a_kill() {
    let world = World::seeded(|source| {
        seed_of(source.write("file", "0").write("dir/a", "0").link("link", "dir"))
    });
    let work = world.commit("ann", |dir| {
        dir.delete("file").delete("dir").delete("link");
        dir.write("file/a", "1").write("dir", "2").write("link/a", "3")
    });
    world.source.delete("file").write("file/.sar-draft", "half");
    write_back(&world, &work);
    assert_eq!(
        world.source.init().git("rev-parse HEAD^{tree}"),
        world.bare.git("rev-parse ann^{tree}")
    );
}

#[test]
fn the_users_line_endings_stay_unless_the_run_changed_them() {
    let crlf = |text: &str| text.replace('\n', "\r\n");
    let world = World::with(&[
        (".gitattributes", "auto text=auto"),
        ("auto", &crlf(POEM)),
        ("dos", &crlf(POEM)),
    ]);
    let edited = POEM.replace("one", "ann");
    let work = world.commit("ann", |dir| dir.write("auto", &edited).write("dos", &edited));
    world.source.write("auto", crlf(&POEM.replace("seven", "user")));
    write_back(&world, &work);
    assert_eq!(world.source.read("auto"), crlf(&edited.replace("seven", "user")));
    assert_eq!(world.source.read("dos"), edited);
}

#[test]
fn the_content_of_an_lfs_file_is_never_replaced_by_what_a_run_made_of_its_pointer() {
    let files = ["deleted.bin", "edited.bin", "kept.bin", "replaced.bin"];
    let world = World::seeded(|source| {
        source.write(".gitattributes", "*.bin filter=lfs");
        files.iter().fold(source, |dir, path| dir.write(path, lfs_pointer("big"))).init();
        seed_of(files.iter().fold(source, |dir, path| dir.write(path, "big")))
    });
    let work = world.commit("ann", |dir| {
        dir.chmod("kept.bin", 0o755).write("replaced.bin", "new").delete("deleted.bin");
        dir.write("edited.bin", lfs_pointer("big") + "appended\n")
    });
    let run = |skipped| world.repository.write_back(&world.first, &work, skipped, &world.source.0);
    let changed = ["deleted.bin", "edited.bin", "replaced.bin"];
    assert_eq!(paths_of(&run(&[]).unwrap().unwrap_err()), changed);
    assert_eq!(listed(&run(&changed).unwrap().unwrap()), ["modified kept.bin"]);
    assert_eq!(files.map(|path| world.source.read(path)), ["big"; 4]);
}
