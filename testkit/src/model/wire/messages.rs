//! Anthropic's Messages.

use serde_json::{Value, json};

use super::{Wire, with};
use crate::model::{
    CACHED_TOKENS, INPUT_TOKENS, OUTPUT_TOKENS, THOUGHT,
    answer::{Answer, Call, Input, Output},
};

struct Block {
    whole: Value,
    /// The fields that are still empty when the block starts.
    blanks: Value,
    deltas: Vec<Value>,
}

pub fn render(request: &Value, answer: &Answer) -> Wire {
    let outputs = answer.outputs.iter().enumerate().map(|(index, output)| match output {
        Output::Text(words) => text(words),
        Output::Call(call) => tool_use(&answer.id("toolu", index), call),
    });
    let blocks: Vec<_> = [thinking(&answer.seal)].into_iter().chain(outputs).collect();
    let usage = |output_tokens: u64| {
        json!({
            "input_tokens": INPUT_TOKENS - CACHED_TOKENS, "cache_creation_input_tokens": 0,
            "cache_read_input_tokens": CACHED_TOKENS, "output_tokens": output_tokens,
        })
    };
    let started = json!({
        "id": answer.id("msg", 0), "type": "message", "role": "assistant", "model": request["model"],
        "content": [], "stop_reason": null, "stop_sequence": null, "usage": usage(1),
    });
    let stop_reason = if answer.calls().next().is_some() { "tool_use" } else { "end_turn" };

    let mut events = vec![json!({"type": "message_start", "message": started})];
    for (index, block) in blocks.iter().enumerate() {
        let blank = with(&block.whole, block.blanks.clone());
        events.push(json!({"type": "content_block_start", "index": index, "content_block": blank}));
        events.extend((index == 0).then(|| json!({"type": "ping"})));
        for delta in &block.deltas {
            events.push(json!({"type": "content_block_delta", "index": index, "delta": delta}));
        }
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    // These counts are totals: adding them to those of the start counts twice.
    events.push(json!({"type": "message_delta", "delta": {"stop_reason": stop_reason, "stop_sequence": null}, "usage": usage(OUTPUT_TOKENS)}));
    events.push(json!({"type": "message_stop"}));

    let content: Vec<_> = blocks.iter().map(|block| &block.whole).collect();
    let ending =
        json!({"content": content, "stop_reason": stop_reason, "usage": usage(OUTPUT_TOKENS)});
    Wire::new(with(&started, ending), &events, |event| event["type"] == "content_block_delta")
}

fn thinking(signature: &str) -> Block {
    Block {
        whole: json!({"type": "thinking", "thinking": THOUGHT, "signature": signature}),
        blanks: json!({"thinking": "", "signature": ""}),
        deltas: vec![
            json!({"type": "thinking_delta", "thinking": THOUGHT}),
            json!({"type": "signature_delta", "signature": signature}),
        ],
    }
}

fn text(text: &str) -> Block {
    Block {
        whole: json!({"type": "text", "text": text}),
        blanks: json!({"text": ""}),
        deltas: vec![json!({"type": "text_delta", "text": text})],
    }
}

fn tool_use(id: &str, call: &Call) -> Block {
    let Input::Arguments(input) = &call.input else { panic!("Messages has no freeform tools") };
    // Anthropic starts with an empty fragment, and sends no other for a call without arguments.
    let fragments = if *input == json!({}) { Vec::new() } else { call.input.fragments() };
    Block {
        whole: json!({"type": "tool_use", "id": id, "name": call.name, "input": input}),
        blanks: json!({"input": {}}),
        deltas: ([String::new()].into_iter().chain(fragments))
            .map(|fragment| json!({"type": "input_json_delta", "partial_json": fragment}))
            .collect(),
    }
}
