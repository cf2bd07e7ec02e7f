//! The Codex CLI, through its `app-server` protocol.

mod launch;

use sar_actors::session::{Ending, FailureKind, MAX_HANDOFF_CHARS, Seat, Turn, process::Launch};
use sar_protocols::{
    api::{Protocol, TraceKind, Usage},
    text::clip,
};
use serde_json::{Value, json};

use crate::resident::{Dialect, Exchange, PROMPT};

const INITIALIZE: &str = "initialize";
const START: &str = "start";
const RESUME: &str = "resume";

#[derive(Default)]
pub struct Codex {
    native_turn: Option<String>,
    last_message: String,
    /// Codex repeats its usage notice, and only one with a new total counts.
    counted_total: Value,
}

impl Dialect for Codex {
    const PROGRAM: &str = "codex";
    const PROGRAM_VARIABLE: &str = "SAR_CODEX_BIN";
    const INSTALL_HINT: &str = "Install it with `npm install -g @openai/codex`";
    const PROTOCOLS: &[Protocol] = &[Protocol::Responses];

    fn launch(program: String, seat: &Seat, turn: &Turn) -> Launch {
        launch::launch(program, seat, turn)
    }

    fn greet(&mut self, exchange: &mut Exchange) {
        let client = json!({"clientInfo": {"name": "sar", "version": env!("CARGO_PKG_VERSION")}});
        request(exchange, INITIALIZE, "initialize", client);
    }

    fn prompt(&mut self, exchange: &mut Exchange) {
        let params = json!({"threadId": exchange.native_id, "input": [{"type": "text", "text": exchange.prompt}]});
        exchange.send_prompt(
            json!({"id": exchange.key(PROMPT), "method": "turn/start", "params": params}),
        );
    }

    fn hear(&mut self, message: &Value, exchange: &mut Exchange) -> Option<Ending> {
        match (message["method"].as_str(), message.get("id")) {
            (None, Some(id)) => self.on_response(id.as_str()?, message, exchange),
            (Some(method), None) => self.on_notification(method, &message["params"], exchange),
            (Some(method), Some(id)) => {
                // Left unanswered, a question or an approval would hang the turn.
                let error = json!({"code": -32601, "message": format!("nobody is here to answer {method}")});
                exchange.send(&format!("refusal.{id}"), json!({"id": id, "error": error}));
                None
            }
            (None, None) => None,
        }
    }

    fn interrupt(&mut self, exchange: &mut Exchange) -> bool {
        let Some(turn) = &self.native_turn else { return false };
        request(
            exchange,
            "interrupt",
            "turn/interrupt",
            json!({"threadId": exchange.native_id, "turnId": turn}),
        );
        true
    }
}

impl Codex {
    fn on_response(
        &mut self,
        id: &str,
        message: &Value,
        exchange: &mut Exchange,
    ) -> Option<Ending> {
        let purpose = [INITIALIZE, START, RESUME, PROMPT]
            .into_iter()
            .find(|purpose| exchange.key(purpose) == id)?;
        let result = &message["result"];
        match (purpose, message["error"]["message"].as_str()) {
            (RESUME, Some(error)) => {
                (exchange.native_id, exchange.resume_failure) = (None, Some(error.into()));
                open_thread(exchange);
            }
            (_, Some(error)) => {
                return Some(Ending::failed(
                    FailureKind::Failed,
                    format!("Codex refused the {purpose} request: {error}"),
                ));
            }
            (INITIALIZE, None) => {
                exchange.send("initialized", json!({"method": "initialized"}));
                open_thread(exchange);
            }
            (PROMPT, None) => self.native_turn = result["turn"]["id"].as_str().map(Into::into),
            (_, None) => {
                exchange.native_id = result["thread"]["id"].as_str().map(Into::into);
                self.prompt(exchange);
            }
        }
        None
    }

    fn on_notification(
        &mut self,
        method: &str,
        params: &Value,
        exchange: &mut Exchange,
    ) -> Option<Ending> {
        let turn = params["turnId"].as_str().or(params["turn"]["id"].as_str())?;
        if method == "turn/started" && params["threadId"].as_str() == exchange.native_id.as_deref()
        {
            self.native_turn.get_or_insert(turn.into());
        }
        if Some(turn) != self.native_turn.as_deref() {
            return None;
        }
        let item = &params["item"];
        match (method, text(&item["type"])) {
            ("item/completed", "agentMessage") => {
                self.last_message = text(&item["text"]).into();
                exchange.trace.record(TraceKind::Text, &self.last_message);
            }
            ("item/completed", "reasoning") => {
                let summary = item["summary"].as_array().into_iter().flatten();
                summary.for_each(|part| exchange.trace.record(TraceKind::Reasoning, text(part)));
            }
            ("item/started", _) => exchange.trace.record(TraceKind::ToolStarted, &tool_call(item)?),
            ("item/completed", _) => exchange
                .trace
                .record(TraceKind::ToolEnded, &tool_call(item).map(|_| tool_result(item))?),
            ("error", _) => {
                exchange.trace.record(TraceKind::Notice, text(&params["error"]["message"]))
            }
            ("thread/tokenUsage/updated", _)
                if params["tokenUsage"]["total"] != self.counted_total =>
            {
                self.counted_total = params["tokenUsage"]["total"].clone();
                let count = |name| params["tokenUsage"]["last"][name].as_u64().unwrap_or(0);
                exchange.usage += Usage {
                    input_tokens: count("inputTokens"),
                    output_tokens: count("outputTokens"),
                };
            }
            ("turn/completed", _) => {
                return Some(match text(&params["turn"]["status"]) {
                    "completed" => Ending::Completed {
                        handoff: clip(self.last_message.trim(), MAX_HANDOFF_CHARS).into(),
                    },
                    "interrupted" => Ending::stopped(),
                    _ => failure(&params["turn"]["error"], exchange),
                });
            }
            _ => {}
        }
        None
    }
}

fn request(exchange: &mut Exchange, purpose: &str, method: &str, params: Value) {
    exchange
        .send(purpose, json!({"id": exchange.key(purpose), "method": method, "params": params}));
}

fn open_thread(exchange: &mut Exchange) {
    // It works where it was started. Naming a `cwd` would mark that folder as trusted, and Codex
    // would then load .codex/config.toml from it, which any Agent of the run can write.
    let mut params = json!({
        // The keeper confines it, and Codex's own sandbox cannot start inside that.
        "sandbox": "danger-full-access",
        "approvalPolicy": "never",
        "developerInstructions": exchange.seat.system_prompt(),
    });
    match &exchange.native_id {
        Some(thread) => {
            (params["threadId"], params["excludeTurns"]) = (json!(thread), json!(true));
            request(exchange, RESUME, "thread/resume", params);
        }
        None => request(exchange, START, "thread/start", params),
    }
}

fn tool_call(item: &Value) -> Option<String> {
    Some(match text(&item["type"]) {
        "commandExecution" => text(&item["command"]).into(),
        "mcpToolCall" | "dynamicToolCall" => {
            format!("{} {}", text(&item["tool"]), item["arguments"])
        }
        "fileChange" => {
            let paths = item["changes"]
                .as_array()
                .into_iter()
                .flatten()
                .map(|change| text(&change["path"]));
            format!("edit {}", sar_protocols::text::join(paths))
        }
        "webSearch" => format!("search {}", text(&item["query"])),
        "sleep" => format!("sleep {} ms", item["durationMs"]),
        _ => return None,
    })
}

fn tool_result(item: &Value) -> String {
    let details = [
        &item["aggregatedOutput"],
        &item["result"]["content"][0]["text"],
        &item["error"]["message"],
    ];
    let detail = details.into_iter().find_map(Value::as_str).unwrap_or_default();
    format!("{} {}", item["status"].as_str().unwrap_or("completed"), detail.trim_end())
        .trim_end()
        .into()
}

fn failure(error: &Value, exchange: &mut Exchange) -> Ending {
    let info = &error["codexErrorInfo"];
    let (name, status) = match info.as_object().and_then(|info| info.iter().next()) {
        Some((name, details)) => (name.as_str(), details["httpStatusCode"].as_u64()),
        None => (text(info), None),
    };
    let kind = match (name, status) {
        (_, Some(401..=404)) | ("unauthorized" | "modelNotFound", _) => FailureKind::Fatal,
        _ if name.ends_with("LimitExceeded") && name != "rateLimitExceeded" => FailureKind::Fatal,
        (_, Some(400 | 413 | 422)) => FailureKind::Failed,
        (
            "rateLimitExceeded" | "serverOverloaded" | "internalServerError" | "flexUnavailable",
            _,
        ) => FailureKind::Transient,
        _ if info.is_object() || text(&error["message"]).starts_with("stream disconnected") => {
            FailureKind::Transient
        }
        _ => FailureKind::Failed,
    };
    if name == "contextWindowExceeded" {
        // The same history would overflow again, and the next Inbox is a whole handover.
        (exchange.native_id, exchange.resume_failure) =
            (None, Some("the conversation outgrew the model's window".into()));
    }
    Ending::failed(kind, text(&error["message"]))
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
