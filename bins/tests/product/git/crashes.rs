//! One run, whose daemon is killed at each Git or forge step that it has not been killed at before.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader, Write},
    path::{Path, PathBuf},
    process::Child,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use rustix::process::{Signal, getpid, kill_process};
use sar::{Config, Runtime};
use sar_testkit::{
    World,
    forge::{GitHubStandIn, LOGIN, Phase, git},
    graphs::Group,
    observe_git,
};
use serde_json::{Value, json};

use super::{
    APPEND_AND_LAND, accounts::add_account, assert_sound, repository, sorted, team, world,
};

/// Names the file of the steps so far, and makes the test's process the daemon.
const STEPS: &str = "KILLED_AT";

/// The latest one.
type Daemon = Mutex<Option<Child>>;

/// Records a step that is new.
fn is_first_time(steps: &Path, step: &str) -> bool {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock().unwrap();
    let is_new = fs::read_to_string(steps).unwrap().lines().all(|known| known != step);
    if is_new {
        File::options()
            .append(true)
            .open(steps)
            .unwrap()
            .write_all(format!("{step}\n").as_bytes())
            .unwrap();
    }
    is_new
}

fn serve_if_asked() {
    let Some(steps) = std::env::var_os(STEPS).map(PathBuf::from) else { return };
    let mut config = Config::new(std::env::var_os("SAR_DATA_DIR").unwrap());
    config.helper = Some(env!("CARGO_BIN_EXE_sard").into());
    config.keepers.pass_env = vec!["OUT".into()];
    config.keepers.writable = vec![std::env::var_os("OUT").unwrap().into()];
    config.git = observe_git(config.git, move |step| {
        if is_first_time(&steps, step) {
            kill_process(getpid(), Signal::KILL).unwrap();
        }
    });
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let _runtime = Runtime::start(config).await.unwrap();
        eprintln!("ready");
        std::future::pending().await
    })
}

/// Returns the final status.
fn run_through_kills(world: &World, options: &[&str], daemon: &Daemon) -> Value {
    let pair =
        Group { id: "pair", leader: "main", entry: "a b", edges: &["a => finish", "b => finish"] };
    let member = format!(
        "[ -e $OUT/began.$me ] || {{ touch $OUT/began.$me; read _ < $OUT/gate.$me; }}\n{APPEND_AND_LAND}"
    );
    let mut workflow = team(&[pair], &member);
    workflow["agents"]["main"]["command"][2] = format!(
        "[ -e $OUT/began.a ] || echo unsaved >> draft; {}",
        workflow["agents"]["main"]["command"][2].as_str().unwrap()
    )
    .into();
    workflow["git"]["setup"] = json!(["touch", "prepared"]);
    workflow["git"]["check"] = json!(["sh", "-c", "git rev-parse HEAD >> $OUT/checked"]);
    let gates = ["../out/gate.a", "../out/gate.b"].map(|name| world.gate(name));

    let (test, program) =
        (std::thread::current().name().unwrap().to_owned(), std::env::current_exe().unwrap());
    let (is_over, (ready, was_ready)) = (AtomicBool::new(false), std::sync::mpsc::channel());
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(SeqCst) {
                let mut command =
                    world.command(program.to_str().unwrap(), &["--exact", &test, "--nocapture"]);
                let mut child = command.env(STEPS, world.path("steps")).spawn().unwrap();
                let said = BufReader::new(child.stderr.take().unwrap());
                *daemon.lock().unwrap() = Some(child);
                for line in said.lines().map(Result::unwrap) {
                    if line == "ready" { ready.send(()).unwrap() } else { eprintln!("{line}") }
                }
                daemon.lock().unwrap().as_mut().unwrap().wait().unwrap();
            }
        });
        let driver = scope.spawn(move || {
            was_ready.recv().unwrap();
            let run = world.start_run_with(&workflow, options);
            drop(gates.each_ref().map(|gate| gate.arrival()));
            (world.wait(&run, 0), was_ready)
        });
        let outcome = driver.join();
        is_over.store(true, SeqCst);
        kill(daemon);
        outcome.unwrap().0
    })
}

fn kill(daemon: &Daemon) {
    daemon.lock().unwrap().as_mut().unwrap().kill().unwrap();
}

fn assert_everything_once(world: &mut World, status: &Value, kinds: &[&str]) {
    world.start_daemon();
    let (run, repository) = (status["id"].as_str().unwrap(), repository(status));
    assert_eq!(sorted(world.lines("shared")), ["a", "b", "start"]);
    assert_eq!(sorted(world.lines("../out/worked")), ["a", "b"]);
    assert_eq!((world.turns(run).len(), world.lines("../out/checked").len()), (7, 3));
    assert_eq!(world.json(&["list"]).as_array().unwrap().len(), 1);
    let pulls = world.json(&["prs", run]);
    assert_eq!(
        Vec::from_iter(pulls.as_array().unwrap().iter().map(|it| &it["status"])),
        ["merged"; 3]
    );
    assert_eq!(
        git(&repository, &["rev-list", "--count", "--grep=^Merge pull request", "main"]),
        "3"
    );
    assert_eq!(git(&repository, &["show", "refs/rescued/main:draft"]), "unsaved");
    assert_sound(&repository);

    let steps = world.lines("../steps");
    for kind in kinds.iter().flat_map(|kind| [format!("before {kind}"), format!("after {kind}")]) {
        assert!(steps.iter().any(|step| step.starts_with(&kind)), "never killed {kind}");
    }
    println!("killed at {} steps", steps.len());
}

#[test]
fn every_local_step_takes_effect_once() {
    serve_if_asked();
    let mut world = world();
    world.write("steps", "");
    let status = run_through_kills(&world, &[], &Daemon::default());
    let kinds =
        ["create", "begin", "commit", "publish", "move_ref", "merge", "remove", "write_back"];
    assert_everything_once(&mut world, &status, &kinds);
}

#[test]
fn every_step_at_a_forge_takes_effect_once() {
    serve_if_asked();
    let (mut world, forge) = (world(), Arc::new(GitHubStandIn::start()));
    add_account(&world, &forge, &forge.token).exits(0);
    world.sarctl(&["daemon", "stop"]).exits(0);
    world.write("steps", "");
    let daemon = Arc::new(Daemon::default());
    let (victim, steps, observed) = (daemon.clone(), world.path("steps"), Arc::downgrade(&forge));
    forge.on_request(move |step| {
        let Some(forge) = observed.upgrade().filter(|_| step.is_write()) else { return };
        // Pushes differ only in what the forge holds.
        let held = forge
            .repositories()
            .iter()
            .map(|it| git(&it.path, &["for-each-ref", "--format=%(objectname:short)"]))
            .collect::<String>();
        let phase = if step.phase == Phase::Before { "before" } else { "after" };
        let told =
            format!("{phase} {} {} {held:?} {}", step.method, step.path, forge.pulls().len());
        if is_first_time(&steps, &told) {
            kill(&victim);
            step.cut();
        }
    });
    let status = run_through_kills(&world, &["--account", LOGIN, "--repository", "r"], &daemon);

    let kinds = [
        "POST /api/v3/user/repos",
        "POST /ada/r.git/git-receive-pack",
        "POST /api/v3/repos/ada/r/pulls",
        "PUT /api/v3/repos/ada/r/pulls/3/merge",
    ];
    assert_everything_once(&mut world, &status, &kinds);
    assert_eq!((forge.repositories().len(), forge.pulls().len(), forge.merge_count()), (1, 3, 3));
    assert_eq!(git(&forge.repositories()[0].path, &["rev-parse", "main"]), status["git"]["main"]);
}
