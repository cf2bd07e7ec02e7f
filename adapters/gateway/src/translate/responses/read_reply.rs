use std::collections::HashSet;

use serde::Deserialize;
use serde_json::Value;

use crate::translate::{
    Trouble,
    openai::Counts,
    reply::{Draft, Flow, Mode, Piece, Reader, Stop},
    request::Call,
};

/// Text is taken from the deltas, and all else from each finished item.
#[derive(Default)]
pub struct ReplyReader {
    /// By their index in the output.
    streamed: HashSet<u64>,
    finished: HashSet<u64>,
}

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(rename = "type", borrow)]
    kind: Option<Piece<'a>>,
    #[serde(default)]
    output_index: u64,
    #[serde(default)]
    summary_index: u64,
    delta: Option<Piece<'a>>,
    item: Option<Box<Value>>,
    /// Most of it echoes the request, and is skipped.
    response: Option<Box<Response>>,
}

#[derive(Default, Deserialize)]
struct Response {
    status: Option<String>,
    output: Option<Vec<Value>>,
    usage: Option<Counts>,
    #[serde(default)]
    error: Value,
    #[serde(default)]
    incomplete_details: Value,
}

impl Reader for ReplyReader {
    fn event(&mut self, data: &str, draft: &mut Draft) -> Result<Flow, Trouble> {
        let event: Event = serde_json::from_str(data)?;
        let (index, delta) = (event.output_index, Piece::of(&event.delta));
        match Piece::of(&event.kind).trim_start_matches("response.") {
            "output_text.delta" | "refusal.delta" => {
                self.streamed.insert(index);
                draft.text(delta);
            }
            "reasoning_summary_text.delta" | "reasoning_text.delta" => {
                self.streamed.insert(index);
                draft.thought(delta);
            }
            "function_call_arguments.delta" | "custom_tool_call_input.delta" => {
                draft.argument_bytes += delta.len()
            }
            "reasoning_summary_part.added" if event.summary_index > 0 => draft.thought("\n\n"),
            "output_item.done" => self.finish(index, *event.item.unwrap_or_default(), draft)?,
            status @ ("completed" | "incomplete" | "failed") => {
                let mut response = *event.response.unwrap_or_default();
                response.status.get_or_insert(status.into());
                return self.conclude(response, draft).map(|()| Flow::Ended);
            }
            "error" => return Err(Trouble::of_event(&serde_json::from_str(data)?)),
            _ => {}
        }
        Ok(Flow::GoesOn)
    }

    fn whole(&mut self, body: &str, draft: &mut Draft) -> Result<(), Trouble> {
        match serde_json::from_str(body)? {
            Response { output: None, error: Value::Null, .. } => {
                Err(Trouble::unreadable("it has no output"))
            }
            response => self.conclude(response, draft),
        }
    }
}

impl ReplyReader {
    fn finish(&mut self, index: u64, item: Value, draft: &mut Draft) -> Result<(), Trouble> {
        let was_streamed = self.streamed.remove(&index);
        self.finished.insert(index);
        let unstreamed = |key: &str| {
            let parts = item[key].as_array().filter(|_| !was_streamed).into_iter().flatten();
            parts
                .filter_map(|part| part["text"].as_str().or(part["refusal"].as_str()))
                .collect::<Vec<_>>()
        };
        let text = |key: &str| item[key].as_str().unwrap_or_default().to_owned();
        match &*text("type") {
            "message" => draft.text(&unstreamed("content").concat()),
            "reasoning" => {
                draft
                    .thought(&[unstreamed("summary"), unstreamed("content")].concat().join("\n\n"));
                draft.seal_thought(item);
            }
            "function_call" if item["status"] == "incomplete" => draft.reply.stop = Stop::Length,
            "function_call" => draft.calls.push(Call {
                id: text("call_id"),
                name: text("name"),
                arguments: text("arguments"),
            }),
            _ if draft.mode() == Mode::Watch => {}
            other => return Err(Trouble::untranslatable("the reply's item", other)),
        }
        Ok(())
    }

    fn conclude(&mut self, response: Response, draft: &mut Draft) -> Result<(), Trouble> {
        if let Some(counts) = response.usage {
            counts.record(&mut draft.reply);
        }
        let status = response.status.unwrap_or_default();
        if !response.error.is_null() {
            return Err(Trouble::of_event(&response.error));
        } else if status == "failed" || status == "cancelled" {
            return Err(Trouble::outage(format!("the upstream's response has {status}")));
        }
        let output = (0..).zip(response.output.into_iter().flatten());
        for (index, item) in output.skip(self.finished.len()) {
            self.finish(index, item, draft)?;
        }
        if status == "incomplete" {
            let is_filtered = response.incomplete_details["reason"] == "content_filter";
            draft.reply.stop = if is_filtered { Stop::Filtered } else { Stop::Length };
        }
        Ok(())
    }
}
