//! What `sard` tells the manager that has started it.

use std::{
    convert::Infallible,
    env,
    ffi::OsStr,
    fs, io,
    os::{
        linux::net::SocketAddrExt,
        unix::{
            ffi::OsStrExt,
            net::{SocketAddr, UnixDatagram},
        },
    },
    time::Duration,
};

use sar_actors::{Health, Tree};
use sar_protocols::Fault;
use sd_notify::NotifyState::{self, ExtendTimeoutUsec, Ready, Status, Stopping, Watchdog};
use tokio::time::sleep;

/// How the status of a start that has failed begins.
pub const FAILED: &str = "Failed: ";
const SOCKET: &str = "NOTIFY_SOCKET";
const REPORT_EVERY: Duration = Duration::from_secs(5);
const EXTENSION_USEC: u32 = 90_000_000;
/// More than it takes to read the count itself.
const PROGRESS_BYTES: u64 = 4096;

/// By default it has no manager, and says nothing.
#[derive(Clone, Default)]
pub struct Systemd {
    socket: Option<SocketAddr>,
    watchdog: Option<Duration>,
}

impl Systemd {
    /// `socket` is a path, or `@` and an abstract name.
    pub fn new(socket: &OsStr, watchdog: Option<Duration>) -> Self {
        let socket = match socket.as_bytes() {
            [b'@', name @ ..] => SocketAddr::from_abstract_name(name),
            _ => SocketAddr::from_pathname(socket),
        };
        Self { socket: socket.ok(), watchdog }
    }

    /// Takes systemd's variables out of the environment, so that no child inherits them.
    ///
    /// # Safety
    /// No other thread may have been started.
    #[allow(unsafe_code)]
    pub unsafe fn take_from_environment() -> Self {
        let found = env::var_os(SOCKET).map(|it| Self::new(&it, sd_notify::watchdog_enabled()));
        for name in [SOCKET, "WATCHDOG_USEC", "WATCHDOG_PID"] {
            // SAFETY: there is no other thread to read the environment meanwhile.
            unsafe { env::remove_var(name) };
        }
        found.unwrap_or_default()
    }

    /// Puts off the time limit while `start` keeps reading: the repair of a large journal gets all
    /// the time that it needs, and a start that hangs does not.
    pub async fn during_start<T>(&self, start: impl Future<Output = T>) -> T {
        let extend = |notifier: &Self| {
            notifier.send(&[Status("Reading the journal"), ExtendTimeoutUsec(EXTENSION_USEC)])
        };
        extend(self);
        let notifier = self.clone();
        // A task of its own, since a replay can keep this one busy.
        let extending = tokio::spawn(async move {
            loop {
                let before = bytes_read();
                sleep(REPORT_EVERY).await;
                if before.zip(bytes_read()).is_none_or(|(then, now)| now > then + PROGRESS_BYTES) {
                    extend(&notifier);
                }
            }
        });
        let started = start.await;
        extending.abort();
        started
    }

    /// Says that the daemon is ready, and then feeds the watchdog as long as the tree answers.
    pub async fn attend(&self, tree: &Tree) -> Infallible {
        if self.socket.is_none() {
            return std::future::pending().await;
        }
        self.send(&[Ready, Status(&activity(tree))]);
        let limit = self.watchdog.unwrap_or(4 * REPORT_EVERY);
        loop {
            match tree.health(limit / 2).await {
                Health::Sound => self.send(&[Watchdog, Status(&activity(tree))]),
                Health::Unwritable(fault) => {
                    self.send(&[Watchdog, Status(&format!("Waiting: {}", one_line(&fault)))])
                }
                Health::Silent => {
                    tracing::warn!("the journal or the supervisor does not answer");
                    self.send(&[Status("The journal or the supervisor does not answer")])
                }
            }
            sleep(REPORT_EVERY.min(limit / 4)).await;
        }
    }

    pub fn stopping(&self) {
        self.send(&[Stopping, Status("Stopped; running turns go on")]);
    }

    pub fn failed(&self, fault: &Fault) {
        self.send(&[Status(&format!("{FAILED}{}", one_line(fault)))]);
    }

    fn send(&self, states: &[NotifyState]) {
        let Some(address) = &self.socket else { return };
        let message: String = states.iter().map(|state| format!("{state}\n")).collect();
        let send = || -> io::Result<usize> {
            let socket = UnixDatagram::unbound()?;
            socket.set_write_timeout(Some(REPORT_EVERY))?;
            socket.send_to_addr(message.as_bytes(), address)
        };
        if let Err(error) = send() {
            tracing::warn!("cannot notify systemd: {error}");
        }
    }
}

fn activity(tree: &Tree) -> String {
    let [workers, main] = tree.load();
    format!(
        "Turns: {} running, {} queued",
        workers.running + main.running,
        workers.queued + main.queued
    )
}

/// A line break would begin another assignment, and systemd drops a message beyond 4 KiB.
fn one_line(fault: &Fault) -> String {
    let issues: String = fault.issues.iter().map(|issue| format!("; {issue}")).collect();
    let all = format!("{fault}{issues} ({})", fault.hint);
    sar_protocols::text::clip(&all, 900).replace(char::is_control, " ")
}

fn bytes_read() -> Option<u64> {
    let counts = fs::read_to_string("/proc/self/io").ok()?;
    counts.lines().find_map(|line| line.strip_prefix("rchar: ")?.parse().ok())
}
