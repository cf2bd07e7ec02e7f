//! The operator's own command as a target of notifications.

use std::{
    fs::File,
    io::{self, Seek, Write},
    os::unix::fs::FileExt,
    process::Stdio,
};

use async_trait::async_trait;
use rustix::{
    fs::{MemfdFlags, memfd_create},
    process::{Pid, Signal, kill_process_group},
};
use sar_actors::notify::Notifier;
use sar_protocols::api::Notification;
use tokio::process::Command;

const COMPLAINT_BYTES: u64 = 500;

/// A line for `sh`. Nothing of a notification is part of it: that comes on its stdin.
pub struct NotifyCommand(pub String);

/// Ends all that a command has started, unless the command has ended by itself.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        // It may have ended this moment.
        let _ = self.0.map(|leader| kill_process_group(leader, Signal::KILL));
    }
}

#[async_trait]
impl Notifier for NotifyCommand {
    fn name(&self) -> &str {
        "command"
    }

    async fn send(&self, notification: &Notification) -> Result<(), String> {
        self.run(notification).await.map_err(|error| error.to_string())
    }
}

impl NotifyCommand {
    /// Its input and its complaints are files in memory, so neither a command that does not read,
    /// nor one that leaves a child behind, nor a full disk can hold it up.
    async fn run(&self, notification: &Notification) -> io::Result<()> {
        let in_memory = || memfd_create("notification", MemfdFlags::CLOEXEC).map(File::from);
        let (mut input, complaints) = (in_memory()?, in_memory()?);
        input.write_all(format!("{}\n", serde_json::json!(notification)).as_bytes())?;
        input.rewind()?;
        let mut child = Command::new("/bin/sh")
            .args(["-c", &self.0])
            .current_dir("/")
            .process_group(0)
            .stdin(input)
            .stdout(Stdio::null())
            .stderr(complaints.try_clone()?)
            .spawn()?;
        let mut group = Group(child.id().and_then(|id| Pid::from_raw(id as i32)));
        let status = child.wait().await?;
        group.0.take();
        if status.success() {
            return Ok(());
        }
        let mut said = [0; COMPLAINT_BYTES as usize];
        let start = complaints.metadata()?.len().saturating_sub(COMPLAINT_BYTES);
        let count = complaints.read_at(&mut said, start)?;
        let problem =
            format!("it ended with {status}. {}", String::from_utf8_lossy(&said[..count]));
        Err(io::Error::other(problem.trim()))
    }
}
