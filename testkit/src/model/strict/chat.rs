//! Chat Completions as OpenAI takes it, with the demands of DeepSeek's thinking mode.

use serde_json::Value;

use super::{
    Verdict,
    common::*,
    require,
    shape::Shape::{self, *},
};
use crate::model::{ModelRequest, THOUGHT, answer::Answer, list, text};

const REQUEST: Shape = Object(&[
    ("model!", Text),
    ("messages!", FilledList(&MESSAGE)),
    ("tools?", FilledList(&Tagged("type", &[("function", Object(&[("function!", FUNCTION)]))]))),
    ("tool_choice?", TextOr(&OPENAI_TOOL_MODE, &NAMED_TOOL)),
    ("max_tokens? max_completion_tokens? n?", AtLeast(1)),
    ("stream? store? logprobs? parallel_tool_calls?", Bool),
    ("stream_options?", Object(&[("include_usage include_obfuscation", Bool)])),
    ("temperature?", Between(0.0, 2.0)),
    ("top_p?", Between(0.0, 1.0)),
    ("frequency_penalty? presence_penalty?", Between(-2.0, 2.0)),
    ("reasoning_effort?", OPENAI_EFFORT),
    ("verbosity?", Word("low medium high")),
    ("response_format?", RESPONSE_FORMAT),
    ("stop?", TextOr(&Text, &FilledList(&Text))),
    ("metadata?", OPENAI_METADATA),
    ("prompt_cache_key?", SHORT_TEXT),
    ("prompt_cache_retention?", Word("in_memory 24h")),
    ("service_tier?", Word("auto default flex scale priority fast")),
    ("user? safety_identifier?", Text),
    ("audio logit_bias modalities moderation prediction prompt_cache_options", Any),
    ("seed top_logprobs web_search_options", Any),
]);
const RESPONSE_FORMAT: Shape = Tagged(
    "type",
    &[
        ("text json_object", Object(&[])),
        ("json_schema", Object(&[("json_schema!", OPENAI_JSON_SCHEMA)])),
    ],
);
const FUNCTION: Shape = Ruled(
    &Object(&[
        ("name!", NAME),
        ("description", Text),
        ("parameters", OBJECT_SCHEMA),
        ("strict?", Bool),
    ]),
    |function, path| check_strict_mode(function, "parameters", path),
);
const NAMED_TOOL: Shape =
    Object(&[("type!", Word("function")), ("function!", Object(&[("name!", NAME)]))]);

const MESSAGE: Shape = Tagged(
    "role",
    &[
        ("system developer", Object(&[("content!", TEXT_CONTENT), ("name", NAME)])),
        ("user", Object(&[("content!", TextOr(&Text, &FilledList(&USER_PART))), ("name", NAME)])),
        ("assistant", ASSISTANT),
        ("tool", Object(&[("content!", TEXT_CONTENT), ("tool_call_id!", CALL_ID)])),
    ],
);
const ASSISTANT: Shape = Ruled(
    &Object(&[
        ("content?", TEXT_CONTENT),
        ("reasoning_content? refusal?", Text),
        ("tool_calls?", FilledList(&TOOL_CALL)),
        ("name", NAME),
        ("audio? function_call?", Map),
    ]),
    |message, path| {
        let is_empty = message["content"].is_null() && message["tool_calls"].is_null();
        require(!is_empty, path, "content or tool_calls must be set")
    },
);
const TOOL_CALL: Shape = Object(&[
    ("id!", CALL_ID),
    ("type!", Word("function")),
    ("function!", Object(&[("name!", NAME), ("arguments!", Text)])),
]);
const CALL_ID: Shape =
    TextThat("a string of 1 to 40 characters", |id| (1..=40).contains(&id.len()));
const TEXT_CONTENT: Shape = TextOr(&Text, &FilledList(&Tagged("type", &[("text", TEXT_PART)])));
const TEXT_PART: Shape = Object(&[("text!", Text), ("prompt_cache_breakpoint", Map)]);
const USER_PART: Shape = Tagged(
    "type",
    &[
        ("text", TEXT_PART),
        ("image_url", Object(&[("image_url!", IMAGE), ("prompt_cache_breakpoint", Map)])),
        ("file", Object(&[("file!", Object(&[("file_data file_id filename", Text)]))])),
        ("input_audio", Object(&[("input_audio!", Map)])),
    ],
);
const IMAGE: Shape = Object(&[("url!", IMAGE_URL), ("detail", Word("auto low high original"))]);

pub fn check(request: &ModelRequest, issued: &[&Answer]) -> Verdict {
    let body = &request.body;
    REQUEST.check(body)?;
    check_settings(body)?;
    check_tool_names(request, &body["tool_choice"]["function"]["name"])?;
    check_tool_messages(body)?;
    for (index, message) in list(&body["messages"]).enumerate() {
        let (role, path) = (&message["role"], format!("messages.{index}"));
        let is_late_prompt = role == "developer" || role == "system" && index > 0;
        let reason = "this model takes one system message, at the start, and no developer role";
        require(!(is_late_prompt && is_plain(body)), &path, reason)?;
        check_reasoning(message, &path, issued)?;
    }
    Ok(())
}

fn check_settings(body: &Value) -> Verdict {
    let has = |key| !body[key].is_null();
    for key in ["tool_choice", "parallel_tool_calls"] {
        require(!has(key) || has("tools"), key, "is only allowed when 'tools' are specified")?;
    }
    for (key, most) in [("tools", 128), ("stop", 4)] {
        require(
            list(&body[key]).count() <= most,
            key,
            format_args!("takes at most {most} entries"),
        )?;
    }
    let has_both_limits = has("max_tokens") && has("max_completion_tokens");
    require(!has_both_limits, "max_tokens", "cannot be set together with 'max_completion_tokens'")?;
    check_stream_options(body)
}

fn check_tool_messages(body: &Value) -> Verdict {
    let check_answered = |open: &[&Value], path: &str| {
        let ids: Vec<_> = open.iter().map(|id| text(id)).collect();
        let reason = "an assistant message with 'tool_calls' must be followed by tool messages for";
        require(open.is_empty(), path, format_args!("{reason} {}", ids.join(", ")))
    };
    let mut open: Vec<&Value> = Vec::new();
    for (index, message) in list(&body["messages"]).enumerate() {
        let path = format!("messages.{index}");
        if let Some(id) = message.get("tool_call_id") {
            let reason =
                "a tool message must be a response to a preceding message with 'tool_calls'";
            require(open.contains(&id), &path, reason)?;
            open.retain(|other| *other != id);
        } else {
            check_answered(&open, &path)?;
            open = list(&message["tool_calls"]).map(|call| &call["id"]).collect();
            check_unique(open.iter().copied(), &path, "tool call ids")?;
        }
    }
    check_answered(&open, "messages")
}

/// A call is recognised by the stem of its id, which a proxy may have added to.
fn check_reasoning(message: &Value, path: &str, issued: &[&Answer]) -> Verdict {
    let is_ours = list(&message["tool_calls"])
        .any(|call| issued.iter().any(|answer| text(&call["id"]).contains(&answer.stem)));
    let reason = "the `reasoning_content` in the thinking mode must be passed back to the API";
    require(!is_ours || message["reasoning_content"] == THOUGHT, path, reason)
}
