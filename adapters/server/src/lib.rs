//! The funnel over HTTP and MCP. The same routes answer on the Unix socket and on the port.

mod callback;
mod calls;
mod envelope;
mod events;
mod mcp;
mod openapi;
mod operations;
mod origins;
mod visitor;

use std::{
    fs, io,
    net::SocketAddr,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use axum::{Router, middleware::from_fn_with_state, serve::ListenerExt};
use sar_protocols::{Fault, OrFault, SOCKET_FILE};
use sar_runtime::{
    files::{SocketPath, unless_missing},
    funnel::Funnel,
};
use tokio::{
    net::{TcpListener, UnixListener},
    task::JoinSet,
};
use tokio_util::sync::CancellationToken;

pub use self::{callback::Callback, mcp::Mcp, origins::Allowed};

/// Bound early, so that requests which come during recovery wait for it.
pub struct Listeners {
    socket: UnixListener,
    socket_file: PathBuf,
    port: Option<TcpListener>,
    allowed: Allowed,
}

/// When dropped, it stops accepting connections, and ends its streams and idle connections.
pub struct Server {
    socket_file: PathBuf,
    closing: CancellationToken,
    _accepting: JoinSet<io::Result<()>>,
}

#[derive(Clone)]
struct Served {
    funnel: Funnel,
    closing: CancellationToken,
}

impl Listeners {
    /// The caller holds the data directory's lock, so a socket found there is a dead daemon's.
    pub async fn bind(data_dir: &Path, address: Option<SocketAddr>) -> Result<Self, Fault> {
        let port = match address {
            Some(address) => Some(
                TcpListener::bind(address).await.or_fault(format_args!("listen on {address}"))?,
            ),
            None => None,
        };
        let socket_file = data_dir.join(SOCKET_FILE);
        let bind = || {
            unless_missing(fs::remove_file(&socket_file))?;
            let socket = UnixListener::bind(SocketPath::new(data_dir, SOCKET_FILE)?.path())?;
            fs::set_permissions(&socket_file, fs::Permissions::from_mode(0o600)).map(|()| socket)
        };
        let socket = bind().or_fault(format_args!("listen on {}", socket_file.display()))?;
        Ok(Self { socket, socket_file, port, allowed: Allowed::default() })
    }

    pub fn address(&self) -> Option<SocketAddr> {
        self.port.as_ref()?.local_addr().ok()
    }

    pub fn allowing(self, allowed: Allowed) -> Self {
        Self { allowed, ..self }
    }

    /// `others` are routes that check their own tokens.
    pub fn serve(self, funnel: Funnel, others: Router) -> Server {
        let closing = CancellationToken::new();
        let routes = operations::routes()
            .with_state(Served { funnel, closing: closing.clone() })
            .merge(others)
            .fallback(envelope::no_route);
        let guarded = |is_port| {
            let door = Arc::new(envelope::Door { allowed: self.allowed.clone(), is_port });
            // As a service, or each connection would build the routes anew.
            routes.clone().layer(from_fn_with_state(door, envelope::wrap)).into_make_service()
        };
        let (mut accepting, closed) = (JoinSet::new(), || closing.clone().cancelled_owned());
        let on_socket = axum::serve(self.socket, guarded(false));
        accepting.spawn(on_socket.with_graceful_shutdown(closed()).into_future());
        if let Some(port) = self.port {
            let port = port.tap_io(|stream| drop(stream.set_nodelay(true)));
            let on_port = axum::serve(port, guarded(true));
            accepting.spawn(on_port.with_graceful_shutdown(closed()).into_future());
        }
        Server { socket_file: self.socket_file, closing, _accepting: accepting }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.closing.cancel();
        // The next daemon removes one that is left.
        let _ = fs::remove_file(&self.socket_file);
    }
}
