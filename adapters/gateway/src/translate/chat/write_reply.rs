use sar_protocols::api::Protocol;
use serde_json::{Value, json};

use crate::translate::{
    Trouble, object,
    reply::{Reply, Stop, Writer},
    request::{Block, Call},
    sse,
    thought::Thought,
    unless_empty,
};

#[derive(Default)]
pub struct ReplyWriter {
    /// A chunk's JSON up to its text.
    before_text: String,
    calls: usize,
    thoughts: usize,
}

impl Writer for ReplyWriter {
    fn begin(&mut self, reply: &Reply, out: &mut Vec<u8>) {
        write_delta(reply, json!({"role": "assistant", "content": ""}), out);
    }

    fn open(&mut self, reply: &Reply, _: &mut Vec<u8>) {
        let is_thought = matches!(reply.last().1, Block::Thought(_));
        let field = if is_thought { "reasoning_content" } else { "content" };
        let head = head(reply, "chat.completion.chunk").to_string();
        self.before_text = format!(
            r#"data: {},"choices":[{{"index":0,"finish_reason":null,"delta":{{"{field}":"#,
            head.trim_end_matches('}')
        );
    }

    fn delta(&mut self, _: &Reply, text: &str, out: &mut Vec<u8>) {
        sse::write_around(out, &self.before_text, text, "}}]}");
    }

    fn close(&mut self, reply: &Reply, out: &mut Vec<u8>) {
        let (field, count, mut entry) = match reply.last().1 {
            Block::Text(_) => return,
            Block::Thought(thought) => ("reasoning_details", &mut self.thoughts, detail(thought)),
            Block::Call(made) => ("tool_calls", &mut self.calls, call(reply, made)),
        };
        entry["index"] = json!(*count);
        *count += 1;
        write_delta(reply, json!({field: [entry]}), out);
    }

    fn pulse(&mut self, reply: &Reply, out: &mut Vec<u8>) {
        write_delta(reply, json!({}), out);
    }

    fn end(&mut self, reply: &Reply, out: &mut Vec<u8>) {
        let mut chunk = head(reply, "chat.completion.chunk");
        chunk["choices"] =
            json!([{"index": 0, "delta": {}, "finish_reason": finish_reason(reply)}]);
        sse::write(out, &chunk);
        if let Some(usage) = usage(reply).filter(|_| reply.wants_usage) {
            (chunk["choices"], chunk["usage"]) = (json!([]), usage);
            sse::write(out, &chunk);
        }
        out.extend_from_slice(b"data: [DONE]\n\n");
    }

    fn fail(&mut self, _: &Reply, trouble: &Trouble, out: &mut Vec<u8>) {
        sse::write(out, &trouble.body(Protocol::ChatCompletions));
    }

    fn whole(&self, reply: &Reply) -> Value {
        let (mut text, mut reasoning, mut details) = (String::new(), String::new(), Vec::new());
        for block in &reply.blocks {
            match block {
                Block::Text(more) => text += more,
                Block::Thought(thought) => {
                    reasoning += &thought.text;
                    details.push(detail(thought));
                }
                Block::Call(_) => {}
            }
        }
        let calls = unless_empty(reply.calls().map(|made| call(reply, made)).collect());
        let content = (calls.is_none() || !text.is_empty()).then_some(text);
        let mut message = object! {
            "role": "assistant",
            "reasoning_content": (!reasoning.is_empty()).then_some(reasoning),
            "reasoning_details": unless_empty(details),
            "tool_calls": calls,
        };
        message["content"] = content.into();
        let mut completion = head(reply, "chat.completion");
        completion["choices"] =
            json!([{"index": 0, "message": message, "finish_reason": finish_reason(reply)}]);
        completion["usage"] = usage(reply).into();
        completion
    }
}

fn head(reply: &Reply, object: &str) -> Value {
    let id = format!("chatcmpl-{}", reply.id);
    json!({"id": id, "object": object, "model": reply.model, "created": reply.created})
}

fn write_delta(reply: &Reply, delta: Value, out: &mut Vec<u8>) {
    let mut chunk = head(reply, "chat.completion.chunk");
    chunk["choices"] = json!([{"index": 0, "delta": delta, "finish_reason": null}]);
    sse::write(out, &chunk);
}

/// This protocol has no signature, but routers have made clients return this field.
fn detail(thought: &Thought) -> Value {
    json!({"type": "reasoning.encrypted", "data": thought.envelope()})
}

fn call(reply: &Reply, Call { id, name, arguments }: &Call) -> Value {
    let function = json!({"name": reply.toolbox.origin(name).name, "arguments": arguments});
    json!({"id": id, "type": "function", "function": function})
}

fn finish_reason(reply: &Reply) -> &'static str {
    match reply.stop {
        Stop::Length => "length",
        Stop::Filtered => "content_filter",
        _ if reply.calls().next().is_some() => "tool_calls",
        Stop::Finished | Stop::Sequence(_) => "stop",
    }
}

fn usage(reply: &Reply) -> Option<Value> {
    reply.usage.map(|usage| {
        json!({
            "prompt_tokens": usage.input_tokens,
            "completion_tokens": usage.output_tokens,
            "total_tokens": usage.tokens(),
            "prompt_tokens_details": {
                "cached_tokens": usage.cached_tokens,
                "cache_write_tokens": usage.cache_write_tokens,
            },
            "completion_tokens_details": {"reasoning_tokens": reply.reasoning_tokens},
        })
    })
}
