//! What a harness has sent, read the same way in every protocol.

use axum::http::HeaderMap;
use serde_json::{Value, json};

use super::{Reply, wire::Output};

#[derive(Clone, Debug)]
pub struct ModelRequest {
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

    /// The reply that is due when a turn makes these in order.
    pub fn next_of(&self, replies: &[Reply]) -> Reply {
        replies[self.tool_outputs().len()].clone()
    }

    pub fn control_tools(&self) -> Vec<String> {
        self.tools().filter_map(|name| name.strip_prefix("mcp__sar__").map(Into::into)).collect()
    }

    /// The provider's key, wherever the protocol puts it.
    pub fn key(&self) -> &str {
        let sent = self.headers.get("x-api-key").or(self.headers.get("authorization"));
        sent.unwrap().to_str().unwrap().trim_start_matches("Bearer ")
    }

    pub(super) fn shell_call(&self, command: &str) -> Output {
        let name = self
            .tools()
            .find(|name| ["exec_command", "Bash", "bash"].contains(&&**name))
            .expect("a shell is offered");
        let arguments = match &*name {
            "exec_command" => json!({"cmd": command, "yield_time_ms": 30_000}),
            _ => json!({"command": command, "description": "A step of the test"}),
        };
        Output::Call { namespace: None, name, arguments }
    }

    pub(super) fn server_call(&self, server: &str, tool: &str, arguments: Value) -> Output {
        let namespace = format!("mcp__{server}");
        match list(&self.body["tools"]).any(|offered| offered["name"] == *namespace) {
            true => Output::Call { namespace: Some(namespace), name: tool.into(), arguments },
            false => {
                Output::Call { namespace: None, name: format!("{namespace}__{tool}"), arguments }
            }
        }
    }

    /// With a namespace's name before those of its tools.
    fn tools(&self) -> impl Iterator<Item = String> {
        list(&self.body["tools"]).flat_map(|tool| {
            let name =
                tool["name"].as_str().or(tool["function"]["name"].as_str()).unwrap_or_default();
            list(&tool["tools"])
                .map(move |inner| format!("{name}__{}", inner["name"].as_str().unwrap()))
                .chain([name.into()])
        })
    }

    fn steps(&self) -> Vec<Step> {
        let messages = list(&self.body["input"]).chain(list(&self.body["messages"]));
        let parts =
            messages.flat_map(|message| [message].into_iter().chain(list(&message["content"])));
        let steps = parts.filter_map(|part| {
            if part["role"] == "tool"
                || part["type"] == "tool_result"
                || part["type"] == "function_call_output"
            {
                return Some(Step::ToolOutput(part.to_string()));
            }
            let (_, inbox) =
                part["text"].as_str().or(part["content"].as_str())?.split_once("Your Inbox:\n")?;
            serde_json::Deserializer::from_str(inbox).into_iter().next()?.ok().map(Step::Inbox)
        });
        steps.collect()
    }
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}
