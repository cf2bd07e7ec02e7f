//! Delivering a one-file change in a large repository, by `sarctl call deliver` and by the git program.

use std::time::Instant;

use sar_testkit::{forge::git, graphs::graph};
use serde_json::json;

use crate::{median, turns};

const FILES: usize = 50_000;

/// Neither side pays for writing back the set-up, or for files as new as their index.
const TIMED_ROUNDS: &str = r#"
    g() { git -c user.name=Ann -c user.email=ann@example.org -c gc.auto=0 "$@" > /dev/null || exit; }
    ms() { began=$(date +%s%N); "$@" > /dev/null || exit; echo $(( ($(date +%s%N) - began) / 1000000 )); }
    by_hand() { g -C ~/clone add -A; g -C ~/clone commit -m Work; g -C ~/main merge --no-ff -m Merge work; }
    g clone -q -b main "$SOURCE" ~/clone; g -C ~/clone switch -q -c work; g -C ~/clone worktree add -q ~/main main
    sync; sleep 2; g -C ~/clone status; g -C ~/main status
    for round in $(seq 11); do
        file=package$round/module0/file${round}000.txt
        echo changed | tee -a $file >> ~/clone/$file
        echo "timed $(ms sarctl call deliver '{"message": "Work"}') $(ms by_hand)"
    done"#;

pub fn one_file() -> Vec<(&'static str, f64)> {
    let mut world = turns::world();
    // Twenty files to a folder, of about a kilobyte each.
    for n in 0..FILES {
        let path = format!("source/package{}/module{}/file{n}.txt", n / 1000, n / 20 % 50);
        world.write(&path, format!("a line of file number {n}\n").repeat(40));
    }
    for arguments in [
        &["init", "-b", "main"][..],
        &["add", "."],
        &["-c", "gc.autoDetach=false", "commit", "-qm", "Begin"],
    ] {
        git(&world.path("source"), arguments);
    }
    world.set_env("SOURCE", world.path("source"));
    world.set_env("SAR_PASS_ENV", "SOURCE");
    let mut workflow = graph(&["a => main"], "main");
    workflow["git"] = json!({"enabled": true});
    workflow["agents"] = json!({
        "a": {"command": ["sh", "-c", TIMED_ROUNDS]},
        "main": {"command": ["sarctl", "call", "complete_project", r#"{"rationale": "done"}"#]},
    });
    world.write("flow/workflow.json", workflow.to_string());

    let began = Instant::now();
    let started = world.json(&["run", "flow", "-r", "x", "--source", "source", "--detach"]);
    let run = started["id"].as_str().unwrap();
    world.await_event(run, "agent.started");
    let start = began.elapsed().as_secs_f64();
    world.wait(run, 0);
    let logs = world.sarctl(&["logs", run, "a"]).stdout;
    let column = |index| {
        let rounds = logs
            .lines()
            .filter_map(|line| line.split_once(" timed ")?.1.split(' ').nth(index)?.parse().ok());
        median(rounds.collect())
    };
    vec![
        ("delivery: deliver, ms", column(0)),
        ("delivery: add, commit and merge by git, ms", column(1)),
        ("delivery: to the run's first turn, s", start),
    ]
}
