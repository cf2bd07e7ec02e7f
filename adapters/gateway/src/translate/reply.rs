//! The neutral reply. A reader adds to it piece by piece, and a writer is told of each change.

use std::{borrow::Cow, collections::HashSet};

use sar_protocols::api::Usage;
use serde::Deserialize;
use serde_json::Value;

use super::{
    Cause, Trouble,
    request::{Block, Call, MAX_CALL_ID_CHARS},
    thought::{Seal, Thought},
    toolbox::{Toolbox, is_legal},
};

/// A shorter id is a counter, and comes again in the next conversation.
const SHORTEST_UNIQUE_ID: usize = 9;

pub trait Reader: Send {
    fn event(&mut self, data: &str, draft: &mut Draft) -> Result<Flow, Trouble>;

    /// Whether the stream may end here, though its last event has not come.
    fn may_end(&self) -> bool {
        false
    }

    fn whole(&mut self, body: &str, draft: &mut Draft) -> Result<(), Trouble>;
}

/// A string in a streamed event. Most have no escapes, and are then not copied.
#[derive(Default, Deserialize)]
pub struct Piece<'a>(#[serde(borrow)] Cow<'a, str>);

impl Piece<'_> {
    /// Backends say "nothing" with a missing key, a null and an empty string alike.
    pub fn of(piece: &Option<Self>) -> &str {
        piece.as_ref().map_or("", |piece| &piece.0)
    }
}

#[derive(PartialEq)]
pub enum Flow {
    GoesOn,
    /// The event holds nothing but usage.
    UsageOnly,
    Ended,
}

/// `open`, `delta` and `close` concern the reply's last block.
pub trait Writer: Send {
    fn begin(&mut self, reply: &Reply, out: &mut Vec<u8>);
    fn open(&mut self, reply: &Reply, out: &mut Vec<u8>);
    fn delta(&mut self, reply: &Reply, text: &str, out: &mut Vec<u8>);
    fn close(&mut self, reply: &Reply, out: &mut Vec<u8>);
    /// An event that says nothing but that the model is still at work.
    fn pulse(&mut self, reply: &Reply, out: &mut Vec<u8>);
    fn end(&mut self, reply: &Reply, out: &mut Vec<u8>);
    fn fail(&mut self, reply: &Reply, trouble: &Trouble, out: &mut Vec<u8>);
    fn whole(&self, reply: &Reply) -> Value;
}

#[derive(Default)]
pub struct Reply {
    /// Hexadecimal, for each protocol to put its own prefixes before.
    pub id: String,
    pub model: String,
    pub created: u64,
    pub blocks: Vec<Block>,
    pub stop: Stop,
    pub usage: Option<Usage>,
    /// The input as it was counted at the start, in case the final count never comes.
    pub early_input_tokens: u64,
    pub reasoning_tokens: u64,
    pub toolbox: Toolbox,
    /// Whether a Chat stream is to end with its usage.
    pub wants_usage: bool,
    /// How many events have been passed through.
    pub passed_events: u64,
}

#[derive(Clone, Default, PartialEq)]
pub enum Stop {
    #[default]
    Finished,
    Sequence(String),
    Length,
    Filtered,
}

impl Reply {
    pub fn last(&self) -> (usize, &Block) {
        let index = self.blocks.len() - 1;
        (index, &self.blocks[index])
    }

    pub fn calls(&self) -> impl Iterator<Item = &Call> {
        self.blocks.iter().filter_map(|block| match block {
            Block::Call(call) => Some(call),
            _ => None,
        })
    }
}

pub struct Draft {
    pub reply: Reply,
    pub out: Vec<u8>,
    /// Held until the reply ends: only then is it known that their arguments are whole.
    pub calls: Vec<Call>,
    /// The issuer of this reply's thoughts, with what an unsigned one needs to be sent back.
    pub seal: Seal,
    /// How much text and reasoning has come.
    pub content_bytes: usize,
    /// How much of calls' arguments has come, where `calls` does not show it yet or any more.
    pub argument_bytes: usize,
    pub(super) writer: Box<dyn Writer>,
    mode: Mode,
    is_open: bool,
    known_ids: HashSet<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// The client gets the upstream's own bytes, so nothing is kept but the usage.
    Watch,
    Stream,
    Collect,
}

impl Draft {
    pub fn new(
        reply: Reply,
        writer: Box<dyn Writer>,
        mode: Mode,
        seal: Seal,
        known_ids: HashSet<String>,
    ) -> Self {
        let (out, calls) = Default::default();
        let mut draft = Self {
            reply,
            out,
            calls,
            seal,
            content_bytes: 0,
            argument_bytes: 0,
            writer,
            mode,
            is_open: false,
            known_ids,
        };
        draft.tell(|writer, reply, out| writer.begin(reply, out));
        draft
    }

    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// All that the model has produced so far.
    pub fn reply_bytes(&self) -> usize {
        self.content_bytes + self.argument_bytes.max(self.held_bytes())
    }

    fn held_bytes(&self) -> usize {
        self.calls.iter().map(|call| call.arguments.len()).sum()
    }

    pub fn text(&mut self, text: &str) {
        self.add(text, false);
    }

    pub fn thought(&mut self, text: &str) {
        self.add(text, true);
    }

    /// Ends the thought that is open, or adds one without text, with what its issuer wants back.
    pub fn seal_thought(&mut self, original: Value) {
        if self.mode == Mode::Watch {
            return;
        } else if self.open_text(true).is_none() {
            self.open(Block::Thought(Thought::default()));
        }
        if let Some(Block::Thought(thought)) = self.reply.blocks.last_mut() {
            thought.seal = Some(Seal { original, ..self.seal.clone() });
        }
        self.close();
    }

    pub fn close(&mut self) {
        if std::mem::take(&mut self.is_open) {
            self.tell(|writer, reply, out| writer.close(reply, out));
        }
    }

    /// Releases the calls that are whole, and ends the reply.
    pub fn finish(&mut self) -> Result<(), Trouble> {
        if self.mode == Mode::Watch {
            return Ok(());
        }
        self.argument_bytes = self.argument_bytes.max(self.held_bytes());
        let mut calls = std::mem::take(&mut self.calls);
        calls.pop_if(|last| last.arguments.is_empty() && self.reply.stop == Stop::Length);
        for mut call in calls {
            if call.arguments.trim().is_empty() {
                call.arguments = "{}".into();
            }
            match serde_json::from_str::<serde_json::Map<String, Value>>(&call.arguments) {
                Ok(_) if !call.name.is_empty() => {}
                Err(error) if error.is_eof() || self.reply.stop == Stop::Length => {
                    self.reply.stop = Stop::Length;
                    continue;
                }
                _ => {
                    let message = format!("the model sent a malformed call of `{}`", call.name);
                    return Err(Trouble { cause: Cause::Model, ..Trouble::outage(message) });
                }
            }
            let is_fit =
                is_legal(&call.id, MAX_CALL_ID_CHARS) && call.id.len() >= SHORTEST_UNIQUE_ID;
            if !is_fit || !self.known_ids.insert(call.id.clone()) {
                call.id = format!("call_{}_{}", self.reply.id, self.reply.blocks.len());
            }
            self.open(Block::Call(call));
        }
        self.close();
        self.tell(|writer, reply, out| writer.end(reply, out));
        Ok(())
    }

    pub fn tell(&mut self, write: impl FnOnce(&mut dyn Writer, &Reply, &mut Vec<u8>)) {
        if self.mode == Mode::Stream {
            write(&mut *self.writer, &self.reply, &mut self.out);
        }
    }

    fn add(&mut self, text: &str, is_thought: bool) {
        self.content_bytes += text.len();
        if text.is_empty() || self.mode == Mode::Watch {
            return;
        } else if self.open_text(is_thought).is_none() {
            self.open(match is_thought {
                true => {
                    Block::Thought(Thought { text: String::new(), seal: Some(self.seal.clone()) })
                }
                false => Block::Text(String::new()),
            });
        }
        if let Some(open) = self.open_text(is_thought) {
            open.push_str(text);
        }
        self.tell(|writer, reply, out| writer.delta(reply, text, out));
    }

    fn open_text(&mut self, is_thought: bool) -> Option<&mut String> {
        match self.reply.blocks.last_mut().filter(|_| self.is_open)? {
            Block::Thought(Thought { text, .. }) if is_thought => Some(text),
            Block::Text(text) if !is_thought => Some(text),
            _ => None,
        }
    }

    fn open(&mut self, block: Block) {
        self.close();
        self.reply.blocks.push(block);
        self.is_open = true;
        self.tell(|writer, reply, out| writer.open(reply, out));
    }
}
