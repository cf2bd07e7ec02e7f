//! A loopback port to the daemon's socket. The keeper holds it open, so a harness's requests wait
//! out a restart instead of being refused. The daemon checks each request's token.

use std::{
    io,
    net::{Ipv4Addr, Shutdown, TcpListener, TcpStream},
    os::unix::net::UnixStream,
    path::{Path, PathBuf},
    sync::Arc,
    thread,
    time::Duration,
};

use sar_actors::session::process::RELAY_ADDRESS;
use sar_protocols::SOCKET_FILE;
use sar_runtime::files::SocketPath;

use crate::protocol::Spec;

const MAX_CONNECTIONS: usize = 64;
const RECONNECT_EVERY: Duration = Duration::from_millis(50);

pub struct Relay {
    pub address: String,
    listener: TcpListener,
    data_dir: Arc<PathBuf>,
}

/// Binds the port, if the spec asks for one, and writes its address into the spec.
pub fn open(spec: &mut Spec) -> io::Result<Option<Relay>> {
    if !spec.relay {
        return Ok(None);
    }
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let address = listener.local_addr()?.to_string();
    for text in spec.argv.iter_mut().chain(spec.files.iter_mut().map(|(_, content)| content)) {
        *text = text.replace(RELAY_ADDRESS, &address);
    }
    for (_, value) in &mut spec.env {
        if let Some(text) = value.to_str() {
            *value = text.replace(RELAY_ADDRESS, &address).into();
        }
    }
    Ok(Some(Relay { address, listener, data_dir: Arc::new(spec.data_dir.clone()) }))
}

impl Relay {
    pub fn serve(self) {
        thread::spawn(move || {
            for client in self.listener.incoming().flatten() {
                // Each connection's thread holds a clone, so this counts them.
                if Arc::strong_count(&self.data_dir) <= MAX_CONNECTIONS {
                    let data_dir = self.data_dir.clone();
                    thread::spawn(move || forward(&client, &data_dir));
                }
            }
        });
    }
}

fn forward(mut client: &TcpStream, data_dir: &Path) -> io::Result<()> {
    client.set_nodelay(true)?;
    let daemon = loop {
        match UnixStream::connect(SocketPath::new(data_dir, SOCKET_FILE)?.path()) {
            Ok(daemon) => break daemon,
            Err(_) if has_hung_up(client) => return Ok(()),
            Err(_) => thread::sleep(RECONNECT_EVERY),
        }
    };
    // However one direction ends, both sides are closed, which ends the other.
    thread::scope(|scope| {
        let (mut from, mut to) = (client, &daemon);
        scope.spawn(move || (io::copy(&mut from, &mut to), to.shutdown(Shutdown::Both)));
        let _ = io::copy(&mut &daemon, &mut client);
        client.shutdown(Shutdown::Both)
    })
}

/// A request that its harness has given up must not reach the model later.
fn has_hung_up(client: &TcpStream) -> bool {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    poll(&mut [PollFd::new(client, PollFlags::RDHUP)], Some(&Timespec::default()))
        .is_ok_and(|ready| ready > 0)
}
