//! Reasoning, and how it gets back to the model that produced it.
//!
//! The proxy keeps no conversation. What an upstream needs back travels in an envelope, in the
//! field that the client's protocol keeps for a signature. No upstream ever sees an envelope.

use base64::{Engine, prelude::BASE64_STANDARD};
use sar_protocols::api::Protocol;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Destination;

/// Six bytes in base64, so that a whole envelope is base64 as the real signatures are.
pub const ENVELOPE: &str = "U0FSL3Yx";

#[derive(Default)]
pub struct Thought {
    pub text: String,
    pub seal: Option<Seal>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Seal {
    /// Absent when the thought came straight through, from the conversation's own gateway.
    pub gateway: Option<String>,
    pub protocol: Protocol,
    /// What that protocol's request writer needs to send it back.
    pub original: Value,
}

impl Thought {
    /// `original` is the thought as the client sent it, for when its signature is no envelope.
    pub fn from_client(
        text: String,
        signature: Option<&str>,
        protocol: Protocol,
        original: Value,
    ) -> Self {
        let seal =
            signature.filter(|signature| !signature.is_empty()).and_then(
                |signature| match signature.strip_prefix(ENVELOPE) {
                    Some(body) => serde_json::from_slice(&BASE64_STANDARD.decode(body).ok()?).ok(),
                    None => Some(Seal { gateway: None, protocol, original }),
                },
            );
        Self { text, seal }
    }

    pub fn envelope(&self) -> String {
        ENVELOPE.to_owned() + &BASE64_STANDARD.encode(json!(self.seal).to_string())
    }

    /// What the destination itself issued. Anybody else would refuse it.
    pub fn original_for(&mut self, to: &Destination) -> Option<Value> {
        let is_issuer = |seal: &mut Seal| {
            seal.protocol == to.protocol
                && seal.gateway.as_ref().map_or(!to.is_substitute, |name| name == to.gateway)
        };
        self.seal.take_if(is_issuer).map(|seal| seal.original)
    }
}
