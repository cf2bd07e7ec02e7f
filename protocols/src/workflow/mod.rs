//! The workflow file: [`parse`] its bytes, then [`check`] the document to get a [`Workflow`].

pub mod file;
mod parse;
mod resolve;
mod resolved;
mod rules;
mod templates;

use serde::Deserialize;
use serde_json::Value;

use self::file::WorkflowFile;
pub use self::{
    parse::{MAX_FILE_BYTES, Syntax, parse, unless_text},
    resolved::*,
    templates::{Template, role_prompt},
};
use crate::{Fault, Issue, Shape, text::suggest};

/// The harnesses that the format knows. An embedder may add its own.
pub const HARNESSES: [&str; 7] = ["codex", "claude-code", "pi", "dsh", "acp", "sar", "command"];

static FILE_SHAPE: Shape = Shape::of::<WorkflowFile>();

/// The JSON Schema of one workflow.
pub fn schema() -> &'static Value {
    FILE_SHAPE.schema()
}

/// A valid workflow, as written and with its defaults filled in.
#[derive(Debug)]
pub struct Checked {
    pub file: WorkflowFile,
    pub workflow: Workflow,
}

/// Validates a workflow, or the one named `preset` in a library, reporting every problem at once.
pub fn check(
    document: Value,
    preset: Option<&str>,
    own_harnesses: &[&str],
) -> Result<Checked, Fault> {
    let (mut document, prefix) = pick_preset(document, preset)?;
    tidy(&mut document);
    let mut issues = FILE_SHAPE.check(&mut document);
    rules::explain_start_arguments(&mut issues);

    match WorkflowFile::deserialize(&document) {
        Ok(file) => {
            let workflow = resolve::workflow(&file);
            rules::check(&file, &workflow, own_harnesses, &mut issues);
            if issues.is_empty() {
                return Ok(Checked { file, workflow });
            }
        }
        Err(error) if issues.is_empty() => issues.push(Issue::new("", error.to_string())),
        Err(_) => {}
    }
    issues.iter_mut().for_each(|issue| issue.path.insert_str(0, &prefix));
    Err(Fault::with_issues("the workflow", issues))
}

/// The chosen workflow, and the path that leads to it.
fn pick_preset(mut document: Value, wanted: Option<&str>) -> Result<(Value, String), Fault> {
    let is_library = document.get("presets").is_some();
    let mut presets = if is_library { library_presets(&mut document)? } else { vec![document] };
    let ids: Vec<_> = presets.iter().map(|preset| preset["id"].as_str()).collect();
    let advice = |typed| suggest(typed, ids.iter().flatten().copied());
    let index = match wanted {
        None if presets.len() == 1 => 0,
        None => {
            let message = format!("the library holds {} presets", presets.len());
            return Err(Fault::invalid(message, format!("Pass --preset ID. {}", advice(""))));
        }
        Some(id) => ids.iter().position(|known| *known == Some(id)).ok_or_else(|| {
            Fault::invalid(format!("the file has no preset with the id `{id}`"), advice(id))
        })?,
    };
    let prefix = if is_library { format!("presets[{index}].") } else { String::new() };
    Ok((presets.swap_remove(index), prefix))
}

fn library_presets(document: &mut Value) -> Result<Vec<Value>, Fault> {
    static LIBRARY_SHAPE: Shape = Shape::of::<file::Library>();
    let issues = LIBRARY_SHAPE.check(document);
    match file::Library::deserialize(document.take()) {
        Ok(library) if issues.is_empty() => Ok(library.presets),
        _ => Err(Fault::with_issues("the library", issues)),
    }
}

/// Trims text, and reads `3.0` as the whole number that JSON says it is.
fn tidy(value: &mut Value) {
    /// In programs and their arguments, white space has meaning.
    fn is_verbatim(key: &str, value: &Value) -> bool {
        match key {
            "command" | "args" | "setup" | "check" => value.get(0).is_some_and(Value::is_string),
            "files" => value.as_object().is_some_and(|files| files.values().all(Value::is_string)),
            "code" => value.is_string(),
            _ => false,
        }
    }
    match value {
        Value::String(text) if text.trim().len() < text.len() => *text = text.trim().into(),
        Value::Number(number) if number.is_f64() => {
            let whole = number.as_f64().filter(|float| float.fract() == 0.0 && float.abs() < 1e15);
            *number = whole.map_or_else(|| number.clone(), |whole| (whole as i64).into());
        }
        Value::Array(items) => items.iter_mut().for_each(tidy),
        Value::Object(object) => object
            .iter_mut()
            .filter(|(key, value)| !is_verbatim(key, value))
            .for_each(|(_, value)| tidy(value)),
        _ => {}
    }
}
