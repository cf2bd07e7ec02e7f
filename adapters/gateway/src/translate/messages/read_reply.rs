use std::collections::HashMap;

use sar_protocols::api::Usage;
use serde::Deserialize;
use serde_json::Value;

use crate::translate::{
    Trouble,
    reply::{Draft, Flow, Mode, Piece, Reader, Stop},
    request::Call,
};

#[derive(Default)]
pub struct ReplyReader {
    open: HashMap<u64, Open>,
    counts: Counts,
}

enum Open {
    Text,
    /// The block as it must go back.
    Thought(Value),
    /// Its place among the draft's calls, and its input unless that is streamed.
    Call(usize, Value),
}

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(rename = "type", borrow)]
    kind: Option<Piece<'a>>,
    #[serde(default)]
    index: u64,
    delta: Option<Delta<'a>>,
    content_block: Option<Box<Value>>,
    message: Option<Box<Value>>,
    usage: Option<Counts>,
}

#[derive(Default, Deserialize)]
struct Delta<'a> {
    #[serde(borrow)]
    text: Option<Piece<'a>>,
    thinking: Option<Piece<'a>>,
    signature: Option<Piece<'a>>,
    partial_json: Option<Piece<'a>>,
    stop_reason: Option<Piece<'a>>,
    stop_sequence: Option<Piece<'a>>,
}

/// Its input leaves out what was read from the cache or written to it.
#[derive(Clone, Copy, Default, Deserialize)]
struct Counts {
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    cache_read_input_tokens: Option<u64>,
    cache_creation_input_tokens: Option<u64>,
}

impl Counts {
    fn whole_input(self) -> u64 {
        let parts =
            [self.input_tokens, self.cache_read_input_tokens, self.cache_creation_input_tokens];
        parts.into_iter().flatten().fold(0, u64::saturating_add)
    }
}

impl Reader for ReplyReader {
    fn event(&mut self, data: &str, draft: &mut Draft) -> Result<Flow, Trouble> {
        let Event { kind, index, delta, content_block, message, usage } =
            serde_json::from_str(data)?;
        match Piece::of(&kind) {
            "message_start" => {
                let usage = message.as_ref().map(|message| Counts::deserialize(&message["usage"]));
                self.counts = usage.and_then(Result::ok).unwrap_or_default();
                draft.reply.early_input_tokens = self.counts.whole_input();
            }
            "content_block_start" => {
                self.start(index, *content_block.unwrap_or_default(), draft)?
            }
            "content_block_delta" => self.add(index, &delta.unwrap_or_default(), draft),
            "content_block_stop" => self.stop(index, draft),
            "message_delta" => self.conclude(&delta.unwrap_or_default(), usage, draft),
            "message_stop" => return Ok(Flow::Ended),
            "error" => return Err(Trouble::of_event(&serde_json::from_str(data)?)),
            _ => {}
        }
        Ok(Flow::GoesOn)
    }

    fn whole(&mut self, body: &str, draft: &mut Draft) -> Result<(), Trouble> {
        let mut message: Value = serde_json::from_str(body)?;
        let blocks = match message.get_mut("content").map(Value::take) {
            Some(Value::Array(blocks)) => blocks,
            _ if message.get("error").is_some() => return Err(Trouble::of_event(&message)),
            _ => return Err(Trouble::unreadable("it has no content")),
        };
        self.conclude(
            &Delta::deserialize(&message)?,
            Option::deserialize(&message["usage"])?,
            draft,
        );
        // A call that the limit has cut comes as an object all the same, with keys missing.
        let is_cut = draft.reply.stop == Stop::Length
            && blocks.last().is_some_and(|it| it["type"] == "tool_use");
        let whole = blocks.len() - usize::from(is_cut);
        for block in blocks.into_iter().take(whole) {
            self.start(0, block, draft)?;
            self.stop(0, draft);
        }
        Ok(())
    }
}

impl ReplyReader {
    fn start(&mut self, index: u64, mut block: Value, draft: &mut Draft) -> Result<(), Trouble> {
        let text = |block: &Value, key: &str| block[key].as_str().unwrap_or_default().to_owned();
        let open = match &*text(&block, "type") {
            "text" => {
                draft.text(&text(&block, "text"));
                Open::Text
            }
            "thinking" | "redacted_thinking" => {
                draft.thought(&text(&block, "thinking"));
                Open::Thought(block)
            }
            "tool_use" => {
                let (id, name) = (text(&block, "id"), text(&block, "name"));
                draft.calls.push(Call { id, name, arguments: String::new() });
                Open::Call(draft.calls.len() - 1, block["input"].take())
            }
            _ if draft.mode() == Mode::Watch => Open::Text,
            other => return Err(Trouble::untranslatable("the reply's block", other)),
        };
        self.open.insert(index, open);
        Ok(())
    }

    fn add(&mut self, index: u64, delta: &Delta, draft: &mut Draft) {
        draft.text(Piece::of(&delta.text));
        draft.thought(Piece::of(&delta.thinking));
        match self.open.get_mut(&index) {
            Some(Open::Thought(block)) => {
                for (key, piece) in [("thinking", &delta.thinking), ("signature", &delta.signature)]
                {
                    match &mut block[key] {
                        Value::String(text) => text.push_str(Piece::of(piece)),
                        unset => *unset = Piece::of(piece).into(),
                    }
                }
            }
            Some(Open::Call(slot, _)) => {
                draft.calls[*slot].arguments += Piece::of(&delta.partial_json)
            }
            Some(Open::Text) | None => {}
        }
    }

    fn stop(&mut self, index: u64, draft: &mut Draft) {
        match self.open.remove(&index) {
            Some(Open::Thought(block)) => draft.seal_thought(block),
            Some(Open::Call(slot, Value::Object(input)))
                if draft.calls[slot].arguments.is_empty() && !input.is_empty() =>
            {
                draft.calls[slot].arguments = Value::Object(input).to_string()
            }
            _ => {}
        }
    }

    /// The last counts are totals, and may leave out what the first ones said.
    fn conclude(&mut self, delta: &Delta, last: Option<Counts>, draft: &mut Draft) {
        draft.reply.stop = match Piece::of(&delta.stop_reason) {
            "max_tokens" | "model_context_window_exceeded" | "pause_turn" => Stop::Length,
            "refusal" | "schema_enforcement_failed" => Stop::Filtered,
            "stop_sequence" => Stop::Sequence(Piece::of(&delta.stop_sequence).into()),
            _ => Stop::Finished,
        };
        let Some(last) = last else { return };
        let count = |field: fn(Counts) -> Option<u64>| {
            field(last).filter(|count| *count > 0).or(field(self.counts)).unwrap_or(0)
        };
        let cached_tokens = count(|it| it.cache_read_input_tokens);
        let cache_write_tokens = count(|it| it.cache_creation_input_tokens);
        let input_tokens = count(|it| it.input_tokens)
            .saturating_add(cached_tokens)
            .saturating_add(cache_write_tokens);
        let output_tokens = count(|it| it.output_tokens);
        let usage = Usage {
            input_tokens,
            output_tokens,
            cached_tokens,
            cache_write_tokens,
            ..Usage::default()
        };
        draft.reply.usage = (input_tokens > 0).then_some(usage);
    }
}
