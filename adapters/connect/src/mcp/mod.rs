//! The tools of an MCP server as capabilities.

mod child;
mod ids;
mod server;

use std::sync::Arc;

use rmcp::model::Tool;
use sar_protocols::{
    Code, Fault, Issue, Shape,
    api::{
        ApprovalNeed, CapabilityKind, Effects, ExternalEffect, Idempotency, StateEffect,
        mounts::{MountMcp, ToolEffects, ToolOutput},
    },
    text::{clip, suggest},
};
use sar_runtime::funnel::{Call, Capability, OPERATE};
use serde_json::{Map, Value};

pub use self::server::Server;

const MAX_TOOLS: usize = 1000;
const MAX_DESCRIPTION_CHARS: usize = 8000;
/// A shorter description is given a sentence that says where the tool is from.
const TELLING_CHARS: usize = 15;

pub fn check(mount: &MountMcp) -> Result<(), Fault> {
    let MountMcp { url, key, allow_local, command, directory, env, secret_env, .. } = mount;
    let names = || env.keys().chain(secret_env.keys());
    let is_for_command = directory.is_some() || names().next().is_some();
    let (problem, hint) = match (url, &command[..]) {
        (Some(_), [_, ..]) | (None, []) => {
            ("a server has either a URL or a command", "Give exactly one of them.")
        }
        (Some(_), _) if is_for_command => {
            ("a server at a URL takes no directory and no variables", "Give its token as `key`.")
        }
        (None, _) if key.is_some() || *allow_local => {
            ("a command takes neither `key` nor `allowLocal`", "Give its keys in `secretEnv`.")
        }
        _ if names().any(|name| name.is_empty() || name.contains(['=', '\0'])) => {
            ("a variable's name is empty or holds `=`", "Correct it.")
        }
        _ => return Ok(()),
    };
    Err(Fault::invalid(problem, hint))
}

pub fn capabilities(server: Arc<Server>, tools: &[Tool]) -> Result<Vec<Capability>, Fault> {
    let MountMcp { name, effects, .. } = &server.mount;
    if tools.is_empty() || tools.len() > MAX_TOOLS {
        let message = format!("{name} has {} tools", tools.len());
        let hint = format!("A server must have from 1 to {MAX_TOOLS}.");
        return Err(Fault::new(Code::Unsupported, message, hint));
    }
    let names: Vec<_> = tools.iter().map(|it| &*it.name).collect();
    let issues = effects.iter().filter_map(|(tool, chosen)| {
        let message = if !names.contains(&tool.as_str()) {
            format!("is no tool of {name}. {}", suggest(tool, names.iter().copied()))
        } else if chosen.read_only
            && *chosen != (ToolEffects { read_only: true, ..Default::default() })
        {
            "is a read, which can have no other effects".into()
        } else {
            return None;
        };
        Some(Issue::new(format!("effects.{tool}"), message))
    });
    let issues: Vec<_> = issues.collect();
    if !issues.is_empty() {
        return Err(Fault::with_issues("the mount", issues));
    }
    let ids = ids::of(name, &names);
    Ok(tools.iter().zip(ids).map(|(tool, id)| capability(server.clone(), tool, &id)).collect())
}

fn capability(server: Arc<Server>, tool: &Tool, id: &str) -> Capability {
    let (namespace, name) = (server.mount.name.clone(), tool.name.to_string());
    let (kind, effects) = effects(server.mount.effects.get(&name).cloned().unwrap_or_default());
    let mut description =
        clip(tool.description.as_deref().unwrap_or_default().trim(), MAX_DESCRIPTION_CHARS)
            .into_owned();
    if description.chars().count() < TELLING_CHARS {
        description = format!("The tool {name} of the MCP server {namespace}. {description}");
    }
    let mut schema = Map::clone(&tool.input_schema);
    schema.insert("type".into(), "object".into());
    let title = tool.title.clone().unwrap_or_else(|| name.clone());
    let handler = move |call: Call, input: Map<String, Value>| {
        let (server, name) = (server.clone(), name.clone());
        async move { output(&name, server.call(&call, &name, input, effects).await?) }
    };
    let capability = Capability::new(kind, id, description.trim_end(), OPERATE, handler);
    capability.taking(Arc::new(Shape::foreign(schema.into()))).described(|about| {
        (about.title, about.effects, about.tags) = (title, effects, vec![namespace]);
    })
}

/// What a server says of its own tools is not trusted: only the operator can call one harmless.
fn effects(chosen: ToolEffects) -> (CapabilityKind, Effects) {
    if chosen.read_only {
        return (CapabilityKind::Read, Effects { external: ExternalEffect::Read, ..Effects::NONE });
    }
    let effects = Effects {
        state: chosen.state.unwrap_or(StateEffect::None),
        external: chosen.external.unwrap_or(ExternalEffect::Write),
        approval: chosen.approval.unwrap_or(ApprovalNeed::Policy),
        idempotency: chosen.idempotency.unwrap_or(Idempotency::None),
    };
    (CapabilityKind::Action, effects)
}

fn output(tool: &str, mut result: Value) -> Result<ToolOutput, Fault> {
    let blocks: Vec<Map<String, Value>> =
        serde_json::from_value(result["content"].take()).unwrap_or_default();
    let (texts, attachments): (Vec<_>, Vec<_>) =
        blocks.into_iter().partition(|it| it.get("type").is_some_and(|kind| kind == "text"));
    let texts: Vec<_> = texts.iter().filter_map(|it| it.get("text")?.as_str()).collect();
    let (content, structured_content) =
        (texts.join("\n"), result.get("structuredContent").cloned());
    if result["isError"] != true {
        return Ok(ToolOutput { content, structured_content, attachments });
    }
    let structured = structured_content.filter(|_| content.is_empty()).map(|it| it.to_string());
    let said = clip(&structured.unwrap_or(content), MAX_DESCRIPTION_CHARS).into_owned();
    let mut message = format!("{tool} has failed: {said}");
    if !attachments.is_empty() {
        message += &format!(" (and {} blocks that are not text)", attachments.len());
    }
    Err(Fault::new(Code::HandlerError, message, "Correct what the tool names, and call it again."))
}
