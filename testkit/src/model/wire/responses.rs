//! OpenAI's Responses.

use serde_json::{Value, json};

use super::{CREATED_AT, Wire, with};
use crate::model::{
    CACHED_TOKENS, INPUT_TOKENS, OUTPUT_TOKENS, THOUGHT,
    answer::{Answer, Call, Input, Output},
    text,
};

struct Item {
    whole: Value,
    /// The fields that differ when the item is added.
    blanks: Value,
    /// Between `added` and `done`.
    events: Vec<Value>,
}

pub fn render(request: &Value, answer: &Answer) -> Wire {
    let outputs = answer.outputs.iter().enumerate().map(|(index, output)| match output {
        Output::Text(text) => message(&answer.id("msg", index), text),
        Output::Call(call) => tool_call(answer, index, call),
    });
    let items: Vec<_> = [reasoning(answer)].into_iter().chain(outputs).collect();
    let started = response_in_progress(request, answer);
    let usage = json!({
        "input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS, "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
        "input_tokens_details": {"cached_tokens": CACHED_TOKENS, "cache_write_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
    });
    let output: Vec<_> = items.iter().map(|item| &item.whole).collect();
    let whole = with(
        &started,
        json!({"status": "completed", "completed_at": CREATED_AT, "output": output, "usage": usage}),
    );

    let mut events = vec![
        json!({"type": "response.created", "response": started}),
        json!({"type": "response.in_progress", "response": started}),
    ];
    for (index, item) in items.into_iter().enumerate() {
        let edge = |stage: &str, item: &Value| json!({"type": format!("response.output_item.{stage}"), "output_index": index, "item": item});
        let place = json!({"item_id": item.whole["id"], "output_index": index});
        events.push(edge("added", &with(&item.whole, item.blanks)));
        events.extend(item.events.iter().map(|event| with(event, place.clone())));
        events.push(edge("done", &item.whole));
    }
    events.push(json!({"type": "response.completed", "response": whole}));
    for (number, event) in events.iter_mut().enumerate() {
        event["sequence_number"] = json!(number);
    }
    Wire::new(whole, &events, |event| text(&event["type"]).ends_with(".delta"))
}

/// A response repeats the settings of its request.
fn response_in_progress(request: &Value, answer: &Answer) -> Value {
    let defaults = json!({
        "model": "scripted", "instructions": null, "max_output_tokens": null, "metadata": {},
        "parallel_tool_calls": true, "previous_response_id": null, "reasoning": null, "store": true,
        "temperature": 1.0, "text": {"format": {"type": "text"}}, "tool_choice": "auto", "tools": [],
        "top_p": 1.0, "truncation": "disabled",
    });
    let mut response = json!({
        "id": answer.id("resp", 0), "object": "response", "created_at": CREATED_AT, "status": "in_progress",
        "error": null, "incomplete_details": null, "output": [], "usage": null,
    });
    for (key, default) in defaults.as_object().unwrap() {
        response[key] = if request[key].is_null() { default } else { &request[key] }.clone();
    }
    response
}

fn reasoning(answer: &Answer) -> Item {
    let part = |text: &str| json!({"type": "summary_text", "text": text});
    Item {
        whole: json!({"type": "reasoning", "id": answer.reasoning_id(), "summary": [part(THOUGHT)], "encrypted_content": answer.seal}),
        // OpenAI warns that only the finished item's encrypted content is complete.
        blanks: json!({"summary": [], "encrypted_content": answer.seal[..64]}),
        events: vec![
            json!({"type": "response.reasoning_summary_part.added", "summary_index": 0, "part": part("")}),
            json!({"type": "response.reasoning_summary_text.delta", "summary_index": 0, "delta": THOUGHT}),
            json!({"type": "response.reasoning_summary_text.done", "summary_index": 0, "text": THOUGHT}),
            json!({"type": "response.reasoning_summary_part.done", "summary_index": 0, "part": part(THOUGHT)}),
        ],
    }
}

fn message(id: &str, text: &str) -> Item {
    let part = |text: &str| json!({"type": "output_text", "text": text, "annotations": [], "logprobs": []});
    Item {
        whole: json!({"type": "message", "id": id, "status": "completed", "role": "assistant", "content": [part(text)]}),
        blanks: json!({"status": "in_progress", "content": []}),
        events: vec![
            json!({"type": "response.content_part.added", "content_index": 0, "part": part("")}),
            json!({"type": "response.output_text.delta", "content_index": 0, "delta": text, "logprobs": []}),
            json!({"type": "response.output_text.done", "content_index": 0, "text": text, "logprobs": []}),
            json!({"type": "response.content_part.done", "content_index": 0, "part": part(text)}),
        ],
    }
}

fn tool_call(answer: &Answer, index: usize, call: &Call) -> Item {
    let (kind, prefix, field) = match call.input {
        Input::Arguments(_) => ("function_call", "fc", "arguments"),
        Input::Freeform(_) => ("custom_tool_call", "ctc", "input"),
    };
    let mut whole = json!({
        "type": kind, "id": answer.id(prefix, index), "status": "completed",
        "call_id": answer.id("call", index), "name": call.name, field: call.input.text(),
    });
    if let Some(namespace) = &call.namespace {
        whole["namespace"] = json!(namespace);
    }
    let delta =
        |fragment| json!({"type": format!("response.{kind}_{field}.delta"), "delta": fragment});
    let done = json!({"type": format!("response.{kind}_{field}.done"), field: call.input.text()});
    Item {
        whole,
        blanks: json!({"status": "in_progress", field: ""}),
        events: call.input.fragments().into_iter().map(delta).chain([done]).collect(),
    }
}
