//! Where keepers on other machines reach the daemon: TLS, and then a keeper's token.

use std::{collections::HashMap, fs, io, net::SocketAddr, sync::Arc, time::Duration};

use parking_lot::Mutex;
use sar_protocols::{Fault, OrFault, SOCKET_FILE};
use sar_runtime::{DataDir, Secrets, files};
use tokio::{
    io::{AsyncReadExt, copy_bidirectional},
    net::{TcpListener, TcpStream, UnixStream},
    sync::Notify,
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{ServerConfig, crypto::aws_lc_rs::default_provider, pki_types::PrivatePkcs8KeyDer},
    server::TlsStream,
};
use tokio_util::task::AbortOnDropHandle;

use crate::protocol::{self, Greeting, SERVER_NAME, TOKEN_PREFIX, Uplink};

const GREETING_BYTES: u32 = 1024;
const GREETING_PATIENCE: Duration = Duration::from_secs(10);
const WAIT_FOR_DESCRIPTORS: Duration = Duration::from_millis(100);

pub type Link = TlsStream<TcpStream>;

pub struct Links {
    pub uplink: Uplink,
    desk: Arc<Desk>,
    _accepting: AbortOnDropHandle<()>,
}

struct Desk {
    data: DataDir,
    secrets: Arc<Secrets>,
    tls: TlsAcceptor,
    /// By token, the connection that each keeper holds ready for its next order.
    spare: Mutex<HashMap<String, Link>>,
    arrival: Notify,
}

impl Links {
    /// `address` is `HOST:PORT`, as the other machines reach this one.
    pub async fn listen(
        address: &str,
        data: DataDir,
        secrets: Arc<Secrets>,
    ) -> Result<Self, Fault> {
        if address.ends_with(":0")
            || address.parse().is_ok_and(|it: SocketAddr| it.ip().is_unspecified())
        {
            let message = format!("a cluster's nodes could not find sard at {address}");
            return Err(Fault::invalid(
                message,
                "Give this machine's name or address, and a fixed port.",
            ));
        }
        let listener =
            TcpListener::bind(address).await.or_fault(format_args!("listen on {address}"))?;
        let (certificate, tls) = identity(&data).or_fault("set up TLS")?;
        let (spare, arrival) = Default::default();
        let desk = Arc::new(Desk { data, secrets, tls, spare, arrival });
        let _accepting = AbortOnDropHandle::new(tokio::spawn(accept(listener, desk.clone())));
        Ok(Self { uplink: Uplink { address: address.into(), certificate }, desk, _accepting })
    }

    /// Waits for that keeper to call. Cancelling it loses nothing.
    pub async fn claim(&self, token: &str) -> Link {
        loop {
            let arrival = self.desk.arrival.notified();
            if let Some(link) = self.desk.spare.lock().remove(token) {
                return link;
            }
            arrival.await;
        }
    }

    pub fn forget(&self, token: &str) {
        self.desk.spare.lock().remove(token);
    }
}

async fn accept(listener: TcpListener, desk: Arc<Desk>) {
    let mut callers = JoinSet::new();
    loop {
        match listener.accept().await {
            Ok((stream, _)) => drop(callers.spawn(desk.clone().receive(stream))),
            Err(_) => sleep(WAIT_FOR_DESCRIPTORS).await,
        }
        while callers.try_join_next().is_some() {}
    }
}

impl Desk {
    async fn receive(self: Arc<Self>, stream: TcpStream) -> io::Result<()> {
        protocol::tune(&stream)?;
        let (mut link, Greeting { token, wants_orders }) =
            timeout(GREETING_PATIENCE, self.greet(stream)).await??;
        if !self.secrets.verify(&token).is_some_and(|subject| subject.starts_with(TOKEN_PREFIX)) {
            return Ok(());
        } else if wants_orders {
            self.spare.lock().insert(token, link);
            self.arrival.notify_waiters();
            return Ok(());
        }
        let socket = files::SocketPath::new(self.data.path(), SOCKET_FILE)?;
        copy_bidirectional(&mut link, &mut UnixStream::connect(socket.path()).await?)
            .await
            .map(drop)
    }

    async fn greet(&self, stream: TcpStream) -> io::Result<(Link, Greeting)> {
        let mut link = self.tls.accept(stream).await?;
        let mut bytes = vec![0; link.read_u32_le().await?.min(GREETING_BYTES) as usize];
        link.read_exact(&mut bytes).await?;
        Ok((link, rmp_serde::from_slice(&bytes).map_err(io::Error::other)?))
    }
}

/// The key is made once, so that keepers trust a restarted daemon as they did the one before.
fn identity(data: &DataDir) -> io::Result<(Vec<u8>, TlsAcceptor)> {
    let file = data.private().join("cluster.key");
    if !file.exists() {
        files::write_durably(
            &file,
            &rcgen::KeyPair::generate().map_err(io::Error::other)?.serialize_der(),
        )?;
    }
    let key = PrivatePkcs8KeyDer::from(fs::read(file)?);
    let certificate = rcgen::KeyPair::try_from(&key)
        .and_then(|pair| rcgen::CertificateParams::new([SERVER_NAME.into()])?.self_signed(&pair))
        .map_err(io::Error::other)?;
    let config = ServerConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()
        .and_then(|it| {
            it.with_no_client_auth().with_single_cert(vec![certificate.der().clone()], key.into())
        });
    Ok((certificate.der().to_vec(), Arc::new(config.map_err(io::Error::other)?).into()))
}
