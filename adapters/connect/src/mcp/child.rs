//! A stdio server's process, which ends with the daemon however that ends.

use std::{env, io, process::Stdio, sync::Arc};

use parking_lot::Mutex;
use rmcp::transport::TokioChildProcess;
use sar_protocols::api::mounts::MountMcp;
use tokio::{
    io::AsyncReadExt,
    process::{Child, ChildStderr, Command},
};
use tokio_util::sync::CancellationToken;

use crate::MAX_BYTES;

/// It leads the server's process group, and ends that when its stdin closes. The kernel closes it
/// even after kill -9, and unlike a parent-death signal this reaches what `npx` or `uvx` started.
const WATCHDOG: &str = "trap '' TERM HUP INT; read -r _; kill -s TERM 0; sleep 1; kill -s KILL 0";
const COMPLAINT_BYTES: usize = 16 << 10;

pub struct Running {
    pub transport: TokioChildProcess,
    /// Dropping it ends the server.
    pub watchdog: Child,
    pub complaints: Complaints,
}

/// The end of what it has written to stderr.
pub struct Complaints {
    text: Arc<Mutex<Vec<u8>>>,
    closed: CancellationToken,
}

/// `is_inherited` picks the daemon's variables that it gets beside `HOME`.
pub fn start(mount: &MountMcp, is_inherited: fn(&str) -> bool) -> io::Result<Running> {
    let watchdog = Command::new("/bin/sh")
        .args(["-c", WATCHDOG])
        .env_clear()
        .envs(env::var_os("PATH").map(|path| ("PATH", path)))
        .current_dir("/")
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()?;
    let group = watchdog.id().ok_or_else(|| io::Error::other("/bin/sh has ended at once"))?;
    let inherited = env::vars_os()
        .filter(|(name, _)| name.to_str().is_some_and(|name| name == "HOME" || is_inherited(name)));
    let mut command = Command::new(&mount.command[0]);
    command
        .args(&mount.command[1..])
        .env_clear()
        .envs(inherited)
        .envs(mount.env.iter().chain(&mount.secret_env))
        .current_dir(mount.directory.as_deref().unwrap_or("/"))
        .process_group(group as i32);
    let (transport, stderr) = TokioChildProcess::builder(command)
        .stderr(Stdio::piped())
        .max_line_length(MAX_BYTES)
        .process_tree_cleanup(false)
        .spawn()?;
    let text = Arc::<Mutex<Vec<u8>>>::default();
    let closed = CancellationToken::new();
    let (reading, closing) = (keep_the_end(stderr, text.clone()), closed.clone().drop_guard());
    tokio::spawn(async move {
        reading.await;
        drop(closing);
    });
    Ok(Running { transport, watchdog, complaints: Complaints { text, closed } })
}

impl Complaints {
    /// For a server that has failed, whose last words may still be on their way.
    pub async fn last(&self) -> String {
        let _ =
            tokio::time::timeout(std::time::Duration::from_secs(2), self.closed.cancelled()).await;
        String::from_utf8_lossy(&self.text.lock()).into()
    }
}

async fn keep_the_end(stderr: Option<ChildStderr>, text: Arc<Mutex<Vec<u8>>>) {
    let Some(mut stderr) = stderr else { return };
    let mut chunk = [0; 4096];
    while let Ok(count @ 1..) = stderr.read(&mut chunk).await {
        let mut text = text.lock();
        text.extend_from_slice(&chunk[..count]);
        let excess = text.len().saturating_sub(COMPLAINT_BYTES);
        text.drain(..excess);
    }
}
