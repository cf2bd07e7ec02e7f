//! The shapes and rules that several protocols have.

use std::collections::HashSet;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

use super::{
    Verdict, require,
    shape::Shape::{self, *},
};
use crate::model::{ModelRequest, list, text, tools};

pub const IMAGE_TYPES: &str = "image/jpeg image/png image/gif image/webp";
pub const NAME: Shape =
    TextThat("a match of ^[a-zA-Z0-9_-]{1,64}$", |name| name.len() <= 64 && is_identifier(name));
pub const SHORT_TEXT: Shape =
    TextThat("a string of 1 to 64 characters", |text| (1..=64).contains(&text.chars().count()));
pub const IMAGE_URL: Shape = TextThat("a web URL or an image's base64 data URL", |url| {
    match url.strip_prefix("data:").and_then(|rest| rest.split_once(";base64,")) {
        Some((kind, data)) => IMAGE_TYPES.split(' ').any(|known| known == kind) && is_base64(data),
        None => is_web_url(url),
    }
});
pub const OBJECT_SCHEMA: Shape = Ruled(&Map, |schema, path| {
    require(schema["type"] == "object", path, "must be a JSON Schema of type \"object\"")?;
    let is_combined = ["oneOf", "allOf", "anyOf"].iter().any(|key| schema.get(key).is_some());
    require(!is_combined, path, "does not support oneOf, allOf, or anyOf at the top level")
});
pub const OPENAI_EFFORT: Shape = Word("none minimal low medium high xhigh max");
pub const OPENAI_TOOL_MODE: Shape = Word("none auto required");
pub const OPENAI_METADATA: Shape = Ruled(&Map, |metadata, path| {
    let mut pairs = metadata.as_object().into_iter().flatten();
    let fits = pairs.clone().count() <= 16
        && pairs.all(|(key, value)| {
            key.len() <= 64 && value.as_str().is_some_and(|text| text.len() <= 512)
        });
    require(fits, path, "takes up to 16 keys of 64 characters, with strings of 512")
});
pub const OPENAI_JSON_SCHEMA: Shape = Ruled(
    &Object(&[("name!", NAME), ("schema!", Map), ("description", Text), ("strict?", Bool)]),
    |format, path| check_strict_mode(format, "schema", path),
);

pub fn is_identifier(text: &str) -> bool {
    !text.is_empty()
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}

pub fn is_base64(data: &str) -> bool {
    !data.is_empty() && BASE64_STANDARD.decode(data).is_ok()
}

pub fn is_web_url(url: &str) -> bool {
    url.starts_with("https://") || url.starts_with("http://")
}

/// Whether the model takes only one system prompt, at the start.
pub fn is_plain(body: &Value) -> bool {
    text(&body["model"]).starts_with("plain")
}

pub fn check_unique<'a>(
    values: impl Iterator<Item = &'a Value>,
    path: &str,
    what: &str,
) -> Verdict {
    let mut seen = HashSet::new();
    values.filter_map(Value::as_str).try_for_each(|value| {
        require(
            seen.insert(value),
            path,
            format_args!("{what} must be unique, but {value} repeats"),
        )
    })
}

/// Names are unique, and the tool that is `chosen`, if any, has one of them.
pub fn check_tool_names(request: &ModelRequest, chosen: &Value) -> Verdict {
    let names = || tools::offered(request).map(|tool| &tool["name"]);
    check_unique(names(), "tools", "tool names")?;
    let is_offered = chosen.is_null() || names().any(|name| name == chosen);
    require(is_offered, "tool_choice", format_args!("{chosen} is not among the tools"))
}

/// With `strict`, OpenAI takes only schemas whose objects are closed and have no optional key.
pub fn check_strict_mode(owner: &Value, schema_key: &str, path: &str) -> Verdict {
    let holds = owner["strict"] != true || is_closed(&owner[schema_key]);
    require(
        holds,
        path,
        "a strict schema needs additionalProperties: false, and every property required",
    )
}

fn is_closed(schema: &Value) -> bool {
    let members = |key| schema[key].as_object().into_iter().flatten();
    let is_required = |name: &str| list(&schema["required"]).any(|required| required == name);
    let is_closed_here = schema["type"] != "object"
        || schema["additionalProperties"] == false
            && members("properties").all(|(name, _)| is_required(name));
    let named = members("properties").chain(members("$defs")).map(|(_, inner)| inner);
    is_closed_here && named.chain(list(&schema["anyOf"])).chain(schema.get("items")).all(is_closed)
}

pub fn check_stream_options(body: &Value) -> Verdict {
    let holds = body["stream_options"].is_null() || body["stream"] == true;
    require(holds, "stream_options", "is only allowed when 'stream' is enabled")
}
