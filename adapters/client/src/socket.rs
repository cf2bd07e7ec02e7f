//! The way to a daemon on this machine.

use std::{fs, io};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::{Request, StatusCode, client::conn::http1};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use sar_protocols::{Code, Fault, SOCKET_FILE};
use sar_runtime::{DataDir, files::SocketPath};
use tokio::net::UnixStream;

use crate::{Miss, WENT_AWAY_HINT};

const MAX_IDLE: usize = 64;

type Connection = http1::SendRequest<Full<Bytes>>;

pub struct Socket {
    pub dir: DataDir,
    idle: Mutex<Vec<Connection>>,
}

impl Socket {
    pub fn new(dir: DataDir) -> Self {
        Self { dir, idle: Mutex::default() }
    }

    /// The request is made once there is a daemon, since only then is there an operator's token.
    pub async fn exchange(
        &self,
        request: impl Fn() -> Result<Request<Bytes>, Fault>,
    ) -> Result<(StatusCode, Bytes), Miss> {
        let kept = self.idle.lock().pop();
        if let Some(kept) = kept {
            match self.round_trip(kept, request()?).await {
                Ok(answer) => return Ok(answer),
                // They led to a daemon that has ended, and another may be there.
                Err(_) => self.idle.lock().clear(),
            }
        }
        let stream = self.connect().await.map_err(|error| self.unreachable(&error))?;
        let (fresh, driver) =
            http1::handshake(TokioIo::new(stream)).await.map_err(|_| Miss::Cut)?;
        tokio::spawn(driver);
        self.round_trip(fresh, request()?).await.map_err(|_| Miss::Cut)
    }

    pub fn operator_token(&self) -> Result<String, Fault> {
        let file = self.dir.operator_token();
        fs::read_to_string(&file).map(|token| token.trim().into()).map_err(|error| {
            let message = format!("cannot read {}: {error}", file.display());
            let hint = "Only the operator can. An Agent uses its control tools.";
            Fault::new(Code::Unauthorized, message, hint)
        })
    }

    pub fn went_away(&self) -> Fault {
        let message = format!("sard in {} went away before it answered", self.dir.path().display());
        Fault::new(Code::Unavailable, message, WENT_AWAY_HINT)
    }

    async fn connect(&self) -> io::Result<UnixStream> {
        UnixStream::connect(SocketPath::new(self.dir.path(), SOCKET_FILE)?.path()).await
    }

    async fn round_trip(
        &self,
        mut connection: Connection,
        request: Request<Bytes>,
    ) -> hyper::Result<(StatusCode, Bytes)> {
        connection.ready().await?;
        let (parts, body) = connection.send_request(request.map(Full::new)).await?.into_parts();
        let body = body.collect().await?.to_bytes();
        let mut idle = self.idle.lock();
        if idle.len() < MAX_IDLE {
            idle.push(connection);
        }
        Ok((parts.status, body))
    }

    fn unreachable(&self, error: &io::Error) -> Miss {
        let dir = self.dir.path().display();
        if error.kind() == io::ErrorKind::PermissionDenied {
            let message = format!("cannot reach sard in {dir}: {error}");
            return Fault::new(Code::Unauthorized, message, "Act as the user who runs it.").into();
        }
        let message = format!("sard is not running in {dir}");
        Miss::Absent(Fault::new(Code::Unavailable, message, "Start it with `sarctl daemon start`."))
    }
}
