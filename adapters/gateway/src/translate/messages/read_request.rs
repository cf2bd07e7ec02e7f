use sar_protocols::api::Protocol;
use serde_json::Value;

use crate::translate::{
    Trouble,
    fields::Fields,
    request::{Block, Call, Format, Part, Request, ToolChoice, ToolResult},
    thought::Thought,
    toolbox::Origin,
};

const HINTS: [&str; 7] =
    ["model", "stream", "metadata", "cache_control", "service_tier", "speed", "diagnostics"];

pub fn read(mut body: Fields) -> Result<Request, Trouble> {
    // The other edits only let the provider drop old context. This one promises a summary.
    for mut edit in body.object("context_management")?.list("edits")? {
        let kind = edit.kind("")?;
        if kind.starts_with("compact_") {
            return Err(Trouble::untranslatable("the context edit", &kind));
        }
    }
    let (mut output, mut choice) = (body.object("output_config")?, body.object("tool_choice")?);
    let schema = output.object("format")?.take("schema");
    let mut request = Request {
        max_tokens: body.get("max_tokens")?,
        temperature: body.get("temperature")?,
        top_p: body.get("top_p")?,
        stop: body.strings("stop_sequences")?,
        effort: output.get("effort")?.or(effort(body.object("thinking")?)?),
        forbids_parallel_calls: choice.get("disable_parallel_tool_use")? == Some(true),
        format: (!schema.is_null()).then(|| Format::Schema {
            name: "reply".into(),
            schema,
            is_strict: false,
        }),
        ..Request::default()
    };
    for mut tool in body.list("tools")? {
        match &*tool.kind("custom")? {
            "custom" => request.toolbox.offer(
                Origin::function(tool.text("name")?),
                tool.get("description")?,
                tool.take("input_schema"),
                tool.get("strict")? == Some(true),
            ),
            other => return Err(Trouble::untranslatable("the hosted tool", other)),
        }
    }
    request.tool_choice = match &*choice.kind("auto")? {
        "auto" => None,
        "none" => Some(ToolChoice::None),
        "any" => Some(ToolChoice::Required),
        _ => Some(ToolChoice::Named(request.toolbox.name(Origin::function(choice.text("name")?)))),
    };
    for mut block in body.list("system")? {
        request.instruct(block.text("text")?);
    }
    for mut message in body.list("messages")? {
        let role = message.text("role")?;
        for block in message.list("content")? {
            read_block(&role, block, &mut request)?;
        }
    }
    body.finish(&HINTS).map(|()| request)
}

fn read_block(role: &str, mut block: Fields, request: &mut Request) -> Result<(), Trouble> {
    match (role, &*block.kind("text")?) {
        ("system", "text") => request.instruct(block.text("text")?),
        ("assistant", "text") => request.recall(Block::Text(block.text("text")?)),
        ("assistant", "tool_use") => {
            let name = request.toolbox.name(Origin::function(block.text("name")?));
            let (id, arguments) =
                (block.text("id")?, block.object("input")?.into_value().to_string());
            request.recall(Block::Call(Call { id, name, arguments }));
        }
        ("assistant", kind @ ("thinking" | "redacted_thinking")) => {
            let mut original = block.into_value();
            original["type"] = kind.into();
            let text = |key| original.get(key).and_then(Value::as_str).map(str::to_owned);
            let (thinking, signature) = (text("thinking"), text("signature").or(text("data")));
            request.recall(Block::Thought(Thought::from_client(
                thinking.unwrap_or_default(),
                signature.as_deref(),
                Protocol::AnthropicMessages,
                original,
            )));
        }
        ("user", "tool_result") => {
            let parts =
                block.list("content")?.into_iter().map(|mut it| part(&it.kind("text")?, it));
            request.report(ToolResult {
                parts: parts.collect::<Result<_, _>>()?,
                call: block.text("tool_use_id")?,
                is_error: block.get("is_error")? == Some(true),
            });
        }
        ("user", kind) => request.say(part(kind, block)?),
        (_, other) => return Err(Trouble::untranslatable(&format!("the {role} block"), other)),
    }
    Ok(())
}

fn part(kind: &str, mut block: Fields) -> Result<Part, Trouble> {
    let mut source = block.object("source")?;
    let data_url = |source: &mut Fields| {
        Ok::<_, Trouble>(format!(
            "data:{};base64,{}",
            source.text("media_type")?,
            source.text("data")?
        ))
    };
    Ok(match (kind, &*source.kind("")?) {
        ("text", _) => Part::Text(block.text("text")?),
        ("image", "base64") => Part::Image(data_url(&mut source)?),
        ("image", "url") => Part::Image(source.text("url")?),
        ("document", "text") => Part::Text(source.text("data")?),
        ("document", "base64") => {
            Part::File { name: block.get("title")?, url: data_url(&mut source)? }
        }
        ("image" | "document", other) => {
            return Err(Trouble::untranslatable("a source of the type", other));
        }
        (other, _) => return Err(Trouble::untranslatable("content of the type", other)),
    })
}

fn effort(mut thinking: Fields) -> Result<Option<String>, Trouble> {
    let effort = thinking.get::<u64>("budget_tokens")?.map(|budget| match budget {
        ..4096 => "low",
        4096..16_384 => "medium",
        _ => "high",
    });
    Ok(effort.map(Into::into))
}
