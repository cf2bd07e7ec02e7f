//! Starting and stopping `sard` from `sarctl`.

use std::{path::PathBuf, process::Stdio, time::Duration};

use rustix::{
    event::{PollFd, PollFlags, poll},
    process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal},
};
use sar_client::{Client, Patience};
use sar_protocols::{
    Code, Fault, OrFault,
    api::{DaemonStatus, Nothing},
};
use sar_systemd::Unit;
use serde_json::json;
use tokio::{
    io::AsyncReadExt,
    time::{Instant, sleep},
};

use super::{Context, arguments::DaemonAction, output::Exit, session_token};

/// How long to wait for a daemon that somebody else is starting.
const START_PATIENCE: Duration = Duration::from_secs(60);

pub async fn execute(context: &Context, action: DaemonAction) -> Result<Exit, Fault> {
    if let DaemonAction::Stop = action {
        let stopped = stop(context).await?;
        let text = if stopped { "sard has stopped." } else { "sard is not running." };
        return Ok(context.output.show(&json!({"stopped": stopped}), |_| text));
    }
    let status = match (&action, probe(context).await) {
        (DaemonAction::Start, Err(fault)) if fault.code == Code::Unavailable => {
            start(context).await?
        }
        (_, status) => status?,
    };
    context.output.show(&status, |status| match &status.problem {
        None => format!(
            "sard {} is ready: process {}, data in {}",
            status.version, status.pid, status.data_dir
        ),
        Some(problem) => format!("sard is not ready: {problem}\n{}", problem.hint),
    });
    Ok(if status.ready { Exit::Done } else { Exit::Error })
}

/// A client, after starting a daemon if there is none. A turn never starts one, but waits.
pub async fn ensure(context: &Context) -> Result<Client, Fault> {
    if session_token().is_none()
        && probe(context).await.is_err_and(|fault| fault.code == Code::Unavailable)
    {
        let status = start(context).await?;
        context.output.note(format_args!(
            "Started sard (process {}) with its data in {}.",
            status.pid, status.data_dir
        ));
    }
    Ok(context.client()?.knowing_the_daemon())
}

/// Tells whether there was one to stop.
pub async fn stop(context: &Context) -> Result<bool, Fault> {
    // Only systemd can stop a service that hangs, or that it is about to start again.
    let managed = match unit(context)? {
        Some(unit) => unit.stop().await,
        None => Ok(false),
    };
    // That leaves one which was started by hand, or whose unit is beyond this user's rights.
    // It exits with 0, after which systemd does not restart it.
    match probe(context).await {
        Ok(status) => terminate(status.pid).or_fault("stop sard").map(|()| true),
        Err(fault) if fault.code == Code::Unavailable => managed,
        Err(fault) => Err(fault),
    }
}

pub fn executable() -> Result<PathBuf, Fault> {
    let beside = std::env::current_exe().ok().map(|sarctl| sarctl.with_file_name("sard"));
    beside.filter(|sard| sard.exists()).or_else(|| which::which("sard").ok()).ok_or_else(|| {
        Fault::new(Code::NotFound, "cannot find sard", "Put it beside sarctl or on the PATH.")
    })
}

/// The one that is installed for this data directory. A turn has no say over it.
fn unit(context: &Context) -> Result<Option<Unit>, Fault> {
    Ok(Unit::installed(context.dir()?.path()).filter(|_| session_token().is_none()))
}

pub async fn probe(context: &Context) -> Result<DaemonStatus, Fault> {
    context.client()?.with_patience(Patience::None).call("daemon.status", Nothing {}).await
}

async fn start(context: &Context) -> Result<DaemonStatus, Fault> {
    if let Some(unit) = unit(context)? {
        context.output.note(format_args!("Starting {} through systemd.", unit.name()));
        unit.start().await?;
        return probe(context).await;
    }
    let mut sard = tokio::process::Command::new(executable()?)
        .arg("--detached")
        .arg("--data-dir")
        .arg(context.dir()?.path())
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .or_fault("start sard")?;

    // It closes its stdout when it is ready, or says there why it cannot be.
    let mut complaint = Vec::new();
    if let Some(mut stdout) = sard.stdout.take() {
        stdout.read_to_end(&mut complaint).await.or_fault("start sard")?;
    }
    let (refusal, began) = (serde_json::from_slice::<Fault>(&complaint).ok(), Instant::now());
    loop {
        match (probe(context).await, &refusal) {
            (Ok(status), _) => return Ok(status),
            (Err(_), Some(refusal))
                if refusal.code == Code::Conflict && began.elapsed() < START_PATIENCE =>
            {
                sleep(Duration::from_millis(20)).await;
            }
            (Err(fault), _) => {
                let hint = "Run `sard` in the foreground to see why.";
                return Err(refusal.unwrap_or(Fault::new(
                    fault.code,
                    "sard ended as it started",
                    hint,
                )));
            }
        }
    }
}

/// Returns when the process has exited.
fn terminate(pid: u32) -> std::io::Result<()> {
    let process = pidfd_open(
        Pid::from_raw(pid as i32).ok_or(std::io::ErrorKind::NotFound)?,
        PidfdFlags::empty(),
    )?;
    pidfd_send_signal(&process, Signal::TERM)?;
    Ok(poll(&mut [PollFd::new(&process, PollFlags::IN)], None).map(drop)?)
}
