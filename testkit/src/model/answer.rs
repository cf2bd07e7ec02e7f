//! What the model answers, before any protocol gives it a form.

use base64::{Engine, prelude::BASE64_STANDARD};
use sar_protocols::api::Protocol;
use serde_json::Value;

use super::{ModelRequest, Reply, tools};

/// Kept once sent, to tell what this server has issued from what a client has made up.
#[derive(Clone)]
pub struct Answer {
    pub protocol: Protocol,
    /// The random part of every id in the answer.
    pub stem: String,
    /// The reasoning's signature, or its encrypted content.
    pub seal: String,
    pub outputs: Vec<Output>,
}

#[derive(Clone)]
pub enum Output {
    Text(String),
    Call(Call),
}

#[derive(Clone)]
pub struct Call {
    pub namespace: Option<String>,
    pub name: String,
    pub input: Input,
}

#[derive(Clone)]
pub enum Input {
    Arguments(Value),
    /// For a `custom` tool of Responses.
    Freeform(String),
}

impl Answer {
    pub fn new(request: &ModelRequest, reply: &Reply) -> Self {
        let outputs = reply.parts().into_iter().map(|part| match part.clone() {
            Reply::Say(text) | Reply::Stall(text) => Output::Text(text),
            Reply::Shell(command) => Output::Call(tools::shell(request, &command)),
            Reply::Edit { path, content } => Output::Call(tools::edit(request, &path, &content)),
            Reply::Control(tool, arguments) => {
                Output::Call(tools::mcp(request, "sar", tool, arguments))
            }
            Reply::Tool(server, tool, arguments) => {
                Output::Call(tools::mcp(request, server, tool, arguments))
            }
            Reply::Call(name, arguments) => Output::Call(Call::function(name, arguments)),
            Reply::Several(_) | Reply::Refuse(..) | Reply::Raw { .. } => {
                panic!("{part:?} cannot be one of several replies")
            }
        });
        // As long as a real one, so that it fits in no id.
        let seal: Vec<_> = std::iter::repeat_with(|| fastrand::u8(..)).take(250).collect();
        Self {
            protocol: request.protocol,
            stem: std::iter::repeat_with(fastrand::alphanumeric).take(22).collect(),
            seal: BASE64_STANDARD.encode(seal),
            outputs: outputs.collect(),
        }
    }

    pub fn id(&self, prefix: &str, index: usize) -> String {
        format!("{prefix}_{}{index:02}", self.stem)
    }

    pub fn reasoning_id(&self) -> String {
        self.id("rs", 0)
    }

    pub fn calls(&self) -> impl Iterator<Item = &Call> {
        self.outputs.iter().filter_map(|output| match output {
            Output::Call(call) => Some(call),
            Output::Text(_) => None,
        })
    }
}

impl Call {
    pub fn function(name: impl Into<String>, arguments: Value) -> Self {
        Self { namespace: None, name: name.into(), input: Input::Arguments(arguments) }
    }
}

impl Input {
    pub fn text(&self) -> String {
        match self {
            Self::Arguments(arguments) => arguments.to_string(),
            Self::Freeform(text) => text.clone(),
        }
    }

    /// The text in up to three pieces, cut without regard to its syntax.
    pub fn fragments(&self) -> Vec<String> {
        let characters: Vec<_> = self.text().chars().collect();
        characters.chunks(characters.len().div_ceil(3).max(1)).map(String::from_iter).collect()
    }
}
