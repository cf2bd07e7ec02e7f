//! Finding and ending a process tree without trusting names or bare process ids.

use std::{
    fs, io,
    time::{Duration, Instant},
};

use rustix::process::{
    Pid, PidfdFlags, Resource, Rlimit, Signal, getrlimit, pidfd_open, pidfd_send_signal, setrlimit,
};

const SWEEP_PATIENCE: Duration = Duration::from_secs(10);

/// A random number that every descendant inherits as its soft limit on file locks. Linux ignores
/// that limit, anyone can read it, and it survives `setsid`, a double fork and `env -i`.
#[derive(Clone, Copy)]
pub struct Marker(pub u64);

impl Marker {
    pub fn random() -> Self {
        let random = u64::from_str_radix(&sar_runtime::random_hex()[..15], 16);
        Self(1 << 60 | random.expect("fifteen hexadecimal digits fit"))
    }

    pub fn put_on_this_process(self) -> io::Result<()> {
        Ok(setrlimit(
            Resource::Locks,
            Rlimit { current: Some(self.0), ..getrlimit(Resource::Locks) },
        )?)
    }

    pub fn is_on(self, pid: Pid) -> bool {
        proc_field(pid, "limits", "Max file locks").is_some_and(|limit| limit == self.0.to_string())
    }

    /// Kills the tree of a keeper that has died. An error means that it may still be running.
    pub fn sweep(self) -> io::Result<()> {
        let began = Instant::now();
        // A process that forks and exits can slip past one scan.
        let mut clean_scans = 0;
        while clean_scans < 2 {
            match signal_all(Signal::KILL, |pid| self.is_on(pid) && !is_zombie(pid))?.first() {
                None => clean_scans += 1,
                Some(pid) if began.elapsed() > SWEEP_PATIENCE => {
                    return Err(io::Error::other(format!(
                        "process {} does not die",
                        pid.as_raw_pid()
                    )));
                }
                Some(_) => {
                    clean_scans = 0;
                    std::thread::sleep(Duration::from_millis(2));
                }
            }
        }
        Ok(())
    }
}

pub fn is_child_of_this_process(pid: Pid) -> bool {
    proc_field(pid, "status", "PPid:")
        .is_some_and(|parent| parent == std::process::id().to_string())
}

/// Returns the processes that `is_ours` holds for, whether or not they could be signalled.
pub fn signal_all(signal: Signal, is_ours: impl Fn(Pid) -> bool) -> io::Result<Vec<Pid>> {
    let pids = fs::read_dir("/proc")?
        .filter_map(|entry| Pid::from_raw(entry.ok()?.file_name().to_str()?.parse().ok()?));
    let ours: Vec<_> = pids.filter(|pid| is_ours(*pid)).collect();
    for pid in &ours {
        // The descriptor pins one process, so the second look rules out a reused id.
        if let Ok(process) = pidfd_open(*pid, PidfdFlags::empty())
            && is_ours(*pid)
        {
            let _ = pidfd_send_signal(process, signal);
        }
    }
    Ok(ours)
}

/// A process whose first thread has exited also shows as one, while its others run on.
fn is_zombie(pid: Pid) -> bool {
    let field = |name| proc_field(pid, "status", name);
    field("State:").is_none_or(|state| state == "Z" || state == "X")
        && field("Threads:").is_none_or(|n| n == "1")
}

fn proc_field(pid: Pid, file: &str, name: &str) -> Option<String> {
    let bytes = fs::read(format!("/proc/{}/{file}", pid.as_raw_pid())).ok()?;
    String::from_utf8_lossy(&bytes)
        .lines()
        .find_map(|line| line.strip_prefix(name)?.split_whitespace().next().map(Into::into))
}
