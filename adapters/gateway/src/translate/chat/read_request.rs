use sar_protocols::api::Protocol;
use serde_json::{Value, json};

use crate::translate::{
    Trouble,
    fields::Fields,
    request::{Block, Call, Format, Part, Request, ToolChoice, ToolResult},
    thought::{ENVELOPE, Thought},
    toolbox::Origin,
};

const HINTS: [&str; 12] = [
    "model",
    "stream",
    "stream_options",
    "store",
    "metadata",
    "user",
    "safety_identifier",
    "service_tier",
    "verbosity",
    "prediction",
    "prompt_cache_retention",
    "prompt_cache_options",
];

pub fn read(mut body: Fields) -> Result<Request, Trouble> {
    if body.get::<u64>("n")?.is_some_and(|choices| choices > 1) {
        return Err(Trouble::untranslatable("the parameter", "n"));
    }
    // Unlike other zeros, this one asks for something.
    if !body.take("seed").is_null() {
        return Err(Trouble::untranslatable("the parameter", "seed"));
    }
    let mut request = Request {
        max_tokens: body.get("max_completion_tokens")?.or(body.get("max_tokens")?),
        temperature: body.get("temperature")?,
        top_p: body.get("top_p")?,
        stop: body.strings("stop")?,
        effort: body.get("reasoning_effort")?,
        cache_key: body.get("prompt_cache_key")?,
        forbids_parallel_calls: body.get("parallel_tool_calls")? == Some(false),
        format: format(body.object("response_format")?)?,
        ..Request::default()
    };
    for mut tool in body.list("tools")? {
        let mut function = function_of(&mut tool)?;
        request.toolbox.offer(
            Origin::function(function.text("name")?),
            function.get("description")?,
            function.take("parameters"),
            function.get("strict")? == Some(true),
        );
    }
    request.tool_choice = match body.take("tool_choice") {
        named @ Value::Object(_) => {
            let name = function_of(&mut Fields::of(named)?)?.text("name")?;
            Some(ToolChoice::Named(request.toolbox.name(Origin::function(name))))
        }
        word => ToolChoice::of_openai(&word)?,
    };
    for message in body.list("messages")? {
        read_message(message, &mut request)?;
    }
    body.finish(&HINTS).map(|()| request)
}

fn read_message(mut message: Fields, request: &mut Request) -> Result<(), Trouble> {
    let parts = message.list("content")?.into_iter().map(part).collect::<Result<Vec<_>, _>>()?;
    let role = message.text("role")?;
    // A result's name only repeats its call's.
    let is_named = message.get::<String>("name")?.is_some_and(|name| !name.is_empty());
    if is_named && !["tool", "function"].contains(&&*role) {
        return Err(Trouble::untranslatable("a message's", "name"));
    } else if !message.take("function_call").is_null() {
        return Err(Trouble::untranslatable("a message's", "function_call"));
    }
    match &*role {
        "system" | "developer" => request.instruct(Part::only_text(parts)?),
        "user" => parts.into_iter().for_each(|part| request.say(part)),
        "tool" => request.report(ToolResult {
            call: message.text("tool_call_id")?,
            parts,
            is_error: false,
        }),
        "assistant" => {
            thoughts(&mut message)?.into_iter().for_each(|it| request.recall(Block::Thought(it)));
            request.recall(Block::Text(Part::only_text(parts)?));
            request.recall(Block::Text(message.get("refusal")?.unwrap_or_default()));
            for mut call in message.list("tool_calls")? {
                let mut function = function_of(&mut call)?;
                let name = request.toolbox.name(Origin::function(function.text("name")?));
                let (id, arguments) = (call.text("id")?, function.text("arguments")?);
                request.recall(Block::Call(Call { id, name, arguments }));
            }
        }
        other => return Err(Trouble::untranslatable("the role", other)),
    }
    Ok(())
}

fn thoughts(message: &mut Fields) -> Result<Vec<Thought>, Trouble> {
    let protocol = Protocol::ChatCompletions;
    let mut text = String::new();
    for field in ["reasoning", "reasoning_content"] {
        text = message.get(field)?.unwrap_or(text);
    }
    let details = message.take("reasoning_details");
    let envelopes = details.as_array().into_iter().flatten().filter_map(|it| it["data"].as_str());
    let mut thoughts: Vec<_> = envelopes
        .filter(|data| data.starts_with(ENVELOPE))
        .map(|data| {
            Thought::from_client(std::mem::take(&mut text), Some(data), protocol, json!({}))
        })
        .collect();
    thoughts.extend((!text.is_empty()).then_some(Thought { text, seal: None }));
    Ok(thoughts)
}

fn function_of(holder: &mut Fields) -> Result<Fields, Trouble> {
    match &*holder.kind("function")? {
        "function" => holder.object("function"),
        other => Err(Trouble::untranslatable("a tool of the type", other)),
    }
}

fn part(mut part: Fields) -> Result<Part, Trouble> {
    Ok(match &*part.kind("text")? {
        "text" => Part::Text(part.text("text")?),
        "refusal" => Part::Text(part.text("refusal")?),
        "image_url" => Part::Image(part.object("image_url")?.text("url")?),
        "file" => Part::of_openai_file(part.object("file")?)?,
        other => return Err(Trouble::untranslatable("content of the type", other)),
    })
}

fn format(mut format: Fields) -> Result<Option<Format>, Trouble> {
    Format::of_openai(&format.kind("text")?, format.object("json_schema")?)
}
