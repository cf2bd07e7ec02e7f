//! Each harness's launch settings and wire protocol, and nothing else.

mod acp;
mod claude_code;
mod codex;
mod dsh;
mod pi;

use sar_protocols::{Timestamp, api::Protocol};
use serde_json::Value;

pub use self::{acp::Acp, claude_code::ClaudeCode, codex::Codex, dsh::Dsh, pi::Pi};

const ANY_PROTOCOL: &[Protocol] =
    &[Protocol::Responses, Protocol::ChatCompletions, Protocol::AnthropicMessages];

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// The text in a tool's result, however it is wrapped in content blocks.
fn result_text(content: &Value) -> String {
    match content {
        Value::String(text) => text.trim_end().into(),
        Value::Array(blocks) => blocks.iter().map(result_text).collect::<Vec<_>>().join("\n"),
        Value::Object(block) => {
            block.get("text").or(block.get("content")).map(result_text).unwrap_or_default()
        }
        _ => String::new(),
    }
}

/// A shell's command, or else the tool with its arguments.
fn call_text(tool: &Value, arguments: &Value) -> String {
    let tool = text(tool).trim_start_matches("mcp__sar__");
    arguments["command"].as_str().map_or_else(|| format!("{tool} {arguments}"), Into::into)
}

fn words(line: &str) -> impl Iterator<Item = String> {
    line.split_whitespace().map(Into::into)
}

fn pairs<const COUNT: usize>(pairs: [(&str, &str); COUNT]) -> Vec<(String, String)> {
    pairs.map(|(name, value)| (name.into(), value.into())).into()
}

fn unix_time(seconds: &Value) -> Option<Timestamp> {
    seconds.as_u64().map(|seconds| Timestamp(seconds.saturating_mul(1000)))
}
