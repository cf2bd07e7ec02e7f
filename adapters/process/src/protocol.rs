//! What the daemon tells a keeper. An old keeper must understand a newer daemon, so this is a
//! stored format. The keeper answers only with a byte whenever its spool has grown.

use std::{
    ffi::OsString,
    io::{self, Read},
    path::PathBuf,
    time::Duration,
};

use sar_protocols::RunId;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

pub const SOCKET: &str = "socket";
/// The name in the daemon's certificate, which is the only one that a keeper trusts.
pub const SERVER_NAME: &str = "sard";
pub const TOKEN_PREFIX: &str = "keeper-";
const KEEP_ALIVE: Duration = Duration::from_secs(30);

/// Sent once, on the keeper's stdin, so that its tokens are on no command line.
#[derive(Serialize, Deserialize)]
pub struct Spec {
    pub argv: Vec<String>,
    pub env: Vec<(OsString, OsString)>,
    pub files: Vec<(String, String)>,
    pub links: Vec<(PathBuf, PathBuf)>,
    pub run: RunId,
    pub workspace: PathBuf,
    pub confinement: Option<Confinement>,
    pub data_dir: PathBuf,
    /// Whether to relay a port to the daemon.
    pub relay: bool,
    pub token: String,
    pub grace: Duration,
    #[serde(default)]
    pub log: Option<PathBuf>,
    #[serde(default)]
    pub time_limit: Option<Duration>,
    /// It is a cluster's job, perhaps on another machine.
    #[serde(default)]
    pub is_job: bool,
    #[serde(default)]
    pub uplink: Option<Uplink>,
    /// How much of the end of its spool, or its log, is kept.
    pub max_output_bytes: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Uplink {
    pub address: String,
    #[serde(with = "serde_bytes")]
    pub certificate: Vec<u8>,
}

/// What a keeper says first on a link. Without `wants_orders`, a call of the API follows.
#[derive(Serialize, Deserialize)]
pub struct Greeting {
    pub token: String,
    pub wants_orders: bool,
}

/// Without probes, a link to a machine that has lost power would seem open for ever.
pub fn tune(stream: &tokio::net::TcpStream) -> io::Result<()> {
    use rustix::net::sockopt::{set_socket_keepalive, set_tcp_keepidle, set_tcp_keepintvl};
    set_socket_keepalive(stream, true)?;
    set_tcp_keepidle(stream, KEEP_ALIVE)?;
    set_tcp_keepintvl(stream, KEEP_ALIVE / 6)?;
    stream.set_nodelay(true)
}

#[derive(Serialize, Deserialize)]
pub struct Confinement {
    pub hidden: Vec<PathBuf>,
    /// Folders whose names may be read even if they lie above a hidden one.
    pub listable: Vec<PathBuf>,
    /// Inside `hidden`.
    pub readable: Vec<PathBuf>,
    pub writable: Vec<PathBuf>,
    /// Writable, but for links: programs outside the confinement write here too, and would follow one.
    pub profile: Option<PathBuf>,
    pub accelerators: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Must come first.
    Hello {
        token: String,
        /// No frame before this offset will be read again.
        #[serde(default)]
        from: u64,
    },
    Input {
        key: String,
        #[serde(with = "serde_bytes")]
        bytes: Vec<u8>,
        then_close: bool,
    },
    Stop,
}

/// A little-endian `u32` length, then named-field MessagePack.
pub fn encode(message: &impl Serialize) -> Vec<u8> {
    let mut bytes = vec![0; 4];
    rmp_serde::encode::write_named(&mut bytes, message)
        .expect("protocol types serialise without error");
    let length = (bytes.len() - 4) as u32;
    bytes[..4].copy_from_slice(&length.to_le_bytes());
    bytes
}

pub fn read<T: DeserializeOwned>(mut from: impl Read) -> io::Result<T> {
    let (mut length, mut bytes) = ([0; 4], Vec::new());
    from.read_exact(&mut length)?;
    let length = u32::from_le_bytes(length) as usize;
    if from.take(length as u64).read_to_end(&mut bytes)? < length {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    rmp_serde::from_slice(&bytes).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
}
