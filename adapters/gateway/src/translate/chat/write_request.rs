use serde_json::{Value, json};

use crate::translate::{
    Destination, Trouble, object, quirks,
    request::{Block, Call, Format, Part, Request, ToolResult, Turn},
    toolbox::Tool,
    unless_empty,
};

/// The two spellings of a message's reasoning.
pub const SPELLINGS: [&str; 2] = ["reasoning_content", "reasoning"];

pub fn write(request: Request, to: &Destination) -> Result<Value, Trouble> {
    let system = unless_empty(request.system).map(|texts| texts.join("\n\n"));
    let mut messages =
        Vec::from_iter(system.map(|text| object! {"role": "system", "content": text}));
    for turn in request.turns {
        match turn {
            Turn::User { results, parts } => write_user(results, parts, &mut messages),
            Turn::Assistant(blocks) => messages.extend(assistant(blocks, to)),
        }
    }
    // A thinking model wants reasoning with each of its calls, and some refuse an empty one.
    let spelling =
        SPELLINGS.into_iter().find(|key| messages.iter().any(|it| it.get(key).is_some()));
    for message in messages.iter_mut().filter(|message| message.get("tool_calls").is_some()) {
        if let Some(key) = spelling.filter(|key| message.get(key).is_none()) {
            message[key] = " ".into();
        }
    }

    let tools = request.toolbox.tools.into_iter().map(|tool| {
        let Tool { name, description, parameters, is_strict } = tool;
        let function = object! {
            "name": name, "description": description, "parameters": parameters,
            "strict": is_strict.then_some(true),
        };
        object! {"type": "function", "function": function}
    });
    let is_new_limit = quirks::wants_max_completion_tokens(to.model);
    let named = |name| json!({"type": "function", "function": {"name": name}});
    Ok(object! {
        "messages": messages,
        "tools": unless_empty(tools.collect()),
        "tool_choice": request.tool_choice.map(|choice| choice.for_openai(named)),
        "parallel_tool_calls": request.forbids_parallel_calls.then_some(false),
        "max_tokens": request.max_tokens.filter(|_| !is_new_limit),
        "max_completion_tokens": request.max_tokens.filter(|_| is_new_limit),
        "temperature": request.temperature,
        "top_p": request.top_p,
        "stop": unless_empty(request.stop),
        "reasoning_effort": request.effort,
        "response_format": request.format.map(|format| match format {
            Format::AnyObject => json!({"type": "json_object"}),
            Format::Schema { name, schema, is_strict } => json!({
                "type": "json_schema",
                "json_schema": {"name": name, "schema": schema, "strict": is_strict},
            }),
        }),
    })
}

/// A tool's message holds only text, so its images follow in the user's, after all the results.
fn write_user(results: Vec<ToolResult>, parts: Vec<Part>, messages: &mut Vec<Value>) {
    let mut attached = Vec::new();
    for result in results {
        let call = result.call.clone();
        let (mut texts, media): (Vec<_>, Vec<_>) =
            result.into_plain_parts().into_iter().partition(Part::is_text);
        if !media.is_empty() {
            texts.push(Part::Text("Its attachments are in the next user message.".into()));
            attached.push(Part::Text(format!("The attachments of {call}:")));
            attached.extend(media);
        }
        messages.push(object! {"role": "tool", "tool_call_id": call, "content": Part::join(texts)});
    }
    attached.extend(parts);
    let content: Value = match &attached[..] {
        [] => return,
        // Servers for models without vision take nothing but a string.
        all if all.iter().all(Part::is_text) => Part::join(attached).into(),
        _ => attached.into_iter().map(part).collect(),
    };
    messages.push(object! {"role": "user", "content": content});
}

fn part(part: Part) -> Value {
    match part {
        Part::Image(url) => object! {"type": "image_url", "image_url": object! {"url": url}},
        Part::File { name, url } => {
            let name = name.unwrap_or(Part::UNNAMED_FILE.into());
            object! {"type": "file", "file": object! {"filename": name, "file_data": url}}
        }
        text => object! {"type": "text", "text": Part::join([text])},
    }
}

fn assistant(blocks: Vec<Block>, to: &Destination) -> Option<Value> {
    let (mut texts, mut calls, mut reasoning) = (Vec::new(), Vec::new(), String::new());
    let (mut spelling, mut opaque) = (SPELLINGS[0], Value::Null);
    for block in blocks {
        match block {
            Block::Text(text) => texts.push(Part::Text(text)),
            Block::Call(Call { id, name, arguments }) => {
                let function = object! {"name": name, "arguments": arguments};
                calls.push(object! {"id": id, "type": "function", "function": function});
            }
            Block::Thought(mut thought) => {
                match thought.original_for(to) {
                    Some(Value::String(key)) if key == SPELLINGS[1] => spelling = SPELLINGS[1],
                    Some(original @ Value::Object(_)) => opaque = original,
                    _ => {}
                }
                // A seal that is still there is another issuer's.
                if thought.seal.is_none() {
                    reasoning += &thought.text;
                }
            }
        }
    }
    if texts.is_empty() && calls.is_empty() {
        return None;
    }
    for (call, extra) in calls.iter_mut().zip(opaque["extras"].as_array().into_iter().flatten()) {
        if !extra.is_null() {
            call["extra_content"] = extra.clone();
        }
    }
    let mut message = object! {
        "role": "assistant",
        "tool_calls": unless_empty(calls),
        "reasoning_details": opaque["details"].take(),
    };
    message["content"] = unless_empty(texts).map(Part::join).into();
    if !reasoning.is_empty() {
        message[spelling] = reasoning.into();
    }
    Some(message)
}
