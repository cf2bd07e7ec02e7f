use serde::Deserialize;
use serde_json::Value;

use super::write_request::SPELLINGS;
use crate::translate::{
    Trouble, object,
    openai::Counts,
    reply::{Draft, Flow, Mode, Piece, Reader, Stop},
    request::{Block, Call},
    unless_empty,
};

#[derive(Default)]
pub struct ReplyReader {
    has_finish_reason: bool,
    /// For each of the draft's calls, its `index`.
    indices: Vec<Option<u64>>,
    /// What routers and Gemini want back: the message's `reasoning_details`, and each call's
    /// `extra_content`.
    details: Vec<Value>,
    extras: Vec<Value>,
}

#[derive(Deserialize)]
struct Chunk<'a> {
    #[serde(borrow)]
    choices: Option<Vec<Choice<'a>>>,
    usage: Option<Box<Counts>>,
    error: Option<Box<Value>>,
}

#[derive(Deserialize)]
struct Choice<'a> {
    #[serde(borrow)]
    delta: Option<Delta<'a>>,
    message: Option<Box<Delta<'a>>>,
    finish_reason: Option<Piece<'a>>,
}

#[derive(Deserialize)]
struct Delta<'a> {
    #[serde(borrow)]
    content: Option<Piece<'a>>,
    refusal: Option<Piece<'a>>,
    reasoning_content: Option<Piece<'a>>,
    reasoning: Option<Piece<'a>>,
    reasoning_details: Option<Vec<Value>>,
    tool_calls: Option<Vec<Fragment<'a>>>,
}

#[derive(Deserialize)]
struct Fragment<'a> {
    index: Option<u64>,
    #[serde(borrow)]
    id: Option<Piece<'a>>,
    function: Option<Function<'a>>,
    extra_content: Option<Value>,
}

#[derive(Default, Deserialize)]
struct Function<'a> {
    #[serde(borrow)]
    name: Option<Piece<'a>>,
    /// Some servers send the object instead of its text.
    #[serde(default)]
    arguments: Value,
}

impl Reader for ReplyReader {
    fn event(&mut self, data: &str, draft: &mut Draft) -> Result<Flow, Trouble> {
        if data == "[DONE]" {
            // A stream that is passed through may have ended in a way that only its client reads.
            if !self.has_finish_reason && draft.mode() != Mode::Watch && !looks_whole(draft) {
                return Err(Trouble::cut_short());
            }
            self.conclude(draft);
            return Ok(Flow::Ended);
        }
        let Chunk { choices, usage, error } = serde_json::from_str(data)?;
        let (choices, has_usage) = (choices.unwrap_or_default(), usage.is_some());
        if let Some(counts) = usage {
            counts.record(&mut draft.reply);
        }
        if let Some(error) = error {
            return Err(Trouble::of_event(&error));
        }
        let Some(Choice { delta, message, finish_reason }) = choices.into_iter().next() else {
            // Older vLLM's error is flat. Only these rare chunks are read a second time.
            let flat: Value = serde_json::from_str(data)?;
            if flat["object"] == "error" {
                return Err(Trouble::of_event(&flat));
            }
            return Ok(if has_usage { Flow::UsageOnly } else { Flow::GoesOn });
        };
        match (delta, message) {
            (Some(delta), _) => self.add(delta, false, draft),
            (None, Some(message)) => self.add(*message, true, draft),
            (None, None) => {}
        }
        draft.reply.stop = match Piece::of(&finish_reason) {
            "" => return Ok(Flow::GoesOn),
            "length" | "max_tokens" | "model_length" | "model_context_window_exceeded" => {
                Stop::Length
            }
            "content_filter" | "sensitive" => Stop::Filtered,
            reason @ ("error" | "abort" | "network_error" | "insufficient_system_resource") => {
                return Err(Trouble::outage(format!("the upstream stopped with `{reason}`")));
            }
            _ => Stop::Finished,
        };
        self.has_finish_reason = true;
        self.conclude(draft);
        Ok(Flow::GoesOn)
    }

    fn may_end(&self) -> bool {
        self.has_finish_reason
    }

    fn whole(&mut self, body: &str, draft: &mut Draft) -> Result<(), Trouble> {
        self.event(body, draft)?;
        self.conclude(draft);
        let has_reply = self.has_finish_reason || draft.content_bytes + draft.calls.len() > 0;
        has_reply.then_some(()).ok_or_else(|| Trouble::unreadable("it has no choice"))
    }
}

impl ReplyReader {
    fn add(&mut self, delta: Delta, is_whole: bool, draft: &mut Draft) {
        let thoughts = [&delta.reasoning_content, &delta.reasoning].map(Piece::of);
        // A server that sends both spellings says the same in each.
        if let Some((spelling, text)) =
            SPELLINGS.into_iter().zip(thoughts).find(|it| !it.1.is_empty())
        {
            if draft.seal.original != spelling {
                draft.seal.original = spelling.into();
            }
            draft.thought(text);
        }
        draft.text(Piece::of(&delta.content));
        draft.text(Piece::of(&delta.refusal));
        delta.reasoning_details.into_iter().flatten().for_each(|detail| self.keep(detail));
        for fragment in delta.tool_calls.into_iter().flatten() {
            self.assemble(fragment, is_whole, &mut draft.calls);
        }
    }

    /// Some servers number every call 0, and some not at all: a new id with a name is a new call.
    fn assemble(&mut self, fragment: Fragment, is_whole: bool, calls: &mut Vec<Call>) {
        let Fragment { index, id, function, extra_content } = fragment;
        let Function { name, arguments } = function.unwrap_or_default();
        let (id, name) = (Piece::of(&id), Piece::of(&name));
        let by_id =
            || calls.iter().rposition(|call| index.is_none() && !id.is_empty() && call.id == id);
        let by_index = || self.indices.iter().rposition(|known| index.is_none() || *known == index);
        let is_another = |slot: &usize| {
            let known = &calls[*slot].id;
            is_whole || !name.is_empty() && !id.is_empty() && !known.is_empty() && known != id
        };
        let slot =
            by_id().or_else(by_index).filter(|slot| !is_another(slot)).unwrap_or_else(|| {
                self.indices.push(index);
                self.extras.push(Value::Null);
                calls.push(Call::default());
                calls.len() - 1
            });
        let call = &mut calls[slot];
        for (known, given) in [(&mut call.id, id), (&mut call.name, name)] {
            if known.is_empty() {
                known.push_str(given);
            }
        }
        match arguments {
            Value::Null => {}
            Value::String(text) => call.arguments += &text,
            object => call.arguments += &object.to_string(),
        }
        if let Some(extra) = extra_content {
            self.extras[slot] = extra;
        }
    }

    /// A detail's text is streamed in pieces, and must go back whole.
    fn keep(&mut self, detail: Value) {
        let is_continued = |last: &&mut Value| {
            detail["type"] != "reasoning.encrypted"
                && ["type", "index"].iter().all(|key| last[key] == detail[key])
        };
        match (self.details.last_mut().filter(is_continued), detail) {
            (Some(Value::Object(last)), Value::Object(fields)) => {
                for (key, value) in fields.into_iter().filter(|(_, value)| !value.is_null()) {
                    match (
                        ["text", "summary"].contains(&&*key),
                        last.entry(key).or_insert("".into()),
                    ) {
                        (true, Value::String(text)) => text.push_str(value.as_str().unwrap_or("")),
                        (_, slot) => *slot = value,
                    }
                }
            }
            (_, detail) => self.details.push(detail),
        }
    }

    fn conclude(&mut self, draft: &mut Draft) {
        let has_extras = self.extras.iter().any(|extra| !extra.is_null());
        if has_extras || !self.details.is_empty() {
            let extras: Vec<_> = self.extras.iter_mut().map(Value::take).collect();
            let details = unless_empty(std::mem::take(&mut self.details));
            draft.close();
            draft.seal_thought(object! {"details": details, "extras": extras});
        }
    }
}

/// Some servers never give a finish reason, and others send `[DONE]` after they have failed.
fn looks_whole(draft: &Draft) -> bool {
    let is_whole =
        |call: &Call| serde_json::from_str::<Value>(&call.arguments).is_ok_and(|it| it.is_object());
    match &draft.calls[..] {
        [] => draft.reply.blocks.iter().any(|block| matches!(block, Block::Text(_))),
        calls => calls.iter().all(is_whole),
    }
}
