//! The translator and the endpoint policy, without a network.
#![allow(clippy::unwrap_used)]

mod chunks;
mod endpoints;
mod replies;
mod requests;
mod thoughts;

use sar_gateway::translate::{Destination, Incoming, Relay, Trouble};
use sar_protocols::api::Protocol::{
    self, AnthropicMessages as Messages, ChatCompletions as Chat, Responses,
};
use serde_json::{Value, json};

const ALL: [Protocol; 3] = [Responses, Chat, Messages];

fn to(protocol: Protocol) -> Destination<'static> {
    Destination {
        gateway: "g",
        protocol,
        model: "m",
        max_output_tokens: None,
        is_substitute: false,
        reasoning: None,
        keeps_effort: true,
    }
}

fn try_send(client: Protocol, body: &Value, to: &Destination) -> Result<(Value, Relay), Trouble> {
    let (sent, relay) = Incoming::parse(client, body.to_string().into())?.send_to(to)?;
    Ok((serde_json::from_slice(&sent).unwrap(), relay))
}

/// What the upstream gets.
fn sent(client: Protocol, upstream: Protocol, body: &Value) -> Value {
    try_send(client, body, &to(upstream)).unwrap().0
}

/// A streamed request in any protocol.
fn hello(client: Protocol) -> Value {
    let messages = json!([{"role": "user", "content": "Hello."}]);
    match client {
        Responses => json!({"stream": true, "input": messages}),
        Chat => {
            json!({"stream": true, "messages": messages, "stream_options": {"include_usage": true}})
        }
        Messages => json!({"stream": true, "messages": messages, "max_tokens": 100}),
    }
}

/// The events that the client gets for the upstream's stream.
fn relayed(
    client: Protocol,
    upstream: Protocol,
    request: &Value,
    stream: &str,
) -> (Vec<Value>, Relay) {
    let (_, mut relay) = try_send(client, request, &to(upstream)).unwrap();
    relay.push(stream.as_bytes());
    relay.close();
    (events(&relay.take_output()), relay)
}

fn events(stream: &[u8]) -> Vec<Value> {
    let lines = std::str::from_utf8(stream).unwrap().split(['\r', '\n']);
    let data = lines.filter_map(|line| line.strip_prefix("data:")).map(str::trim);
    data.map(|data| if data == "[DONE]" { json!(data) } else { data.parse().unwrap() }).collect()
}

/// The reply that a client which does not stream gets.
fn collected(client: Protocol, upstream: Protocol, mut request: Value, stream: &str) -> Value {
    request["stream"] = json!(false);
    let (_, mut relay) = try_send(client, &request, &to(upstream)).unwrap();
    relay.push(stream.as_bytes());
    relay.close();
    serde_json::from_slice(&relay.take_output()).unwrap()
}

fn sse(events: impl IntoIterator<Item = Value>) -> String {
    events.into_iter().map(|event| format!("data: {event}\n\n")).collect()
}

/// A Chat stream of these deltas.
fn chat(deltas: &[Value], finish_reason: &str) -> String {
    let deltas = deltas.iter().map(|delta| json!({"choices": [{"index": 0, "delta": delta}]}));
    let finish = json!({"choices": [{"index": 0, "delta": {}, "finish_reason": finish_reason}]});
    let usage = json!({"prompt_tokens": 100, "completion_tokens": 10, "prompt_tokens_details": {"cached_tokens": 40}});
    sse(deltas.chain([finish, json!({"choices": [], "usage": usage})])) + "data: [DONE]\n\n"
}

fn fragment(index: u64, id: impl Into<Value>, name: impl Into<Value>, arguments: &str) -> Value {
    json!({"tool_calls": [{"index": index, "id": id.into(), "function": {"name": name.into(), "arguments": arguments}}]})
}

/// A Messages stream of these blocks, each with its deltas.
fn messages(blocks: &[(Value, Vec<Value>)], stop_reason: &str) -> String {
    let usage = json!({"input_tokens": 50, "cache_read_input_tokens": 40, "cache_creation_input_tokens": 10, "output_tokens": 1});
    let mut events = vec![json!({"type": "message_start", "message": {"usage": usage}})];
    for (index, (block, deltas)) in blocks.iter().enumerate() {
        events.push(json!({"type": "content_block_start", "index": index, "content_block": block}));
        events.extend(
            deltas.iter().map(
                |delta| json!({"type": "content_block_delta", "index": index, "delta": delta}),
            ),
        );
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    events.push(json!({"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": {"output_tokens": 10}}));
    sse(events.into_iter().chain([json!({"type": "message_stop"})]))
}

/// A reply that thinks, speaks and calls `run`, each as its protocol signs it.
fn full_reply(upstream: Protocol) -> String {
    let (thought, text, arguments) = ("Hmm, 思考.", "Voilà 🦀\n\"so\"", r#"{"cmd":"ls é"}"#);
    match upstream {
        Chat => chat(
            &[
                json!({"reasoning_content": thought}),
                json!({"content": text}),
                fragment(0, "call_123456", "run", arguments),
            ],
            "tool_calls",
        ),
        Messages => messages(
            &[
                (
                    json!({"type": "thinking", "thinking": ""}),
                    vec![json!({"thinking": thought}), json!({"signature": "signed"})],
                ),
                (json!({"type": "text", "text": ""}), vec![json!({"text": text})]),
                (
                    json!({"type": "tool_use", "id": "call_123456", "name": "run", "input": {}}),
                    vec![json!({"partial_json": arguments})],
                ),
            ],
            "tool_use",
        ),
        Responses => {
            let done = |index: u64, item| json!({"type": "response.output_item.done", "output_index": index, "item": item});
            let usage = json!({"input_tokens": 100, "output_tokens": 10, "input_tokens_details": {"cached_tokens": 40}});
            sse([
                json!({"type": "response.reasoning_summary_text.delta", "output_index": 0, "delta": thought}),
                done(
                    0,
                    json!({"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": thought}], "encrypted_content": "signed"}),
                ),
                json!({"type": "response.output_text.delta", "output_index": 1, "delta": text}),
                done(
                    1,
                    json!({"type": "message", "content": [{"type": "output_text", "text": text}]}),
                ),
                done(
                    2,
                    json!({"type": "function_call", "call_id": "call_123456", "name": "run", "arguments": arguments}),
                ),
                json!({"type": "response.completed", "response": {"usage": usage}}),
            ])
        }
    }
}

fn at(values: &Value, pointer: &str) -> Value {
    values.as_array().unwrap().iter().filter_map(|value| value.pointer(pointer).cloned()).collect()
}
