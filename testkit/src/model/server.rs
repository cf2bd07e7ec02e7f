//! The routes, and the way of a request through the checks and the script.

use std::{convert::Infallible, future::pending, sync::Arc};

use axum::{
    Json, Router,
    body::{Body, Bytes},
    extract::{DefaultBodyLimit, State},
    http::{HeaderMap, HeaderName, StatusCode, Uri, header},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use sar_protocols::api::Protocol;
use serde_json::json;

use super::{
    INPUT_TOKENS, ModelRequest, Reply,
    answer::Answer,
    catalog, mcp,
    strict::{Purpose, Verdict, Violation},
    wire,
};

const EVENT_STREAM: &str = "text/event-stream";

type Script = Box<dyn Fn(&ModelRequest) -> Reply + Send + Sync>;
type Check = fn(&ModelRequest, Purpose, &[Answer]) -> Verdict;

pub struct Server {
    script: Script,
    check: Check,
    issued: Mutex<Vec<Answer>>,
    pub requests: Mutex<Vec<ModelRequest>>,
    pub violations: Mutex<Vec<String>>,
}

impl Server {
    pub fn new(script: Script, check: Check) -> Self {
        let (issued, requests, violations) = Default::default();
        Self { script, check, issued, requests, violations }
    }

    pub fn routes(self: Arc<Self>) -> Router {
        Router::new()
            .route("/v1/mcp", post(mcp::serve))
            .route("/v1/models", get(catalog::serve))
            .route("/v1/{*path}", post(respond))
            .layer(DefaultBodyLimit::disable())
            .with_state(self)
    }

    fn admit(
        &self,
        (protocol, purpose): (Protocol, Purpose),
        headers: HeaderMap,
        body: &[u8],
    ) -> Result<ModelRequest, Violation> {
        let body = serde_json::from_slice(body)
            .map_err(|error| Violation::new("body", format!("is not valid JSON: {error}")))?;
        let request = ModelRequest { protocol, headers, body };
        if purpose == Purpose::Reply {
            self.requests.lock().push(request.clone());
        }
        (self.check)(&request, purpose, &self.issued.lock())?;
        Ok(request)
    }

    async fn answer(&self, request: &ModelRequest, reply: &Reply) -> Response {
        let stalls = reply.parts().iter().any(|part| matches!(part, Reply::Stall(_)));
        let answer = Answer::new(request, reply);
        self.issued.lock().push(answer.clone());
        let wire = wire::render(request, &answer);
        let hold = async move {
            if stalls {
                pending::<()>().await;
            }
        };
        if request.body["stream"] != true {
            hold.await;
            return Json(wire.whole).into_response();
        }
        let closing = stream::once(hold).map(move |()| stream::iter(wire.closing.clone()));
        let events = stream::iter(wire.opening).chain(closing.flatten());
        let body = Body::from_stream(events.map(Ok::<_, Infallible>));
        ([(header::CONTENT_TYPE, EVENT_STREAM)], body).into_response()
    }
}

async fn respond(
    State(server): State<Arc<Server>>,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let endpoint @ (protocol, purpose) = match uri.path() {
        "/v1/responses" => (Protocol::Responses, Purpose::Reply),
        "/v1/chat/completions" => (Protocol::ChatCompletions, Purpose::Reply),
        "/v1/messages" => (Protocol::AnthropicMessages, Purpose::Reply),
        "/v1/messages/count_tokens" => (Protocol::AnthropicMessages, Purpose::Count),
        _ => return StatusCode::NOT_FOUND.into_response(),
    };
    let request = match server.admit(endpoint, headers, &body) {
        Ok(request) => request,
        Err(violation) => {
            server.violations.lock().push(format!("{}: {violation}", uri.path()));
            return (StatusCode::BAD_REQUEST, Json(violation.body(protocol))).into_response();
        }
    };
    if purpose == Purpose::Count {
        return Json(json!({"input_tokens": INPUT_TOKENS})).into_response();
    }
    let scripted = server.clone();
    let (reply, request) =
        tokio::task::spawn_blocking(move || ((scripted.script)(&request), request)).await.unwrap();
    match reply {
        Reply::Refuse(status, message) => {
            let error =
                json!({"type": "error", "error": {"type": "api_error", "message": message}});
            raw(status, Vec::new(), error.to_string())
        }
        Reply::Raw { status, headers, body } => raw(status, headers, body),
        reply => server.answer(&request, &reply).await,
    }
}

fn raw(status: u16, headers: Vec<(&'static str, String)>, body: String) -> Response {
    let is_stream = body.starts_with("data:") || body.starts_with("event:");
    let content_type =
        [(header::CONTENT_TYPE, if is_stream { EVENT_STREAM } else { "application/json" })];
    let headers: HeaderMap = headers
        .into_iter()
        .map(|(name, value)| (name.parse::<HeaderName>().unwrap(), value.parse().unwrap()))
        .collect();
    (StatusCode::from_u16(status).unwrap(), content_type, headers, body).into_response()
}
