//! The Codex CLI, through its `app-server` protocol.

use sar_actors::session::{Ending, FailureKind, process::Launch};
use sar_protocols::{
    api::{Protocol, TraceKind},
    env,
    text::join,
};
use serde_json::{Value, json};

use super::{call_text, items, result_text, text, unix_time};
use crate::resident::{Counted, Dialect, Exchange, PROMPT, Reach, Setup, TOOL_SECONDS, ToolServer};

const QUOTA_NOTICE_PERCENT: f64 = 80.0;

const COUNTED: Counted = Counted {
    input: &["inputTokens"],
    output: "outputTokens",
    cached: "cachedInputTokens",
    cache_write: "cacheWriteInputTokens",
};

#[derive(Default)]
pub struct Codex {
    native_turn: Option<String>,
    /// Codex repeats its usage notice, and only one with a new total counts.
    counted_total: Value,
}

impl Dialect for Codex {
    const NAME: &str = "codex";
    const PROTOCOLS: &[Protocol] = &[Protocol::Responses];
    const HAS_WEB_SEARCH: bool = true;

    fn launch(setup: &Setup) -> Launch {
        // JSON's strings, numbers and lists are also TOML's.
        let mut settings = json!({
            "model": setup.model(),
            "model_provider": setup.protocol().map(|_| "sar"),
            "model_context_window": setup.protocol().map(|_| setup.context_tokens()),
            "cli_auth_credentials_store": "file",
            "model_reasoning_effort": setup.effort(),
            "model_reasoning_summary": "auto",
            "web_search": if setup.seat.settings().web_search { "live" } else { "disabled" },
            "check_for_update_on_startup": false,
            "analytics.enabled": false,
            "feedback.enabled": false,
            // A login shell's profile would reset the PATH that the run was started with.
            "allow_login_shell": false,
            "shell_environment_policy.exclude": [env::TOKEN],
            "tools.experimental_request_user_input.enabled": false,
            "features.plugins": false,
            "features.apps": false,
            "features.multi_agent": false,
            "features.goals": false,
            "features.model_catalog_lookup": false,
            "model_providers.sar.name": "sar",
            "model_providers.sar.base_url": setup.model_url(),
            "model_providers.sar.env_key": env::TOKEN,
            "model_providers.sar.wire_api": "responses",
        });
        for ToolServer { name, reach } in setup.tool_servers() {
            let own = match reach {
                Reach::Sarctl(args) => {
                    json!({"command": "sarctl", "args": args, "env_vars": [env::TOKEN, env::DATA_DIR]})
                }
                Reach::Url(url) => json!({"url": url, "bearer_token_env_var": env::TOKEN}),
            };
            let shared = json!({
                "required": true,
                "startup_timeout_sec": TOOL_SECONDS,
                "tool_timeout_sec": TOOL_SECONDS,
                "default_tools_approval_mode": "approve",
                "omit_tools_from": ["deferred", "code_mode"],
            });
            for (key, value) in [own, shared].iter().filter_map(Value::as_object).flatten() {
                settings[format!("mcp_servers.{name}.{key}")] = value.clone();
            }
        }
        let settings =
            settings.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
        let overrides = settings.flat_map(|(key, value)| ["-c".into(), format!("{key}={value}")]);
        Launch {
            argv: ["app-server".into()].into_iter().chain(overrides).collect(),
            ..Launch::default()
        }
    }

    fn greet(&mut self, exchange: &mut Exchange) {
        exchange.request(
            "initialize",
            "initialize",
            json!({"clientInfo": {"name": "sar", "version": env!("CARGO_PKG_VERSION")}}),
        );
    }

    fn prompt(&mut self, exchange: &mut Exchange) {
        let params = json!({"threadId": exchange.native_id, "input": [{"type": "text", "text": exchange.prompt}]});
        exchange.request(PROMPT, "turn/start", params);
    }

    fn hear(&mut self, message: &Value, exchange: &mut Exchange) -> Option<Ending> {
        match (message["method"].as_str(), message.get("id")) {
            (None, id) => return self.on_response(exchange.purpose(id?)?, message, exchange),
            (Some(method), None) => {
                return self.on_notification(method, &message["params"], exchange);
            }
            (Some(_), Some(id)) => exchange.respond(id, None),
        }
        None
    }

    fn interrupt(&mut self, exchange: &mut Exchange) -> bool {
        let Some(turn) = &self.native_turn else { return false };
        exchange.request(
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
        purpose: &str,
        message: &Value,
        exchange: &mut Exchange,
    ) -> Option<Ending> {
        let result = &message["result"];
        match (purpose, message["error"]["message"].as_str()) {
            ("interrupt", _) => {}
            // A tool server that is down is no reason to give up the conversation.
            ("resume", Some(error)) if !error.contains("MCP server") => {
                exchange.abandon_conversation(error);
                open_thread(exchange);
            }
            (_, Some(error)) => {
                return Some(Ending::failed(
                    FailureKind::Failed,
                    format!("Codex refused to {purpose}: {error}"),
                ));
            }
            ("initialize", None) => {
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
        if method == "account/rateLimits/updated" {
            let windows = ["primary", "secondary"].map(|window| &params["rateLimits"][window]);
            let used = windows.map(|window| window["usedPercent"].as_f64().unwrap_or(0.0));
            let spent = windows.iter().zip(used).filter(|(_, used)| *used >= 100.0);
            exchange.quota_returns =
                spent.filter_map(|(window, _)| unix_time(&window["resetsAt"])).max();
            let used =
                used.into_iter().reduce(f64::max).filter(|used| *used >= QUOTA_NOTICE_PERCENT)?;
            exchange.trace.record(
                TraceKind::Notice,
                &format!("{used:.0}% of the subscription's quota is used"),
            );
        }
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
            ("item/agentMessage/delta", _) => exchange.stream(text(&params["delta"])),
            ("item/completed", "agentMessage") => exchange.say(text(&item["text"])),
            ("item/completed", "reasoning") => items(&item["summary"])
                .for_each(|part| exchange.trace.record(TraceKind::Reasoning, text(part))),
            ("item/started", _) => exchange.trace.record(TraceKind::ToolStarted, &tool_call(item)?),
            ("item/completed", _) if tool_call(item).is_some() => {
                let results =
                    [&item["aggregatedOutput"], &item["result"], &item["error"]["message"]];
                exchange.trace.record(TraceKind::ToolEnded, &results.map(result_text).concat());
            }
            ("error", _) => {
                exchange.trace.record(TraceKind::Notice, text(&params["error"]["message"]))
            }
            ("thread/tokenUsage/updated", _)
                if params["tokenUsage"]["total"] != self.counted_total =>
            {
                self.counted_total = params["tokenUsage"]["total"].clone();
                exchange.count(COUNTED.of(&params["tokenUsage"]["last"]));
            }
            ("turn/completed", _) => {
                return Some(match text(&params["turn"]["status"]) {
                    "completed" => exchange.completed(),
                    "interrupted" => Ending::stopped(),
                    _ => failure(&params["turn"]["error"], exchange),
                });
            }
            _ => {}
        }
        None
    }
}

fn open_thread(exchange: &mut Exchange) {
    // It works where it was started. Naming a `cwd` would mark that folder as trusted, and Codex
    // would then load .codex/config.toml from it, which any Agent of the run can write.
    let mut params = json!({
        // The keeper confines it, and Codex's own sandbox cannot start inside that.
        "sandbox": "danger-full-access",
        "approvalPolicy": "never",
        "developerInstructions": exchange.setup.seat.system_prompt(),
    });
    match &exchange.native_id {
        Some(thread) => {
            (params["threadId"], params["excludeTurns"]) = (json!(thread), json!(true));
            exchange.request("resume", "thread/resume", params);
        }
        None => exchange.request("start", "thread/start", params),
    }
}

fn tool_call(item: &Value) -> Option<String> {
    Some(match text(&item["type"]) {
        "commandExecution" => text(&item["command"]).into(),
        "mcpToolCall" | "dynamicToolCall" => call_text(&item["tool"], &item["arguments"]),
        "fileChange" => {
            format!("edit {}", join(items(&item["changes"]).map(|change| text(&change["path"]))))
        }
        "webSearch" => format!("search {}", text(&item["query"])),
        "sleep" => format!("sleep {} ms", item["durationMs"]),
        _ => return None,
    })
}

/// Codex names most causes instead of giving their status.
fn failure(error: &Value, exchange: &mut Exchange) -> Ending {
    let (info, message) = (&error["codexErrorInfo"], text(&error["message"]));
    let status = match (info.as_object().and_then(|info| info.values().next()), text(info)) {
        (Some(details), _) => details["httpStatusCode"].as_u64(),
        (_, "rateLimitExceeded") => Some(429),
        (_, "serverOverloaded" | "internalServerError" | "flexUnavailable") => Some(503),
        (_, "unauthorized" | "modelNotFound") => Some(401),
        (_, cause) if cause.ends_with("LimitExceeded") => Some(402),
        _ if message.starts_with("stream disconnected")
            || message.starts_with("unexpected status") =>
        {
            None
        }
        _ => Some(400),
    };
    exchange.model_failure(status, message)
}
