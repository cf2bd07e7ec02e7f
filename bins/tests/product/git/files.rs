use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
};

use sar_testkit::{World, forge::git};

use super::{DELIVER, solo, world};
use crate::{COMPLETE, chain};

fn git_state(world: &World) -> [Vec<u8>; 3] {
    let refs = git(&world.path("workspace"), &["for-each-ref"]).into_bytes();
    let read = |name| fs::read(world.path("workspace/.git").join(name)).unwrap();
    [read("HEAD"), read("index"), refs]
}

#[test]
fn a_source_is_taken_as_it_is_now_without_its_secrets_and_is_never_written() {
    let world = world();
    world.write("workspace/.env.local", "KEY=planted-secret");
    world.write("workspace/run.sh", "#!/bin/sh\n");
    world.write("workspace/blob", [0, 159, 146, 150]);
    fs::set_permissions(world.path("workspace/run.sh"), fs::Permissions::from_mode(0o755)).unwrap();
    symlink("shared", world.path("workspace/link")).unwrap();
    git(&world.path("workspace"), &["add", "."]);
    world.write("workspace/shared", "edited\n");
    world.write("workspace/untracked", "");
    let script = format!("ls -A > $OUT/seen; echo more >> shared; {DELIVER}");
    world.write("flow/workflow.json", solo(&script).to_string());

    let ran = world.sarctl(&["--json", "run", "flow", "-r", "x", "--source", "workspace"]);
    let run = ran.exits(0).says(".env.local").says("untracked: left out").json()["id"]
        .as_str()
        .unwrap()
        .to_owned();
    assert_eq!(world.lines("../out/seen"), [".git", "blob", "link", "run.sh", "shared"]);
    assert_eq!(world.lines("shared"), ["edited"]);

    world.sarctl(&["export", &run, "exported"]).exits(0);
    let exported = |name| world.path("exported").join(name);
    assert_eq!(fs::read_to_string(exported("link")).unwrap(), "edited\nmore\n");
    assert!(exported("link").is_symlink());
    assert_eq!(fs::read(exported("blob")).unwrap(), [0, 159, 146, 150]);
    assert_ne!(exported("run.sh").metadata().unwrap().permissions().mode() & 0o100, 0);
    world.sarctl(&["export", &run, "exported"]).exits(2).says("exists already");

    world.write("patch", world.sarctl(&["diff", &run]).exits(0).stdout);
    git(&world.path("workspace"), &["apply", "../patch"]);
    assert_eq!(world.lines("shared"), ["edited", "more"]);
}

#[test]
fn a_selection_is_all_that_a_run_without_git_gets_and_its_export_is_its_workspace() {
    let world = world();
    world.write("workspace/data/untracked", "kept\n");
    world.write(
        "flow/workflow.json",
        chain(&[("a", "cp data/untracked made")], COMPLETE).to_string(),
    );
    let start = ["run", "flow", "-r", "x", "--source", "workspace", "--select"];
    world.sarctl(&[&start[..], &["absent"]].concat()).exits(2).says("absent");
    let run = world.json(&[&start[..], &["data"]].concat())["id"].as_str().unwrap().to_owned();
    world.sarctl(&["export", &run, "exported"]).exits(0);

    assert_eq!(
        (world.lines("../exported/made").len(), world.lines("../exported/shared").len()),
        (1, 0)
    );
    world.sarctl(&["prs", &run]).exits(2).says("does not use Git");
}

#[test]
fn a_workspace_gets_the_result_beside_the_users_own_edits_and_keeps_its_git() {
    let world = world();
    world.write("workspace/shared", "1\n2\n3\n4\n5\n");
    world.write("workspace/old", "");
    git(&world.path("workspace"), &["add", "old"]);
    let (before, gate) = (git_state(&world), world.gate("../out/gate"));
    let run = world.start_run(&solo(&format!(
        "read _ < $OUT/gate; rm old; sed -i s/5/five/ shared; {DELIVER}"
    )));
    let held = gate.arrival();
    world.write("workspace/shared", "one\n2\n3\n4\n5\n");
    drop(held);
    world.wait(&run, 0);

    assert_eq!(world.lines("shared"), ["one", "2", "3", "4", "five"]);
    assert!(!world.path("workspace/old").exists() && git_state(&world) == before);
    let kept = walkdir::WalkDir::new(world.path("data")).into_iter().flatten();
    assert_eq!(kept.filter(|entry| entry.file_name() == "shared").count(), 0, "a checkout is left");
}

#[test]
fn a_conflict_with_the_user_writes_nothing_until_sync() {
    let world = world();
    let gate = world.gate("../out/gate");
    let run = world.start_run(&solo(&format!(
        "read _ < $OUT/gate; echo agent > shared; echo x > new; {DELIVER}"
    )));
    let held = gate.arrival();
    world.write("workspace/shared", "user\n");
    drop(held);

    world.sarctl(&["wait", &run]).exits(3).says("sarctl sync").says("shared");
    world.sarctl(&["sync", &run]).exits(1).says("shared");
    assert_eq!((world.lines("shared"), world.lines("new")), (vec!["user".into()], vec![]));

    world.write("workspace/shared", "start\n");
    world.sarctl(&["sync", &run]).exits(0).says("new");
    assert_eq!(
        (world.lines("shared"), world.lines("new")),
        (vec!["agent".into()], vec!["x".into()])
    );
    world.wait(&run, 0);
}

#[test]
fn a_reopened_run_makes_its_checkouts_again_and_writes_back_only_what_is_new() {
    let world = world();
    let mut workflow = solo(&format!("echo turn >> shared; {DELIVER}"));
    let main = format!(
        r#"if grep -q '"reason":"user"'; then sarctl call route_to_agent '{{"target": "a", "assignment": "More."}}'; else {COMPLETE}; fi"#
    );
    workflow["agents"]["main"]["command"][2] = main.into();
    let run = world.start_run(&workflow);
    world.wait(&run, 0);
    world.json(&["send", &run, "Once more."]);
    world.wait(&run, 0);

    assert_eq!(world.lines("shared"), ["start", "turn", "turn"]);
}

#[test]
fn a_conflict_that_the_user_has_merged_by_hand_is_settled_by_keeping_it() {
    let world = world();
    world.write("workspace/mine", "user\n");
    let gate = world.gate("../out/gate");
    let run = world.start_run(&solo(&format!(
        "read _ < $OUT/gate; echo agent | tee shared mine new; {DELIVER}"
    )));
    let held = gate.arrival();
    world.write("workspace/shared", "both\n");
    drop(held);

    world.sarctl(&["wait", &run]).exits(3).says("--keep");
    world.sarctl(&["sync", &run, "--keep", "shared"]).exits(1).says("mine").says("--keep");
    world.sarctl(&["sync", &run, "--keep", "shared", "--keep", "mine"]).exits(0);
    world.wait(&run, 0);
    world.sarctl(&["sync", &run]).exits(0);
    assert_eq!(
        ["shared", "mine", "new"].map(|it| world.lines(it)),
        [["both"], ["user"], ["agent"]]
    );
}

#[test]
fn only_what_sar_has_put_in_its_folders_is_kept_from_the_user() {
    let world = world();
    let theirs = ["agent-memory/store.py", "user_inputs/form.py"];
    for path in theirs {
        world.write(&format!("workspace/{path}"), "user\n");
    }
    git(&world.path("workspace"), &["add", "."]);
    world.write("given.txt", "input\n");
    let script = format!(
        "mkdir -p agent-memory/a; echo more | tee -a agent-memory/a/Memory.md agent-memory/*.py user_inputs/*; {DELIVER}"
    );
    world.write("flow/workflow.json", solo(&script).to_string());
    let start = ["run", "flow", "-r", "x", "--workspace", "workspace", "--input", "given.txt"];
    let run = world.json(&start)["id"].as_str().unwrap().to_owned();

    assert_eq!(theirs.map(|path| world.lines(path)), [["user", "more"]; 2]);
    assert!(!world.path("workspace/agent-memory/a").exists());
    let diff = world.json(&["diff", &run]);
    assert_eq!(diff["changes"].as_array().unwrap().len(), 2);
    assert_eq!(diff["patch"].as_str().unwrap().matches("diff --git").count(), 2);
}

#[test]
fn a_workspace_that_has_to_be_made_is_named_in_a_warning() {
    let world = world();
    world.write("flow/workflow.json", solo("true").to_string());
    let run = |dir| world.sarctl(&["run", "flow", "-r", "x", "--workspace", dir]).exits(0).stderr;
    assert!(run("worksapce").contains("worksapce did not exist"));
    assert!(!run("workspace").contains("did not exist"));
}
