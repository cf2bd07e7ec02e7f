//! The neutral request. Its turns alternate and results come first in theirs, which every
//! protocol accepts.

use std::collections::{HashMap, HashSet, VecDeque};

use serde_json::Value;

use super::{
    Trouble,
    thought::Thought,
    toolbox::{Toolbox, fingerprint, is_legal},
};

/// Chat Completions' limit, the lowest of the three.
pub const MAX_CALL_ID_CHARS: usize = 40;

#[derive(Default)]
pub struct Request {
    pub system: Vec<String>,
    pub turns: Vec<Turn>,
    pub toolbox: Toolbox,
    pub tool_choice: Option<ToolChoice>,
    pub forbids_parallel_calls: bool,
    pub max_tokens: Option<u64>,
    pub temperature: Option<f64>,
    pub top_p: Option<f64>,
    pub stop: Vec<String>,
    pub effort: Option<String>,
    pub format: Option<Format>,
    pub cache_key: Option<String>,
}

pub enum Turn {
    User { results: Vec<ToolResult>, parts: Vec<Part> },
    Assistant(Vec<Block>),
}

pub enum Part {
    Text(String),
    /// A system or developer message in mid-conversation.
    Instruction(String),
    /// A `data:` or a web URL.
    Image(String),
    /// `url` is a `data:` URL.
    File {
        name: Option<String>,
        url: String,
    },
}

pub enum Block {
    Thought(Thought),
    Text(String),
    Call(Call),
}

#[derive(Default)]
pub struct Call {
    pub id: String,
    /// As the upstream knows it.
    pub name: String,
    pub arguments: String,
}

pub struct ToolResult {
    pub call: String,
    pub parts: Vec<Part>,
    pub is_error: bool,
}

pub enum ToolChoice {
    None,
    Required,
    Named(String),
}

pub enum Format {
    AnyObject,
    Schema { name: String, schema: Value, is_strict: bool },
}

impl Request {
    pub fn instruct(&mut self, text: String) {
        // It changes with every request, and would spoil any other vendor's cache.
        if text.trim().is_empty() || text.starts_with("x-anthropic-billing-header:") {
            return;
        }
        match self.turns.is_empty() {
            true => self.system.push(text),
            false => self.say(Part::Instruction(text)),
        }
    }

    pub fn say(&mut self, part: Part) {
        match self.turns.last_mut() {
            Some(Turn::User { parts, .. }) => parts.push(part),
            _ => self.turns.push(Turn::User { results: Vec::new(), parts: vec![part] }),
        }
    }

    pub fn report(&mut self, result: ToolResult) {
        match self.turns.last_mut() {
            Some(Turn::User { results, .. }) => results.push(result),
            _ => self.turns.push(Turn::User { results: vec![result], parts: Vec::new() }),
        }
    }

    pub fn recall(&mut self, block: Block) {
        match (self.turns.last_mut(), block) {
            (_, Block::Text(text)) if text.trim().is_empty() => {}
            (Some(Turn::Assistant(blocks)), block) => blocks.push(block),
            (_, block) => self.turns.push(Turn::Assistant(vec![block])),
        }
    }

    /// Makes every call's id legal and unique, keeping each result with its call. An alias depends
    /// only on what precedes it, so the prefix stays the same as the conversation grows.
    /// Returns all the ids that the client knows.
    pub fn tidy_call_ids(&mut self) -> HashSet<String> {
        let mut uses = HashMap::<String, usize>::new();
        let mut unanswered = HashMap::<String, VecDeque<String>>::new();
        for turn in &mut self.turns {
            match turn {
                Turn::Assistant(blocks) => {
                    unanswered.clear();
                    for block in blocks {
                        let Block::Call(Call { id, .. }) = block else { continue };
                        let count = uses.entry(id.clone()).and_modify(|count| *count += 1);
                        let alias = match *count.or_default() {
                            0 if is_legal(id, MAX_CALL_ID_CHARS) => id.clone(),
                            count => format!("call_{}_{count}", fingerprint(id)),
                        };
                        let original = std::mem::replace(id, alias.clone());
                        unanswered.entry(original).or_default().push_back(alias);
                    }
                }
                Turn::User { results, .. } => {
                    for ToolResult { call, .. } in results {
                        if let Some(alias) = unanswered.get_mut(call).and_then(VecDeque::pop_front)
                        {
                            *call = alias;
                        }
                    }
                }
            }
        }
        uses.into_keys().collect()
    }
}

impl Part {
    /// OpenAI wants a name, and takes only PDF files.
    pub const UNNAMED_FILE: &str = "document.pdf";

    /// An instruction, for a backend that allows a system message only at the start. Moving it
    /// there instead would change the cached prefix.
    pub fn in_users_voice(instruction: &str) -> String {
        format!("<system-reminder>\n{instruction}\n</system-reminder>")
    }

    pub fn is_text(&self) -> bool {
        matches!(self, Self::Text(_) | Self::Instruction(_))
    }

    /// The content of a message that can hold nothing but text in some protocol.
    pub fn only_text(parts: Vec<Self>) -> Result<String, Trouble> {
        match parts.iter().all(Self::is_text) {
            true => Ok(Self::join(parts)),
            false => Err(Trouble::untranslatable("media in a message whose role is not", "user")),
        }
    }

    /// The text among `parts`, as one.
    pub fn join(parts: impl IntoIterator<Item = Self>) -> String {
        let texts = parts.into_iter().filter_map(|part| match part {
            Self::Text(text) => Some(text),
            Self::Instruction(text) => Some(Self::in_users_voice(&text)),
            Self::Image(_) | Self::File { .. } => None,
        });
        texts.reduce(|all, next| all + "\n\n" + &next).unwrap_or_default()
    }
}

impl ToolResult {
    /// For the protocols that cannot mark a failure.
    pub fn into_plain_parts(self) -> Vec<Part> {
        let mark = self.is_error.then(|| Part::Text("The tool failed.".into()));
        mark.into_iter().chain(self.parts).collect()
    }
}
