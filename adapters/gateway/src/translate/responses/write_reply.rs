use sar_protocols::api::Protocol;
use serde_json::{Value, json};

use crate::translate::{
    Trouble, object,
    reply::{Reply, Stop, Writer},
    request::{Block, Call},
    sse,
    toolbox::{FREEFORM_INPUT, Origin, ToolKind},
};

#[derive(Default)]
pub struct ReplyWriter {
    events: u64,
    /// A delta event up to its text.
    before_text: String,
}

/// The words in which a message and a reasoning item differ.
struct Streamed {
    part_event: &'static str,
    text_event: &'static str,
    list: &'static str,
}

const MESSAGE: Streamed =
    Streamed { part_event: "content_part", text_event: "output_text", list: "content" };
const REASONING: Streamed = Streamed {
    part_event: "reasoning_summary_part",
    text_event: "reasoning_summary_text",
    list: "summary",
};

impl Writer for ReplyWriter {
    fn begin(&mut self, reply: &Reply, out: &mut Vec<u8>) {
        self.write("created", json!({"response": response(reply, "in_progress")}), out);
        self.pulse(reply, out);
    }

    fn open(&mut self, reply: &Reply, out: &mut Vec<u8>) {
        let (index, block) = reply.last();
        let mut item = item(reply, index);
        item["status"] = "in_progress".into();
        for (key, empty) in [
            ("content", json!([])),
            ("summary", json!([])),
            ("encrypted_content", Value::Null),
            ("arguments", json!("")),
            ("input", json!("")),
        ] {
            if let Some(field) = item.get_mut(key).filter(|field| !field.is_object()) {
                *field = empty;
            }
        }
        self.write("output_item.added", json!({"output_index": index, "item": item}), out);
        let Some((words, _)) = streamed(block) else { return };
        let mut place = place(reply, words);
        let data = format!(r#"{},"logprobs":[]"#, place.to_string().trim_matches(['{', '}']));
        let name = format!("response.{}.delta", words.text_event);
        self.before_text = format!("event: {name}\ndata: {{\"type\":\"{name}\",{data},\"delta\":");
        place["part"] = part(block);
        self.write(&format!("{}.added", words.part_event), place, out);
    }

    fn delta(&mut self, _: &Reply, text: &str, out: &mut Vec<u8>) {
        sse::write_around(
            out,
            &self.before_text,
            text,
            &format!(r#","sequence_number":{}}}"#, self.events),
        );
        self.events += 1;
    }

    fn close(&mut self, reply: &Reply, out: &mut Vec<u8>) {
        let (index, block) = reply.last();
        let item = item(reply, index);
        if let Some((words, text)) = streamed(block) {
            let (mut text_done, mut part_done) = (place(reply, words), place(reply, words));
            (text_done["text"], text_done["logprobs"]) = (text.into(), json!([]));
            part_done["part"] = part(block);
            self.write(&format!("{}.done", words.text_event), text_done, out);
            self.write(&format!("{}.done", words.part_event), part_done, out);
        }
        for (event, field) in
            [("function_call_arguments", "arguments"), ("custom_tool_call_input", "input")]
        {
            let Some(text) = item[field].as_str() else { continue };
            for (stage, key) in [("delta", "delta"), ("done", field)] {
                let data = json!({"item_id": item["id"], "output_index": index, key: text});
                self.write(&format!("{event}.{stage}"), data, out);
            }
        }
        self.write("output_item.done", json!({"output_index": index, "item": item}), out);
    }

    fn pulse(&mut self, reply: &Reply, out: &mut Vec<u8>) {
        self.write("in_progress", json!({"response": response(reply, "in_progress")}), out);
    }

    fn end(&mut self, reply: &Reply, out: &mut Vec<u8>) {
        self.write(status(reply), json!({"response": self.whole(reply)}), out);
    }

    fn fail(&mut self, reply: &Reply, trouble: &Trouble, out: &mut Vec<u8>) {
        let mut response = response(reply, "failed");
        response["error"] =
            json!({"code": trouble.code(), "message": trouble.worded_for(Protocol::Responses)});
        self.events += reply.passed_events;
        self.write("failed", json!({"response": response}), out);
    }

    fn whole(&self, reply: &Reply) -> Value {
        let mut response = response(reply, status(reply));
        response["output"] = (0..reply.blocks.len()).map(|index| item(reply, index)).collect();
        response["incomplete_details"] = match reply.stop {
            Stop::Length => json!({"reason": "max_output_tokens"}),
            Stop::Filtered => json!({"reason": "content_filter"}),
            Stop::Finished | Stop::Sequence(_) => Value::Null,
        };
        response["usage"] = reply.usage.map_or(Value::Null, |usage| {
            json!({
                "input_tokens": usage.input_tokens,
                "input_tokens_details": {
                    "cached_tokens": usage.cached_tokens,
                    "cache_write_tokens": usage.cache_write_tokens,
                },
                "output_tokens": usage.output_tokens,
                "output_tokens_details": {"reasoning_tokens": reply.reasoning_tokens},
                "total_tokens": usage.tokens(),
            })
        });
        response
    }
}

impl ReplyWriter {
    fn write(&mut self, name: &str, mut event: Value, out: &mut Vec<u8>) {
        (event["type"], event["sequence_number"]) =
            (format!("response.{name}").into(), self.events.into());
        self.events += 1;
        sse::write(out, &event);
    }
}

fn response(reply: &Reply, status: &str) -> Value {
    json!({
        "id": format!("resp_{}", reply.id), "object": "response", "created_at": reply.created,
        "model": reply.model, "status": status, "error": null, "output": [],
        "tools": [], "tool_choice": "auto", "parallel_tool_calls": true, "store": false,
    })
}

fn status(reply: &Reply) -> &'static str {
    if matches!(reply.stop, Stop::Length | Stop::Filtered) { "incomplete" } else { "completed" }
}

fn streamed(block: &Block) -> Option<(&'static Streamed, &str)> {
    match block {
        Block::Text(text) => Some((&MESSAGE, text)),
        Block::Thought(thought) => Some((&REASONING, &thought.text)),
        Block::Call(_) => None,
    }
}

/// Where the last block's one part is.
fn place(reply: &Reply, words: &Streamed) -> Value {
    let index = reply.last().0;
    json!({"item_id": item_id(reply, index), "output_index": index, format!("{}_index", words.list): 0})
}

fn part(block: &Block) -> Value {
    match block {
        Block::Thought(thought) => json!({"type": "summary_text", "text": thought.text}),
        Block::Text(text) => json!({"type": "output_text", "text": text, "annotations": []}),
        Block::Call(_) => Value::Null,
    }
}

fn item_id(reply: &Reply, index: usize) -> String {
    let prefix = match &reply.blocks[index] {
        Block::Text(_) => "msg",
        Block::Thought(_) => "rs",
        Block::Call(call) => match reply.toolbox.origin(&call.name).kind {
            ToolKind::Function => "fc",
            ToolKind::Freeform => "ctc",
            ToolKind::Search => "tsc",
        },
    };
    format!("{prefix}_{}{index}", reply.id)
}

fn item(reply: &Reply, index: usize) -> Value {
    let block = &reply.blocks[index];
    let mut item = match block {
        Block::Text(_) => json!({"type": "message", "role": "assistant", "content": [part(block)]}),
        Block::Thought(thought) => {
            json!({"type": "reasoning", "summary": [part(block)], "encrypted_content": thought.envelope()})
        }
        Block::Call(made) => call(reply.toolbox.origin(&made.name), made),
    };
    (item["id"], item["status"]) = (item_id(reply, index).into(), "completed".into());
    item
}

fn call(Origin { namespace, name, kind }: Origin, Call { id, arguments, .. }: &Call) -> Value {
    let parsed = || arguments.parse::<Value>().unwrap_or_default();
    let mut item = match kind {
        ToolKind::Function => {
            object! {"type": "function_call", "namespace": namespace, "name": name, "arguments": &**arguments}
        }
        ToolKind::Freeform => {
            // Without that argument the tool gets all that the model said, and tells it what is wrong.
            let input = parsed()[FREEFORM_INPUT].as_str().unwrap_or(arguments).to_owned();
            object! {"type": "custom_tool_call", "namespace": namespace, "name": name, "input": input}
        }
        ToolKind::Search => {
            object! {"type": "tool_search_call", "execution": "client", "arguments": parsed()}
        }
    };
    item["call_id"] = id.clone().into();
    item
}
