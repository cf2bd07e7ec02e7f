//! What needs no systemd. `real/systemd.rs` has the rest.

use std::{os::unix::net::UnixDatagram, time::Duration};

use sar::Systemd;
use sar_testkit::{DiskFault, FaultyDisk, Finished, PATIENCE, World};
use serde_json::{Value, json};

use crate::{COMPLETE, chain, disk_faults, monitoring::get, world};

/// The socket on which a service manager listens.
struct Manager(UnixDatagram);

impl Manager {
    fn of(world: &World) -> Self {
        let socket = UnixDatagram::bind(world.path("notify")).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(socket)
    }

    /// The next message that holds `text`.
    fn hears(&self, text: &str) -> String {
        let (mut buffer, began) = ([0; 4096], std::time::Instant::now());
        loop {
            let length = self.0.recv(&mut buffer).unwrap();
            let message = String::from_utf8_lossy(&buffer[..length]);
            if message.contains(text) {
                return message.into();
            }
            assert!(began.elapsed() < PATIENCE, "no {text:?}, but {message:?}");
        }
    }
}

#[test]
fn sard_tells_its_manager_how_it_is_and_no_child_can() {
    let mut world = world();
    let manager = Manager::of(&world);
    world.set_env("NOTIFY_SOCKET", world.path("notify"));
    world.set_env("WATCHDOG_USEC", "2000000");
    let arguments = ["--pass-env", "NOTIFY_SOCKET,WATCHDOG_USEC"];
    let daemon = world.command("sard", &arguments).spawn().unwrap();
    manager.hears("EXTEND_TIMEOUT_USEC=");
    manager.hears("READY=1");
    world.sarctl(&["daemon", "status"]).exits(0);

    let gate = world.gate("gate");
    let script = format!("echo [$NOTIFY_SOCKET$WATCHDOG_USEC] > lines; read _ < gate; {COMPLETE}");
    world.start_run(&chain(&[], &script));
    let _held = gate.arrival();
    assert!(manager.hears("STATUS=Turns: 1 running").contains("WATCHDOG=1"));
    assert_eq!(world.lines("lines"), ["[]"]);

    let stop = world.command("sarctl", &["daemon", "stop"]).spawn().unwrap();
    manager.hears("STOPPING=1");
    for ended in [daemon, stop] {
        Finished::of(ended).exits(0);
    }
    assert_eq!(world.keepers().len(), 1);
}

#[test]
fn a_journal_that_hangs_starves_the_watchdog_and_one_that_is_full_does_not() {
    let (world, disk) = (world(), FaultyDisk::default());
    let manager = Manager::of(&world);
    let (tokio, runtime) = disk_faults::start(&world, &disk);
    let url = format!("{}/health", world.json(&["daemon", "status"])["url"].as_str().unwrap());
    let systemd = Systemd::new(world.path("notify").as_os_str(), Some(Duration::from_secs(2)));
    let runtime = std::sync::Arc::new(runtime);
    let attended = runtime.clone();
    tokio.spawn(async move { attended.attend(&systemd).await });
    // Its audit record gives the writer something to write.
    let call = || drop(tokio.block_on(runtime.call::<Value>("daemon.status", json!({}))));
    manager.hears("WATCHDOG=1");

    let stalled = disk.stall();
    call();
    assert!(!manager.hears("does not answer").contains("WATCHDOG"));
    assert_eq!(get(&url, ""), (503, "unavailable\n".into()));
    drop(stalled);
    manager.hears("WATCHDOG=1");

    disk.fail_after(0, DiskFault::Full);
    call();
    assert!(manager.hears("No space left on device").contains("WATCHDOG=1"));
    assert_eq!(get(&url, "").0, 503);
    disk.heal();
    assert!(manager.hears("STATUS=Turns").contains("WATCHDOG=1"));
}

#[test]
fn each_data_directory_has_one_unit_whatever_it_is_called() {
    let world = world();
    let print = |dir: &str| world.json(&["service", "install", "--print", "--data-dir", dir]);
    std::os::unix::fs::symlink("workspace", world.path("link")).unwrap();
    assert_eq!(print("home/.local/state/sar")["unit"], "sard.service");
    assert_eq!(print("link/new/"), print("workspace/new"));
    assert_ne!(print("workspace/new")["unit"], print("workspace/other")["unit"]);
    assert!(!world.path("home/.config").exists());

    let install = |arguments: &[&str]| {
        world.sarctl(&[&["service", "install", "--print"], arguments].concat())
    };
    install(&["--data-dir", "a\nUser=root"]).exits(2).says("a unit file cannot hold");
    install(&["--system", "--user", "a b"]).exits(2).says("is not a user's name");
    install(&["--system", "--user", "ada"]).exits(0).says("\nUser=ada\n");
}

#[test]
fn without_systemd_an_install_leaves_no_unit_and_the_daemon_running() {
    let mut world = world();
    world.start_daemon();
    world.set_env("PATH", world.path("flow"));
    world.sarctl(&["service", "install"]).exits(1).says("`systemctl daemon-reload` failed");
    assert_eq!(world.json(&["service", "uninstall"])["removed"], false);
    world.sarctl(&["daemon", "status"]).exits(0);
}
