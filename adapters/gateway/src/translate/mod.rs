//! Translation among the three model protocols, through one neutral request and one neutral reply.
//! Nothing here does I/O.

mod chat;
mod fields;
mod messages;
mod openai;
mod outgoing;
mod quirks;
mod relay;
mod reply;
mod request;
mod responses;
mod sse;
mod substitute;
mod thought;
mod toolbox;
mod trouble;

use sar_protocols::api::Protocol;
use serde_json::Value;

pub use self::{
    outgoing::{Destination, Incoming},
    relay::{MAX_REPLY_BYTES, Relay},
    trouble::{Cause, Trouble},
};
use self::{
    reply::{Reader, Writer},
    request::Request,
};

/// One protocol's four halves.
struct Codec {
    read_request: fn(fields::Fields) -> Result<Request, Trouble>,
    write_request: fn(Request, &Destination) -> Result<Value, Trouble>,
    reader: fn() -> Box<dyn Reader>,
    writer: fn() -> Box<dyn Writer>,
}

fn codec(protocol: Protocol) -> &'static Codec {
    match protocol {
        Protocol::Responses => &responses::CODEC,
        Protocol::ChatCompletions => &chat::CODEC,
        Protocol::AnthropicMessages => &messages::CODEC,
    }
}

/// Like `json!` for an object, but it moves its values instead of copying them, and leaves out nulls.
macro_rules! object {
    ($($key:literal: $value:expr),* $(,)?) => {
        serde_json::Value::Object(
            [$(($key, serde_json::Value::from($value))),*]
                .into_iter()
                .filter(|(_, value)| !value.is_null())
                .map(|(key, value)| (key.to_owned(), value))
                .collect(),
        )
    };
}
use object;

fn unless_empty<T>(items: Vec<T>) -> Option<Vec<T>> {
    (!items.is_empty()).then_some(items)
}
