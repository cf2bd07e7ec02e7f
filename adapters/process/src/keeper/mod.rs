//! The keeper process. It has a few plain threads and no async runtime, to stay small.

mod child;
mod confine;
mod hub;
mod relay;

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
use self::{child::Kept, hub::Hub};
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
        Ok(()) => 0,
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

fn keep(dir: &Path) -> io::Result<()> {
    // Out of the daemon's session, so that no signal meant for it or its terminal comes here.
    rustix::process::setsid()?;
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    let mut spec: Spec = protocol::read(io::stdin().lock())?;
    let Some(spool) = SpoolWriter::claim(dir)? else { return Ok(()) };

    // The lease holds it too, but not a folder that was deleted and made again under the same name.
    let workspace = locks::try_lock(&spec.workspace, spec.run, &spec.data_dir).transpose();
    let workspace = workspace
        .ok_or(io::Error::new(io::ErrorKind::ResourceBusy, "another run has the workspace"))?;
    let executable = File::open("/proc/self/exe")?;
    executable.lock_shared()?;
    unless_missing(fs::remove_file(dir.join(SOCKET)))?;
    let listener = UnixListener::bind(SocketPath::new(dir, SOCKET)?.path())?;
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
            hub.serve(listener, spec.token, child.take_stdin());
            relay.into_iter().for_each(relay::Relay::serve);
            child.watch(&hub, spec.grace)?
        }
        Err(reason) => Exit::NeverStarted(reason),
    };
    hub.finish(&Frame::Exit(exit));
    Ok(())
}
