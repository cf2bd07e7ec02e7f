//! Messages as Anthropic takes it, except that messages of one role in a row are not joined.

use serde_json::Value;

use super::{
    Purpose, Verdict,
    common::*,
    require,
    shape::Shape::{self, *},
};
use crate::model::{ModelRequest, THOUGHT, answer::Answer, list, text};

const REQUEST: Shape = Object(&[
    ("model!", Text),
    ("messages!", FilledList(&MESSAGE)),
    ("max_tokens", AtLeast(1)),
    ("system", TextOr(&Text, &List(&ONLY_TEXT))),
    ("tools", List(&TOOL)),
    ("tool_choice", TOOL_CHOICE),
    ("thinking", THINKING),
    ("output_config", OUTPUT_CONFIG),
    ("stream", Bool),
    ("temperature top_p", Between(0.0, 1.0)),
    ("top_k", AtLeast(0)),
    ("stop_sequences", List(&WORDS)),
    ("metadata", Object(&[("user_id?", Text)])),
    ("service_tier", Word("auto standard_only")),
    ("container diagnostics inference_geo speed", Any),
    (BETA_KEYS, Any),
    CACHE,
]);
const BETA_KEYS: &str = "context_management compaction mcp_servers fallbacks";
const REPLY_KEYS: &str = "max_tokens stream temperature top_p top_k stop_sequences metadata";
const CACHE: (&str, Shape) =
    ("cache_control?", Object(&[("type!", Word("ephemeral")), ("ttl", Word("5m 1h"))]));
const THINKING: Shape = Tagged(
    "type",
    &[
        ("enabled", Object(&[("budget_tokens!", AtLeast(1024)), ("display?", Text)])),
        ("adaptive", Object(&[("display?", Text)])),
        ("disabled between_tools", Object(&[])),
    ],
);
const OUTPUT_CONFIG: Shape = Object(&[
    ("effort?", Word("low medium high xhigh max")),
    ("format?", Object(&[("type!", Word("json_schema")), ("schema!", Map)])),
    ("task_budget?", Map),
]);

const TOOL: Shape =
    Tagged("type", &[("custom?", CUSTOM_TOOL), ("web_search_20250305", WEB_SEARCH)]);
const CUSTOM_TOOL: Shape = Object(&[
    ("name!", NAME),
    ("description", Text),
    ("input_schema!", OBJECT_SCHEMA),
    ("strict defer_loading eager_input_streaming?", Bool),
    ("allowed_callers input_examples", Any),
    CACHE,
]);
const WEB_SEARCH: Shape = Object(&[
    ("name!", Word("web_search")),
    ("allowed_domains? blocked_domains?", List(&Text)),
    ("max_uses?", AtLeast(1)),
    ("user_location?", Map),
    CACHE,
]);
const TOOL_CHOICE: Shape = Tagged(
    "type",
    &[
        ("auto any", Object(&[("disable_parallel_tool_use", Bool)])),
        ("tool", Object(&[("name!", NAME), ("disable_parallel_tool_use", Bool)])),
        ("none", Object(&[])),
    ],
);

const MESSAGE: Shape = Tagged(
    "role",
    &[
        ("user", Object(&[("content!", TextOr(&WORDS, &FilledList(&USER_BLOCK)))])),
        ("assistant", Object(&[("content!", TextOr(&WORDS, &FilledList(&ASSISTANT_BLOCK)))])),
        (
            "system",
            Object(&[
                ("content", TextOr(&WORDS, &List(&ONLY_TEXT))),
                ("clear_at output_config", Any),
            ]),
        ),
    ],
);
const USER_BLOCK: Shape = Tagged(
    "type",
    &[
        ("text", TEXT_BLOCK),
        ("image", IMAGE),
        ("document", DOCUMENT),
        ("tool_result", TOOL_RESULT),
        ("search_result", Map),
    ],
);
const ASSISTANT_BLOCK: Shape = Tagged(
    "type",
    &[
        ("text", TEXT_BLOCK),
        ("thinking", Object(&[("thinking! signature!", Text)])),
        ("redacted_thinking", Object(&[("data!", Text)])),
        ("tool_use", Object(&[("id!", ID), ("name!", NAME), ("input! caller", Map), CACHE])),
        ("server_tool_use web_search_tool_result", Map),
    ],
);
const RESULT_BLOCK: Shape = Tagged(
    "type",
    &[
        ("text", TEXT_BLOCK),
        ("image", IMAGE),
        ("document", DOCUMENT),
        ("search_result tool_reference", Map),
    ],
);
const WORDS: Shape = TextThat("non-whitespace text", |text| !text.trim().is_empty());
const ID: Shape = TextThat("a match of ^[a-zA-Z0-9_-]+$", is_identifier);
const ONLY_TEXT: Shape = Tagged("type", &[("text", TEXT_BLOCK)]);
const TEXT_BLOCK: Shape = Object(&[("text!", WORDS), ("citations?", List(&Map)), CACHE]);
const IMAGE: Shape = Object(&[("source!", IMAGE_SOURCE), ("transformations", Any), CACHE]);
const IMAGE_SOURCE: Shape = Tagged(
    "type",
    &[
        ("base64", Object(&[("media_type!", Word(IMAGE_TYPES)), BASE64_DATA])),
        ("url", URL_SOURCE),
        ("file", Map),
    ],
);
const DOCUMENT: Shape =
    Object(&[("source!", DOCUMENT_SOURCE), ("title? context?", Text), ("citations?", Map), CACHE]);
const DOCUMENT_SOURCE: Shape = Tagged(
    "type",
    &[
        ("base64", Object(&[("media_type!", Word("application/pdf")), BASE64_DATA])),
        ("text", Object(&[("media_type!", Word("text/plain")), ("data!", Text)])),
        ("url", URL_SOURCE),
        ("file content", Map),
    ],
);
const BASE64_DATA: (&str, Shape) = ("data!", TextThat("base64", is_base64));
const URL_SOURCE: Shape = Object(&[("url!", TextThat("a web URL", is_web_url))]);
const TOOL_RESULT: Shape = Ruled(
    &Object(&[
        ("tool_use_id!", ID),
        ("content", TextOr(&Text, &List(&RESULT_BLOCK))),
        ("is_error", Bool),
        CACHE,
    ]),
    |result, path| {
        let is_empty = text(&result["content"]).is_empty() && result["content"][0].is_null();
        require(
            !(is_empty && result["is_error"] == true),
            path,
            "content cannot be empty if `is_error` is true",
        )
    },
);

pub fn check(request: &ModelRequest, purpose: Purpose, issued: &[&Answer]) -> Verdict {
    let body = &request.body;
    require(
        request.headers.contains_key("anthropic-version"),
        "anthropic-version",
        "header is required",
    )?;
    REQUEST.check(body)?;
    if !request.headers.contains_key("anthropic-beta") {
        check_absent(body, BETA_KEYS, "needs its anthropic-beta header")?;
    }
    check_tool_names(request, &body["tool_choice"]["name"])?;
    let has_choices = body["tool_choice"].is_null() || !body["tools"][0].is_null();
    require(has_choices, "tool_choice", "may only be specified while providing tools")?;
    check_roles(body)?;
    check_tool_results(body)?;
    check_cache_marks(body)?;
    check_thinking_blocks(body, issued)?;
    match purpose {
        Purpose::Count => check_absent(body, REPLY_KEYS, "Extra inputs are not permitted"),
        Purpose::Reply => {
            require(body.get("max_tokens").is_some(), "max_tokens", "Field required")?;
            check_prefill(body)?;
            check_thinking_settings(body)
        }
    }
}

fn check_absent(body: &Value, keys: &str, reason: &str) -> Verdict {
    keys.split(' ').try_for_each(|key| require(body.get(key).is_none(), key, reason))
}

/// The user's and the assistant's messages.
fn dialogue(body: &Value) -> Vec<&Value> {
    list(&body["messages"]).filter(|message| message["role"] != "system").collect()
}

fn blocks<'a>(message: &'a Value, kind: &'a str) -> impl Iterator<Item = &'a Value> {
    list(&message["content"]).filter(move |block| block["type"] == kind)
}

fn check_roles(body: &Value) -> Verdict {
    let has_system = list(&body["messages"]).any(|message| message["role"] == "system");
    let reason =
        "Unexpected role \"system\": this model takes only the top-level `system` parameter";
    require(!(has_system && is_plain(body)), "messages", reason)?;
    let user_starts = dialogue(body).first().is_some_and(|message| message["role"] == "user");
    require(user_starts, "messages", "the first message must use the \"user\" role")
}

/// Only the older models continue an assistant's message.
fn check_prefill(body: &Value) -> Verdict {
    let user_ends = dialogue(body).last().is_some_and(|message| message["role"] == "user");
    let reason =
        "this model does not support prefill: the conversation must end with a user message";
    require(user_ends || is_plain(body), "messages", reason)
}

fn check_tool_results(body: &Value) -> Verdict {
    let calls = |message| blocks(message, "tool_use").map(|call| &call["id"]);
    check_unique(list(&body["messages"]).flat_map(calls), "messages", "`tool_use` ids")?;
    let mut open: Vec<&Value> = Vec::new();
    // The null stands for the end, which answers no call.
    for (index, message) in list(&body["messages"]).chain([&Value::Null]).enumerate() {
        let path = format!("messages.{index}");
        for (place, block) in list(&message["content"]).enumerate() {
            let Some(id) = block.get("tool_use_id").filter(|_| block["type"] == "tool_result")
            else {
                continue;
            };
            let reason = format!(
                "unexpected `tool_use_id` {id}: the previous message has no such open call"
            );
            require(open.contains(&id), &path, reason)?;
            let leads = place == 0 || message["content"][place - 1]["type"] == "tool_result";
            require(leads, &path, "`tool_result` blocks must come first")?;
            open.retain(|other| *other != id);
        }
        let ids: Vec<_> = open.iter().map(|id| text(id)).collect();
        let reason = "`tool_use` ids were found without `tool_result` blocks immediately after";
        require(open.is_empty(), &path, format_args!("{reason}: {}", ids.join(", ")))?;
        open = calls(message).collect();
    }
    Ok(())
}

fn check_cache_marks(body: &Value) -> Verdict {
    let content = list(&body["messages"]).flat_map(|message| list(&message["content"]));
    let content = content.flat_map(|block| list(&block["content"]).chain([block]));
    let owners = list(&body["tools"]).chain(list(&body["system"])).chain(content).chain([body]);
    let marks: Vec<_> =
        owners.map(|owner| &owner["cache_control"]).filter(|mark| !mark.is_null()).collect();
    require(
        marks.len() <= 4,
        "cache_control",
        "a maximum of 4 blocks with cache_control may be provided",
    )?;
    let long_ones_lead = marks.is_sorted_by_key(|mark| mark["ttl"] != "1h");
    require(
        long_ones_lead,
        "cache_control",
        "a ttl='1h' block must not come after a ttl='5m' block",
    )
}

fn check_thinking_blocks(body: &Value, issued: &[&Answer]) -> Verdict {
    for (index, message) in list(&body["messages"]).enumerate() {
        let path = format!("messages.{index}");
        let is_signed = |block: &Value| {
            block["thinking"] == THOUGHT
                && issued.iter().any(|answer| block["signature"] == answer.seal)
        };
        require(
            blocks(message, "thinking").all(is_signed),
            &path,
            "Invalid `signature` in `thinking` block",
        )?;
        // This server never issues one.
        let has_redacted = blocks(message, "redacted_thinking").next().is_some();
        require(!has_redacted, &path, "Invalid `data` in `redacted_thinking` block")?;
        let ends_in_thought =
            list(&message["content"]).last().is_some_and(|block| block["type"] == "thinking");
        require(
            !ends_in_thought,
            &path,
            "the final block in an assistant message cannot be `thinking`",
        )?;
    }
    Ok(())
}

fn check_thinking_settings(body: &Value) -> Verdict {
    let mode = text(&body["thinking"]["type"]);
    if !["enabled", "adaptive"].contains(&mode) {
        return Ok(());
    }
    for (key, least) in [("temperature", 1.0), ("top_p", 0.95)] {
        let holds = body[key].as_f64().is_none_or(|value| value >= least);
        require(holds, key, format_args!("may not be below {least} when thinking is enabled"))?;
    }
    check_absent(body, "top_k", "must be unset when thinking is enabled")?;
    let is_forced = ["any", "tool"].contains(&text(&body["tool_choice"]["type"]));
    require(!is_forced, "tool_choice", "may not force tool use when thinking is enabled")?;
    if mode == "adaptive" {
        return Ok(());
    }
    let leaves_room = body["thinking"]["budget_tokens"].as_u64() < body["max_tokens"].as_u64();
    require(leaves_room, "max_tokens", "must be greater than `thinking.budget_tokens`")?;
    let last_reply =
        list(&body["messages"]).filter(|message| message["role"] == "assistant").last();
    let open_loop = last_reply.filter(|message| blocks(message, "tool_use").next().is_some());
    let holds = open_loop.is_none_or(|message| message["content"][0]["type"] == "thinking");
    require(
        holds,
        "messages",
        "when `thinking` is enabled, a final `assistant` message must start with a thinking block",
    )
}
