//! The funnel over HTTP. The same routes answer on the Unix socket and on the port, and both want
//! a bearer token, which no web page can attach to a request from another origin.

mod callback;

use std::{
    fs, io,
    net::SocketAddr,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use axum::{
    Json, Router,
    body::to_bytes,
    extract::{Request, State},
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
    routing::{get, post},
    serve::ListenerExt,
};
use sar_protocols::{
    Code, Fault, OrFault, SOCKET_FILE,
    api::{Descriptor, ENTRY_HEADER, Entry, Outcome},
};
use sar_runtime::{
    files::{SocketPath, unless_missing},
    funnel::{Authenticator, Caller, Funnel},
};
use serde_json::json;
use tokio::{
    net::{TcpListener, UnixListener},
    task::JoinSet,
};

pub use self::callback::Callback;

const MAX_BODY_BYTES: usize = 32 << 20;

/// Bound early, so that requests which come during recovery wait for it.
pub struct Listeners {
    socket: UnixListener,
    socket_file: PathBuf,
    port: Option<TcpListener>,
}

/// Stops accepting connections when dropped.
pub struct Server {
    socket_file: PathBuf,
    _accepting: JoinSet<io::Result<()>>,
}

#[derive(Clone)]
struct Api {
    funnel: Funnel,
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
        Ok(Self { socket, socket_file, port })
    }

    pub fn address(&self) -> Option<SocketAddr> {
        self.port.as_ref()?.local_addr().ok()
    }

    /// `others` are routes that check their own tokens.
    pub fn serve(self, funnel: Funnel, others: Router) -> Server {
        let routes = Router::new()
            .route("/v1/invoke", post(invoke))
            .route("/v1/catalog", get(catalog))
            .route("/v1/catalog/role", get(role_catalog))
            .with_state(Api { funnel })
            .merge(others);
        let mut accepting = JoinSet::new();
        accepting.spawn(axum::serve(self.socket, routes.clone()).into_future());
        if let Some(port) = self.port {
            accepting.spawn(
                axum::serve(port.tap_io(|stream| drop(stream.set_nodelay(true))), routes)
                    .into_future(),
            );
        }
        Server { socket_file: self.socket_file, _accepting: accepting }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // The next daemon removes one that is left.
        let _ = fs::remove_file(&self.socket_file);
    }
}

async fn invoke(State(api): State<Api>, request: Request) -> Result<Json<Outcome>, Refusal> {
    let (parts, body) = request.into_parts();
    let caller = api.identify(&parts.headers).await?;
    let body = to_bytes(body, MAX_BODY_BYTES).await.map_err(|_| {
        Fault::invalid(
            format!("the request is cut short, or larger than {} MiB", MAX_BODY_BYTES >> 20),
            "Pass large data as files.",
        )
    })?;
    let invocation = serde_json::from_slice(&body).map_err(|error| {
        Fault::invalid(
            format!("the request is not a call: {error}"),
            r#"Send {"id": CAPABILITY, "input": {…}, "key": KEY}."#,
        )
    })?;
    // In a task of its own, so that a client which hangs up cannot leave a write half done.
    let outcome = tokio::spawn(async move { api.funnel.invoke(&caller, invocation).await }).await;
    Ok(Json(outcome.map_err(|_| Fault::unavailable("sard is stopping"))?))
}

async fn catalog(
    State(api): State<Api>,
    headers: HeaderMap,
) -> Result<Json<Vec<Descriptor>>, Refusal> {
    Ok(Json(api.funnel.catalog(&api.identify(&headers).await?.grant)))
}

async fn role_catalog(
    State(api): State<Api>,
    headers: HeaderMap,
) -> Result<Json<Vec<Descriptor>>, Refusal> {
    Ok(Json(api.funnel.catalog(&api.identify(&headers).await?.role)))
}

impl Api {
    async fn identify(&self, headers: &HeaderMap) -> Result<Caller, Fault> {
        let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
        let token =
            text(header::AUTHORIZATION.as_str()).and_then(|value| value.strip_prefix("Bearer "));
        let entry = text(ENTRY_HEADER).and_then(|entry| entry.parse().ok()).unwrap_or(Entry::Http);
        self.funnel.identify(token.unwrap_or_default(), entry).await
    }
}

/// A request that never reached the funnel.
struct Refusal(Fault);

impl From<Fault> for Refusal {
    fn from(fault: Fault) -> Self {
        Self(fault)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let status = match self.0.code {
            Code::Unauthorized => StatusCode::UNAUTHORIZED,
            Code::ValidationFailed => StatusCode::BAD_REQUEST,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        (status, Json(json!({"error": self.0}))).into_response()
    }
}
