use sar_protocols::{api::Protocol, text::join};
use serde_json::{Value, json};

use crate::translate::{
    Trouble,
    fields::Fields,
    request::{Block, Call, Format, Part, Request, ToolChoice, ToolResult},
    thought::Thought,
    toolbox::{FREEFORM_INPUT, Origin, ToolKind, Toolbox},
};

const HINTS: [&str; 13] = [
    "model",
    "stream",
    "stream_options",
    "store",
    "include",
    "metadata",
    "client_metadata",
    "user",
    "safety_identifier",
    "service_tier",
    "truncation",
    "prompt_cache_retention",
    "prompt_cache_options",
];

pub fn read(mut body: Fields) -> Result<Request, Trouble> {
    let mut format = body.object("text")?.object("format")?;
    let mut request = Request {
        max_tokens: body.get("max_output_tokens")?,
        temperature: body.get("temperature")?,
        top_p: body.get("top_p")?,
        effort: body.object("reasoning")?.get("effort")?,
        cache_key: body.get("prompt_cache_key")?,
        forbids_parallel_calls: body.get("parallel_tool_calls")? == Some(false),
        format: Format::of_openai(&format.kind("text")?, format)?,
        ..Request::default()
    };
    offer(body.list("tools")?, None, &mut request.toolbox)?;
    request.tool_choice = match body.take("tool_choice") {
        named @ Value::Object(_) => {
            let mut named = Fields::of(named)?;
            let origin = origin(&named.kind("")?, &mut named)?;
            Some(ToolChoice::Named(request.toolbox.name(origin)))
        }
        word => ToolChoice::of_openai(&word)?,
    };
    request.instruct(body.get("instructions")?.unwrap_or_default());
    for item in body.list("input")? {
        read_item(item, &mut request)?;
    }
    body.finish(&HINTS).map(|()| request)
}

fn read_item(mut item: Fields, request: &mut Request) -> Result<(), Trouble> {
    if let Some(text) = item.get("text")? {
        request.say(Part::Text(text));
        return Ok(());
    }
    let kind = item.kind("message")?;
    let result = |item: &mut Fields, parts| {
        Ok::<_, Trouble>(ToolResult { call: item.text("call_id")?, parts, is_error: false })
    };
    match &*kind {
        "message" => {
            let parts = parts(item.list("content")?)?;
            match &*item.text("role")? {
                "user" => parts.into_iter().for_each(|part| request.say(part)),
                "assistant" => request.recall(Block::Text(Part::only_text(parts)?)),
                _ => request.instruct(Part::only_text(parts)?),
            }
        }
        "reasoning" => request.recall(Block::Thought(thought(item.into_value()))),
        "function_call" | "custom_tool_call" | "tool_search_call" => {
            let origin = origin(&kind, &mut item)?;
            let arguments = match origin.kind {
                ToolKind::Function => item.text("arguments")?,
                ToolKind::Freeform => json!({FREEFORM_INPUT: item.text("input")?}).to_string(),
                ToolKind::Search => item.take("arguments").to_string(),
            };
            let (id, name) = (item.text("call_id")?, request.toolbox.name(origin));
            request.recall(Block::Call(Call { id, name, arguments }));
        }
        "function_call_output" | "custom_tool_call_output" => {
            let parts = parts(item.list("output")?)?;
            request.report(result(&mut item, parts)?);
        }
        "tool_search_output" => {
            let found = offer(item.list("tools")?, None, &mut request.toolbox)?;
            let text =
                format!("The tools that were found, and can now be called: [{}]", join(found));
            request.report(result(&mut item, vec![Part::Text(text)])?);
        }
        "additional_tools" => drop(offer(item.list("tools")?, None, &mut request.toolbox)?),
        other => return Err(Trouble::untranslatable("an item of the type", other)),
    }
    Ok(())
}

/// `namespace` has its name and its description. Returns the tools' new names.
fn offer(
    tools: Vec<Fields>,
    namespace: Option<(&str, &str)>,
    toolbox: &mut Toolbox,
) -> Result<Vec<String>, Trouble> {
    let mut names = Vec::new();
    for mut tool in tools {
        let kind = tool.kind("function")?;
        let mut description: String = tool.get("description")?.unwrap_or_default();
        if kind == "namespace" {
            let name = tool.text("name")?;
            names.extend(offer(tool.list("tools")?, Some((&name, &description)), toolbox)?);
            continue;
        }
        let origin =
            Origin { namespace: namespace.map(|it| it.0.into()), ..origin(&kind, &mut tool)? };
        // Said once, with the first of its tools.
        if let Some((name, about)) = namespace.filter(|it| names.is_empty() && !it.1.is_empty()) {
            description += &format!("\n\nAbout the tools of {name}: {about}");
        }
        let parameters = match origin.kind {
            ToolKind::Freeform => freeform_parameters(&tool.take("format")),
            ToolKind::Function | ToolKind::Search => tool.take("parameters"),
        };
        names.push(toolbox.name(origin.clone()));
        let description = (!description.is_empty()).then_some(description);
        toolbox.offer(origin, description, parameters, tool.get("strict")? == Some(true));
    }
    Ok(names)
}

fn freeform_parameters(format: &Value) -> Value {
    let mut about = "The tool's whole input, as raw text. Whatever its description says of JSON \
        holds for this text only."
        .to_owned();
    if let (Some(syntax), Some(grammar)) =
        (format["syntax"].as_str(), format["definition"].as_str())
    {
        about += &format!(" It must match this {syntax} grammar:\n{grammar}");
    }
    json!({
        "type": "object",
        "properties": {FREEFORM_INPUT: {"type": "string", "description": about}},
        "required": [FREEFORM_INPUT],
    })
}

/// Of a tool, a call or a tool choice.
fn origin(kind: &str, holder: &mut Fields) -> Result<Origin, Trouble> {
    let (kind, name) = match kind {
        "function" | "function_call" => (ToolKind::Function, holder.text("name")?),
        "custom" | "custom_tool_call" => (ToolKind::Freeform, holder.text("name")?),
        "tool_search" | "tool_search_call" if holder.take("execution") == "client" => {
            (ToolKind::Search, "tool_search".into())
        }
        other => return Err(Trouble::untranslatable("the hosted tool", other)),
    };
    Ok(Origin { namespace: holder.get("namespace")?, name, kind })
}

fn thought(mut item: Value) -> Thought {
    item["type"] = "reasoning".into();
    let parts = ["summary", "content"].into_iter().filter_map(|key| item[key].as_array()).flatten();
    let text = parts.filter_map(|part| part["text"].as_str()).collect::<Vec<_>>().join("\n\n");
    let signature = item["encrypted_content"].as_str().map(str::to_owned);
    Thought::from_client(text, signature.as_deref(), Protocol::Responses, item)
}

fn parts(parts: Vec<Fields>) -> Result<Vec<Part>, Trouble> {
    let parts = parts.into_iter().map(|mut part| match &*part.kind("input_text")? {
        "input_text" | "output_text" => part.text("text").map(Part::Text),
        "refusal" => part.text("refusal").map(Part::Text),
        "input_image" => {
            let url = part.get("image_url")?.map(Part::Image);
            url.ok_or_else(|| Trouble::untranslatable("an image without", "image_url"))
        }
        "input_file" => Part::of_openai_file(part),
        other => Err(Trouble::untranslatable("content of the type", other)),
    });
    parts.collect()
}
