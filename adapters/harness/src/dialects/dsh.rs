//! DeepSeek Harness, through its sdk profile.

use sar_actors::session::{Ending, FailureKind, process::Launch};
use sar_protocols::{
    api::{Protocol, TraceKind},
    env,
};
use serde_json::{Value, json};

use super::{ANY_PROTOCOL, call_text, items, pairs, result_text, text, words};
use crate::prompt::is_prompt_of;
use crate::resident::{Counted, Dialect, Exchange, PROMPT, Reach, Setup, TOOL_SECONDS, ToolServer};

const USUAL_OUTPUT_TOKENS: u64 = 16_384;

/// The profile reports only whole replies. This plugin passes on their pieces as they come.
const STREAM_PLUGIN: &str = "export const apply = (context) => context.on('agent/assistant-stream', \
    ({ frame }) => { process.stdout.write(JSON.stringify({ method: 'piece', params: frame }) + '\\n') })";

const COUNTED: Counted = Counted {
    input: &["inputTokens", "cacheReadTokens", "cacheWriteTokens"],
    output: "outputTokens",
    cached: "cacheReadTokens",
    cache_write: "cacheWriteTokens",
};

#[derive(Default)]
pub struct Dsh {
    /// It starts turns of its own when a background command ends, and those are not ours.
    has_our_prompt: bool,
}

impl Dialect for Dsh {
    const NAME: &str = "dsh";
    const PROTOCOLS: &[Protocol] = ANY_PROTOCOL;
    const STARTS_OWN_TURNS: bool = true;

    fn launch(setup: &Setup) -> Launch {
        let mut model = json!({"id": setup.model(), "contextWindow": setup.context_tokens(), "maxTokens": setup.max_output_tokens(USUAL_OUTPUT_TOKENS)});
        if let Some(effort) = setup.effort() {
            model["reasoningEfforts"] = json!({"off": null, &effort: effort});
        }
        let provider = json!({"api": setup.pi_api(), "baseURL": setup.model_url(), "apiKeyEnv": env::TOKEN, "models": [model]});
        let servers = setup.tool_servers().into_iter().map(|ToolServer { name, reach }| {
            let mut config = match reach {
                Reach::Sarctl(args) => json!({"transport": "stdio", "command": "sarctl", "args": args, "env": setup.sarctl_env()}),
                Reach::Url(url) => json!({"transport": "streamable-http", "url": url, "headers": {"Authorization": setup.bearer()}}),
            };
            (config["serverName"], config["toolCallTimeoutMs"]) = (json!(name), json!(TOOL_SECONDS * 1000));
            json!({"id": format!("mcp-{name}"), "name": "@deepseek-ai/dsh-mcp-client", "config": config})
        });
        // The prompt is a template, in which the user's own braces must stay text.
        let persona = setup.seat.system_prompt().replace("{{", "{\u{200b}{");
        let plugin_file = setup.in_home(".dsh/sar-stream.mjs");
        let plugins = servers.chain([json!({"id": "sar-stream", "name": plugin_file})]);
        let patch = json!([
            {"id": "llm-pi-ai", "config": {"providers": {"sar": provider}}},
            {"id": "system-prompt", "config": {"personaPrefix": persona}},
            // Its search goes to DeepSeek's own service, past the gateway.
            {"id": "tool-web", "disabled": true},
            {"insert": plugins.collect::<Vec<_>>()},
        ]);
        let patch_file = setup.in_home(".dsh/sar-patch.yml");
        Launch {
            argv: words("--profile sdk --patch").chain([patch_file.clone()]).collect(),
            env: pairs([
                ("DSH_HOME", &setup.in_home(".dsh")),
                ("DSH_TELEMETRY_DISABLED", "1"),
                // The keeper confines it, and its own sandbox cannot start inside that.
                ("DSH_PERMISSION_MODE", "danger-full-access"),
            ]),
            files: pairs([(&patch_file, &patch.to_string()), (&plugin_file, STREAM_PLUGIN)]),
            ..Launch::default()
        }
    }

    fn greet(&mut self, exchange: &mut Exchange) {
        let setup = exchange.setup;
        let mut params =
            json!({"cwd": setup.seat.workspace(), "provider": "sar", "model": setup.model()});
        if let Some(effort) = setup.effort() {
            params["reasoningEffort"] = json!(effort);
        }
        exchange.request("initialize", "initialize", params);
    }

    fn prompt(&mut self, exchange: &mut Exchange) {
        let session = exchange.native_id.get_or_insert(exchange.setup.new_conversation()).clone();
        let params = json!({"sessionId": session, "contentBlocks": [{"type": "text", "text": exchange.prompt}]});
        exchange.request(PROMPT, "session/prompt", params);
    }

    fn hear(&mut self, message: &Value, exchange: &mut Exchange) -> Option<Ending> {
        match (message["method"].as_str(), message.get("id")) {
            (Some("session.event"), _)
                if message["params"]["sessionId"].as_str() == exchange.native_id.as_deref() =>
            {
                return self.on_event(&message["params"]["event"], exchange);
            }
            (Some("piece"), _) if message["params"]["chunk"]["type"] == "text-delta" => {
                exchange.stream(text(&message["params"]["chunk"]["text"]))
            }
            (Some(_), Some(id)) => exchange.respond(id, None),
            (Some(_), None) => {}
            (None, id) => match (exchange.purpose(id?)?, message["error"]["message"].as_str()) {
                ("resume", Some(error)) => {
                    exchange.abandon_conversation(error);
                    self.prompt(exchange);
                }
                (purpose, Some(error)) => {
                    return Some(Ending::failed(
                        FailureKind::Failed,
                        format!("DSH refused to {purpose}: {error}"),
                    ));
                }
                ("initialize", None) if exchange.native_id.is_some() => {
                    exchange.request(
                        "resume",
                        "session/resume",
                        json!({"sessionId": exchange.native_id}),
                    );
                }
                (PROMPT, None) => {}
                (_, None) => self.prompt(exchange),
            },
        }
        None
    }

    /// This profile has no cancel. It resumes cleanly after being ended.
    fn interrupt(&mut self, _: &mut Exchange) -> bool {
        false
    }
}

impl Dsh {
    fn on_event(&mut self, event: &Value, exchange: &mut Exchange) -> Option<Ending> {
        let data = &event["data"];
        match text(&event["type"]) {
            "user/message" => {
                self.has_our_prompt |= items(&data["content"])
                    .any(|block| is_prompt_of(text(&block["text"]), exchange.setup.turn.inbox.turn))
            }
            "assistant/message" => {
                exchange.say_blocks(&data["message"]["content"]);
                exchange.count(COUNTED.of(&data["usage"]));
            }
            "tool/call" => {
                let arguments = serde_json::from_str(text(&data["arguments"]))
                    .unwrap_or_else(|_| data["arguments"].clone());
                exchange
                    .trace
                    .record(TraceKind::ToolStarted, &call_text(&data["name"], &arguments));
            }
            "tool/result" => {
                exchange.trace.record(TraceKind::ToolEnded, &result_text(&data["message"]))
            }
            "llm/retry" => {
                exchange.trace.record(TraceKind::Notice, text(&data["failure"]["message"]))
            }
            "turn/end" if self.has_our_prompt => {
                let error = &data["reason"]["error"];
                return Some(match text(&data["reason"]["kind"]) {
                    "aborted" => Ending::stopped(),
                    "error" => {
                        exchange.model_failure(error["status"].as_u64(), text(&error["message"]))
                    }
                    "completed" => exchange.completed(),
                    other => exchange.unfinished(other),
                });
            }
            _ => {}
        }
        None
    }
}
