//! The keeper process. It has a few plain threads, to stay small, and an async runtime only for an uplink.

mod child;
mod confine;
mod hub;
mod job;
mod relay;
mod uplink;

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::net::UnixListener,
    path::{Path, PathBuf},
    sync::Arc,
};

use sar_actors::session::process::{Exit, Frame};
use sar_protocols::OrFault;
use sar_runtime::files::{SocketPath, unless_missing};

pub use self::confine::can_confine;
use self::{child::Kept, hub::Hub, uplink::Uplink};
use crate::{
    locks,
    protocol::{self, SOCKET, Spec},
    spool::SpoolWriter,
    tree::Marker,
};

/// Takes its directory as its argument and its spec on stdin. Returns its exit code.
pub fn keeper_main() -> u8 {
    let dir = std::env::args_os().nth(1).map(PathBuf::from).unwrap_or_default();
    close_inherited_descriptors();
    match keep(&dir).or_fault("start a keeper") {
        Ok(code) => code,
        Err(fault) => {
            // If the daemon has died, its successor launches another keeper.
            let _ = io::stdout()
                .write_all(&protocol::encode(&fault))
                .and_then(|()| io::stdout().flush());
            1
        }
    }
}

/// A descriptor that the user's shell left open would otherwise hold its lock for as long as this
/// process lives, and let a confined child write through it. Call it before opening anything.
pub fn close_inherited_descriptors() {
    let entries = fs::read_dir("/proc/self/fd").into_iter().flatten();
    let open: Vec<i32> =
        entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect();
    for descriptor in open.into_iter().filter(|descriptor| *descriptor > 2) {
        // The listing's own is among them, and is closed already.
        let _ = nix::unistd::close(descriptor);
    }
}

/// Returns what a cluster is to show as the job's exit code.
fn keep(dir: &Path) -> io::Result<u8> {
    let mut spec: Spec = protocol::read(io::stdin().lock())?;
    let eviction = spec.is_job.then(|| job::enter(&mut spec)).transpose()?;
    if !spec.is_job {
        // Out of the daemon's session, so that no signal meant for it or its terminal comes here.
        rustix::process::setsid()?;
    }
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    let Some(spool) = SpoolWriter::claim(dir, &spec)? else { return Ok(0) };

    // The lease holds it too, but not a folder that was deleted and made again under the same name.
    let workspace = match spec.is_job {
        true => Some(Ok(Vec::new())),
        false => locks::try_lock(&spec.workspace, spec.run, &spec.data_dir).transpose(),
    };
    let workspace = workspace
        .ok_or(io::Error::new(io::ErrorKind::ResourceBusy, "another run has the workspace"))?;
    let executable = File::open("/proc/self/exe")?;
    executable.lock_shared()?;
    let uplink = uplink::open(&mut spec)?;
    let sockets = uplink.as_ref().map(Uplink::sockets).or((!spec.is_job).then_some(dir));
    let listener = sockets.map(listen).transpose()?;
    let relay = relay::open(&mut spec)?;
    let (nowhere, marker) = (File::options().write(true).open("/dev/null")?, Marker::random());
    spool.record_start(dir, marker)?;

    let started = workspace
        .map_err(|error| {
            format!("cannot enter the workspace {}: {error}", spec.workspace.display())
        })
        .and_then(|workspace| Ok((workspace, Kept::spawn(&spec, marker)?)));
    let hub = Arc::new(Hub::new(spool)?);
    rustix::stdio::dup2_stdout(nowhere)?;

    let exit = match started {
        Ok((_workspace, mut child)) => {
            relay.iter().for_each(|relay| hub.record(&Frame::Relaying(relay.address.clone())));
            listener
                .into_iter()
                .for_each(|it| hub.serve(it, spec.token.clone(), child.take_stdin()));
            uplink.iter().try_for_each(|uplink| uplink.serve(hub.clone()))?;
            relay.into_iter().for_each(relay::Relay::serve);
            child.watch(&hub, &spec, eviction)?
        }
        Err(reason) => Exit::NeverStarted(reason),
    };
    hub.finish(&Frame::Exit(exit.clone()));
    Ok(if let Exit::Code(code) = exit { code as u8 } else { 1 })
}

fn listen(dir: &Path) -> io::Result<UnixListener> {
    unless_missing(fs::remove_file(dir.join(SOCKET)))?;
    UnixListener::bind(SocketPath::new(dir, SOCKET)?.path())
}
