use sar_testkit::{forge::git, graphs::Group};
use serde_json::json;

use super::{APPEND_AND_LAND, DELIVER, assert_sound, repository, solo, sorted, team, world};

#[test]
fn eight_members_of_nested_groups_land_on_one_file_and_main_never_holds_what_fails_the_check() {
    let world = world();
    let groups = [
        Group {
            id: "all",
            leader: "main",
            entry: "a b l r",
            edges: &["a => finish", "b => finish", "l@left => finish", "r@right => finish"],
        },
        Group {
            id: "left",
            leader: "lead",
            entry: "c d e",
            edges: &["c => finish", "d => finish", "e => finish"],
        },
        Group {
            id: "right",
            leader: "lead",
            entry: "f g h",
            edges: &["f => finish", "g => finish", "h => finish"],
        },
    ];
    // All eight start from the same file, and two of them break the build at first.
    let member = format!(
        r#"if [ ! -e $OUT/began.$me ]; then
            touch $OUT/began.$me; read _ < $OUT/gate.$me
            case $me in b|g) touch broken;; esac
        fi
        {APPEND_AND_LAND}"#
    );
    let mut workflow = team(&groups, &member);
    workflow["git"]["check"] = json!([
        "sh",
        "-c",
        "[ ! -e broken ] && ! grep '^<<<' shared && git rev-parse HEAD >> $OUT/passed"
    ]);
    let members = ["a", "b", "c", "d", "e", "f", "g", "h"];
    let gates = members.map(|name| world.gate(&format!("../out/gate.{name}")));
    let run = world.start_run(&workflow);
    drop(gates.each_ref().map(|gate| gate.arrival()));
    let repository = repository(&world.wait(&run, 0));

    assert_eq!(sorted(world.lines("shared")), [&members[..], &["start"]].concat());
    assert_eq!(sorted(world.lines("../out/worked")), members);
    assert_sound(&repository);
    let passed = world.lines("../out/passed");
    let branches =
        git(&repository, &["branch", "--list", "main", "groups/*", "--format=%(refname)"]);
    assert_eq!(branches.lines().count(), 4);
    let landed = git(&repository, &["log", "--all", "--format=%H", "--grep=^Merge pull request"]);
    assert_eq!(sorted(landed.lines().map(Into::into).collect()), sorted(passed.clone()));
    let of_main = git(&repository, &["rev-list", "--first-parent", "--min-parents=1", "main"]);
    assert!(of_main.lines().all(|commit| passed.contains(&commit.into())) && !of_main.is_empty());

    let pulls = world.json(&["prs", &run]);
    assert_eq!(pulls.as_array().unwrap().iter().filter(|it| it["status"] == "merged").count(), 11);
    let refusals = world.lines("../out/refusals").join("\n");
    assert!(refusals.contains("conflicts with groups/") && refusals.contains("exited with 1"));
}

#[test]
fn setup_prepares_the_checkout_and_the_check_and_what_it_makes_is_not_delivered() {
    let world = world();
    let mut workflow = solo(&format!("cp venv/tool used && {DELIVER}"));
    workflow["git"]["setup"] = json!(["sh", "-c", "mkdir -p venv; echo ready > venv/tool"]);
    workflow["git"]["check"] = json!(["cmp", "venv/tool", "used"]);
    let repository = repository(&world.wait(&world.start_run(&workflow), 0));

    assert_eq!(git(&repository, &["ls-tree", "--name-only", "main"]), "shared\nused");
}

#[test]
fn a_check_that_hangs_is_stopped_and_its_author_is_told() {
    let world = world();
    let mut workflow = solo(&format!("touch hang; {DELIVER}; rm hang; echo x > new; {DELIVER}"));
    world.gate("../out/never");
    workflow["git"]["check"] =
        json!(["sh", "-c", "[ ! -e hang ] || { echo stuck; read _ < $OUT/never; }"]);
    workflow["git"]["timeoutSeconds"] = json!(2);
    world.wait(&world.start_run(&workflow), 0);

    let calls = world.lines("../out/calls").join("\n");
    assert!(calls.contains("was stopped after 2 s") && calls.contains("stuck"), "{calls}");
    assert_eq!((world.lines("new"), world.children().len()), (vec!["x".into()], 0));
}

#[test]
fn undelivered_work_goes_back_twice_and_is_then_saved_under_a_ref() {
    let world = world();
    let run =
        world.start_run(&solo("cat >> $OUT/inboxes; echo >> $OUT/inboxes; echo draft >> idea"));
    let status = world.wait(&run, 0);

    assert_eq!(world.turns(&run), ["a", "a", "a", "main"]);
    assert!(
        world.lines("../out/inboxes").join("").contains("Commit or delete the changes in idea")
    );
    assert_eq!(status["git"]["rescued"], json!(["refs/rescued/a"]));
    assert_eq!(git(&repository(&status), &["show", "refs/rescued/a:idea"]), "draft\ndraft\ndraft");
    assert!(world.lines("idea").is_empty());
}

#[test]
fn a_cancelled_run_closes_its_pull_request_and_keeps_the_work() {
    let world = world();
    let gate = world.gate("../out/gate");
    let mut workflow = solo(&format!("echo x > new; {DELIVER}"));
    workflow["git"]["check"] = json!(["sh", "-c", "read _ < $OUT/gate"]);
    let run = world.start_run(&workflow);
    let _held = gate.arrival();
    world.json(&["cancel", &run]);
    world.await_event(&run, "project.cancellation.settled");

    let pull = &world.json(&["prs", &run])[0];
    let repository = repository(&world.json(&["status", &run]));
    assert_eq!(pull["status"], "closed");
    assert_eq!(
        git(&repository, &["show", &format!("{}:new", pull["branch"].as_str().unwrap())]),
        "x"
    );
    assert_eq!((world.lines("new").len(), world.children().len()), (0, 0));
}

#[test]
fn without_git_a_groups_members_share_the_workspace_at_once() {
    let world = crate::world();
    let pair =
        Group { id: "pair", leader: "lead", entry: "a b", edges: &["a => finish", "b => finish"] };
    let mut workflow = team(&[pair], "read _ < gate.$me; echo $me >> lines");
    workflow["git"]["enabled"] = json!(false);
    let gates = ["gate.a", "gate.b"].map(|name| world.gate(name));
    let run = world.start_run(&workflow);
    drop(gates.each_ref().map(|gate| gate.arrival()));
    world.wait(&run, 0);

    assert_eq!(sorted(world.lines("lines")), ["a", "b"]);
    assert_eq!(sorted(world.turns(&run)), ["a", "b", "lead", "lead", "main"]);
}

#[test]
fn twenty_agents_share_one_copy_of_the_objects() {
    let world = world();
    let mut noise = vec![0; 1 << 20];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    world.write("workspace/large", noise);
    git(&world.path("workspace"), &["add", "."]);
    let names: Vec<_> = (0..20).map(|n| format!("m{n}")).collect();
    let edges: Vec<_> = names.iter().map(|name| format!("{name} => finish")).collect();
    let edges: Vec<_> = edges.iter().map(String::as_str).collect();
    let all = Group { id: "all", leader: "main", entry: &names.join(" "), edges: &edges };
    let member = "git cat-file -s HEAD:large >> $OUT/sizes; du -sb .git | cut -f1 >> $OUT/own";
    world.wait(&world.start_run(&team(&[all], member)), 0);

    assert_eq!(world.lines("../out/sizes"), vec!["1048576"; 20]);
    assert!(world.lines("../out/own").iter().all(|bytes| bytes.parse::<u32>().unwrap() < 200_000));
}

#[test]
fn a_setups_changes_are_nobodys_and_its_folders_take_work() {
    let world = world();
    let mut workflow = solo(&format!("echo 42 > results/table.csv; {DELIVER}"));
    workflow["git"]["setup"] =
        json!(["sh", "-c", "mkdir -p results; touch results/.keep; echo locked >> shared"]);
    workflow["git"]["check"] = json!(["sh", "-c", r#"s=$(git status --porcelain) && [ -z "$s" ]"#]);
    let run = world.start_run(&workflow);
    world.wait(&run, 0);

    assert_eq!(world.turns(&run), ["a", "main"]);
    assert_eq!(world.sarctl(&["diff", &run, "--name-only"]).stdout.lines().count(), 1);
    assert_eq!(world.lines("results/table.csv"), ["42"]);
}

#[test]
fn pushed_work_that_main_lacks_is_listed_when_the_run_ends() {
    let world = world();
    let mut workflow = solo(&format!("echo x > new; {DELIVER}; true"));
    workflow["git"]["check"] = json!(["false"]);
    let run = world.start_run(&workflow);
    let status = world.wait(&run, 0);

    let branch =
        format!("refs/heads/{}", world.json(&["prs", &run])[0]["branch"].as_str().unwrap());
    assert_eq!(status["git"]["rescued"], json!([branch]));
    world.sarctl(&["status", &run]).says(&branch);
}

#[test]
fn a_file_in_a_submodules_folder_is_a_gap_and_is_saved() {
    let world = world();
    world.write("workspace/lib/a.c", "");
    let entry = format!("160000,{},lib", "1".repeat(40));
    git(&world.path("workspace"), &["update-index", "--add", "--cacheinfo", &entry]);
    let run = world
        .start_run(&solo(&format!("cat >> $OUT/inboxes; echo fix > lib/new.c; {DELIVER}; true")));
    let status = world.wait(&run, 0);

    assert!(world.lines("../out/calls").join("").contains("lib/new.c"));
    assert!(world.lines("../out/inboxes").join("").contains("Move or delete lib/new.c"));
    assert_eq!(git(&repository(&status), &["show", "refs/rescued/a:lib/new.c"]), "fix");
}
