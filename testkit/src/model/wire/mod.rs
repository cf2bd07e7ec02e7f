//! One answer in the form of each protocol, whole and as a stream.

mod chat;
mod messages;
mod responses;

use sar_protocols::api::Protocol;
use serde_json::Value;

use super::{ModelRequest, answer::Answer};

/// 2026-01-01, in seconds.
pub const CREATED_AT: u64 = 1_767_225_600;

pub struct Wire {
    pub whole: Value,
    /// The events up to the last piece of content.
    pub opening: Vec<String>,
    pub closing: Vec<String>,
}

pub fn render(request: &ModelRequest, answer: &Answer) -> Wire {
    match request.protocol {
        Protocol::Responses => responses::render(&request.body, answer),
        Protocol::ChatCompletions => chat::render(&request.body, answer),
        Protocol::AnthropicMessages => messages::render(&request.body, answer),
    }
}

impl Wire {
    fn new(whole: Value, events: &[Value], is_content: impl Fn(&Value) -> bool) -> Self {
        let frame = |event: &Value| {
            let name = event["type"].as_str().map(|name| format!("event: {name}\n"));
            format!("{}data: {event}\n\n", name.unwrap_or_default())
        };
        let mut opening: Vec<_> = events.iter().map(frame).collect();
        let closing = opening.split_off(events.iter().rposition(is_content).map_or(0, |at| at + 1));
        Self { whole, opening, closing }
    }
}

/// `base`, with the fields of `changes` put in.
fn with(base: &Value, changes: Value) -> Value {
    let fields = [base, &changes].into_iter().filter_map(Value::as_object).flatten();
    fields.map(|(key, value)| (key.clone(), value.clone())).collect()
}
