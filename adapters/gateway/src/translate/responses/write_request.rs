use serde_json::{Value, json};

use crate::translate::{
    Destination, Trouble, object, quirks,
    request::{Block, Call, Format, Part, Request, ToolResult, Turn},
    toolbox::Tool,
    unless_empty,
};

const SMALLEST_LIMIT: u64 = 16;

pub fn write(request: Request, to: &Destination) -> Result<Value, Trouble> {
    if !request.stop.is_empty() {
        return Err(Trouble::untranslatable("the stop sequence", &request.stop[0]));
    }
    let mut input = Vec::new();
    for turn in request.turns {
        match turn {
            Turn::User { results, parts } => {
                input.extend(results.into_iter().map(output));
                write_user(parts, &mut input);
            }
            Turn::Assistant(mut blocks) => {
                // Reasoning is refused unless the item that it led to follows.
                while blocks.pop_if(|block| matches!(block, Block::Thought(_))).is_some() {}
                input.extend(blocks.into_iter().filter_map(|block| item(block, to)));
            }
        }
    }
    let tools = request.toolbox.tools.into_iter().map(|tool| {
        let Tool { name, description, parameters, is_strict } = tool;
        // Left unsaid, it would mean strict.
        object! {
            "type": "function", "name": name, "description": description,
            "parameters": parameters, "strict": is_strict,
        }
    });
    let named = |name| json!({"type": "function", "name": name});
    Ok(object! {
        "instructions": unless_empty(request.system).map(|texts| texts.join("\n\n")),
        "input": input,
        "tools": unless_empty(tools.collect()),
        "tool_choice": request.tool_choice.map(|choice| choice.for_openai(named)),
        "parallel_tool_calls": request.forbids_parallel_calls.then_some(false),
        "max_output_tokens": request.max_tokens.map(|limit| limit.max(SMALLEST_LIMIT)),
        "temperature": request.temperature,
        "top_p": request.top_p,
        "reasoning": request.effort.map(|effort| json!({"effort": effort, "summary": "auto"})),
        "text": request.format.map(|format| match format {
            Format::AnyObject => json!({"format": {"type": "json_object"}}),
            Format::Schema { name, schema, is_strict } => json!({
                "format": {"type": "json_schema", "name": name, "schema": schema, "strict": is_strict},
            }),
        }),
        "prompt_cache_key": request.cache_key,
        "store": false,
        "include": (!quirks::never_reasons(to.model)).then(|| json!(["reasoning.encrypted_content"])),
    })
}

fn write_user(parts: Vec<Part>, input: &mut Vec<Value>) {
    let mut parts = parts.into_iter().peekable();
    let is_instruction = |part: &Part| matches!(part, Part::Instruction(_));
    while let Some(instructs) = parts.peek().map(is_instruction) {
        let run = std::iter::from_fn(|| parts.next_if(|part| is_instruction(part) == instructs));
        let (role, content) =
            (if instructs { "developer" } else { "user" }, run.map(part).collect::<Value>());
        input.push(object! {"type": "message", "role": role, "content": content});
    }
}

fn output(result: ToolResult) -> Value {
    let (call, parts) = (result.call.clone(), result.into_plain_parts());
    let output: Value = match parts.iter().all(Part::is_text) {
        true => Part::join(parts).into(),
        false => parts.into_iter().map(part).collect(),
    };
    object! {"type": "function_call_output", "call_id": call, "output": output}
}

fn part(part: Part) -> Value {
    match part {
        Part::Text(text) | Part::Instruction(text) => object! {"type": "input_text", "text": text},
        Part::Image(url) => object! {"type": "input_image", "image_url": url, "detail": "auto"},
        Part::File { name, url } => {
            let name = name.unwrap_or(Part::UNNAMED_FILE.into());
            object! {"type": "input_file", "filename": name, "file_data": url}
        }
    }
}

fn item(block: Block, to: &Destination) -> Option<Value> {
    Some(match block {
        Block::Text(text) => {
            let content = vec![object! {"type": "output_text", "text": text}];
            object! {"type": "message", "role": "assistant", "content": content}
        }
        Block::Call(Call { id, name, arguments }) => {
            object! {"type": "function_call", "call_id": id, "name": name, "arguments": arguments}
        }
        Block::Thought(mut thought) => {
            let mut item = thought.original_for(to).filter(Value::is_object)?;
            let encrypted = item["encrypted_content"].take();
            let content = Some(item["content"].take()).filter(|content| content.get(0).is_some());
            // Nothing is stored, so a mere summary cannot be looked up.
            if encrypted.is_null() && content.is_none() {
                return None;
            }
            object! {
                "type": "reasoning", "id": item["id"].take(), "summary": item["summary"].take(),
                "content": content, "encrypted_content": encrypted,
            }
        }
    })
}
