//! What the providers refuse. Each protocol's file has the shape of a request, which follows the
//! official SDK's types, and then the rules that span its parts.

mod chat;
mod common;
mod messages;
mod responses;
mod shape;

use std::fmt;

use sar_protocols::api::Protocol;
use serde_json::{Value, json};

use super::{ModelRequest, answer::Answer};

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Reply,
    Count,
}

pub struct Violation {
    /// Such as `messages.0.content`.
    path: String,
    reason: String,
}

pub type Verdict = Result<(), Violation>;

pub fn check(request: &ModelRequest, purpose: Purpose, issued: &[Answer]) -> Verdict {
    let issued: Vec<_> =
        issued.iter().filter(|answer| answer.protocol == request.protocol).collect();
    match request.protocol {
        Protocol::Responses => responses::check(request, &issued),
        Protocol::ChatCompletions => chat::check(request, &issued),
        Protocol::AnthropicMessages => messages::check(request, purpose, &issued),
    }
}

fn require(holds: bool, path: impl fmt::Display, reason: impl fmt::Display) -> Verdict {
    if holds { Ok(()) } else { Err(Violation::new(path, reason)) }
}

impl Violation {
    pub fn new(path: impl fmt::Display, reason: impl fmt::Display) -> Self {
        Self { path: path.to_string(), reason: reason.to_string() }
    }

    pub fn body(&self, protocol: Protocol) -> Value {
        let kind = "invalid_request_error";
        if protocol == Protocol::AnthropicMessages {
            return json!({"type": "error", "error": {"type": kind, "message": self.to_string()}, "request_id": "req_scripted"});
        }
        let steps = self.path.split('.').map(|step| match step.parse::<usize>() {
            Ok(index) => format!("[{index}]"),
            Err(_) => format!(".{step}"),
        });
        let param = steps.collect::<String>().trim_start_matches('.').to_owned();
        let message = format!("Invalid '{param}': {}.", self.reason);
        json!({"error": {"message": message, "type": kind, "param": param, "code": null}})
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}: {}", self.path, self.reason)
    }
}
