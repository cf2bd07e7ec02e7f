//! A keeper's way to a daemon on another machine. To the keeper and its child it looks like a local
//! daemon: one that calls at the keeper's socket, and has a socket of its own.

use std::{io, os::unix::net, path::Path, sync::Arc, thread, time::Duration};

use sar_actors::session::process::Frame;
use sar_protocols::{SOCKET_FILE, env::DATA_DIR};
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, Interest, copy_bidirectional},
    net::{TcpStream, UnixListener, UnixStream},
    time::{sleep, timeout},
};
use tokio_rustls::{
    TlsConnector,
    client::TlsStream,
    rustls::{ClientConfig, RootCertStore, crypto::aws_lc_rs::default_provider},
};

use super::hub::Hub;
use crate::protocol::{self, Greeting, SERVER_NAME, SOCKET, Spec};

const REDIAL_EVERY: Duration = Duration::from_millis(200);
const DIAL_PATIENCE: Duration = Duration::from_secs(10);

pub struct Uplink {
    /// On this machine, since shared storage may not hold sockets.
    sockets: TempDir,
    listener: net::UnixListener,
    dialler: Arc<Dialler>,
}

struct Dialler {
    address: String,
    token: String,
    tls: TlsConnector,
}

/// If the spec has an uplink, it is changed to take the local stand-in for its data directory.
pub fn open(spec: &mut Spec) -> io::Result<Option<Uplink>> {
    let Some(protocol::Uplink { address, certificate }) = spec.uplink.take() else {
        return Ok(None);
    };
    let mut roots = RootCertStore::empty();
    roots.add(certificate.into()).map_err(io::Error::other)?;
    let tls = ClientConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?;
    let tls = Arc::new(tls.with_root_certificates(roots).with_no_client_auth()).into();
    let sockets = TempDir::with_prefix("sar-")?;
    let listener = net::UnixListener::bind(sockets.path().join(SOCKET_FILE))?;
    listener.set_nonblocking(true)?;
    spec.data_dir = sockets.path().into();
    spec.env.push((DATA_DIR.into(), sockets.path().into()));
    Ok(Some(Uplink {
        sockets,
        listener,
        dialler: Arc::new(Dialler { address, token: spec.token.clone(), tls }),
    }))
}

impl Uplink {
    pub fn sockets(&self) -> &Path {
        self.sockets.path()
    }

    pub fn serve(&self, hub: Arc<Hub>) -> io::Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (listener, dialler, own) =
            (self.listener.try_clone()?, self.dialler.clone(), self.sockets().join(SOCKET));
        thread::spawn(move || {
            runtime.block_on(async {
                tokio::join!(dialler.take_orders(&own, &hub), dialler.carry_calls(listener))
            })
        });
        Ok(())
    }
}

impl Dialler {
    /// One connection is always held ready, since the daemon cannot call here.
    async fn take_orders(&self, own: &Path, hub: &Hub) -> io::Result<()> {
        let mut has_complained = false;
        loop {
            match self.dial(true).await {
                Ok(mut link) => {
                    if let Ok(first) = link.read_u8().await {
                        let mut keeper = UnixStream::connect(own).await?;
                        keeper.write_u8(first).await?;
                        tokio::spawn(
                            async move { copy_bidirectional(&mut link, &mut keeper).await },
                        );
                        continue;
                    }
                }
                Err(error) if !std::mem::replace(&mut has_complained, true) => {
                    hub.record(&Frame::Stderr(
                        format!("Its keeper cannot reach sard at {}: {error}\n", self.address)
                            .into(),
                    ))
                }
                _ => {}
            }
            sleep(REDIAL_EVERY).await;
        }
    }

    /// A call waits out a restart, unless its caller gives up first.
    async fn carry_calls(self: &Arc<Self>, listener: net::UnixListener) -> io::Result<()> {
        let listener = UnixListener::from_std(listener)?;
        loop {
            let ((mut caller, _), dialler) = (listener.accept().await?, self.clone());
            tokio::spawn(async move {
                while !caller.ready(Interest::WRITABLE).await?.is_write_closed() {
                    match dialler.dial(false).await {
                        Ok(mut link) => {
                            return copy_bidirectional(&mut link, &mut caller).await.map(drop);
                        }
                        Err(_) => sleep(REDIAL_EVERY).await,
                    }
                }
                Ok(())
            });
        }
    }

    async fn dial(&self, wants_orders: bool) -> io::Result<TlsStream<TcpStream>> {
        let dialled = async {
            let stream = TcpStream::connect(&self.address).await?;
            protocol::tune(&stream)?;
            let mut link =
                self.tls.connect(SERVER_NAME.try_into().map_err(io::Error::other)?, stream).await?;
            link.write_all(&protocol::encode(&Greeting {
                token: self.token.clone(),
                wants_orders,
            }))
            .await?;
            link.flush().await.map(|()| link)
        };
        timeout(DIAL_PATIENCE, dialled).await?
    }
}
