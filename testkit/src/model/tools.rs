//! Finds the tool for a job among those that a request offers.

use serde_json::{Value, json};

use super::{
    ModelRequest,
    answer::{Call, Input},
    list, text,
};

/// With a namespace's name before those of its tools.
pub fn names(request: &ModelRequest) -> impl Iterator<Item = String> {
    offered(request).flat_map(|tool| {
        let name = text(&tool["name"]);
        list(&tool["tools"])
            .map(move |inner| format!("{name}__{}", text(&inner["name"])))
            .chain([name.into()])
    })
}

pub fn shell(request: &ModelRequest, command: &str) -> Call {
    let tool = find(request, &["exec_command", "Bash", "bash"]).expect("a shell is offered");
    let name = text(&tool["name"]);
    let arguments = match name {
        "exec_command" => json!({"cmd": command, "yield_time_ms": 30_000}),
        _ => json!({"command": command, "description": "A step of the test"}),
    };
    Call::function(name, arguments)
}

pub fn edit(request: &ModelRequest, path: &str, content: &str) -> Call {
    if let Some(tool) = find(request, &["Write", "write"]) {
        let key = parameters(tool).find(|key| key.ends_with("path")).expect("it takes a path");
        return Call::function(text(&tool["name"]), json!({key: path, "content": content}));
    }
    let lines: String = content.lines().map(|line| format!("+{line}\n")).collect();
    let patch = format!("*** Begin Patch\n*** Add File: {path}\n{lines}*** End Patch\n");
    let name = "apply_patch";
    match find(request, &[name]) {
        Some(tool) if tool["type"] == "custom" && tool["input_schema"].is_null() => {
            Call { namespace: None, name: name.into(), input: Input::Freeform(patch) }
        }
        Some(tool) => {
            let key = parameters(tool).next().expect("it takes the patch");
            Call::function(name, json!({key: patch}))
        }
        None => shell(request, &format!("{name} <<'END'\n{patch}END")),
    }
}

pub fn mcp(request: &ModelRequest, server: &str, tool: &str, arguments: Value) -> Call {
    let namespace = format!("mcp__{server}");
    match find(request, &[&namespace]) {
        Some(_) => Call { namespace: Some(namespace), ..Call::function(tool, arguments) },
        None => Call::function(format!("{namespace}__{tool}"), arguments),
    }
}

/// Without Chat's wrapping.
pub fn offered(request: &ModelRequest) -> impl Iterator<Item = &Value> {
    list(&request.body["tools"]).map(|tool| tool.get("function").unwrap_or(tool))
}

fn find<'a>(request: &'a ModelRequest, names: &[&str]) -> Option<&'a Value> {
    offered(request).find(|tool| names.contains(&text(&tool["name"])))
}

fn parameters(tool: &Value) -> impl Iterator<Item = &str> {
    let schema = tool.get("input_schema").unwrap_or(&tool["parameters"]);
    schema["properties"].as_object().into_iter().flatten().map(|(key, _)| key.as_str())
}
