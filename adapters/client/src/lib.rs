//! A client of `sard`. It mints a key for each call and resends the call until it is answered, so a
//! restart of the daemon neither loses nor repeats it.

mod bridge;

use std::{
    fs, io,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::{Method, Request, StatusCode, header};
use hyper_util::rt::TokioIo;
use sar_protocols::{
    Code, Fault, SOCKET_FILE,
    api::{Descriptor, ENTRY_HEADER, Entry, Invocation, Outcome},
};
use sar_runtime::{DataDir, files::SocketPath, random_hex};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::{net::UnixStream, time::Instant};

pub use bridge::serve_mcp;

/// How long a call waits when the daemon dies under it, or its journal is down.
const BRIEF_PATIENCE: Duration = Duration::from_secs(10);
const A_MOMENT: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq)]
pub enum Patience {
    /// One try.
    None,
    /// Fails at once if there is no daemon, but gives one that dies a little time to return.
    Brief,
    /// Fails at once if there is no daemon, but outlasts any absence of one that was there.
    Lasting,
    /// Waits for the daemon, as a turn must.
    Endless,
}

pub struct Client {
    dir: DataDir,
    /// A turn's token. Without it the operator's is read from the data directory.
    session_token: Option<String>,
    entry: Entry,
    patience: Patience,
    has_connected: AtomicBool,
    on_long_wait: fn(&Fault),
}

impl Client {
    pub fn operator(dir: DataDir, entry: Entry) -> Self {
        Self {
            dir,
            session_token: None,
            entry,
            patience: Patience::Brief,
            has_connected: AtomicBool::new(false),
            on_long_wait: |_| {},
        }
    }

    pub fn of_turn(dir: DataDir, token: String, entry: Entry) -> Self {
        Self {
            session_token: Some(token),
            patience: Patience::Endless,
            ..Self::operator(dir, entry)
        }
    }

    /// Calls with a scoped token instead of the operator's.
    pub fn with_token(self, token: String) -> Self {
        Self { session_token: Some(token), ..self }
    }

    /// A turn's client stays endlessly patient.
    pub fn with_patience(self, patience: Patience) -> Self {
        Self {
            patience: if self.patience == Patience::Endless { Patience::Endless } else { patience },
            ..self
        }
    }

    /// `notify` is told, once in a call, what has kept it waiting for more than a moment.
    pub fn on_long_wait(self, notify: fn(&Fault)) -> Self {
        Self { on_long_wait: notify, ..self }
    }

    /// For a caller that has just seen the daemon, so that its absence is taken for a restart.
    pub fn knowing_the_daemon(self) -> Self {
        Self { has_connected: AtomicBool::new(true), ..self }
    }

    pub async fn call<T: DeserializeOwned>(
        &self,
        id: &str,
        input: impl Serialize,
    ) -> Result<T, Fault> {
        self.invoke(id, json!(input)).await.into_result()
    }

    pub async fn invoke(&self, id: &str, input: Value) -> Outcome {
        self.send(Invocation { id: id.into(), input, ..Invocation::default() }).await
    }

    pub async fn send(&self, mut invocation: Invocation) -> Outcome {
        invocation.key.get_or_insert_with(random_hex);
        let body = json!(invocation).to_string();
        let outcome = self
            .persist(Method::POST, "/v1/invoke", body.into(), |outcome: &Outcome| {
                outcome.error.as_ref()
            })
            .await;
        outcome.unwrap_or_else(|fault| Outcome::new(invocation.id, Err(fault)))
    }

    /// What may be called now.
    pub async fn catalog(&self) -> Result<Vec<Descriptor>, Fault> {
        self.persist(Method::GET, "/v1/catalog", Bytes::new(), |_| None).await
    }

    /// All that this caller's role may ever call.
    pub async fn role_catalog(&self) -> Result<Vec<Descriptor>, Fault> {
        self.persist(Method::GET, "/v1/catalog/role", Bytes::new(), |_| None).await
    }

    async fn persist<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Bytes,
        fault_in: fn(&T) -> Option<&Fault>,
    ) -> Result<T, Fault> {
        let (mut first_failure, mut pause, mut has_notified) =
            (None, Duration::from_millis(2), false);
        loop {
            let answer = self.exchange(method.clone(), path, body.clone()).await;
            let Some(fault) =
                answer.as_ref().map_or_else(Some, fault_in).filter(|fault| fault.is_passing())
            else {
                return answer;
            };
            let waited = first_failure.get_or_insert_with(Instant::now).elapsed();
            let was_there = self.has_connected.load(Ordering::Relaxed);
            let goes_on = match self.patience {
                Patience::None => false,
                Patience::Brief => was_there && waited < BRIEF_PATIENCE,
                Patience::Lasting => was_there,
                Patience::Endless => self.dir.path().exists(),
            };
            if !goes_on {
                return answer;
            } else if waited > A_MOMENT && !std::mem::replace(&mut has_notified, true) {
                (self.on_long_wait)(fault);
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    async fn exchange<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Bytes,
    ) -> Result<T, Fault> {
        #[derive(Deserialize)]
        struct Refusal {
            error: Fault,
        }
        let socket = self.connect().await.map_err(|error| self.absent(&error))?;
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(header::HOST, "sard")
            .header(header::AUTHORIZATION, format!("Bearer {}", self.token()?))
            .header(ENTRY_HEADER, self.entry.to_string())
            .body(Full::new(body))
            .map_err(|_| {
                Fault::new(Code::Unauthorized, "the token is malformed", "Unset SAR_TOKEN.")
            })?;
        self.has_connected.store(true, Ordering::Relaxed);

        let (status, body) = round_trip(socket, request)
            .await
            .map_err(|error| self.absent(&io::Error::other(error)))?;
        let parsed = match status {
            StatusCode::OK => serde_json::from_slice(&body).map(Ok),
            _ => serde_json::from_slice(&body).map(|Refusal { error }| Err(error)),
        };
        parsed.unwrap_or_else(|error| {
            let message = format!("cannot read sard's answer ({status}): {error}");
            Err(Fault::new(Code::HandlerError, message, "Use the same version of sarctl and sard."))
        })
    }

    async fn connect(&self) -> io::Result<UnixStream> {
        UnixStream::connect(SocketPath::new(self.dir.path(), SOCKET_FILE)?.path()).await
    }

    fn token(&self) -> Result<String, Fault> {
        let operators =
            || fs::read_to_string(self.dir.operator_token()).map(|token| token.trim().into());
        self.session_token.clone().map_or_else(operators, Ok).map_err(|error| {
            let message = format!("cannot read {}: {error}", self.dir.operator_token().display());
            Fault::new(
                Code::Unauthorized,
                message,
                "Only the operator can. An Agent uses its control tools.",
            )
        })
    }

    fn absent(&self, error: &io::Error) -> Fault {
        let dir = self.dir.path().display();
        if error.kind() == io::ErrorKind::PermissionDenied {
            Fault::new(
                Code::Unauthorized,
                format!("cannot reach sard in {dir}: {error}"),
                "Act as the user who runs it.",
            )
        } else if self.has_connected.load(Ordering::Relaxed) {
            let hint =
                "Start it with `sarctl daemon start`, and see whether the command took effect.";
            Fault::new(
                Code::Unavailable,
                format!("sard in {dir} went away before it answered"),
                hint,
            )
        } else {
            Fault::new(
                Code::Unavailable,
                format!("sard is not running in {dir}"),
                "Start it with `sarctl daemon start`.",
            )
        }
    }
}

async fn round_trip(
    socket: UnixStream,
    request: Request<Full<Bytes>>,
) -> hyper::Result<(StatusCode, Bytes)> {
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(socket)).await?;
    tokio::spawn(connection);
    let (parts, body) = sender.send_request(request).await?.into_parts();
    Ok((parts.status, body.collect().await?.to_bytes()))
}
