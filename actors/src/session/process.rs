//! The port through which a harness runs programs that outlive the daemon.

use std::{path::PathBuf, time::Duration};

use async_trait::async_trait;
use sar_protocols::{Fault, Timestamp, TurnId, api::experiments::Resources};
use serde::{Deserialize, Serialize};

use super::Seat;

/// In a launch with a relay, this text in arguments, variables and files becomes the relay's address.
pub const RELAY_ADDRESS: &str = "{SAR_RELAY_ADDRESS}";

/// A process is named by its Agent and the turn that launched it.
#[async_trait]
pub trait Processes: Send + Sync {
    /// Refuses an Agent that this machine cannot confine.
    fn check(&self, seat: &Seat) -> Result<(), Fault>;

    /// The process, living or dead, if it was ever launched. Its frames are read from `offset`, and
    /// those before may be dropped.
    async fn find(
        &self,
        seat: &Seat,
        id: TurnId,
        offset: u64,
    ) -> Result<Option<Box<dyn Process>>, Fault>;

    /// Launches the process unless that has been done. Its frames are read from the first.
    async fn launch(
        &self,
        seat: &Seat,
        id: TurnId,
        launch: Launch,
    ) -> Result<Box<dyn Process>, Fault>;

    /// Ends and forgets all the Agent's processes but `keep`.
    async fn release(&self, seat: &Seat, keep: &[TurnId]) -> Result<(), Fault>;

    /// How it stands, without touching it. It may read the frames from `offset` on.
    fn presence(&self, seat: &Seat, id: TurnId, offset: u64) -> Presence;

    /// The copies of earlier executables that no process runs from any more.
    fn unused_helpers(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    /// When a process that has ended began and ended.
    fn span(&self, seat: &Seat, id: TurnId) -> Option<[Timestamp; 2]>;

    /// Gives the script with which another machine that shares this storage launches the process.
    /// However often that is run, the process runs once.
    fn stage(&self, seat: &Seat, id: TurnId, launch: Launch) -> Result<String, Fault>;

    /// How a staged process has ended, once its script no longer runs. `None` if it never began.
    fn exit_of_staged(&self, seat: &Seat, id: TurnId) -> Result<Option<Exit>, Fault>;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Presence {
    /// It was never launched.
    Absent,
    Running,
    /// Its keeper has recorded how.
    Ended,
    /// It was cut off: its keeper died, or gave up waiting for the daemon.
    Gone,
    /// It is on a cluster, or its spool cannot be read.
    Unknown,
}

/// A cluster that runs staged processes, each in a job of a name that no other has.
#[async_trait]
pub trait Allocator: Send + Sync {
    /// Refuses what the operator does not allow.
    fn check(&self, resources: &Resources) -> Result<(), Fault>;

    /// Does nothing if there is such a job. The inner error is the cluster's refusal.
    async fn submit(
        &self,
        name: &str,
        script: &str,
        resources: &Resources,
    ) -> Result<Result<(), String>, Fault>;

    /// Returns when there is no such job, and none of its processes, and whether it has failed by itself.
    async fn ended(&self, name: &str) -> bool;

    /// Has `ended` look again soon.
    fn expect_an_end(&self);

    async fn cancel(&self, name: &str) -> Result<(), Fault>;
}

/// It starts in the workspace, confined, with an allow-listed environment and `sarctl` on its `PATH`.
#[derive(Default)]
pub struct Launch {
    pub argv: Vec<String>,
    pub env: Vec<(String, String)>,
    /// Paths and contents. They are written under its confinement, so no link that it has planted
    /// in its home can lead them anywhere that it could not write itself.
    pub files: Vec<(String, String)>,
    /// Symbolic links and their targets, made in the same way.
    pub links: Vec<(PathBuf, PathBuf)>,
    /// Gives it a loopback port to the daemon that stays open while the daemon restarts.
    pub relay: bool,
    /// A file that takes its stdout and stderr, in place of frames. Its stdin is then empty.
    pub log: Option<PathBuf>,
    /// The keeper holds it to this, also while the daemon is away.
    pub time_limit: Option<Duration>,
}

#[async_trait]
pub trait Process: Send {
    /// Writes to its stdin unless an input with this key has been written, so a resend is harmless.
    async fn send(&mut self, key: &str, bytes: &[u8], then_close: bool);

    /// Ends its whole tree.
    async fn stop(&mut self);

    /// Cancelling it loses nothing. [`Frame::Exit`] comes last, and only when the whole tree is dead.
    async fn next(&mut self) -> Result<Frame, Fault>;

    /// The position after the last frame read.
    fn offset(&self) -> u64;
}

/// One entry of a process's spool.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Frame {
    /// The address of its relay.
    Relaying(String),
    Stdout(#[serde(with = "serde_bytes")] Vec<u8>),
    Stderr(#[serde(with = "serde_bytes")] Vec<u8>),
    /// The input with this key may have reached the process.
    Input(String),
    Exit(Exit),
    /// It still waits for its turn on a cluster. This is in no spool.
    Pending,
    /// It wrote so much that frames were dropped before they were read. This is in no spool either.
    Dropped {
        bytes: u64,
        had_stdout: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Exit {
    Code(i32),
    Signal(i32),
    /// It was ended on request.
    Stopped,
    /// It was ended because the daemon stayed away.
    Abandoned,
    NeverStarted(String),
    /// Its keeper died, so nobody saw how it ended.
    Lost,
    /// Its cluster has ended the job that it ran in.
    Evicted,
    /// It was ended at its time limit.
    Overdue,
}
