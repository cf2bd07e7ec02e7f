//! What a forge's answer means.

use std::time::Duration;

use reqwest::{StatusCode, header::HeaderMap};
use sar_actors::repository::forge::Setback;
use sar_protocols::{Code, Timestamp, text::clip};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::failed;

/// What GitHub asks for when a limit names no time.
pub const USUAL_LIMIT_WAIT: Duration = Duration::from_secs(60);
const MAX_LIMIT_WAIT: Duration = Duration::from_secs(3600);
const MAX_QUOTE_CHARS: usize = 1000;
pub const IF_MISSING: &str = "Check that it still exists, and that the account's token may see it.";

/// An answer that is about the request itself, unlike a refused token, a limit or an outage.
pub struct Reply {
    pub status: StatusCode,
    pub body: Value,
    /// The forge's explanation, fit to be shown.
    pub message: String,
    pub next: Option<String>,
}

impl Reply {
    pub fn new(
        status: StatusCode,
        headers: &HeaderMap,
        body: &[u8],
        secrets: &[&str],
    ) -> Result<Self, Setback> {
        let body = serde_json::from_slice(body).unwrap_or_default();
        let message = quote(&explanation(&body), secrets);
        let reply = Self { status, body, message, next: next_link(headers) };
        match (status.as_u16(), named_wait(headers)) {
            (403 | 429, Some(wait)) => Err(Setback::RateLimited { wait }),
            (code @ (403 | 429), None) if code == 429 || reply.message.contains("rate limit") => {
                Err(Setback::RateLimited { wait: USUAL_LIMIT_WAIT })
            }
            (401 | 403, _) => Err(Setback::Refused(reply.summary())),
            (408 | 500.., _) => Err(Setback::Unreachable(reply.summary())),
            _ => Ok(reply),
        }
    }

    pub fn summary(&self) -> String {
        match &*self.message {
            "" => format!("the forge answered {}", self.status),
            message => format!("the forge answered {}: {message}", self.status),
        }
    }

    pub fn accept(&self, doing: &str) -> Result<(), Setback> {
        let (code, cure) = match self.status.as_u16() {
            200..300 => return Ok(()),
            300..400 => (Code::NotFound, "Check the forge's URL, and undo any rename or transfer."),
            404 | 410 => (Code::NotFound, IF_MISSING),
            405 | 409 | 423 => (Code::Conflict, "Remove the obstacle on the forge and try again."),
            _ => (Code::ValidationFailed, "Correct what the forge names and try again."),
        };
        Err(failed(code, format!("cannot {doing}: {}", self.summary()), cure))
    }

    pub fn read<T: DeserializeOwned>(&self, doing: &str) -> Result<T, Setback> {
        self.accept(doing)?;
        // Serde's own message could quote a token from the body.
        T::deserialize(&self.body).map_err(|_| {
            failed(
                Code::HandlerError,
                format!("cannot {doing}: the answer is not that of the forge's API"),
                "Check the account's URL and provider.",
            )
        })
    }
}

/// Another program's words as one bounded line, without the secrets that it was given.
pub fn quote(text: &str, secrets: &[&str]) -> String {
    let secrets = secrets.iter().filter(|secret| !secret.is_empty());
    let text = secrets.fold(text.to_owned(), |text, secret| text.replace(secret, "[redacted]"));
    clip(&one_line(&text), MAX_QUOTE_CHARS).into()
}

pub fn one_line(text: &str) -> String {
    let words = text.split(|it: char| it.is_whitespace() || it.is_control());
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}

fn explanation(body: &Value) -> String {
    let details = body["errors"].as_array().into_iter().flatten().filter_map(|error| {
        let coded = || Some(format!("{} is {}", error["field"].as_str()?, error["code"].as_str()?));
        error.as_str().or(error["message"].as_str()).map(String::from).or_else(coded)
    });
    let headline = ["message", "error", "error_description"].map(|key| body[key].as_str());
    headline.into_iter().flatten().map(String::from).chain(details).collect::<Vec<_>>().join(": ")
}

fn named_wait(headers: &HeaderMap) -> Option<Duration> {
    let seconds = |name| headers.get(name)?.to_str().ok()?.parse().ok().map(Duration::from_secs);
    let until_reset = || {
        seconds("x-ratelimit-remaining").filter(Duration::is_zero)?;
        let reset = seconds("x-ratelimit-reset").map(|since_epoch| Timestamp(0) + since_epoch);
        Some(reset.map_or(USUAL_LIMIT_WAIT, |reset| reset.since(Timestamp::now())))
    };
    // The two clocks may differ, which must cause neither a busy loop nor an endless wait.
    let wait = seconds("retry-after").or_else(until_reset)?;
    Some(wait.clamp(Duration::from_secs(1), MAX_LIMIT_WAIT))
}

fn next_link(headers: &HeaderMap) -> Option<String> {
    let values = headers.get_all("link").into_iter().filter_map(|value| value.to_str().ok());
    // Split at the brackets, since a branch's name can put a comma in the address.
    let mut links =
        values.flat_map(|value| value.split('<')).filter_map(|link| link.split_once('>'));
    links.find(|(_, parameters)| parameters.contains(r#"rel="next""#)).map(|(url, _)| url.into())
}
