//! One reply as the event stream of each protocol.

use sar_protocols::api::Protocol;
use serde_json::{Value, json};

use super::{INPUT_TOKENS, OUTPUT_TOKENS};

pub enum Output {
    Text(String),
    Call { namespace: Option<String>, name: String, arguments: Value },
}

pub fn stream(protocol: Protocol, number: usize, output: Output) -> String {
    let named =
        |event: Value| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap());
    match protocol {
        Protocol::Responses => responses(number, output).map(named).concat(),
        Protocol::AnthropicMessages => messages(number, output).map(named).concat(),
        Protocol::ChatCompletions => {
            chat(number, output).map(|chunk| format!("data: {chunk}\n\n")).concat()
                + "data: [DONE]\n\n"
        }
    }
}

fn responses(number: usize, output: Output) -> [Value; 4] {
    let item = match output {
        Output::Text(text) => {
            json!({"type": "message", "id": format!("msg_{number}"), "role": "assistant", "content": [{"type": "output_text", "text": text}]})
        }
        Output::Call { namespace, name, arguments } => json!({
            "type": "function_call", "id": format!("fc_{number}"), "call_id": format!("call_{number}"),
            "namespace": namespace, "name": name, "arguments": arguments.to_string(),
        }),
    };
    let id = format!("resp_{number}");
    let usage = json!({"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS, "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS});
    [
        json!({"type": "response.created", "response": {"id": id}}),
        json!({"type": "response.output_item.added", "output_index": 0, "item": item}),
        json!({"type": "response.output_item.done", "output_index": 0, "item": item}),
        json!({"type": "response.completed", "response": {"id": id, "status": "completed", "output": [item], "usage": usage}}),
    ]
}

fn messages(number: usize, output: Output) -> [Value; 6] {
    let (block, delta, stop_reason) = match output {
        Output::Text(text) => (
            json!({"type": "text", "text": ""}),
            json!({"type": "text_delta", "text": text}),
            "end_turn",
        ),
        Output::Call { name, arguments, .. } => (
            json!({"type": "tool_use", "id": format!("toolu_{number}"), "name": name, "input": {}}),
            json!({"type": "input_json_delta", "partial_json": arguments.to_string()}),
            "tool_use",
        ),
    };
    let usage = json!({"input_tokens": INPUT_TOKENS, "output_tokens": 0});
    let message = json!({"id": format!("msg_{number}"), "type": "message", "role": "assistant", "model": "scripted", "content": [], "usage": usage});
    [
        json!({"type": "message_start", "message": message}),
        json!({"type": "content_block_start", "index": 0, "content_block": block}),
        json!({"type": "content_block_delta", "index": 0, "delta": delta}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": {"output_tokens": OUTPUT_TOKENS}}),
        json!({"type": "message_stop"}),
    ]
}

fn chat(number: usize, output: Output) -> [Value; 3] {
    let (delta, finish_reason) = match output {
        Output::Text(text) => (json!({"role": "assistant", "content": text}), "stop"),
        Output::Call { name, arguments, .. } => {
            let function = json!({"name": name, "arguments": arguments.to_string()});
            let call = json!({"index": 0, "id": format!("call_{number}"), "type": "function", "function": function});
            (json!({"role": "assistant", "tool_calls": [call]}), "tool_calls")
        }
    };
    let chunk = |choices: Value, usage: Value| json!({"id": format!("chat_{number}"), "object": "chat.completion.chunk", "model": "scripted", "choices": choices, "usage": usage});
    [
        chunk(json!([{"index": 0, "delta": delta}]), Value::Null),
        chunk(json!([{"index": 0, "delta": {}, "finish_reason": finish_reason}]), Value::Null),
        chunk(
            json!([]),
            json!({"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS, "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS}),
        ),
    ]
}
