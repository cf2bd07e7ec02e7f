//! Capabilities as a model's tools, for MCP and for a model loop of your own.

use sar_protocols::{
    Fault,
    api::{Descriptor, Invocation, Outcome, Protocol},
};
use serde_json::{Map, Value, json};

use super::{Api, CatalogQuery};

/// Providers allow no dot in a tool's name, and no capability has this in its id.
const DOT: &str = "__";
/// OpenAI's limit, which is the lowest.
const MAX_NAME_BYTES: usize = 64;

#[derive(Clone)]
pub struct Tools<A> {
    api: A,
    document: Option<String>,
    conversation: String,
}

pub struct ToolSpec {
    pub name: String,
    /// The JSON Schema of its arguments.
    pub parameters: Map<String, Value>,
    pub about: Descriptor,
}

pub struct ToolReply {
    /// JSON, for the model to read.
    pub text: String,
    pub outcome: Outcome,
}

impl<A: Api> Tools<A> {
    pub fn new(api: A) -> Self {
        Self { api, document: None, conversation: String::new() }
    }

    /// Offers the tools of this document, which then need not be named in each call.
    pub fn on(self, document: impl Into<Option<String>>) -> Self {
        Self { document: document.into(), ..self }
    }

    /// Keeps the keys of this conversation apart, for providers whose call ids repeat.
    pub fn within(self, conversation: impl Into<String>) -> Self {
        Self { conversation: conversation.into(), ..self }
    }

    pub fn api(&self) -> &A {
        &self.api
    }

    /// All that the caller's role may ever call, since a model's tools are seldom listed twice.
    pub async fn list(&self) -> Result<Vec<ToolSpec>, Fault> {
        let query =
            CatalogQuery { document: self.document.clone(), role: true, ..Default::default() };
        Ok(self.api.catalog_where(&query).await?.into_iter().map(ToolSpec::of).collect())
    }

    /// The `tools` of a request.
    pub async fn specs(&self, protocol: Protocol) -> Result<Vec<Value>, Fault> {
        Ok(self.list().await?.iter().map(|tool| tool.in_form_of(protocol)).collect())
    }

    /// Makes a model's call, given as its provider sent it, and returns what to send back: a
    /// message, an input item or a content block.
    pub async fn answer(&self, protocol: Protocol, call: &Value) -> Value {
        let (id, function, arguments) = match protocol {
            Protocol::ChatCompletions => (&call["id"], &call["function"], "arguments"),
            Protocol::Responses => (&call["call_id"], call, "arguments"),
            Protocol::AnthropicMessages => (&call["id"], call, "input"),
        };
        let name = function["name"].as_str().unwrap_or_default();
        let ToolReply { text, outcome } =
            self.handle(id.as_str(), name, function[arguments].clone()).await;
        match protocol {
            Protocol::ChatCompletions => {
                json!({"role": "tool", "tool_call_id": id, "content": text})
            }
            Protocol::Responses => {
                json!({"type": "function_call_output", "call_id": id, "output": text})
            }
            Protocol::AnthropicMessages => {
                json!({"type": "tool_result", "tool_use_id": id, "content": text, "is_error": !outcome.ok})
            }
        }
    }

    /// `arguments` are an object, or the JSON text of one. Handled again under the same `call_id`,
    /// a write takes effect once.
    pub async fn handle(&self, call_id: Option<&str>, name: &str, arguments: Value) -> ToolReply {
        let key =
            call_id.filter(|id| !id.is_empty()).map(|id| format!("{}/{id}", self.conversation));
        let outcome = match (self.id_of(name).await, parse(arguments)) {
            (Ok(id), Ok(input)) => {
                let document = self.document.clone();
                self.api.send(Invocation { id, input, key, document, ..Default::default() }).await
            }
            (Ok(id), Err(fault)) => Outcome::new(id, Err(fault)),
            (Err(fault), _) => Outcome::new(name.into(), Err(fault)),
        };
        ToolReply { text: report(&outcome), outcome }
    }

    async fn id_of(&self, name: &str) -> Result<String, Fault> {
        if name.len() == MAX_NAME_BYTES
            && let Some(tool) = self.list().await?.into_iter().find(|tool| tool.name == name)
        {
            return Ok(tool.about.id);
        }
        Ok(name.replace(DOT, "."))
    }
}

impl ToolSpec {
    fn of(about: Descriptor) -> Self {
        let mut name = about.id.replace('.', DOT);
        if name.len() > MAX_NAME_BYTES {
            let mark = format!("_{:08x}", crc32fast::hash(name.as_bytes()));
            name.replace_range(MAX_NAME_BYTES - mark.len().., &mark);
        }
        let mut parameters = about.input_json_schema.as_object().cloned().unwrap_or_default();
        parameters.insert("type".into(), "object".into());
        Self { name, parameters, about }
    }

    pub fn in_form_of(&self, protocol: Protocol) -> Value {
        let Self { name, parameters, about: Descriptor { description, .. } } = self;
        match protocol {
            Protocol::ChatCompletions => json!({"type": "function", "function":
                {"name": name, "description": description, "parameters": parameters}}),
            // Strict is the default here, and would make every key required.
            Protocol::Responses => json!({"type": "function",
                "name": name, "description": description, "parameters": parameters, "strict": false}),
            Protocol::AnthropicMessages => {
                json!({"name": name, "description": description, "input_schema": parameters})
            }
        }
    }
}

fn parse(arguments: Value) -> Result<Value, Fault> {
    match arguments {
        Value::String(text) if text.trim().is_empty() => Ok(Value::Null),
        Value::String(text) => serde_json::from_str(&text).map_err(|error| {
            let hint = "Nothing was done. Call the tool again with one JSON object.";
            Fault::invalid(format!("the arguments are not JSON: {error}"), hint)
        }),
        given => Ok(given),
    }
}

/// A write's diff is left out: it can be large, and tells the model what it has just asked for.
fn report(Outcome { output, diff, error, issues, approval_id, dry_run, .. }: &Outcome) -> String {
    let mut report = match error {
        None if !dry_run => return output.to_string(),
        None => json!({"dryRun": true, "output": output}),
        Some(Fault { code, message, hint, .. }) => {
            json!({"error": {"code": code, "message": message}, "issues": issues, "hint": hint})
        }
    };
    if let Some(id) = approval_id {
        report["approvalId"] = json!(id);
    }
    if let Some(diff) = diff {
        report["diff"] = diff.clone();
    }
    report.to_string()
}
