//! Finding the processes that belong to one test by the folder they work in, never by name.

use std::{fs, os::fd::OwnedFd, path::Path};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal},
};

use crate::PATIENCE;

pub struct Process {
    pub pid: i32,
    pub argv: Vec<String>,
    handle: OwnedFd,
}

impl Process {
    pub fn of(pid: i32) -> Option<Self> {
        let handle = pidfd_open(Pid::from_raw(pid)?, PidfdFlags::empty()).ok()?;
        let line = fs::read(format!("/proc/{pid}/cmdline")).ok().filter(|line| !line.is_empty())?;
        Some(Self {
            pid,
            argv: String::from_utf8_lossy(&line).split_terminator('\0').map(Into::into).collect(),
            handle,
        })
    }

    pub fn is_keeper(&self) -> bool {
        self.argv[0].ends_with("/sar-keeper")
    }

    /// Those of its first thread.
    pub fn children(&self) -> Vec<Self> {
        let pids = fs::read_to_string(format!("/proc/{0}/task/{0}/children", self.pid));
        // It may have ended meanwhile.
        let pids = pids.unwrap_or_default();
        pids.split_whitespace().filter_map(|pid| Self::of(pid.parse().unwrap())).collect()
    }

    pub fn kill(&self) {
        // It may have ended by itself.
        let _ = pidfd_send_signal(&self.handle, Signal::KILL);
        self.await_exit();
    }

    pub fn await_exit(&self) {
        let patience = Timespec::try_from(PATIENCE).unwrap();
        let ended = poll(&mut [PollFd::new(&self.handle, PollFlags::IN)], Some(&patience)).unwrap();
        assert_eq!(ended, 1, "{:?} does not end", self.argv);
    }
}

/// Those whose executable or working directory lies beneath `dir`.
pub fn beneath(dir: &Path) -> Vec<Process> {
    let pids = fs::read_dir("/proc")
        .unwrap()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse::<i32>().ok());
    let is_ours = |pid: i32| {
        ["exe", "cwd"].iter().any(|link| {
            fs::read_link(format!("/proc/{pid}/{link}")).is_ok_and(|path| path.starts_with(dir))
        })
    };
    pids.filter(|pid| is_ours(*pid))
        .filter_map(Process::of)
        .filter(|process| is_ours(process.pid))
        .collect()
}
