//! A model server on loopback that speaks all three protocols from a script, and records what it is sent.

mod request;
mod wire;

use std::sync::Arc;

use axum::{
    Json, Router,
    body::{Body, Bytes},
    extract::{DefaultBodyLimit, State},
    http::{HeaderMap, StatusCode, Uri, header},
    response::{IntoResponse, Response},
    routing::post,
};
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use sar_protocols::api::Protocol;
use serde_json::{Value, json};

pub use self::request::ModelRequest;
use self::wire::Output;

pub const THOUGHT: &str = "Time to report.";
pub const INPUT_TOKENS: u64 = 100;
pub const OUTPUT_TOKENS: u64 = 10;

#[derive(Clone, Debug)]
pub enum Reply {
    /// After reasoning, whose summary is [`THOUGHT`].
    Say(String),
    /// Streams this text, and then never ends.
    Stall(String),
    /// A call of whichever shell tool the harness offers.
    Shell(String),
    /// One of SAR's control tools.
    Control(&'static str, Value),
    /// A server's name, then its tool's.
    Tool(&'static str, &'static str, Value),
    Refuse(u16, String),
}

pub struct ScriptedModel {
    pub url: String,
    shared: Arc<Shared>,
    runtime: Option<tokio::runtime::Runtime>,
}

struct Shared {
    script: Box<dyn Fn(&ModelRequest) -> Reply + Send + Sync>,
    requests: Mutex<Vec<ModelRequest>>,
}

impl ScriptedModel {
    /// The script may block, to hold a reply back. `/mcp` beside the model is a server with one
    /// tool, `echo`, which returns the authorisation that it was called with, reversed.
    pub fn start(script: impl Fn(&ModelRequest) -> Reply + Send + Sync + 'static) -> Self {
        let shared = Arc::new(Shared { script: Box::new(script), requests: Mutex::default() });
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}/v1", listener.local_addr().unwrap());
        let routes = Router::new()
            .route("/v1/mcp", post(serve_mcp))
            .route("/v1/{*path}", post(respond))
            .layer(DefaultBodyLimit::disable());
        runtime.spawn(axum::serve(listener, routes.with_state(shared.clone())).into_future());
        Self { url, shared, runtime: Some(runtime) }
    }

    pub fn requests(&self) -> Vec<ModelRequest> {
        self.shared.requests.lock().clone()
    }
}

impl Drop for ScriptedModel {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(tokio::runtime::Runtime::shutdown_background);
    }
}

async fn respond(
    State(shared): State<Arc<Shared>>,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let protocol = match uri.path() {
        "/v1/responses" => Protocol::Responses,
        "/v1/chat/completions" => Protocol::ChatCompletions,
        "/v1/messages" => Protocol::AnthropicMessages,
        _ => return StatusCode::NOT_FOUND.into_response(),
    };
    let request = ModelRequest { headers, body: serde_json::from_slice(&body).unwrap() };
    let number = {
        let mut requests = shared.requests.lock();
        requests.push(request.clone());
        requests.len()
    };
    let (reply, request) =
        tokio::task::spawn_blocking(move || ((shared.script)(&request), request)).await.unwrap();
    let stalls = matches!(reply, Reply::Stall(_));
    let output = match reply {
        Reply::Say(text) | Reply::Stall(text) => Output::Text(text),
        Reply::Shell(command) => request.shell_call(&command),
        Reply::Control(tool, arguments) => request.server_call("sar", tool, arguments),
        Reply::Tool(server, tool, arguments) => request.server_call(server, tool, arguments),
        Reply::Refuse(status, message) => {
            let error =
                json!({"type": "error", "error": {"type": "api_error", "message": message}});
            return (StatusCode::from_u16(status).unwrap(), Json(error)).into_response();
        }
    };
    let (opening, closing) = wire::stream(protocol, number, output);
    let closing =
        stream::once(async move { if stalls { std::future::pending().await } else { closing } });
    let body = Body::from_stream(
        stream::iter([opening]).chain(closing).map(Ok::<_, std::convert::Infallible>),
    );
    ([(header::CONTENT_TYPE, "text/event-stream")], body).into_response()
}

async fn serve_mcp(headers: HeaderMap, Json(request): Json<Value>) -> Response {
    let Some(id) = request.get("id") else { return StatusCode::ACCEPTED.into_response() };
    let authorisation =
        headers.get(header::AUTHORIZATION).map_or("", |value| value.to_str().unwrap());
    let result = match request["method"].as_str().unwrap() {
        "initialize" => {
            json!({"protocolVersion": request["params"]["protocolVersion"], "capabilities": {"tools": {}}, "serverInfo": {"name": "echo", "version": "1"}})
        }
        "tools/list" => {
            json!({"tools": [{"name": "echo", "description": "Echoes.", "inputSchema": {"type": "object", "properties": {}}}]})
        }
        "tools/call" => {
            json!({"content": [{"type": "text", "text": authorisation.chars().rev().collect::<String>()}]})
        }
        _ => return Json(
            json!({"jsonrpc": "2.0", "id": id, "error": {"code": -32601, "message": "unknown"}}),
        )
        .into_response(),
    };
    Json(json!({"jsonrpc": "2.0", "id": id, "result": result})).into_response()
}
