//! Claude Code, through its stream-json protocol.

use sar_actors::session::{Ending, FailureKind, process::Launch};
use sar_protocols::api::{Protocol, TraceKind, Usage};
use serde_json::{Value, json};

use super::{call_text, items, pairs, result_text, text, unix_time, words};
use crate::resident::{Counted, Dialect, Exchange, Setup, TOOL_SECONDS};

/// Without its subagents, schedules and questions to the user.
const TOOLS: &str = "Bash,Read,Edit,Write,Glob,Grep,NotebookEdit";

const USUAL_OUTPUT_TOKENS: u64 = 32_000;
const COUNTED: Counted = Counted {
    input: &["input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"],
    output: "output_tokens",
    cached: "cache_read_input_tokens",
    cache_write: "cache_creation_input_tokens",
};

#[derive(Default)]
pub struct ClaudeCode {
    /// It starts turns of its own when a background command ends, and those are not ours.
    has_our_prompt: bool,
    /// What the start of the model's current reply has counted.
    opening: Usage,
}

impl Dialect for ClaudeCode {
    const NAME: &str = "claude-code";
    const PROTOCOLS: &[Protocol] = &[Protocol::AnthropicMessages];
    const HAS_WEB_SEARCH: bool = true;
    const STARTS_OWN_TURNS: bool = true;

    fn launch(setup: &Setup) -> Launch {
        let (prompt_file, mcp_file) =
            (setup.in_home("system-prompt.md"), setup.in_home("mcp.json"));
        let tools = if setup.seat.settings().web_search {
            format!("{TOOLS},WebSearch,WebFetch")
        } else {
            TOOLS.into()
        };
        let servers: String =
            setup.tool_servers().iter().map(|server| format!(",mcp__{}", server.name)).collect();
        let session_option =
            if setup.turn.checkpoint.native_id.is_some() { "resume" } else { "session-id" };
        // Settings in the workspace can hold hooks, and any Agent of the run can write them.
        let fixed = "--print --input-format stream-json --output-format stream-json --verbose --include-partial-messages \
            --replay-user-messages --thinking-display summarized --strict-mcp-config --setting-sources user \
            --permission-mode acceptEdits";
        let options = [
            format!("--{session_option}={}", setup.conversation()),
            format!("--append-system-prompt-file={prompt_file}"),
            format!("--mcp-config={mcp_file}"),
            format!("--tools={tools}"),
            format!("--allowedTools={tools}{servers}"),
        ];
        let tool_ms = (TOOL_SECONDS * 1000).to_string();
        let mut launch = Launch {
            argv: words(fixed)
                .chain(options)
                .chain(setup.model().map(|model| format!("--model={model}")))
                .chain(setup.effort().map(|effort| format!("--effort={effort}")))
                .collect(),
            env: pairs([
                ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
                ("DISABLE_TELEMETRY", "1"),
                ("DISABLE_AUTOUPDATER", "1"),
                ("CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS", "1"),
                ("CLAUDE_CODE_ATTRIBUTION_HEADER", "0"),
                ("CLAUDE_CODE_TMPDIR", &setup.seat.temporary_dir().to_string_lossy()),
                // Its default of ten would hold a rejected key for three minutes. SAR retries too.
                ("CLAUDE_CODE_MAX_RETRIES", "4"),
                ("ENABLE_TOOL_SEARCH", "false"),
                ("MCP_TIMEOUT", &tool_ms),
                ("MCP_TOOL_TIMEOUT", &tool_ms),
                ("CLAUDE_CODE_MCP_TOOL_IDLE_TIMEOUT", &tool_ms),
            ]),
            files: pairs([
                (&prompt_file, &setup.seat.system_prompt()),
                (&mcp_file, &setup.mcp_json(&json!({}))),
            ]),
            ..Launch::default()
        };
        if setup.protocol().is_some() {
            launch.env.extend(pairs([
                ("ANTHROPIC_BASE_URL", &setup.model_url()),
                ("ANTHROPIC_API_KEY", &setup.turn.token),
                // It takes a model that it does not know to have a million.
                ("CLAUDE_CODE_MAX_CONTEXT_TOKENS", &setup.context_tokens().to_string()),
                (
                    "CLAUDE_CODE_MAX_OUTPUT_TOKENS",
                    &setup.max_output_tokens(USUAL_OUTPUT_TOKENS).to_string(),
                ),
            ]));
        }
        launch
    }

    fn greet(&mut self, exchange: &mut Exchange) {
        control(exchange, "initialize");
    }

    fn prompt(&mut self, exchange: &mut Exchange) {
        let message = json!({"role": "user", "content": exchange.prompt});
        exchange.send_prompt(
            json!({"type": "user", "uuid": exchange.setup.new_conversation(), "message": message}),
        );
    }

    fn hear(&mut self, event: &Value, exchange: &mut Exchange) -> Option<Ending> {
        let blocks = |kind: &'static str| {
            items(&event["message"]["content"]).filter(move |block| block["type"] == kind)
        };
        match text(&event["type"]) {
            "control_response"
                if exchange.purpose(&event["response"]["request_id"]) == Some("initialize") =>
            {
                self.prompt(exchange)
            }
            "control_request" => {
                let response = json!({"subtype": "error", "request_id": event["request_id"], "error": "nobody is here to answer this"});
                exchange.send(
                    &format!("response.{}", event["request_id"]),
                    json!({"type": "control_response", "response": response}),
                );
            }
            "result" if text(&event["errors"][0]).starts_with("No conversation found") => {
                exchange.abandon_conversation(text(&event["errors"][0]));
                return Some(Ending::failed(
                    FailureKind::CutOff,
                    "its conversation could not be resumed",
                ));
            }
            _ if [&event["uuid"], &event["command_uuid"]]
                .contains(&&json!(exchange.setup.new_conversation()))
                && event["state"] != "queued" =>
            {
                (self.has_our_prompt, exchange.native_id) =
                    (true, Some(exchange.setup.conversation()));
            }
            _ if !self.has_our_prompt => {}
            "stream_event" => self.on_stream(&event["event"], exchange),
            "assistant" => {
                exchange.say_blocks(&event["message"]["content"]);
                blocks("tool_use").for_each(|call| {
                    exchange
                        .trace
                        .record(TraceKind::ToolStarted, &call_text(&call["name"], &call["input"]))
                });
            }
            "user" => blocks("tool_result").for_each(|result| {
                exchange.trace.record(TraceKind::ToolEnded, &result_text(result))
            }),
            "system" if event["subtype"] == "api_retry" => {
                exchange
                    .trace
                    .record(TraceKind::Notice, &format!("Retrying after {}", event["error"]));
            }
            "rate_limit_event" if event["rate_limit_info"]["status"] != "allowed" => {
                let quota = &event["rate_limit_info"];
                exchange.quota_returns =
                    unix_time(&quota["resetsAt"]).filter(|_| quota["status"] == "rejected");
                exchange
                    .trace
                    .record(TraceKind::Notice, &format!("The subscription's quota: {quota}"));
            }
            "result" => return Some(ending(event, exchange)),
            _ => {}
        }
        None
    }

    fn interrupt(&mut self, exchange: &mut Exchange) -> bool {
        control(exchange, "interrupt");
        true
    }
}

impl ClaudeCode {
    fn on_stream(&mut self, event: &Value, exchange: &mut Exchange) {
        match text(&event["type"]) {
            "message_start" => self.opening = COUNTED.of(&event["message"]["usage"]),
            "message_delta" => {
                let mut usage = std::mem::take(&mut self.opening);
                usage += COUNTED.of(&event["usage"]).beyond(usage);
                exchange.count(usage);
            }
            _ => exchange.stream(text(&event["delta"]["text"])),
        }
    }
}

fn control(exchange: &mut Exchange, subtype: &str) {
    exchange.send(subtype, json!({"type": "control_request", "request_id": exchange.key(subtype), "request": {"subtype": subtype}}));
}

/// A model's failure has the subtype `success` too, so only `is_error` tells.
fn ending(result: &Value, exchange: &mut Exchange) -> Ending {
    // Replies that were not streamed are counted only here.
    exchange.count(COUNTED.of(&result["usage"]).beyond(exchange.usage));
    let message = [&result["result"], &result["errors"]].map(result_text).concat();
    match text(&result["terminal_reason"]) {
        reason if reason.starts_with("aborted") => Ending::stopped(),
        _ if result["is_error"] != true => exchange.completed(),
        "api_error" => exchange.model_failure(result["api_error_status"].as_u64(), &message),
        _ => exchange.model_failure(Some(400), &message),
    }
}
