//! A request for a fallback that speaks the client's own protocol.

use sar_protocols::api::Protocol;
use serde_json::Value;

use super::Destination;

/// Signed reasoning is good only with its issuer. The fallback would refuse what the request holds,
/// and the first gateway would later refuse what it asks for, unless that comes in an envelope.
pub fn involves_signatures(protocol: Protocol, body: &Value) -> bool {
    match protocol {
        Protocol::AnthropicMessages => {
            let mut blocks = list(&body["messages"]).flat_map(|message| list(&message["content"]));
            body["thinking"]["type"].as_str().is_some_and(|kind| kind != "disabled")
                || blocks.any(|it| it["type"] == "thinking" || it["type"] == "redacted_thinking")
        }
        Protocol::Responses => {
            list(&body["include"]).any(|it| it == "reasoning.encrypted_content")
                || list(&body["input"])
                    .any(|it| it["type"] == "reasoning" || !it["encrypted_content"].is_null())
        }
        Protocol::ChatCompletions => list(&body["messages"]).any(|message| {
            list(&message["reasoning_details"]).next().is_some()
                || list(&message["tool_calls"]).any(|call| !call["extra_content"].is_null())
        }),
    }
}

/// The client chose its limit and its habitual effort for another model.
pub fn fit(body: &mut Value, to: &Destination) {
    let Some(body) = body.as_object_mut() else { return };
    for key in ["max_tokens", "max_completion_tokens", "max_output_tokens"] {
        if let Some((asked, limit)) =
            body.get(key).and_then(Value::as_u64).zip(to.max_output_tokens)
        {
            body.insert(key.into(), asked.min(limit).into());
        }
    }
    if !to.keeps_effort {
        body.shift_remove("reasoning_effort");
        body.shift_remove("reasoning");
        if let Some(Value::Object(output)) = body.get_mut("output_config") {
            output.shift_remove("effort");
        }
    }
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}
