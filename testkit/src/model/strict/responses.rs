//! Responses as OpenAI takes it.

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
    ("input!", TextOr(&Text, &FilledList(&ITEM))),
    ("instructions? user? safety_identifier? service_tier? previous_response_id?", Text),
    ("tools?", List(&TOOL)),
    ("tool_choice?", TextOr(&OPENAI_TOOL_MODE, &TOOL_CHOICE)),
    ("max_output_tokens?", AtLeast(16)),
    ("stream? store? background? parallel_tool_calls?", Bool),
    ("stream_options?", STREAM_OPTIONS),
    ("temperature?", Between(0.0, 2.0)),
    ("top_p?", Between(0.0, 1.0)),
    ("reasoning?", REASONING_SETTINGS),
    ("text?", Object(&[("format", FORMAT), ("verbosity?", Word("low medium high"))])),
    ("include?", List(&INCLUDABLE)),
    ("truncation?", Word("auto disabled")),
    ("metadata?", OPENAI_METADATA),
    ("prompt_cache_key?", SHORT_TEXT),
    ("prompt_cache_retention?", Word("in_memory 24h")),
    // Not in the SDK, but Codex sends it.
    ("client_metadata", Map),
    ("access_programs background_options context_management conversation image", Any),
    ("max_tool_calls moderation prompt prompt_cache_options storage_routing top_logprobs", Any),
]);
/// The second key is not in the SDK, but Codex sends it when its provider is OpenAI itself.
const STREAM_OPTIONS: Shape =
    Object(&[("include_obfuscation", Bool), ("reasoning_summary_delivery", Text)]);
const REASONING_SETTINGS: Shape = Object(&[
    ("effort?", OPENAI_EFFORT),
    ("summary? generate_summary?", Word("auto concise detailed")),
    ("context mode experimental", Any),
]);
const FORMAT: Shape =
    Tagged("type", &[("text json_object", Object(&[])), ("json_schema", OPENAI_JSON_SCHEMA)]);
const INCLUDABLE: Shape = Word(
    "reasoning.encrypted_content message.output_text.logprobs message.input_image.image_url \
     web_search_call.results web_search_call.action.sources file_search_call.results \
     code_interpreter_call.outputs computer_call_output.output.image_url",
);

const TOOL: Shape = Tagged(
    "type",
    &[
        ("function", FUNCTION),
        ("custom", CUSTOM_TOOL),
        ("namespace", NAMESPACE),
        ("tool_search", Object(&[("description execution parameters", Any)])),
        ("web_search web_search_2025_08_26 web_search_preview", WEB_SEARCH),
        ("file_search code_interpreter image_generation mcp shell local_shell apply_patch", Map),
    ],
);
const FUNCTION: Shape = Ruled(
    &Object(&[
        ("name!", NAME),
        ("description?", Text),
        ("parameters?", OBJECT_SCHEMA),
        ("strict? defer_loading", Bool),
        ("allowed_callers output_schema", Any),
    ]),
    |function, path| check_strict_mode(function, "parameters", path),
);
const CUSTOM_TOOL: Shape = Object(&[
    ("name!", NAME),
    ("description", Text),
    ("format", Tagged("type", &[("text", Object(&[])), ("grammar", GRAMMAR)])),
    ("defer_loading allowed_callers", Any),
]);
const GRAMMAR: Shape = Object(&[("syntax!", Word("lark regex")), ("definition!", Text)]);
const NAMESPACE: Shape = Ruled(
    &Object(&[
        ("name!", NAME),
        ("description!", Text),
        ("tools!", FilledList(&Tagged("type", &[("function", FUNCTION), ("custom", CUSTOM_TOOL)]))),
    ]),
    |space, path| check_unique(list(&space["tools"]).map(|tool| &tool["name"]), path, "tool names"),
);
const WEB_SEARCH: Shape = Object(&[
    ("external_web_access filters image_settings user_location", Any),
    ("search_content_types search_context_size", Any),
]);
const TOOL_CHOICE: Shape = Tagged(
    "type",
    &[
        ("function custom", Object(&[("name!", NAME)])),
        ("allowed_tools web_search web_search_preview file_search mcp shell apply_patch", Map),
    ],
);

const ITEM: Shape = Tagged(
    "type",
    &[
        ("message?", MESSAGE),
        ("reasoning", REASONING),
        (
            "function_call",
            Object(&[("arguments!", Text), CALL_ID, CALLEE, ID, NOTES, STATUS, CALLER]),
        ),
        (
            "custom_tool_call",
            Object(&[("input!", Text), CALL_ID, CALLEE, ID, NOTES, STATUS, CALLER]),
        ),
        ("function_call_output custom_tool_call_output", CALL_OUTPUT),
        (
            "additional_tools",
            Object(&[("role!", Word("developer")), ("tools!", List(&TOOL)), ID, NOTES]),
        ),
        (
            "tool_search_call tool_search_output web_search_call compaction configuration_update",
            Map,
        ),
    ],
);
const ID: (&str, Shape) = ("id?", NAME);
/// Not in the SDK, but Codex puts it on items when its provider is OpenAI itself.
const NOTES: (&str, Shape) = ("internal_chat_message_metadata_passthrough", Map);
const CALL_ID: (&str, Shape) = ("call_id!", SHORT_TEXT);
const CALLEE: (&str, Shape) = ("name! namespace?", NAME);
const CALLER: (&str, Shape) = ("caller?", Map);
const STATUS: (&str, Shape) = ("status?", Word("in_progress completed incomplete"));
const PHASE: (&str, Shape) = ("phase?", Word("commentary final_answer"));
const BREAKPOINT: (&str, Shape) = ("prompt_cache_breakpoint?", Map);
const MESSAGE: Shape = Tagged(
    "role",
    &[
        ("user system developer", Object(&[("content!", INPUT_CONTENT), ID, NOTES, STATUS])),
        (
            "assistant",
            Object(&[("content!", TextOr(&Text, &List(&OUTPUT_PART))), ID, NOTES, STATUS, PHASE]),
        ),
    ],
);
const REASONING: Shape = Object(&[
    ("summary!", List(&Object(&[("type!", Word("summary_text")), ("text!", Text)]))),
    ("encrypted_content?", Text),
    (
        "content?",
        Ruled(&List(&Any), |parts, path| require(parts[0].is_null(), path, "must be empty")),
    ),
    ID,
    NOTES,
    STATUS,
]);
const CALL_OUTPUT: Shape = Object(&[
    ("output!", INPUT_CONTENT),
    ("name? namespace?", NAME),
    CALL_ID,
    ID,
    NOTES,
    STATUS,
    CALLER,
]);
const INPUT_CONTENT: Shape = TextOr(&Text, &List(&INPUT_PART));
const INPUT_PART: Shape = Tagged(
    "type",
    &[
        ("input_text", Object(&[("text!", Text), BREAKPOINT])),
        (
            "input_image",
            Object(&[("image_url?", IMAGE_URL), ("file_id?", Text), DETAIL, BREAKPOINT]),
        ),
        (
            "input_file",
            Object(&[("file_data? file_id? file_url? filename?", Text), DETAIL, BREAKPOINT]),
        ),
    ],
);
const DETAIL: (&str, Shape) = ("detail?", Word("auto low high original"));
const OUTPUT_PART: Shape = Tagged(
    "type",
    &[
        ("output_text", Object(&[("text!", Text), ("annotations logprobs?", List(&Map))])),
        ("refusal", Object(&[("refusal!", Text)])),
    ],
);

pub fn check(request: &ModelRequest, issued: &[&Answer]) -> Verdict {
    let body = &request.body;
    REQUEST.check(body)?;
    check_stream_options(body)?;
    check_tool_names(request, &body["tool_choice"]["name"])?;
    require(body["previous_response_id"].is_null(), "previous_response_id", "not found")?;
    check_unique(list(&body["input"]).map(|item| &item["id"]), "input", "item ids")?;
    for (index, item) in list(&body["input"]).enumerate() {
        let path = format!("input.{index}");
        check_id_prefix(item, &path)?;
        if item["type"] == "reasoning" {
            check_reasoning(item, &path, body["store"] != false, issued)?;
        }
    }
    check_calls(body)
}

fn check_id_prefix(item: &Value, path: &str) -> Verdict {
    let prefix = match text(&item["type"]) {
        "message" | "" => "msg",
        "reasoning" => "rs",
        "function_call" | "function_call_output" => "fc",
        "custom_tool_call" | "custom_tool_call_output" => "ctc",
        _ => "",
    };
    let holds = item["id"].as_str().is_none_or(|id| id.starts_with(prefix));
    require(
        holds,
        format_args!("{path}.id"),
        format_args!("expected an ID that begins with '{prefix}'"),
    )
}

fn check_reasoning(item: &Value, path: &str, is_stored: bool, issued: &[&Answer]) -> Verdict {
    let has_id_of = |answer: &&Answer| item["id"] == answer.reasoning_id();
    match item["encrypted_content"].as_str() {
        Some(seal) => {
            let issuer = issued.iter().find(|answer| answer.seal == seal);
            require(issuer.is_some(), path, "the encrypted content could not be verified")?;
            let holds = item["id"].is_null() || issuer.is_some_and(has_id_of);
            require(holds, path, "the encrypted content belongs to an item with another id")?;
        }
        None => {
            let reason = "items are not persisted when `store` is false: send encrypted_content";
            require(is_stored, path, reason)?;
            require(issued.iter().any(has_id_of), path, "no item with this id was found")?;
        }
    }
    let is_unchanged = list(&item["summary"]).all(|part| part["text"] == THOUGHT);
    require(is_unchanged, path, "the summary is not the one that was issued")
}

fn check_calls(body: &Value) -> Verdict {
    for kind in ["function_call", "custom_tool_call"] {
        let calls = list(&body["input"]).filter(|item| item["type"] == kind);
        check_unique(calls.map(|call| &call["call_id"]), "input", "call ids")?;
        let mut open = Vec::new();
        for item in list(&body["input"]) {
            let id = text(&item["call_id"]);
            match text(&item["type"]).strip_prefix(kind) {
                Some("") => open.push(id),
                Some(_) => {
                    let reason = format!("no tool call found for {kind}_output with call_id {id}");
                    require(open.contains(&id), "input", reason)?;
                    open.retain(|other| *other != id);
                }
                None => {}
            }
        }
        let reason = format!("no tool output found for {kind} {}", open.join(", "));
        require(open.is_empty(), "input", reason)?;
    }
    Ok(())
}
