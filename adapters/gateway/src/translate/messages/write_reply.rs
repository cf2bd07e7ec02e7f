use sar_protocols::api::Protocol;
use serde_json::{Value, json};

use crate::translate::{
    Trouble,
    reply::{Reply, Stop, Writer},
    request::{Block, Call},
    sse,
};

#[derive(Default)]
pub struct ReplyWriter {
    /// A delta event up to its text.
    before_text: String,
}

impl Writer for ReplyWriter {
    fn begin(&mut self, reply: &Reply, out: &mut Vec<u8>) {
        let mut message = self.whole(reply);
        message["stop_reason"] = Value::Null;
        sse::write(out, &json!({"type": "message_start", "message": message}));
    }

    fn open(&mut self, reply: &Reply, out: &mut Vec<u8>) {
        let (index, last) = reply.last();
        let block = match last {
            Block::Text(_) => json!({"type": "text", "text": ""}),
            Block::Thought(_) => json!({"type": "thinking", "thinking": "", "signature": ""}),
            Block::Call(call) => tool_use(reply, call, json!({})),
        };
        sse::write(
            out,
            &json!({"type": "content_block_start", "index": index, "content_block": block}),
        );
        self.before_text = match last {
            Block::Text(_) => before_text(index, "text", "text"),
            Block::Thought(_) => before_text(index, "thinking", "thinking"),
            Block::Call(_) => before_text(index, "input_json", "partial_json"),
        };
    }

    fn delta(&mut self, _: &Reply, text: &str, out: &mut Vec<u8>) {
        sse::write_around(out, &self.before_text, text, "}}");
    }

    fn close(&mut self, reply: &Reply, out: &mut Vec<u8>) {
        let (index, last) = reply.last();
        match last {
            Block::Text(_) => {}
            Block::Call(call) => self.delta(reply, &call.arguments, out),
            Block::Thought(thought) => {
                self.before_text = before_text(index, "signature", "signature");
                self.delta(reply, &thought.envelope(), out);
            }
        }
        sse::write(out, &json!({"type": "content_block_stop", "index": index}));
    }

    fn pulse(&mut self, _: &Reply, out: &mut Vec<u8>) {
        sse::write(out, &json!({"type": "ping"}));
    }

    fn end(&mut self, reply: &Reply, out: &mut Vec<u8>) {
        let (reason, sequence) = stop(reply);
        let delta = json!({"stop_reason": reason, "stop_sequence": sequence});
        sse::write(out, &json!({"type": "message_delta", "delta": delta, "usage": usage(reply)}));
        sse::write(out, &json!({"type": "message_stop"}));
    }

    fn fail(&mut self, _: &Reply, trouble: &Trouble, out: &mut Vec<u8>) {
        sse::write(out, &trouble.body(Protocol::AnthropicMessages));
    }

    fn whole(&self, reply: &Reply) -> Value {
        let content = reply.blocks.iter().map(|block| match block {
            Block::Text(text) => json!({"type": "text", "text": text}),
            Block::Thought(thought) => {
                json!({"type": "thinking", "thinking": thought.text, "signature": thought.envelope()})
            }
            Block::Call(call) => tool_use(reply, call, call.arguments.parse().unwrap_or_default()),
        });
        let (reason, sequence) = stop(reply);
        json!({
            "id": format!("msg_{}", reply.id), "type": "message", "role": "assistant",
            "model": reply.model, "content": content.collect::<Value>(),
            "stop_reason": reason, "stop_sequence": sequence, "usage": usage(reply),
        })
    }
}

fn before_text(index: usize, kind: &str, field: &str) -> String {
    let data = format!(
        r#"{{"type":"content_block_delta","index":{index},"delta":{{"type":"{kind}_delta","{field}":"#
    );
    format!("event: content_block_delta\ndata: {data}")
}

fn tool_use(reply: &Reply, call: &Call, input: Value) -> Value {
    let name = reply.toolbox.origin(&call.name).name;
    json!({"type": "tool_use", "id": call.id, "name": name, "input": input})
}

fn stop(reply: &Reply) -> (&'static str, Option<&str>) {
    match &reply.stop {
        Stop::Length => ("max_tokens", None),
        Stop::Filtered => ("refusal", None),
        _ if reply.calls().next().is_some() => ("tool_use", None),
        Stop::Sequence(sequence) => ("stop_sequence", Some(sequence)),
        Stop::Finished => ("end_turn", None),
    }
}

/// This protocol cannot say "unknown". SAR's own record does.
fn usage(reply: &Reply) -> Value {
    let usage = reply.usage.unwrap_or_default();
    json!({
        "input_tokens": usage.uncached_tokens(),
        "cache_read_input_tokens": usage.cached_tokens,
        "cache_creation_input_tokens": usage.cache_write_tokens,
        "output_tokens": usage.output_tokens,
    })
}
