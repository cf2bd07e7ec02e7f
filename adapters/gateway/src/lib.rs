//! The proxy for models and MCP servers.
//!
//! A harness sends its session's token, and the provider's key is added here, so
//! no child ever holds it. The proxy never retries: harnesses do, and the two would multiply.

mod redact;

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use axum::{
    Json, Router,
    body::{Body, to_bytes},
    extract::{Path, Request, State},
    http::{HeaderMap, HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
    routing::{any, post},
};
use futures_util::{StreamExt, stream};
use sar_actors::settings::Upstreams;
use sar_protocols::{Code, Fault, api::Protocol, text::join};
use secrecy::{ExposeSecret, SecretString};
use serde_json::json;

use self::redact::Redactor;

const MAX_REQUEST_BYTES: usize = 64 << 20;
const KEEP_ALIVE: Duration = Duration::from_secs(20);
const CONNECT_PATIENCE: Duration = Duration::from_secs(30);
/// Headers that belong to one hop, or carry a credential.
const NOT_FORWARDED: [&str; 14] = [
    "host",
    "connection",
    "keep-alive",
    "te",
    "trailer",
    "upgrade",
    "transfer-encoding",
    "content-length",
    "accept-encoding",
    "authorization",
    "proxy-authorization",
    "x-api-key",
    "cookie",
    "set-cookie",
];

struct Proxy {
    upstreams: Arc<dyn Upstreams>,
    /// Built on first use, because loading the system's certificates takes time.
    clients: [OnceLock<Result<reqwest::Client, String>>; 2],
}

pub fn routes(upstreams: Arc<dyn Upstreams>) -> Router {
    let proxy = Arc::new(Proxy { upstreams, clients: Default::default() });
    Router::new()
        .route("/proxy/v1/{*path}", post(to_model))
        .route("/proxy/mcp/{name}", any(to_tool_server))
        .with_state(proxy)
}

async fn to_model(
    State(proxy): State<Arc<Proxy>>,
    Path(path): Path<String>,
    request: Request,
) -> Result<Response, Refusal> {
    let (gateway, key) = proxy.upstreams.model(token(request.headers())).await?;
    // Only inference: the same key may open the provider's files, billing or administration.
    let paths = inference_paths(gateway.protocol);
    if !paths.contains(&&*path) {
        return Err(Refusal(
            StatusCode::NOT_FOUND,
            format!("gateway {} serves only {}", gateway.name, join(paths)),
        ));
    }
    let query = request.uri().query().map(|query| format!("?{query}")).unwrap_or_default();
    let key_header = (gateway.protocol == Protocol::AnthropicMessages).then_some("x-api-key");
    proxy.forward(request, &format!("{}/{path}{query}", gateway.url), Some(key), key_header).await
}

async fn to_tool_server(
    State(proxy): State<Arc<Proxy>>,
    Path(name): Path<String>,
    request: Request,
) -> Result<Response, Refusal> {
    let (url, credential) = proxy.upstreams.tool_server(token(request.headers()), &name).await?;
    let response = proxy.forward(request, &url, credential, None).await?;
    let is_events = response
        .headers()
        .get(header::CONTENT_TYPE)
        .is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"));
    Ok(if is_events { response.map(kept_alive) } else { response })
}

/// Adds comment lines to a silent event stream, which pi and DSH would give up after five minutes.
fn kept_alive(body: Body) -> Body {
    Body::from_stream(stream::unfold(
        (body.into_data_stream(), true),
        async |(mut chunks, is_between_lines)| {
            let chunk = match tokio::time::timeout(KEEP_ALIVE, chunks.next()).await {
                Ok(chunk) => chunk?,
                Err(_) => Ok(if is_between_lines { ":\n" } else { "" }.into()),
            };
            let last_byte = chunk.as_ref().ok().and_then(|bytes| bytes.last().copied());
            Some((chunk, (chunks, last_byte.map_or(is_between_lines, |byte| byte == b'\n'))))
        },
    ))
}

fn token(headers: &HeaderMap) -> &str {
    let sent = [header::AUTHORIZATION.as_str(), "x-api-key"]
        .into_iter()
        .find_map(|name| headers.get(name)?.to_str().ok());
    sent.unwrap_or_default().trim_start_matches("Bearer ")
}

impl Proxy {
    /// The key is a bearer token, unless it has a header of its own.
    async fn forward(
        &self,
        request: Request,
        url: &str,
        key: Option<SecretString>,
        key_header: Option<&str>,
    ) -> Result<Response, Refusal> {
        let (parts, body) = request.into_parts();
        let too_large = |_| {
            Refusal(
                StatusCode::PAYLOAD_TOO_LARGE,
                format!("a request may have {} MiB", MAX_REQUEST_BYTES >> 20),
            )
        };
        let body = to_bytes(body, MAX_REQUEST_BYTES).await.map_err(too_large)?;

        let key = key.as_ref().map(ExposeSecret::expose_secret);
        let redactor = Redactor::new(key.unwrap_or_default());
        let outgoing = self
            .client(url)?
            .request(parts.method, url)
            .headers(forwarded(&parts.headers, &redactor))
            .body(body);
        let outgoing = match (key, key_header) {
            (Some(key), Some(name)) => outgoing.header(name, key),
            (Some(key), None) => outgoing.bearer_auth(key),
            (None, _) => outgoing,
        };
        let reply = outgoing.send().await.map_err(|error| {
            let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| {
                error.source()
            });
            Refusal(StatusCode::BAD_GATEWAY, format!("cannot reach the upstream: {}", join(causes)))
        })?;
        let (status, headers) = (reply.status(), forwarded(reply.headers(), &redactor));
        Ok((status, headers, Body::from_stream(redactor.apply(reply.bytes_stream())))
            .into_response())
    }

    fn client(&self, url: &str) -> Result<&reqwest::Client, Refusal> {
        // Plain HTTP was allowed as local, so it goes direct: a proxy would see the key.
        let is_plain = url.starts_with("http://");
        let client = self.clients[usize::from(is_plain)].get_or_init(|| {
            // A redirect would take the key to wherever it points.
            let builder = reqwest::Client::builder()
                .redirect(reqwest::redirect::Policy::none())
                .retry(reqwest::retry::never());
            let builder = if is_plain { builder.no_proxy().tls_certs_only([]) } else { builder };
            builder
                .connect_timeout(CONNECT_PATIENCE)
                .build()
                .map_err(|error| format!("cannot set up TLS: {error:?}"))
        });
        client.as_ref().map_err(|problem| Refusal(StatusCode::BAD_GATEWAY, problem.clone()))
    }
}

fn inference_paths(protocol: Protocol) -> &'static [&'static str] {
    match protocol {
        Protocol::Responses => &["responses", "responses/compact"],
        Protocol::ChatCompletions => &["chat/completions"],
        Protocol::AnthropicMessages => &["messages", "messages/count_tokens"],
    }
}

fn forwarded(headers: &HeaderMap, redactor: &Redactor) -> HeaderMap {
    let kept = headers.iter().filter(|(name, value)| {
        !NOT_FORWARDED.contains(&name.as_str()) && !redactor.finds(value.as_bytes())
    });
    kept.map(|(name, value)| (name.clone(), value.clone())).collect()
}

/// The proxy's own error, in the shape that both OpenAI's and Anthropic's clients read.
struct Refusal(StatusCode, String);

impl From<Fault> for Refusal {
    fn from(fault: Fault) -> Self {
        let status = match fault.code {
            _ if fault.is_passing() => StatusCode::SERVICE_UNAVAILABLE,
            Code::Unauthorized => StatusCode::UNAUTHORIZED,
            _ => StatusCode::FORBIDDEN,
        };
        Self(status, format!("{fault}. {}", fault.hint))
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let body =
            Json(json!({"type": "error", "error": {"type": "sar_proxy_error", "message": self.1}}));
        let mut response = (self.0, body).into_response();
        if self.0 == StatusCode::SERVICE_UNAVAILABLE {
            response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from(2));
        }
        response
    }
}
