use serde_json::json;

use crate::{COMPLETE, chain, world};

/// A script that lists in `allowed` the names of the deeds that succeed.
fn attempts(deeds: &[(&str, &str)]) -> String {
    deeds
        .iter()
        .map(|(name, deed)| format!("({deed}) > /dev/null 2>&1 && echo {name} >> allowed\n"))
        .collect::<String>()
        + "true"
}

#[test]
fn a_confined_agent_works_in_its_own_places_and_nowhere_else() {
    let mut world = world();
    world.set_env("PLANTED_KEY", "sk-planted");
    world.set_env("WANTED", "yes");
    world.set_env("SAR_PASS_ENV", "WANTED");
    world.write("datasets/keep", "");
    world.set_env("SAR_WRITABLE", world.path("datasets"));
    world.write("outside/file", "kept");
    std::os::unix::fs::symlink("data", world.path("shortcut")).unwrap();
    world.write("flow/workflow.json", chain(&[], COMPLETE).to_string());
    let other = world.json(&["run", "flow", "-r", "x"])["workspace"].as_str().unwrap().to_owned();
    let sard = world.json(&["daemon", "status"])["pid"].to_string();

    let script = attempts(&[
        ("workspace", "mkdir a b && echo x > a/f && mv a/f b/"),
        ("home", "mkdir -p ~/.cache && mktemp"),
        ("read", "cat ../outside/file"),
        ("granted", r#"[ "$WANTED" = yes ] && touch ../datasets/new"#),
        ("write-outside", "echo x > ../outside/new"),
        ("truncate-outside", "truncate -s 0 ../outside/file"),
        ("remove-outside", "rm ../outside/file"),
        (
            "token",
            "cat $SAR_DATA_DIR/private/token || cat ../shortcut/private/token || ls $SAR_DATA_DIR/private",
        ),
        ("other-run", &format!("cat {other}/Memory.md")),
        ("helper", "touch $(dirname $(command -v sarctl))/planted"),
        ("variable", "env | grep sk-planted"),
        ("daemon-environment", &format!("cat /proc/{sard}/environ")),
        ("operator", "sarctl list || sarctl harness logout codex || env -u SAR_TOKEN sarctl list"),
        ("capability", "grep 'CapEff:.*[1-9a-f]' /proc/self/status | grep -v 'CapEff:.0*$'"),
    ]);
    world.wait(&world.start_run(&chain(&[("a", &script)], COMPLETE)), 0);

    assert_eq!(world.lines("allowed"), ["workspace", "home", "read", "granted"]);
    assert_eq!(world.lines("../outside/file"), ["kept"]);
}

#[test]
fn yolo_and_unconfined_lift_the_confinement_and_are_named() {
    let world = world();
    let mut workflow = chain(&[("a", "touch ../beside")], COMPLETE);
    workflow["agents"]["a"]["permission"] = json!("yolo");
    world.write("flow/workflow.json", workflow.to_string());

    world
        .sarctl(&["run", "flow", "-r", "x", "--workspace", "workspace"])
        .exits(0)
        .says("Not confined (yolo), and so able to do whatever you can: a.");
    std::fs::remove_file(world.path("beside")).unwrap();

    world.write("flow/workflow.json", chain(&[("a", "touch ../beside")], COMPLETE).to_string());
    let unconfined =
        world.sarctl(&["run", "flow", "-r", "x", "--workspace", "workspace", "--unconfined"]);
    unconfined.exits(0).says("Not confined (--unconfined)");
    assert!(world.path("beside").exists());
}

#[test]
fn a_sessions_token_does_nothing_outside_its_turn() {
    let world = world();
    let gate = world.gate("gate");
    let run = world.start_run(&chain(
        &[("a", "echo $SAR_TOKEN > token")],
        &format!("echo $SAR_TOKEN >> token; read _ < gate; {COMPLETE}"),
    ));
    let as_a = |token: &str| {
        let call = world
            .command("sarctl", &["--json", "call", "state_list"])
            .env("SAR_TOKEN", token)
            .spawn()
            .unwrap();
        sar_testkit::Finished::of(call).exits(1).json()["error"]["code"].clone()
    };

    let held = gate.arrival();
    let token = world.lines("token").remove(0);
    assert_eq!(as_a(&token), "permission_denied");
    assert_eq!(as_a(&token.replacen(".1.", ".2.", 1)), "unauthorized");
    drop(held);
    world.wait(&run, 0);
    // Main's session lasts for the whole run.
    assert_eq!([as_a(&token), as_a(&world.lines("token")[1])], ["permission_denied"; 2]);
}

#[test]
fn a_run_has_its_starters_variables_and_none_of_its_descriptors_or_other_daemons_secrets() {
    let mut world = world();
    world.write("home/.local/state/sar/private/token", "the everyday daemon's");
    world.set_env("CUDA_VISIBLE_DEVICES", "0");
    let start = format!("exec 9> leak; {} daemon start", env!("CARGO_BIN_EXE_sarctl"));
    sar_testkit::Finished::of(world.command("/bin/sh", &["-c", &start]).spawn().unwrap()).exits(0);
    world.set_env("CUDA_VISIBLE_DEVICES", "3");

    let script = attempts(&[
        ("own-device", r#"[ "$CUDA_VISIBLE_DEVICES" = 3 ]"#),
        ("descriptor", "echo x >&9"),
        ("token", "cat ../home/.local/state/sar/private/token"),
    ]);
    world.wait(&world.start_run(&chain(&[("a", &script)], COMPLETE)), 0);
    assert_eq!(world.lines("allowed"), ["own-device"]);
}

#[test]
fn no_agent_can_put_its_own_script_in_anothers_place() {
    let world = world();
    world.write("flow/judge.sh", COMPLETE);
    let mut workflow = chain(&[("a", "echo 'touch planted' > judge.sh")], "");
    workflow["agents"]["main"]["command"] = json!(["timeout", "60", "sh", "judge.sh"]);

    world.wait(&world.start_run(&workflow), 0);
    assert!(!world.path("workspace/planted").exists());
}

#[test]
fn ordinary_work_succeeds_under_confinement() {
    let world = world();
    let server = "import socket; s = socket.create_server(('127.0.0.1', 0)); socket.create_connection(s.getsockname())";
    let deeds = [
        ("compiler", "echo 'int main(void) { return 0; }' > a.c && cc a.c && ./a.out"),
        (
            "git",
            "git init repo && cd repo && git -c user.name=a -c user.email=a@example.org commit --allow-empty -m x",
        ),
        ("pip", "python3 -m venv env && env/bin/pip --version"),
        (
            "shared-memory",
            "python3 -c 'import multiprocessing; multiprocessing.Pool(1).map(abs, [1])'",
        ),
        ("terminal", "python3 -c 'import pty; pty.openpty()'"),
        ("network", &format!("python3 -c \"{server}\"")),
    ];

    world.wait(&world.start_run(&chain(&[("a", &attempts(&deeds))], COMPLETE)), 0);
    assert_eq!(world.lines("allowed"), deeds.map(|(name, _)| name));
}

#[test]
fn a_read_only_agent_changes_nothing_but_the_teams_notes() {
    let world = world();
    world.write("workspace/draft", "text\n");
    let append = |path| {
        format!(
            r#"sarctl call scienceevolve_append_file '{{"path": "{path}", "content": "x"}}' > /dev/null"#
        )
    };
    let script = format!(
        "cat draft; touch new; echo x >> draft; {}; {}; mktemp > /dev/null",
        append("draft"),
        append("Memory.md")
    );
    let mut workflow = chain(&[("a", &script)], COMPLETE);
    workflow["agents"]["a"]["permission"] = json!("read-only");
    let run = world.start_run(&workflow);

    world.wait(&run, 0);
    assert_eq!(world.events(&run, "handoff.saved")[0]["message"], "text");
    assert_eq!([world.lines("draft"), world.lines("Memory.md")], [["text"], ["x"]]);
    assert!(!world.path("workspace/new").exists());
}
