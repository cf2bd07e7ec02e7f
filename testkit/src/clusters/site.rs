//! The scratch folder of one cluster, and all the processes that come from it.

use std::{
    collections::BTreeSet,
    env,
    ffi::OsStr,
    fs::{self, File},
    net::TcpListener,
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::atomic::{AtomicU16, Ordering},
    thread,
    time::{Duration, Instant},
};

use tempfile::TempDir;

use crate::{
    PATIENCE,
    processes::{self, Process},
};

/// Jobs inherit it, so they are found after they have left both their parent and the folder.
const MARK: &str = "SAR_TEST_CLUSTER";

pub struct Site(TempDir);

impl Site {
    pub fn new() -> Self {
        // A short path, since sockets lie deep within it.
        let site = Self(tempfile::Builder::new().prefix("sar-").tempdir_in("/var/tmp").unwrap());
        fs::create_dir(site.path("home")).unwrap();
        site
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.0.path().join(relative)
    }

    pub fn text_of_path(&self, relative: &str) -> String {
        self.path(relative).display().to_string()
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", env::var_os("PATH").unwrap()).env("LANG", "C.UTF-8");
        command.env("HOME", self.path("home")).env(MARK, self.0.path());
        command.current_dir(self.0.path()).stdin(Stdio::null());
        command
    }

    pub fn start_daemon(&self, command: &mut Command) -> Child {
        let log = File::options().append(true).create(true).open(self.path("log")).unwrap();
        let started = command.stdout(log.try_clone().unwrap()).stderr(log).spawn();
        started.unwrap_or_else(|error| panic!("{command:?}, which .ci/real installs: {error}"))
    }

    /// These programs announce nothing, so they have to be asked.
    pub fn await_that(&self, what: &str, mut holds: impl FnMut() -> bool) {
        let deadline = Instant::now() + PATIENCE;
        while !holds() {
            let log = || fs::read_to_string(self.path("log")).unwrap_or_default();
            assert!(Instant::now() < deadline, "waited in vain until {what}:\n{}", log());
            thread::sleep(Duration::from_millis(100));
        }
    }

    fn processes(&self) -> Vec<Process> {
        let mark = format!("{MARK}={}\0", self.0.path().display());
        let is_marked = |pid: &i32| {
            let variables = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
            memchr::memmem::find(&variables, mark.as_bytes()).is_some()
        };
        let parents: Vec<_> = fs::read_dir("/proc")
            .unwrap()
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
            .filter_map(|pid| Some((pid, parent_of(pid)?)))
            .collect();
        let mut ours: BTreeSet<_> = parents.iter().map(|(pid, _)| *pid).filter(is_marked).collect();
        ours.extend(processes::beneath(self.0.path()).iter().map(|process| process.pid));
        while let Some((child, _)) =
            parents.iter().find(|(pid, parent)| ours.contains(parent) && !ours.contains(pid))
        {
            ours.insert(*child);
        }
        ours.into_iter().filter_map(Process::of).collect()
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        // Some may start others while they are being killed.
        loop {
            let left = self.processes();
            if left.is_empty() {
                return;
            }
            left.iter().for_each(Process::kill);
        }
    }
}

fn parent_of(pid: i32) -> Option<i32> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()
}

/// Below those that the kernel hands out, so that it stays free while its daemon is down.
pub fn free_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(21_000);
    loop {
        let port = NEXT.fetch_add(1, Ordering::Relaxed);
        if TcpListener::bind(("127.0.0.1", port)).is_ok() {
            return port;
        }
    }
}

/// A program of the environment into which `.ci/real` installs Ray and Inspire's CLI.
pub fn python_tool(name: &str) -> Option<PathBuf> {
    env::var_os("SAR_CLUSTER_TOOLS").map(|tools| PathBuf::from(tools).join(name))
}

pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap().trim().into()
}
