//! `$input.path` and `$steps.id.path` in a macro's values.

use sar_protocols::Fault;
use serde_json::Value;

const MAX_DEPTH: usize = 100;
/// Of all that one run of a macro copies from step to step.
const MAX_BYTES: usize = 256 << 20;

/// It keeps count, since steps that each wrap or double their input would outgrow stack and memory.
#[derive(Default)]
pub struct Resolver {
    copied_bytes: usize,
}

impl Resolver {
    /// `known` holds `input` and `steps`. What is not there is null, which an input takes as absent.
    pub fn resolve(&mut self, template: &Value, known: &Value) -> Result<Value, Fault> {
        self.fill(template, known, 0)
    }

    fn fill(&mut self, template: &Value, known: &Value, depth: usize) -> Result<Value, Fault> {
        match template {
            Value::String(text) if let Some(path) = reference(text) => {
                let found = follow(known, &path.split('.').collect::<Vec<_>>());
                self.count(&found, depth).map(|()| found)
            }
            Value::String(text) => Ok(text.strip_prefix('$').unwrap_or(text).into()),
            Value::Array(items) => {
                items.iter().map(|item| self.fill(item, known, depth + 1)).collect()
            }
            Value::Object(fields) => fields
                .iter()
                .map(|(key, it)| Ok((key.clone(), self.fill(it, known, depth + 1)?)))
                .collect(),
            plain => Ok(plain.clone()),
        }
    }

    fn count(&mut self, value: &Value, depth: usize) -> Result<(), Fault> {
        self.copied_bytes += size_of::<Value>() + value.as_str().map_or(0, str::len);
        if depth > MAX_DEPTH || self.copied_bytes > MAX_BYTES {
            return Err(Fault::invalid(
                format!(
                    "the macro passes on more than {} MiB, or {MAX_DEPTH} levels",
                    MAX_BYTES >> 20
                ),
                "Pass on less, such as a set's id in place of its members.",
            ));
        }
        let fields = value.as_object().into_iter().flatten();
        self.copied_bytes += fields.clone().map(|(key, _)| key.len()).sum::<usize>();
        let items = value.as_array().into_iter().flatten();
        items.chain(fields.map(|(_, it)| it)).try_for_each(|inner| self.count(inner, depth + 1))
    }
}

/// The paths that `template` refers to.
pub fn references(template: &Value) -> Vec<&str> {
    match template {
        Value::String(text) => Vec::from_iter(reference(text)),
        Value::Array(items) => items.iter().flat_map(references).collect(),
        Value::Object(fields) => fields.values().flat_map(references).collect(),
        _ => Vec::new(),
    }
}

pub fn is_true(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(value) => *value,
        Value::Number(number) => number.as_f64() != Some(0.0),
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => !fields.is_empty(),
    }
}

fn reference(text: &str) -> Option<&str> {
    text.strip_prefix('$').filter(|path| !path.starts_with('$'))
}

fn follow(value: &Value, path: &[&str]) -> Value {
    match (value, path) {
        (_, []) | (Value::Null, _) => value.clone(),
        (Value::Array(items), ["*", rest @ ..]) => {
            items.iter().map(|item| follow(item, rest)).collect()
        }
        (Value::Array(_), [index, rest @ ..]) => {
            follow(&value[index.parse().unwrap_or(usize::MAX)], rest)
        }
        (_, [key, rest @ ..]) => follow(&value[key], rest),
    }
}
