//! The unit that `sarctl service install` writes, under real systemd.

use std::{
    fs,
    io::{BufRead, BufReader},
    os::unix::fs::chown,
    path::PathBuf,
    process::{Child, Stdio},
    time::{Duration, Instant},
};

use sar_testkit::{
    Finished, PATIENCE, World,
    experiments::{experimenter, job},
    in_time,
};
use serde_json::Value;

const NOBODY: u32 = 65534;
const PROGRAMS: &str = "my bin %n $HOME";
const DATA: &str = r#"my data %h $HOME ${USER} 'a" \n"#;

/// A machine of namespaces. Its daemon's socket is in the world's folder, so the world reaches it.
struct Machine<'a> {
    world: &'a World,
    keeper: Child,
    init: String,
    scope: &'static str,
    unit: String,
}

impl<'a> Machine<'a> {
    fn boot(world: &'a World, scope: &'static str) -> Self {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/real/systemd.sh");
        let mut command = world.command("/usr/bin/unshare", &["--cgroup", "--mount", "sh", script]);
        command.arg(world.path("")).stdin(Stdio::piped()).stderr(Stdio::inherit());
        let (keeper, init, unit) = (command.spawn().unwrap(), String::new(), String::new());
        let mut machine = Self { world, keeper, init, scope, unit };
        let mut said = BufReader::new(machine.keeper.stdout.take().unwrap()).lines();
        machine.init = in_time("systemd", move || said.next().expect("systemd boots").unwrap());
        machine.run(&["systemctl", "start", "user.service"]).exits(0);
        machine
    }

    fn run(&self, argv: &[&str]) -> Finished {
        let enter = ["-t", &self.init, "--mount", "--pid", "--net", "--uts", "--ipc", "--cgroup"];
        let mut command = self.world.command("/usr/bin/nsenter", &[&enter[..], argv].concat());
        command.env("XDG_RUNTIME_DIR", "/run/user/0").env("XDG_CONFIG_HOME", "/run/config");
        Finished::of(command.spawn().unwrap())
    }

    fn sarctl(&self, arguments: &[&str]) -> Finished {
        let sarctl = self.world.path(PROGRAMS).join("sarctl");
        self.run(&[&[sarctl.to_str().unwrap(), "--json"], arguments].concat())
    }

    fn install(&mut self, options: &[&str]) -> Value {
        let scope = if self.scope == "--system" { &["--system"][..] } else { &[] };
        let installed = self.sarctl(&[&["service", "install"], scope, options].concat());
        let installed = installed.exits(0).json();
        self.unit = installed["unit"].as_str().unwrap().into();
        installed
    }

    fn systemctl(&self, arguments: &[&str]) -> String {
        let argv = [&["systemctl", self.scope], arguments, &[&self.unit]].concat();
        self.run(&argv).exits(0).stdout.trim().into()
    }

    fn property(&self, name: &str) -> String {
        self.systemctl(&["show", "--value", "--property", name])
    }

    /// `systemctl` cannot wait for a state.
    fn await_a_daemon_other_than(&self, pid: &str) {
        let began = Instant::now();
        while [pid, "0"].contains(&&*self.property("MainPID"))
            || self.property("SubState") != "running"
        {
            assert!(began.elapsed() < PATIENCE, "systemd does not restart sard");
            std::thread::sleep(Duration::from_millis(100));
        }
    }
}

impl Drop for Machine<'_> {
    fn drop(&mut self) {
        // Waiting closes its stdin first.
        self.keeper.wait().unwrap();
        eprintln!("{}", fs::read_to_string(self.world.path("log")).unwrap_or_default());
    }
}

fn world() -> World {
    let mut world = crate::world();
    world.set_env("SAR_DATA_DIR", world.path(DATA));
    put_programs(&world);
    world
}

/// As an upgrade does, with new files in the place of the old.
fn put_programs(world: &World) {
    let _ = fs::remove_dir_all(world.path(PROGRAMS));
    fs::create_dir(world.path(PROGRAMS)).unwrap();
    let mut copy =
        world.command("/bin/cp", &[env!("CARGO_BIN_EXE_sard"), env!("CARGO_BIN_EXE_sarctl")]);
    Finished::of(copy.arg(world.path(PROGRAMS)).spawn().unwrap()).exits(0);
}

#[test]
#[ignore = "needs systemd and namespaces: run .ci/real"]
fn a_restart_an_upgrade_and_the_watchdog_lose_neither_a_turn_nor_an_experiment() {
    let world = world();
    let gates = ["turn", "job"].map(|name| world.gate(&format!("{name}.gate")));
    for path in ["", "workspace", "workspace/turn.gate", "workspace/job.gate"] {
        chown(world.path(path), Some(NOBODY), Some(NOBODY)).unwrap();
    }
    let mut machine = Machine::boot(&world, "--system");
    machine.install(&["--watchdog", "10s"]);
    assert_eq!(machine.systemctl(&["is-enabled"]), "enabled");
    assert_eq!(machine.property("UID"), NOBODY.to_string());
    let status = world.json(&["daemon", "status"]);
    assert_eq!(PathBuf::from(status["dataDir"].as_str().unwrap()), world.path(DATA));

    let work = |name| format!("echo began >> {name}; read _ < {name}.gate; echo ended >> {name}");
    let submit = format!("sarctl call experiment_submit '{}'", job("train", &work("job")));
    let run = world.start_run(&experimenter(&format!("{submit}; {}", work("turn")), "true"));
    let held = gates.each_ref().map(|gate| gate.arrival());

    let first = machine.property("MainPID");
    put_programs(&world);
    machine.systemctl(&["restart"]);
    let second = machine.property("MainPID");
    assert_ne!(first, second);
    machine.systemctl(&["kill", "--kill-whom=main", "--signal=STOP"]);
    machine.await_a_daemon_other_than(&second);
    assert_ne!(machine.property("NRestarts"), "0");
    assert_eq!(machine.property("StatusText"), "Turns: 1 running, 0 queued");

    drop(held);
    world.wait(&run, 0);
    assert_eq!([world.lines("turn"), world.lines("job")], [["began", "ended"]; 2]);
    assert_eq!(world.json(&["experiments", &run])[0]["state"], "succeeded");
    assert_eq!(world.events(&run, "agent.failed"), [] as [Value; 0]);
}

#[test]
#[ignore = "needs systemd and namespaces: run .ci/real"]
fn sarctl_starts_and_stops_the_daemon_through_a_users_unit() {
    let world = world();
    let mut machine = Machine::boot(&world, "--user");
    let by_hand = machine.sarctl(&["daemon", "start"]).exits(0).json()["pid"].to_string();
    let installed = machine.install(&[]);
    assert!(installed["notes"].to_string().contains("enable-linger"));
    assert_ne!(machine.property("MainPID"), by_hand);
    let verify = ["systemd-analyze", "--user", "verify", "--recursive-errors=no", "--man=no"];
    machine.run(&[&verify[..], &[installed["file"].as_str().unwrap()]].concat()).exits(0);

    assert_eq!(machine.sarctl(&["daemon", "stop"]).exits(0).json()["stopped"], true);
    assert_eq!(["ActiveState", "Result"].map(|it| machine.property(it)), ["inactive", "success"]);
    machine.sarctl(&["list"]).exits(1);

    let settings = format!("{DATA}/sard.toml");
    world.write(&settings, "main-slot = 1");
    machine.sarctl(&["daemon", "start"]).exits(1).says("line 1: there is no setting `main-slot`");
    assert_eq!(machine.property("ActiveState"), "failed");
    world.write(&settings, "main-slots = 1");

    // What may pass by itself is tried again and again, until the user says stop.
    let marker = format!("{DATA}/sar.json");
    let sound = fs::read(world.path(&marker)).unwrap();
    world.write(&marker, "?");
    machine.sarctl(&["daemon", "start"]).exits(1);
    assert_eq!(machine.property("StartLimitIntervalUSec"), "0");
    assert_eq!(machine.sarctl(&["daemon", "stop"]).exits(0).json()["stopped"], true);
    assert_ne!(machine.property("ActiveState"), "activating");
    world.write(&marker, sound);

    world.write("flow/workflow.json", experimenter("true", "true").to_string());
    let flow = world.path("flow");
    machine.sarctl(&["run", flow.to_str().unwrap(), "-r", "Go."]).exits(0).says("through systemd");
    assert_eq!(world.json(&["daemon", "status"])["pid"].to_string(), machine.property("MainPID"));

    assert_eq!(machine.sarctl(&["service", "uninstall"]).exits(0).json()["removed"], true);
    assert_eq!(machine.property("LoadState"), "not-found");
    machine.sarctl(&["daemon", "status"]).exits(1);
}
