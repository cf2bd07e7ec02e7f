//! Chat Completions, with DeepSeek's `reasoning_content`.

use serde_json::{Value, json};

use super::{CREATED_AT, Wire, with};
use crate::model::{
    CACHED_TOKENS, INPUT_TOKENS, OUTPUT_TOKENS, THOUGHT,
    answer::{Answer, Output},
};

pub fn render(request: &Value, answer: &Answer) -> Wire {
    let texts: Vec<_> = (answer.outputs.iter())
        .filter_map(|output| if let Output::Text(text) = output { Some(&**text) } else { None })
        .collect();
    let mut message = json!({
        "role": "assistant", "content": (!texts.is_empty()).then(|| texts.concat()),
        "reasoning_content": THOUGHT, "refusal": null,
    });
    let mut deltas = vec![
        json!({"role": "assistant", "content": "", "refusal": null}),
        json!({"content": null, "reasoning_content": THOUGHT}),
    ];
    deltas.extend(texts.iter().map(|text| json!({"content": text, "reasoning_content": null})));

    let (mut calls, mut pieces) = (Vec::new(), Vec::new());
    for (index, call) in answer.calls().enumerate() {
        let entry = |arguments: &str| json!({"id": answer.id("call", index), "type": "function", "function": {"name": call.name, "arguments": arguments}});
        calls.push(entry(&call.input.text()));
        let fragments = call.input.fragments().into_iter();
        let fragments = fragments.map(|fragment| json!({"function": {"arguments": fragment}}));
        let own = [entry("")].into_iter().chain(fragments);
        pieces.extend(own.map(|piece| with(&json!({"index": index}), piece)).enumerate());
    }
    // Parallel calls take turns.
    pieces.sort_by_key(|(round, _)| *round);
    deltas.extend(pieces.into_iter().map(|(_, piece)| json!({"tool_calls": [piece]})));
    let finish_reason = if calls.is_empty() { "stop" } else { "tool_calls" };
    if !calls.is_empty() {
        message["tool_calls"] = json!(calls);
    }

    let usage = json!({
        "prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS, "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
        "prompt_tokens_details": {"cached_tokens": CACHED_TOKENS}, "completion_tokens_details": {"reasoning_tokens": 0},
    });
    let mut head = json!({"id": format!("chatcmpl-{}", answer.stem), "object": "chat.completion.chunk", "created": CREATED_AT, "model": request["model"]});
    let choice =
        json!({"index": 0, "message": message, "logprobs": null, "finish_reason": finish_reason});
    let whole =
        with(&head, json!({"object": "chat.completion", "choices": [choice], "usage": usage}));

    let reports_usage = request["stream_options"]["include_usage"] == true;
    if reports_usage {
        head["usage"] = Value::Null;
    }
    let chunk = |delta: Value, finish_reason: Option<&str>| {
        with(
            &head,
            json!({"choices": [{"index": 0, "delta": delta, "logprobs": null, "finish_reason": finish_reason}]}),
        )
    };
    let mut chunks: Vec<_> = deltas.into_iter().map(|delta| chunk(delta, None)).collect();
    chunks.push(chunk(json!({}), Some(finish_reason)));
    chunks.extend(reports_usage.then(|| with(&head, json!({"choices": [], "usage": usage}))));
    let mut wire = Wire::new(whole, &chunks, |chunk| {
        chunk["choices"][0].get("finish_reason").is_some_and(Value::is_null)
    });
    wire.closing.push("data: [DONE]\n\n".into());
    wire
}
