//! pi, through its RPC mode.

use sar_actors::session::{Ending, FailureKind, process::Launch};
use sar_protocols::{
    api::{Protocol, TraceKind},
    env,
};
use serde_json::{Value, json};

use super::{ANY_PROTOCOL, call_text, pairs, result_text, text, words};
use crate::resident::{Counted, Dialect, Exchange, PROMPT, Setup, TOOL_SECONDS};

const USUAL_OUTPUT_TOKENS: u64 = 16_384;
const COUNTED: Counted = Counted {
    input: &["input", "cacheRead", "cacheWrite"],
    output: "output",
    cached: "cacheRead",
    cache_write: "cacheWrite",
};

#[derive(Default)]
pub struct Pi {
    /// The end of a turn does not say how it went; its last reply does.
    last_reply: Value,
}

impl Dialect for Pi {
    const NAME: &str = "pi";
    const PROTOCOLS: &[Protocol] = ANY_PROTOCOL;

    fn launch(setup: &Setup) -> Launch {
        let file = |name: &str| setup.in_home(&format!(".pi/agent/{name}"));
        let model = json!({
            "id": setup.model(), "reasoning": setup.effort().is_some(), "input": ["text", "image"],
            "contextWindow": setup.context_tokens(), "maxTokens": setup.max_output_tokens(USUAL_OUTPUT_TOKENS),
        });
        let provider = json!({"baseUrl": setup.model_url(), "api": setup.pi_api(), "apiKey": format!("${}", env::TOKEN), "models": [model]});
        let providers =
            if setup.protocol().is_some() { json!({"sar": provider}) } else { json!({}) };
        let options = [
            (
                "--model",
                setup
                    .model()
                    .map(|model| setup.protocol().map_or(model.into(), |_| format!("sar/{model}"))),
            ),
            ("--session-id", Some(setup.conversation())),
            ("--append-system-prompt", Some(file("system-prompt.md"))),
            ("--thinking", setup.effort()),
        ];
        let options = options
            .into_iter()
            .filter_map(|(option, value)| Some([option.into(), value?]))
            .flatten();
        Launch {
            // Unapproved, the workspace's extensions are not loaded. Any Agent of the run can write them.
            argv: words("--mode rpc --no-approve").chain(options).collect(),
            env: pairs([("PI_OFFLINE", "1"), ("PI_TELEMETRY", "0")]),
            files: pairs([
                (&file("models.json"), &json!({"providers": providers}).to_string()),
                (
                    &file("mcp.json"),
                    &setup.mcp_json(&json!({"exposure": "direct", "timeout": TOOL_SECONDS})),
                ),
                // Warming would make model requests between turns.
                (&file("settings.json"), r#"{"cacheWarming": "off"}"#),
                (&file("system-prompt.md"), &setup.seat.system_prompt()),
            ]),
            ..Launch::default()
        }
    }

    fn greet(&mut self, exchange: &mut Exchange) {
        exchange.send("state", json!({"id": exchange.key("state"), "type": "get_state"}));
    }

    fn prompt(&mut self, exchange: &mut Exchange) {
        exchange.send_prompt(
            json!({"id": exchange.key(PROMPT), "type": "prompt", "message": exchange.prompt}),
        );
    }

    fn hear(&mut self, event: &Value, exchange: &mut Exchange) -> Option<Ending> {
        match (text(&event["type"]), exchange.purpose(&event["id"])) {
            ("response", Some("state")) => {
                // Given an id that it does not know, it starts an empty conversation under it.
                if exchange.native_id.is_some() && event["data"]["messageCount"] == 0 {
                    exchange.abandon_conversation("pi has no record of the conversation");
                }
                exchange.native_id = Some(exchange.setup.conversation());
                self.prompt(exchange);
            }
            ("response", Some(PROMPT)) if event["success"] != true => {
                return Some(Ending::failed(
                    FailureKind::Failed,
                    format!("pi refused the prompt: {}", text(&event["error"])),
                ));
            }
            ("extension_ui_request", _) if event["method"] == "notify" => {
                exchange.trace.record(TraceKind::Notice, text(&event["message"]))
            }
            ("extension_ui_request", _)
                if ["select", "confirm", "input", "editor"].contains(&text(&event["method"])) =>
            {
                let cancelled =
                    json!({"type": "extension_ui_response", "id": event["id"], "cancelled": true});
                exchange.send(&format!("response.{}", event["id"]), cancelled);
            }
            ("message_update", _) if event["assistantMessageEvent"]["type"] == "text_delta" => {
                exchange.stream(text(&event["assistantMessageEvent"]["delta"]))
            }
            ("message_end", _) if event["message"]["role"] == "assistant" => {
                self.last_reply = event["message"].clone();
                exchange.say_blocks(&self.last_reply["content"]);
                exchange.count(COUNTED.of(&self.last_reply["usage"]));
            }
            ("tool_execution_start", _) => exchange
                .trace
                .record(TraceKind::ToolStarted, &call_text(&event["toolName"], &event["args"])),
            ("tool_execution_end", _) => {
                exchange.trace.record(TraceKind::ToolEnded, &result_text(&event["result"]))
            }
            ("auto_retry_start", _) => {
                exchange.trace.record(TraceKind::Notice, text(&event["errorMessage"]))
            }
            ("agent_settled", _) => {
                return Some(match text(&self.last_reply["stopReason"]) {
                    reason if reason == "aborted" || event["aborted"] == true => Ending::stopped(),
                    "error" => exchange.model_failure(None, text(&self.last_reply["errorMessage"])),
                    "length" => exchange.unfinished("its reply reached the output limit"),
                    _ => exchange.completed(),
                });
            }
            _ => {}
        }
        None
    }

    fn interrupt(&mut self, exchange: &mut Exchange) -> bool {
        exchange.send("abort", json!({"type": "abort"}));
        true
    }
}
