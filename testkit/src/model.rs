//! A model server on loopback that speaks the Responses protocol from a script, and records what it is sent.

use std::sync::Arc;

use axum::{
    Router,
    body::Bytes,
    extract::{DefaultBodyLimit, State},
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
    routing::post,
};
use parking_lot::Mutex;
use serde_json::{Value, json};

pub const INPUT_TOKENS: u64 = 100;
pub const OUTPUT_TOKENS: u64 = 10;

#[derive(Clone, Debug)]
pub struct ModelRequest {
    pub headers: HeaderMap,
    pub body: Value,
}

#[derive(Clone, Debug)]
pub enum Reply {
    Say(String),
    Shell(String),
    /// One of SAR's control tools.
    Control(&'static str, Value),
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
    /// The script may block, to hold a reply back.
    pub fn start(script: impl Fn(&ModelRequest) -> Reply + Send + Sync + 'static) -> Self {
        let shared = Arc::new(Shared { script: Box::new(script), requests: Mutex::default() });
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}/v1", listener.local_addr().unwrap());
        let routes =
            Router::new().route("/v1/responses", post(respond)).layer(DefaultBodyLimit::disable());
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

impl ModelRequest {
    /// The Inbox of every turn in the conversation, oldest first.
    pub fn inboxes(&self) -> Vec<Value> {
        self.items().filter_map(inbox_in).collect()
    }

    pub fn inbox(&self) -> Value {
        self.inboxes().pop().expect("the request holds an Inbox")
    }

    /// What the tools of the current turn have returned so far.
    pub fn tool_outputs(&self) -> Vec<String> {
        let of_this_turn: Vec<_> =
            self.items().rev().take_while(|item| inbox_in(item).is_none()).collect();
        let outputs =
            of_this_turn.into_iter().rev().filter(|item| item["type"] == "function_call_output");
        outputs
            .map(|item| {
                item["output"].as_str().map_or_else(|| item["output"].to_string(), Into::into)
            })
            .collect()
    }

    /// The reply that is due when a turn makes these in order.
    pub fn next_of(&self, replies: &[Reply]) -> Reply {
        replies[self.tool_outputs().len()].clone()
    }

    pub fn control_tools(&self) -> Vec<String> {
        let tools = self.body["tools"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|tool| tool["name"] == "mcp__sar");
        tools
            .flat_map(|group| group["tools"].as_array().unwrap())
            .map(|tool| tool["name"].as_str().unwrap().into())
            .collect()
    }

    fn items(&self) -> impl DoubleEndedIterator<Item = &Value> {
        self.body["input"].as_array().into_iter().flatten()
    }
}

fn inbox_in(item: &Value) -> Option<Value> {
    serde_json::from_str(item["content"][0]["text"].as_str()?.strip_prefix("Your Inbox:")?).ok()
}

async fn respond(State(shared): State<Arc<Shared>>, headers: HeaderMap, body: Bytes) -> Response {
    let request = ModelRequest { headers, body: serde_json::from_slice(&body).unwrap() };
    let number = {
        let mut requests = shared.requests.lock();
        requests.push(request.clone());
        requests.len()
    };
    let call = |name: &str, arguments: Value| json!({"type": "function_call", "id": format!("fc_{number}"), "call_id": format!("call_{number}"), "name": name, "arguments": arguments.to_string()});
    let item = match tokio::task::spawn_blocking(move || (shared.script)(&request)).await.unwrap() {
        Reply::Say(text) => {
            json!({"type": "message", "id": format!("msg_{number}"), "role": "assistant", "content": [{"type": "output_text", "text": text}]})
        }
        Reply::Shell(command) => {
            call("exec_command", json!({"cmd": command, "yield_time_ms": 30_000}))
        }
        Reply::Control(tool, arguments) => {
            let mut item = call(tool, arguments);
            item["namespace"] = json!("mcp__sar");
            item
        }
        Reply::Refuse(status, message) => {
            return (
                StatusCode::from_u16(status).unwrap(),
                axum::Json(json!({"error": {"message": message}})),
            )
                .into_response();
        }
    };
    let id = format!("resp_{number}");
    let usage = json!({"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS, "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS});
    let events = [
        json!({"type": "response.created", "response": {"id": id}}),
        json!({"type": "response.output_item.added", "output_index": 0, "item": item}),
        json!({"type": "response.output_item.done", "output_index": 0, "item": item}),
        json!({"type": "response.completed", "response": {"id": id, "output": [item], "usage": usage}}),
    ];
    let stream = events
        .map(|event| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap()))
        .concat();
    ([(header::CONTENT_TYPE, "text/event-stream")], stream).into_response()
}
