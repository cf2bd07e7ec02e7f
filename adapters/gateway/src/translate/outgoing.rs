//! A client's request, and what is sent to the upstream for it.

use std::collections::HashSet;

use bytes::Bytes;
use memchr::memmem;
use sar_protocols::{
    Timestamp,
    api::{Protocol, ReasoningOption},
};
use serde_json::{Value, json};

use super::{
    Relay, Trouble, codec,
    fields::Fields,
    reply::{Draft, Mode, Reply},
    substitute,
    thought::{ENVELOPE, Seal},
    toolbox::Toolbox,
};

pub struct Incoming {
    protocol: Protocol,
    bytes: Bytes,
    body: Value,
}

#[derive(Clone, Copy)]
pub struct Destination<'a> {
    pub gateway: &'a str,
    pub protocol: Protocol,
    pub model: &'a str,
    pub max_output_tokens: Option<u64>,
    /// It stands in for the conversation's own gateway, whose signatures it would refuse.
    pub is_substitute: bool,
    /// Set in the request, whatever that asks for.
    pub reasoning: Option<&'a ReasoningOption>,
    /// False when the effort is only a harness's habit, which another vendor's model may refuse.
    pub keeps_effort: bool,
}

impl Incoming {
    pub fn parse(protocol: Protocol, bytes: Bytes) -> Result<Self, Trouble> {
        let body = serde_json::from_slice::<serde_json::Map<String, Value>>(&bytes)
            .map_err(|error| Trouble::invalid(format!("the request is no JSON object: {error}")))?;
        Ok(Self { protocol, bytes, body: body.into() })
    }

    pub fn model(&self) -> Option<&str> {
        self.body["model"].as_str()
    }

    pub fn is_streamed(&self) -> bool {
        self.body["stream"] == true
    }

    /// The upstream's request, and the way back for its reply.
    pub fn send_to(self, to: &Destination) -> Result<(Bytes, Relay), Trouble> {
        // Envelopes are left over from a time when this conversation was translated.
        let passes = self.protocol == to.protocol
            && !(to.is_substitute && substitute::involves_signatures(self.protocol, &self.body))
            && memmem::find(&self.bytes, format!("\"{ENVELOPE}").as_bytes()).is_none();
        self.send(to, passes)
    }

    /// Like [`Self::send_to`], but translated even within one protocol.
    pub fn translate_for(self, to: &Destination) -> Result<(Bytes, Relay), Trouble> {
        self.send(to, false)
    }

    fn send(mut self, to: &Destination, passes: bool) -> Result<(Bytes, Relay), Trouble> {
        let (protocol, is_streamed) = (self.protocol, self.is_streamed());
        let mut reply = Reply {
            id: format!("{:016x}", fastrand::u64(..)),
            model: to.model.into(),
            created: Timestamp::now().0 / 1000,
            wants_usage: self.body["stream_options"]["include_usage"] == true,
            ..Reply::default()
        };
        if passes && to.is_substitute {
            substitute::fit(&mut self.body, to);
        }
        let (mode, known_ids) = match (passes, is_streamed) {
            (true, _) => (Mode::Watch, HashSet::new()),
            (false, true) => (Mode::Stream, self.translate(to, &mut reply.toolbox)?),
            (false, false) => (Mode::Collect, self.translate(to, &mut reply.toolbox)?),
        };

        let counts_on_request = to.protocol == Protocol::ChatCompletions && is_streamed;
        let reasoning = to.reasoning.map(|option| (option.path.to_string(), &option.value));
        let settings = [
            Some(("model", json!(to.model))),
            is_streamed.then_some(("stream", json!(true))),
            counts_on_request.then_some(("stream_options.include_usage", json!(true))),
            reasoning.as_ref().map(|(path, value)| (path.as_str(), json!(value))),
        ];
        let mut is_changed = !passes || to.is_substitute;
        for (path, value) in settings.into_iter().flatten() {
            is_changed |= set(&mut self.body, path, value);
        }
        if is_changed {
            let mut bytes = Vec::with_capacity(self.bytes.len() + 1024);
            serde_json::to_writer(&mut bytes, &self.body)?;
            self.bytes = bytes.into();
        }

        let seal =
            Seal { gateway: Some(to.gateway.into()), protocol: to.protocol, original: Value::Null };
        let draft = Draft::new(reply, (codec(protocol).writer)(), mode, seal, known_ids);
        Ok((self.bytes, Relay::new((codec(to.protocol).reader)(), draft)))
    }

    /// Returns the ids of the calls that the client knows.
    fn translate(
        &mut self,
        to: &Destination,
        toolbox: &mut Toolbox,
    ) -> Result<HashSet<String>, Trouble> {
        let mut request = (codec(self.protocol).read_request)(Fields::of(self.body.take())?)?;
        let known_ids = request.tidy_call_ids();
        request.max_tokens = request
            .max_tokens
            .map(|asked| to.max_output_tokens.map_or(asked, |limit| asked.min(limit)));
        request.effort.take_if(|_| !to.keeps_effort || to.reasoning.is_some());
        if request.toolbox.tools.is_empty() {
            (request.tool_choice, request.forbids_parallel_calls) = (None, false);
        }
        *toolbox = std::mem::take(&mut request.toolbox);
        request.toolbox.tools = std::mem::take(&mut toolbox.tools);
        self.body = (codec(to.protocol).write_request)(request, to)?;
        Ok(known_ids)
    }
}

/// Sets a dotted path, and returns whether that changed anything.
fn set(body: &mut Value, path: &str, value: Value) -> bool {
    let slot = path.split('.').fold(body, |parent, key| {
        if !parent.is_object() {
            *parent = json!({});
        }
        &mut parent[key]
    });
    std::mem::replace(slot, value) != *slot
}
