//! One reply as the event stream of each protocol.

use sar_protocols::api::Protocol;
use serde_json::{Value, json};

use super::{INPUT_TOKENS, OUTPUT_TOKENS, THOUGHT};

pub enum Output {
    Text(String),
    Call { namespace: Option<String>, name: String, arguments: Value },
}

/// The events up to the last piece of content, and those that end the reply.
type Halves = [Vec<Value>; 2];

pub fn stream(protocol: Protocol, number: usize, output: Output) -> (String, String) {
    let (halves, farewell) = match protocol {
        Protocol::Responses => (responses(number, output), ""),
        Protocol::AnthropicMessages => (messages(number, output), ""),
        Protocol::ChatCompletions => (chat(number, output), "data: [DONE]\n\n"),
    };
    let frame = |event: &Value| {
        let name = event["type"].as_str().map(|name| format!("event: {name}\n"));
        format!("{}data: {event}\n\n", name.unwrap_or_default())
    };
    let [opening, closing]: [String; 2] = halves.map(|events| events.iter().map(frame).collect());
    (opening, closing + farewell)
}

fn responses(number: usize, output: Output) -> Halves {
    let (id, item_id) = (format!("resp_{number}"), format!("item_{number}"));
    let event = |stage, index, item: &Value| json!({"type": format!("response.output_item.{stage}"), "output_index": index, "item": item});
    let mut opening = vec![json!({"type": "response.created", "response": {"id": id}})];
    let items = match output {
        Output::Text(text) => {
            let thought = json!({"type": "reasoning", "id": format!("rs_{number}"), "summary": [{"type": "summary_text", "text": THOUGHT}]});
            let message = |content| json!({"type": "message", "id": item_id, "role": "assistant", "content": content});
            opening.extend([
                event("added", 0, &thought),
                event("done", 0, &thought),
                event("added", 1, &message(json!([]))),
            ]);
            opening.push(json!({"type": "response.output_text.delta", "item_id": item_id, "output_index": 1, "content_index": 0, "delta": text}));
            vec![thought, message(json!([{"type": "output_text", "text": text}]))]
        }
        Output::Call { namespace, name, arguments } => {
            let call = json!({
                "type": "function_call", "id": item_id, "call_id": format!("call_{number}"),
                "namespace": namespace, "name": name, "arguments": arguments.to_string(),
            });
            opening.push(event("added", 0, &call));
            vec![call]
        }
    };
    let usage = json!({"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS, "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS});
    let completed = json!({"type": "response.completed", "response": {"id": id, "status": "completed", "output": items, "usage": usage}});
    [opening, vec![event("done", items.len() - 1, &items[items.len() - 1]), completed]]
}

fn messages(number: usize, output: Output) -> Halves {
    let start = |index, block| json!({"type": "content_block_start", "index": index, "content_block": block});
    let delta =
        |index, delta| json!({"type": "content_block_delta", "index": index, "delta": delta});
    let stop = |index| json!({"type": "content_block_stop", "index": index});
    let usage = json!({"input_tokens": INPUT_TOKENS, "output_tokens": 0});
    let message = json!({"id": format!("msg_{number}"), "type": "message", "role": "assistant", "model": "scripted", "content": [], "usage": usage});
    let mut opening = vec![json!({"type": "message_start", "message": message})];
    let (last, stop_reason) = match output {
        Output::Text(text) => {
            opening.extend([
                start(0, json!({"type": "thinking", "thinking": ""})),
                delta(0, json!({"type": "thinking_delta", "thinking": THOUGHT})),
                delta(0, json!({"type": "signature_delta", "signature": "c2lnbmVk"})),
                stop(0),
                start(1, json!({"type": "text", "text": ""})),
                delta(1, json!({"type": "text_delta", "text": text})),
            ]);
            (1, "end_turn")
        }
        Output::Call { name, arguments, .. } => {
            opening.push(start(0, json!({"type": "tool_use", "id": format!("toolu_{number}"), "name": name, "input": {}})));
            opening.push(delta(
                0,
                json!({"type": "input_json_delta", "partial_json": arguments.to_string()}),
            ));
            (0, "tool_use")
        }
    };
    let ending = json!({"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": {"output_tokens": OUTPUT_TOKENS}});
    [opening, vec![stop(last), ending, json!({"type": "message_stop"})]]
}

fn chat(number: usize, output: Output) -> Halves {
    let (deltas, finish_reason) = match output {
        Output::Text(text) => (
            vec![
                json!({"role": "assistant", "reasoning_content": THOUGHT}),
                json!({"content": text}),
            ],
            "stop",
        ),
        Output::Call { name, arguments, .. } => {
            let function = json!({"name": name, "arguments": arguments.to_string()});
            let call = json!({"index": 0, "id": format!("call_{number}"), "type": "function", "function": function});
            (vec![json!({"role": "assistant", "tool_calls": [call]})], "tool_calls")
        }
    };
    let chunk = |choices: Value, usage: Value| json!({"id": format!("chat_{number}"), "object": "chat.completion.chunk", "model": "scripted", "choices": choices, "usage": usage});
    let usage = json!({"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS, "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS});
    [
        deltas
            .into_iter()
            .map(|delta| chunk(json!([{"index": 0, "delta": delta}]), Value::Null))
            .collect(),
        vec![
            chunk(json!([{"index": 0, "delta": {}, "finish_reason": finish_reason}]), Value::Null),
            chunk(json!([]), usage),
        ],
    ]
}
