use serde_json::{Value, json};

use crate::translate::{
    Destination, Trouble, object, quirks,
    request::{Block, Call, Format, Part, Request, ToolChoice, ToolResult, Turn},
    toolbox::Tool,
    unless_empty,
};

/// This protocol demands a limit. Every model since Claude 4 allows this one.
const DEFAULT_MAX_TOKENS: u64 = 32_000;
const SMALLEST_BUDGET: u64 = 1024;

pub fn write(mut request: Request, to: &Destination) -> Result<Value, Trouble> {
    let mut messages = Vec::<(&str, Vec<Value>)>::new();
    for turn in request.turns {
        let (role, blocks) = match turn {
            Turn::User { results, parts } => ("user", user(results, parts)?),
            Turn::Assistant(blocks) => ("assistant", assistant(blocks, to)),
        };
        match messages.last_mut() {
            _ if blocks.is_empty() => {}
            Some((last, earlier)) if *last == role => earlier.extend(blocks),
            _ => messages.push((role, blocks)),
        }
    }
    if messages.first().is_none_or(|(role, _)| *role != "user") {
        messages.insert(0, ("user", vec![text("Begin.".into())]));
    }
    let format = match request.format {
        Some(Format::Schema { schema, .. }) => {
            Some(object! {"type": "json_schema", "schema": schema})
        }
        Some(Format::AnyObject) => {
            request.system.push("Reply with one JSON object, and nothing else.".into());
            None
        }
        None => None,
    };
    let mut system: Vec<_> = request.system.into_iter().map(text).collect();
    let mut tools: Vec<_> = request.toolbox.tools.into_iter().map(tool).collect();

    // Nothing is cached unless it is marked: the fixed part, the last request's end, and this one's.
    let users = messages.iter_mut().rev().filter(|(role, _)| *role == "user");
    let ends = users.take(2).filter_map(|(_, blocks)| blocks.last_mut());
    for block in system.last_mut().or(tools.last_mut()).into_iter().chain(ends) {
        block["cache_control"] = json!({"type": "ephemeral"});
    }

    let max_tokens = request.max_tokens.or(to.max_output_tokens).unwrap_or(DEFAULT_MAX_TOKENS);
    let is_adaptive = quirks::thinks_adaptively(to.model);
    let effort =
        request.effort.filter(|effort| effort != "none").map(|it| it.replace("minimal", "low"));
    let is_forced =
        matches!(request.tool_choice, Some(ToolChoice::Required | ToolChoice::Named(_)));
    let thinking = match effort.as_deref().filter(|_| !is_forced) {
        Some(_) if is_adaptive => Some(json!({"type": "adaptive", "display": "summarized"})),
        Some(effort) => Some(budget(effort, max_tokens)?).filter(|_| may_think(&messages)),
        None => None,
    };
    if thinking.is_some() {
        check_sampling(request.temperature, request.top_p)?;
    }
    let effort = effort.filter(|_| is_adaptive);
    let messages =
        messages.into_iter().map(|(role, blocks)| object! {"role": role, "content": blocks});
    Ok(object! {
        "max_tokens": max_tokens,
        "system": unless_empty(system),
        "tools": unless_empty(tools),
        "tool_choice": tool_choice(request.tool_choice, request.forbids_parallel_calls),
        "messages": messages.collect::<Value>(),
        "temperature": request.temperature,
        "top_p": request.top_p,
        "stop_sequences": unless_empty(request.stop),
        "thinking": thinking,
        "output_config": (effort.is_some() || format.is_some())
            .then(|| object! {"effort": effort, "format": format}),
    })
}

fn user(results: Vec<ToolResult>, parts: Vec<Part>) -> Result<Vec<Value>, Trouble> {
    let blocks = |parts: Vec<Part>| {
        let is_blank = |part: &Part| matches!(part, Part::Text(text) if text.trim().is_empty());
        parts.into_iter().filter(|it| !is_blank(it)).map(part).collect::<Result<Vec<_>, _>>()
    };
    let results = results.into_iter().map(|ToolResult { call, parts, is_error }| {
        Ok(object! {
            "type": "tool_result", "tool_use_id": call, "content": unless_empty(blocks(parts)?),
            "is_error": is_error.then_some(true),
        })
    });
    results.chain(blocks(parts)?.into_iter().map(Ok)).collect()
}

fn assistant(blocks: Vec<Block>, to: &Destination) -> Vec<Value> {
    let says_nothing = blocks.iter().all(|block| matches!(block, Block::Thought(_)));
    let blocks = blocks.into_iter().filter(|_| !says_nothing).filter_map(|block| match block {
        Block::Text(said) => Some(text(said)),
        Block::Thought(mut thought) => thought.original_for(to).filter(Value::is_object),
        Block::Call(Call { id, name, arguments }) => {
            // Another provider may have let broken arguments into the history.
            let input = serde_json::from_str(&arguments).ok().filter(Value::is_object);
            let input = input.unwrap_or_else(|| match arguments.trim() {
                "" => json!({}),
                broken => json!({"arguments": broken}),
            });
            Some(object! {"type": "tool_use", "id": id, "name": name, "input": input})
        }
    });
    blocks.collect()
}

fn text(text: String) -> Value {
    object! {"type": "text", "text": text}
}

fn part(part: Part) -> Result<Value, Trouble> {
    let source = |url: String| match url.strip_prefix("data:").map(|it| it.split_once(";base64,")) {
        Some(Some((kind, data))) => {
            Ok(object! {"type": "base64", "media_type": kind, "data": data})
        }
        Some(None) => Err(Trouble::untranslatable("a data URL without", "base64")),
        None => Ok(object! {"type": "url", "url": url}),
    };
    Ok(match part {
        Part::Image(url) => object! {"type": "image", "source": source(url)?},
        Part::File { name, url } => {
            object! {"type": "document", "source": source(url)?, "title": name}
        }
        said => text(Part::join([said])),
    })
}

fn tool(Tool { name, description, parameters, is_strict }: Tool) -> Value {
    object! {
        "name": name, "description": description, "input_schema": parameters,
        "strict": is_strict.then_some(true),
    }
}

fn tool_choice(choice: Option<ToolChoice>, forbids_parallel_calls: bool) -> Option<Value> {
    let (kind, name) = match choice {
        None if !forbids_parallel_calls => return None,
        None => ("auto", None),
        Some(ToolChoice::None) => return Some(json!({"type": "none"})),
        Some(ToolChoice::Required) => ("any", None),
        Some(ToolChoice::Named(name)) => ("tool", Some(name)),
    };
    let serial = forbids_parallel_calls.then_some(true);
    Some(object! {"type": kind, "name": name, "disable_parallel_tool_use": serial})
}

fn budget(effort: &str, max_tokens: u64) -> Result<Value, Trouble> {
    let wished = match effort {
        "low" => 2048,
        "medium" => 8192,
        _ => 24_576,
    };
    let budget = (max_tokens / 4 * 3).min(wished);
    if budget < SMALLEST_BUDGET {
        return Err(Trouble::invalid(format!(
            "`max_tokens` of {max_tokens} leaves this model no room for a reasoning effort. Allow \
             {} or more, also in the model's --max-output, or ask for no effort.",
            SMALLEST_BUDGET.div_ceil(3) * 4
        )));
    }
    Ok(json!({"type": "enabled", "budget_tokens": budget}))
}

/// Anthropic would refuse these too, but for a `thinking` that the client never sent.
fn check_sampling(temperature: Option<f64>, top_p: Option<f64>) -> Result<(), Trouble> {
    let name = match (temperature, top_p) {
        (Some(temperature), _) if temperature != 1.0 => "temperature",
        (_, Some(..0.95)) => "top_p",
        _ => return Ok(()),
    };
    Err(Trouble::invalid(format!(
        "this gateway takes no `{name}` together with a reasoning effort. Leave one of them out."
    )))
}

/// With a budget, a tool loop that is under way must have begun with the model's own thought.
fn may_think(messages: &[(&str, Vec<Value>)]) -> bool {
    let starts_a_loop =
        |(role, blocks): &(&str, Vec<Value>)| *role == "user" && blocks[0]["type"] != "tool_result";
    let opening = messages.iter().rposition(starts_a_loop).and_then(|at| messages.get(at + 1));
    opening.is_none_or(|(_, blocks)| {
        blocks[0]["type"] == "thinking" || blocks[0]["type"] == "redacted_thinking"
    })
}
