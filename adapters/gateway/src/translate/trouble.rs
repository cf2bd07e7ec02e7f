//! A failed request: what it means, and how each protocol says it.

use sar_protocols::{api::Protocol, text::clip};
use serde_json::{Value, json};

const UNREADABLE: &str = "the upstream's reply cannot be read";
const OVERFLOW_PHRASES: [&str; 13] = [
    "context_length_exceeded",
    "context length",
    "context window",
    "context_window_exceeded",
    "context size",
    "exceed context limit",
    "prompt is too long",
    "prompt too long",
    "input is too long",
    "maximum prompt length",
    "maximum model length",
    "reduce the length of the messages",
    "exceeded model token limit",
];
const QUOTA_PHRASES: [&str; 7] = [
    "insufficient_quota",
    "insufficient balance",
    "credit balance",
    "billing_error",
    "exceeded your current quota",
    "usage limit",
    "usage_limit",
];
/// What tells a 403 for the key from one for the content.
const KEY_WORDS: [&str; 12] = [
    "key",
    "keys",
    "apikey",
    "invalidapikey",
    "permission",
    "permissions",
    "auth",
    "authentication",
    "authorization",
    "authorized",
    "unauthenticated",
    "unauthorized",
];

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Trouble {
    pub cause: Cause,
    pub status: u16,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    Request,
    Overflow,
    Key,
    RateLimit,
    Quota,
    Outage,
    /// The provider works, but this one reply is of no use.
    Model,
}

impl Trouble {
    pub fn invalid(message: impl Into<String>) -> Self {
        Self { cause: Cause::Request, status: 400, message: message.into() }
    }

    pub fn untranslatable(what: &str, name: &str) -> Self {
        Self::invalid(format!(
            "SAR cannot translate {what} `{}` for this gateway. Leave it out, or use a gateway \
             that speaks the client's own protocol.",
            clip(name, 100)
        ))
    }

    pub fn outage(message: impl Into<String>) -> Self {
        Self { cause: Cause::Outage, status: 502, message: message.into() }
    }

    pub(super) fn cut_short() -> Self {
        Self::outage("the upstream's stream ended before its reply did")
    }

    pub(super) fn unreadable(why: impl std::fmt::Display) -> Self {
        Self::outage(format!("{UNREADABLE}: {why}"))
    }

    pub(super) fn is_unreadable(&self) -> bool {
        self.message.starts_with(UNREADABLE)
    }

    /// An upstream's answer with a status other than success.
    pub fn of_refusal(status: u16, body: &[u8]) -> Self {
        let unparsed = |_| Value::from(String::from_utf8_lossy(body));
        Self::of(Some(status), &serde_json::from_slice(body).unwrap_or_else(unparsed))
    }

    /// An error that an upstream reports after it has said 200.
    pub(super) fn of_event(error: &Value) -> Self {
        Self::of(None, error)
    }

    fn of(status: Option<u16>, report: &Value) -> Self {
        let report = report.get(0).unwrap_or(report);
        let error = report.get("error").filter(|error| !error.is_null()).unwrap_or(report);
        let said = [&error["message"], &error["detail"], error].into_iter().find_map(Value::as_str);
        let message = match said.map_or_else(|| error.to_string(), |said| said.trim().into()) {
            blank if blank.is_empty() => "the upstream gave no reason".into(),
            said => clip(&said, 2000).into_owned(),
        };
        let words = format!("{} {} {message}", error["type"], error["code"]).to_lowercase();
        let mentions = |phrases: &[&str]| phrases.iter().any(|phrase| words.contains(phrase));
        let blames_key =
            || words.split(|c: char| !c.is_alphanumeric()).any(|word| KEY_WORDS.contains(&word));
        let numbered = error["code"].as_u64().filter(|code| (400..600).contains(code));
        let status = status.or(numbered.map(|code| code as u16)).unwrap_or(match () {
            () if mentions(&["rate_limit"]) => 429,
            () if mentions(&["authentication_error", "invalid_api_key"]) => 401,
            () if mentions(&["invalid_request", "invalid_prompt"]) => 400,
            () if mentions(&["overloaded"]) => 503,
            () => 502,
        });
        let (cause, status) = match status {
            401 => (Cause::Key, status),
            _ if status == 402 || mentions(&QUOTA_PHRASES) => (Cause::Quota, 429),
            429 => (Cause::RateLimit, status),
            _ if mentions(&OVERFLOW_PHRASES) => (Cause::Overflow, 400),
            403 if blames_key() => (Cause::Key, status),
            400..500 => (Cause::Request, status),
            500.. => (Cause::Outage, status),
            // A redirect would take the key elsewhere, so it is never followed.
            _ => return Self::outage(format!("the upstream answered {status}: check the URL")),
        };
        Self { cause, status, message }
    }

    pub fn body(&self, protocol: Protocol) -> Value {
        let message = self.worded_for(protocol);
        if protocol == Protocol::AnthropicMessages {
            let kind = match self.status {
                401 => "authentication_error",
                402 => "billing_error",
                403 => "permission_error",
                404 => "not_found_error",
                413 => "request_too_large",
                429 => "rate_limit_error",
                503 | 529 => "overloaded_error",
                400..500 => "invalid_request_error",
                _ => "api_error",
            };
            return json!({"type": "error", "error": {"type": kind, "message": message}});
        }
        let kind = match self.cause {
            Cause::Quota => "insufficient_quota",
            Cause::RateLimit => "rate_limit_error",
            Cause::Outage | Cause::Model => "server_error",
            Cause::Request | Cause::Overflow | Cause::Key => "invalid_request_error",
        };
        json!({"error": {"message": message, "type": kind, "param": null, "code": self.code()}})
    }

    /// OpenAI's.
    pub(super) fn code(&self) -> &'static str {
        match self.cause {
            Cause::Request => "invalid_prompt",
            Cause::Overflow => "context_length_exceeded",
            Cause::Key => "invalid_api_key",
            Cause::RateLimit => "rate_limit_exceeded",
            Cause::Quota => "insufficient_quota",
            Cause::Outage | Cause::Model => "server_error",
        }
    }

    /// Harnesses know an overflow by its first words, and then compact.
    pub(super) fn worded_for(&self, protocol: Protocol) -> String {
        let opening = match protocol {
            _ if self.cause != Cause::Overflow => "",
            Protocol::AnthropicMessages => "prompt is too long",
            _ => "Your input exceeds the context window of this model",
        };
        match self.message.starts_with(opening) {
            true => self.message.clone(),
            false => format!("{opening}: {}", self.message),
        }
    }
}

impl From<serde_json::Error> for Trouble {
    fn from(error: serde_json::Error) -> Self {
        Self::unreadable(error)
    }
}
