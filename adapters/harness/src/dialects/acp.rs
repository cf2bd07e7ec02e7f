//! Any agent that speaks version 1 of the Agent Client Protocol.

use sar_actors::session::{
    Ending, FailureKind,
    process::{Launch, RELAY_ADDRESS},
};
use sar_protocols::api::{Protocol, TraceKind};
use serde_json::{Value, json};

use super::{ANY_PROTOCOL, call_text, items, result_text, text};
use crate::resident::{Counted, Dialect, Exchange, PROMPT, Reach, Setup, ToolServer};

const AUTHENTICATION_REQUIRED: i64 = -32000;

#[derive(Default)]
pub struct Acp {
    /// The protocol has no system prompt, so a new conversation's first prompt carries it.
    needs_instructions: bool,
    /// Updates before the prompt are the history of a loaded conversation.
    is_prompted: bool,
    /// Chunks of one kind, gathered into one line of the trace.
    chunks: Option<(TraceKind, String)>,
}

impl Dialect for Acp {
    const NAME: &str = "acp";
    const PROTOCOLS: &[Protocol] = ANY_PROTOCOL;

    fn launch(setup: &Setup) -> Launch {
        let env = setup.protocol().map(|protocol| setup.client_variables(&[protocol]));
        Launch { env: env.unwrap_or_default(), ..Launch::default() }
    }

    fn greet(&mut self, exchange: &mut Exchange) {
        let client = json!({"name": "sar", "version": env!("CARGO_PKG_VERSION")});
        exchange.request(
            "initialize",
            "initialize",
            json!({"protocolVersion": 1, "clientCapabilities": {}, "clientInfo": client}),
        );
    }

    fn prompt(&mut self, exchange: &mut Exchange) {
        self.is_prompted = true;
        let instructions =
            self.needs_instructions.then(|| exchange.setup.seat.system_prompt() + "\n\n");
        let blocks = instructions
            .into_iter()
            .chain([exchange.prompt.into()])
            .map(|text| json!({"type": "text", "text": text}));
        exchange.request(
            PROMPT,
            "session/prompt",
            json!({"sessionId": exchange.native_id, "prompt": blocks.collect::<Vec<_>>()}),
        );
    }

    fn hear(&mut self, message: &Value, exchange: &mut Exchange) -> Option<Ending> {
        let params = &message["params"];
        match (message["method"].as_str(), message.get("id")) {
            (None, id) => return self.on_response(exchange.purpose(id?)?, message, exchange),
            (Some("session/update"), _) if self.is_prompted => {
                self.on_update(&params["update"], exchange)
            }
            // The keeper's confinement is the limit, and nobody is there to ask.
            (Some("session/request_permission"), Some(id)) => {
                let outcome = match items(&params["options"])
                    .find(|option| text(&option["kind"]).starts_with("allow"))
                {
                    Some(option) => json!({"outcome": "selected", "optionId": option["optionId"]}),
                    None => json!({"outcome": "cancelled"}),
                };
                exchange.respond(id, Some(json!({"outcome": outcome})));
            }
            (Some(_), Some(id)) => exchange.respond(id, None),
            (Some(_), None) => {}
        }
        None
    }

    fn interrupt(&mut self, exchange: &mut Exchange) -> bool {
        exchange.send("cancel", json!({"jsonrpc": "2.0", "method": "session/cancel", "params": {"sessionId": exchange.native_id}}));
        true
    }
}

impl Acp {
    fn on_response(
        &mut self,
        purpose: &str,
        message: &Value,
        exchange: &mut Exchange,
    ) -> Option<Ending> {
        self.flush(exchange);
        let result = &message["result"];
        match (purpose, message["error"]["message"].as_str()) {
            (_, Some(error)) if message["error"]["code"] == AUTHENTICATION_REQUIRED => {
                return Some(Ending::failed(FailureKind::Fatal, error));
            }
            (PROMPT, Some(error)) => return Some(exchange.model_failure(None, error)),
            ("resume", Some(error)) => {
                exchange.abandon_conversation(error);
                open_session(exchange, "new", "session/new");
            }
            (_, Some(error)) => {
                return Some(Ending::failed(
                    FailureKind::Failed,
                    format!("the agent refused `{purpose}`: {error}"),
                ));
            }
            (PROMPT, None) => {
                exchange.count(
                    Counted {
                        input: &["inputTokens"],
                        output: "outputTokens",
                        ..Counted::default()
                    }
                    .of(&result["usage"]),
                );
                return Some(match text(&result["stopReason"]) {
                    "end_turn" => exchange.completed(),
                    "cancelled" => Ending::stopped(),
                    other => exchange.unfinished(other),
                });
            }
            ("initialize", None) => {
                let can = &result["agentCapabilities"];
                match exchange.native_id {
                    Some(_) if can["sessionCapabilities"]["resume"].is_object() => {
                        open_session(exchange, "resume", "session/resume")
                    }
                    Some(_) if can["loadSession"] == true => {
                        open_session(exchange, "resume", "session/load")
                    }
                    Some(_) => {
                        exchange.abandon_conversation("this agent cannot resume a conversation");
                        open_session(exchange, "new", "session/new");
                    }
                    None => open_session(exchange, "new", "session/new"),
                }
            }
            ("new", None) => {
                (exchange.native_id, self.needs_instructions) =
                    (result["sessionId"].as_str().map(Into::into), true);
                self.prompt(exchange);
            }
            (_, None) => self.prompt(exchange),
        }
        None
    }

    fn on_update(&mut self, update: &Value, exchange: &mut Exchange) {
        let kind = match text(&update["sessionUpdate"]) {
            "agent_message_chunk" => TraceKind::Text,
            "agent_thought_chunk" => TraceKind::Reasoning,
            "tool_call" | "tool_call_update" => return self.on_tool(update, exchange),
            _ => return,
        };
        if self.chunks.as_ref().is_some_and(|(gathered, _)| *gathered != kind) {
            self.flush(exchange);
        }
        if kind == TraceKind::Text {
            exchange.stream(text(&update["content"]["text"]));
        }
        self.chunks.get_or_insert((kind, String::new())).1 += text(&update["content"]["text"]);
    }

    fn on_tool(&mut self, update: &Value, exchange: &mut Exchange) {
        self.flush(exchange);
        if update["sessionUpdate"] == "tool_call" {
            exchange
                .trace
                .record(TraceKind::ToolStarted, &call_text(&update["title"], &update["rawInput"]));
        }
        if ["completed", "failed"].contains(&text(&update["status"])) {
            exchange.trace.record(TraceKind::ToolEnded, &result_text(update));
        }
    }

    fn flush(&mut self, exchange: &mut Exchange) {
        match self.chunks.take() {
            Some((TraceKind::Text, words)) => exchange.say(&words),
            Some((kind, words)) => exchange.trace.record(kind, &words),
            None => {}
        }
    }
}

fn open_session(exchange: &mut Exchange, purpose: &str, method: &str) {
    let setup = exchange.setup;
    let named = |fields: Value| -> Vec<_> {
        fields
            .as_object()
            .into_iter()
            .flatten()
            .map(|(name, value)| json!({"name": name, "value": value}))
            .collect()
    };
    let servers = setup.tool_servers().into_iter().map(|ToolServer { name, reach }| match reach {
        // The protocol wants an absolute path.
        Reach::Sarctl(args) => {
            let args = ["sarctl".into()].into_iter().chain(args).collect::<Vec<_>>();
            json!({"name": name, "command": "/usr/bin/env", "args": args, "env": named(setup.sarctl_env())})
        }
        Reach::Url(url) => {
            let url = url.replace(RELAY_ADDRESS, &exchange.relay_address);
            json!({"type": "http", "name": name, "url": url, "headers": named(json!({"Authorization": setup.bearer()}))})
        }
    });
    let mut params =
        json!({"cwd": setup.seat.workspace(), "mcpServers": servers.collect::<Vec<_>>()});
    if let Some(session) = &exchange.native_id {
        params["sessionId"] = json!(session);
    }
    exchange.request(purpose, method, params);
}
