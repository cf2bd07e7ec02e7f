//! What a dialect works with during a turn.

use sar_actors::session::{Ending, Failure, FailureKind, MAX_HANDOFF_CHARS, Trace};
use sar_protocols::{
    Timestamp,
    api::{TraceKind, Usage},
    text::clip,
};
use serde_json::{Value, json};

use super::Setup;

pub const PROMPT: &str = "prompt";

/// The names under which a harness reports usage.
#[derive(Default)]
pub struct Counted {
    /// Their sum includes the cached tokens.
    pub input: &'static [&'static str],
    pub output: &'static str,
    pub cached: &'static str,
    pub cache_write: &'static str,
}

impl Counted {
    pub fn of(&self, report: &Value) -> Usage {
        let tokens = |field: &str| report[field].as_u64().unwrap_or(0);
        Usage {
            input_tokens: self.input.iter().map(|field| tokens(field)).sum(),
            output_tokens: tokens(self.output),
            cached_tokens: tokens(self.cached),
            cache_write_tokens: tokens(self.cache_write),
            ..Usage::default()
        }
    }
}

pub struct Exchange<'a> {
    pub setup: Setup<'a>,
    pub prompt: &'a str,
    pub trace: &'a mut Trace,
    pub usage: Usage,
    meter: &'a (dyn Fn(Usage) + Sync),
    /// When the subscription's quota that is spent will be renewed.
    pub quota_returns: Option<Timestamp>,
    /// Set it only once the harness has a conversation to resume.
    pub native_id: Option<String>,
    /// Known to the turn that launches the process.
    pub relay_address: String,
    pub(super) resume_failure: Option<String>,
    pub(super) outbox: Vec<(String, Value)>,
    /// Sent once the control tools have attached.
    pub(super) held_prompt: Option<Value>,
    last_words: String,
    /// The text that is being streamed, and how much of it is in the trace.
    streamed: (String, usize),
}

impl<'a> Exchange<'a> {
    pub(super) fn new(
        setup: Setup<'a>,
        prompt: &'a str,
        trace: &'a mut Trace,
        meter: &'a (dyn Fn(Usage) + Sync),
    ) -> Self {
        Self {
            setup,
            prompt,
            trace,
            usage: Usage::default(),
            meter,
            quota_returns: None,
            native_id: setup.turn.checkpoint.native_id.clone(),
            relay_address: String::new(),
            resume_failure: None,
            outbox: Vec::new(),
            held_prompt: None,
            last_words: String::new(),
            streamed: Default::default(),
        }
    }

    /// An id for `purpose` that is this turn's alone, and the same each time it is replayed.
    pub fn key(&self, purpose: &str) -> String {
        format!("{}.{purpose}", self.setup.turn.inbox.turn)
    }

    /// The purpose behind a [`Self::key`] of this turn.
    pub fn purpose<'id>(&self, id: &'id Value) -> Option<&'id str> {
        id.as_str()?.strip_prefix(&self.key(""))
    }

    pub fn send(&mut self, purpose: &str, message: Value) {
        self.outbox.push((self.key(purpose), message));
    }

    pub fn send_prompt(&mut self, message: Value) {
        self.held_prompt = Some(message);
    }

    /// A JSON-RPC request.
    pub fn request(&mut self, purpose: &str, method: &str, params: Value) {
        let request =
            json!({"jsonrpc": "2.0", "id": self.key(purpose), "method": method, "params": params});
        if purpose == PROMPT { self.send_prompt(request) } else { self.send(purpose, request) }
    }

    /// Answers a JSON-RPC request of the harness, which would otherwise hang the turn.
    pub fn respond(&mut self, id: &Value, result: Option<Value>) {
        let response = match result {
            Some(result) => json!({"jsonrpc": "2.0", "id": id, "result": result}),
            None => {
                json!({"jsonrpc": "2.0", "id": id, "error": {"code": -32601, "message": "nobody is here to answer this"}})
            }
        };
        self.send(&format!("response.{id}"), response);
    }

    /// A piece of text as it arrives. Each line is traced when it is whole.
    pub fn stream(&mut self, piece: &str) {
        let (text, traced) = &mut self.streamed;
        text.push_str(piece);
        if let Some(end) = piece.rfind('\n').map(|at| text.len() - piece.len() + at + 1) {
            text[*traced..end]
                .lines()
                .filter(|line| !line.trim().is_empty())
                .for_each(|line| self.trace.record(TraceKind::Text, line));
            *traced = end;
        }
    }

    /// A whole text, streamed before or not. The last that the model says is its handoff.
    pub fn say(&mut self, text: &str) {
        let (streamed, traced) = std::mem::take(&mut self.streamed);
        let rest = text.strip_prefix(&streamed[..traced]).unwrap_or(text);
        if !rest.trim().is_empty() {
            self.trace.record(TraceKind::Text, rest);
        }
        if !text.trim().is_empty() {
            self.last_words = text.into();
        }
    }

    /// Traces the text and reasoning among a message's content blocks.
    pub fn say_blocks(&mut self, content: &Value) {
        for block in content.as_array().into_iter().flatten() {
            let words = block["thinking"].as_str().or(block["text"].as_str()).unwrap_or_default();
            match block["type"].as_str() {
                Some("text") => self.say(words),
                Some("thinking" | "reasoning") if !words.is_empty() => {
                    self.trace.record(TraceKind::Reasoning, words)
                }
                _ => {}
            }
        }
    }

    pub fn count(&mut self, more: Usage) {
        if !more.is_nothing() {
            self.usage += more;
            self.trace.record(TraceKind::Usage, &more.to_string());
            (self.meter)(self.usage);
        }
    }

    /// The next conversation starts afresh, and its Inbox is the handover.
    pub fn abandon_conversation(&mut self, reason: &str) {
        (self.native_id, self.resume_failure) = (None, Some(reason.into()));
    }

    pub fn completed(&self) -> Ending {
        Ending::Completed { handoff: clip(self.last_words.trim(), MAX_HANDOFF_CHARS).into() }
    }

    /// The model stopped before it was done, so its last words are no handoff.
    pub fn unfinished(&self, reason: &str) -> Ending {
        Ending::failed(FailureKind::Failed, format!("the model stopped early: {reason}"))
    }

    /// A failed model request. Some harnesses tell its HTTP status only inside the message.
    pub fn model_failure(&mut self, status: Option<u64>, message: &str) -> Ending {
        let numbers = message
            .split(|c: char| !c.is_alphanumeric())
            .take(12)
            .filter_map(|word| word.parse().ok());
        let status =
            status.or_else(|| numbers.into_iter().find(|number| (400..600).contains(number)));
        let lower = message.to_lowercase();
        let mentions = |phrases: &[&str]| phrases.iter().any(|phrase| lower.contains(phrase));
        let kind = match status {
            _ if mentions(&[
                "context window",
                "context length",
                "context_length",
                "prompt is too long",
            ]) =>
            {
                self.abandon_conversation("the conversation outgrew the model's window");
                FailureKind::Failed
            }
            _ if mentions(&["insufficient_quota", "credit balance", "usage limit"]) => {
                FailureKind::Quota
            }
            Some(402) => FailureKind::Quota,
            Some(429) => FailureKind::RateLimit,
            Some(401..=404) => FailureKind::Fatal,
            Some(400 | 405..=407 | 410..=428) => FailureKind::Failed,
            _ => FailureKind::Transient,
        };
        let until = self.quota_returns.filter(|_| kind.is_a_wait());
        Ending::Failed(Failure { kind, message: message.into(), until })
    }
}
