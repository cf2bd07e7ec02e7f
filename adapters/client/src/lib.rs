//! A client of `sard`. It mints a key for each call and resends the call until it is answered, so a
//! restart of the daemon neither loses nor repeats it.

mod remote;
mod socket;

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use bytes::Bytes;
use hyper::{Method, Request, StatusCode, header};
use sar_protocols::{
    Code, Fault,
    api::{Descriptor, ENTRY_HEADER, Entry, Invocation, Outcome},
};
use sar_runtime::{
    DataDir,
    entry::{Api, CatalogQuery, MAX_REQUEST_BYTES, too_large},
    funnel::mint_key,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::time::Instant;
use url::form_urlencoded;

use self::{remote::Remote, socket::Socket};

/// How long a call waits when the daemon dies under it, or its journal is down.
const BRIEF_PATIENCE: Duration = Duration::from_secs(10);
const A_MOMENT: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
const WENT_AWAY_HINT: &str =
    "Start it with `sarctl daemon start`, and see whether the command took effect.";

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

/// It keeps its connections, and can make many calls at once.
pub struct Client {
    way: Way,
    /// Without one, the operator's is read from the data directory.
    token: Option<String>,
    entry: Entry,
    patience: Patience,
    has_connected: AtomicBool,
    on_long_wait: fn(&Fault),
}

enum Way {
    Socket(Socket),
    Remote(Remote),
}

/// Why a request got no answer.
enum Miss {
    /// No daemon took it.
    Absent(Fault),
    /// One did, and went away.
    Cut,
    Refused(Fault),
}

impl From<Fault> for Miss {
    fn from(fault: Fault) -> Self {
        Self::Refused(fault)
    }
}

impl Client {
    pub fn operator(dir: DataDir, entry: Entry) -> Self {
        Self::new(Way::Socket(Socket::new(dir)), entry)
    }

    pub fn of_turn(dir: DataDir, token: String, entry: Entry) -> Self {
        Self { patience: Patience::Endless, ..Self::operator(dir, entry).with_token(token) }
    }

    /// A daemon's port, or a reverse proxy before it: `http://…` or `https://…`.
    pub fn remote(url: &str, token: impl Into<String>) -> Result<Self, Fault> {
        Ok(Self::new(Way::Remote(Remote::new(url, None)?), Entry::Program).with_token(token.into()))
    }

    /// The same, trusting the certificates in `pem` instead of the system's.
    pub fn remote_trusting(url: &str, token: impl Into<String>, pem: &[u8]) -> Result<Self, Fault> {
        Ok(Self::new(Way::Remote(Remote::new(url, Some(pem))?), Entry::Program)
            .with_token(token.into()))
    }

    fn new(way: Way, entry: Entry) -> Self {
        let (patience, has_connected) = (Patience::Brief, AtomicBool::new(false));
        Self { way, token: None, entry, patience, has_connected, on_long_wait: |_| {} }
    }

    /// Calls with a scoped token instead of the operator's.
    pub fn with_token(self, token: String) -> Self {
        Self { token: Some(token), ..self }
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

    /// [`Api::call`], for those who need no more of that trait.
    pub async fn call<T: DeserializeOwned>(
        &self,
        id: &str,
        input: impl Serialize,
    ) -> Result<T, Fault> {
        Api::call(self, id, input).await
    }

    pub async fn invoke(&self, id: &str, input: Value) -> Outcome {
        self.send(Invocation { id: id.into(), input, ..Invocation::default() }).await
    }

    pub async fn send(&self, mut invocation: Invocation) -> Outcome {
        invocation.key.get_or_insert_with(mint_key);
        let body = json!(invocation).to_string();
        let outcome = match body.len() {
            ..=MAX_REQUEST_BYTES => {
                self.persist(Method::POST, "/v1/invoke", body.into(), |it: &Outcome| {
                    it.error.as_ref()
                })
                .await
            }
            _ => Err(too_large()),
        };
        outcome.unwrap_or_else(|fault| Outcome::new(invocation.id, Err(fault)))
    }

    /// The OpenAPI document of this part of the catalog.
    pub async fn openapi(&self, query: &CatalogQuery) -> Result<Value, Fault> {
        self.get("/v1/openapi.json", query).await
    }

    async fn get<T: DeserializeOwned>(&self, path: &str, query: &CatalogQuery) -> Result<T, Fault> {
        let query = json!(query);
        let fields = query.as_object().into_iter().flatten();
        let given = fields.filter_map(|(key, value)| Some((key, value.as_str()?)));
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish();
        self.persist(Method::GET, &format!("{path}?{query}"), Bytes::new(), |_| None).await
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
                Patience::Endless => match &self.way {
                    Way::Socket(socket) => socket.dir.path().exists(),
                    Way::Remote(_) => true,
                },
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
        let request = || self.request(method.clone(), path, body.clone());
        let answer = match &self.way {
            Way::Socket(socket) => socket.exchange(request).await,
            Way::Remote(remote) => remote.exchange(request()?).await,
        };
        let answer = match answer {
            Err(Miss::Refused(fault)) => return Err(fault),
            Err(Miss::Absent(fault)) if !self.has_connected.load(Ordering::Relaxed) => {
                return Err(fault);
            }
            other => other.ok(),
        };
        self.has_connected.store(true, Ordering::Relaxed);
        let (status, body) = answer.ok_or_else(|| self.went_away())?;
        let parsed = match status {
            StatusCode::OK => serde_json::from_slice(&body).map(Ok),
            _ => serde_json::from_slice(&body).map(|Refusal { error }| Err(error)),
        };
        parsed.unwrap_or_else(|error| {
            // A reverse proxy says so in its own words.
            if matches!(status.as_u16(), 502..=504) {
                return Err(self.went_away());
            }
            let message = format!("cannot read sard's answer ({status}): {error}");
            Err(Fault::new(Code::HandlerError, message, "Use the same version of sarctl and sard."))
        })
    }

    fn request(&self, method: Method, path: &str, body: Bytes) -> Result<Request<Bytes>, Fault> {
        let token = match (&self.token, &self.way) {
            (None, Way::Socket(socket)) => &socket.operator_token()?,
            (token, _) => token.as_deref().unwrap_or_default(),
        };
        Request::builder()
            .method(method)
            .uri(path)
            .header(header::HOST, "sard")
            .header(header::AUTHORIZATION, format!("Bearer {token}"))
            .header(ENTRY_HEADER, self.entry.to_string())
            .body(body)
            .map_err(|_| {
                Fault::new(
                    Code::Unauthorized,
                    "the token is malformed",
                    "Copy it anew, or unset SAR_TOKEN.",
                )
            })
    }

    fn went_away(&self) -> Fault {
        match &self.way {
            Way::Socket(socket) => socket.went_away(),
            Way::Remote(remote) => remote.went_away(),
        }
    }
}

impl Api for Client {
    async fn send(&self, invocation: Invocation) -> Outcome {
        Client::send(self, invocation).await
    }

    async fn catalog_where(&self, query: &CatalogQuery) -> Result<Vec<Descriptor>, Fault> {
        self.get(if query.role { "/v1/catalog/role" } else { "/v1/catalog" }, query).await
    }
}
