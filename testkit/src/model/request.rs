//! What a harness has sent, read the same way in every protocol.

use axum::http::HeaderMap;
use sar_protocols::api::Protocol;
use serde_json::Value;

use super::{Reply, list, text, tools};

#[derive(Clone, Debug)]
pub struct ModelRequest {
    pub protocol: Protocol,
    pub headers: HeaderMap,
    pub body: Value,
}

enum Step {
    Inbox(Value),
    ToolOutput(String),
}

impl ModelRequest {
    /// The Inbox of every turn in the conversation, oldest first.
    pub fn inboxes(&self) -> Vec<Value> {
        self.steps()
            .into_iter()
            .filter_map(|step| if let Step::Inbox(inbox) = step { Some(inbox) } else { None })
            .collect()
    }

    pub fn inbox(&self) -> Value {
        self.inboxes().pop().expect("the request holds an Inbox")
    }

    /// What the tools of the current turn have returned so far.
    pub fn tool_outputs(&self) -> Vec<String> {
        self.steps().into_iter().fold(Vec::new(), |outputs, step| match step {
            Step::Inbox(_) => Vec::new(),
            Step::ToolOutput(output) => [outputs, vec![output]].concat(),
        })
    }

    /// The reply that is due when a turn makes these in order. Parallel calls take one place.
    pub fn next_of(&self, replies: &[Reply]) -> Reply {
        let places = replies.iter().flat_map(|reply| {
            let calls = reply.parts().into_iter().filter(|part| !matches!(part, Reply::Say(_)));
            std::iter::repeat_n(reply, calls.count().max(1))
        });
        places.collect::<Vec<_>>()[self.tool_outputs().len()].clone()
    }

    pub fn control_tools(&self) -> Vec<String> {
        tools::names(self)
            .filter_map(|name| name.strip_prefix("mcp__sar__").map(Into::into))
            .collect()
    }

    /// The provider's key, wherever the protocol puts it.
    pub fn key(&self) -> &str {
        let sent = self.headers.get("x-api-key").or(self.headers.get("authorization"));
        sent.unwrap().to_str().unwrap().trim_start_matches("Bearer ")
    }

    fn steps(&self) -> Vec<Step> {
        let places = ["instructions", "system", "input", "messages"];
        places.iter().flat_map(|place| steps_in(&self.body[place])).collect()
    }
}

fn steps_in(value: &Value) -> Vec<Step> {
    match value {
        // A proxy may have joined several messages into one text.
        Value::String(text) => text
            .split("Your Inbox:\n")
            .skip(1)
            .filter_map(|rest| serde_json::Deserializer::from_str(rest).into_iter().next()?.ok())
            .map(Step::Inbox)
            .collect(),
        Value::Object(_) => {
            let outputs = ["tool_result", "function_call_output", "custom_tool_call_output"];
            let is_output = value["role"] == "tool" || outputs.contains(&text(&value["type"]));
            let inner = ["text", "content", "output"].iter().flat_map(|key| steps_in(&value[key]));
            is_output
                .then(|| Step::ToolOutput(value.to_string()))
                .into_iter()
                .chain(inner)
                .collect()
        }
        _ => list(value).flat_map(steps_in).collect(),
    }
}
