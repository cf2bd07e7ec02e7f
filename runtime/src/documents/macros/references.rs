//! `$input.path` and `$steps.id.path` in a macro's values.

use serde_json::Value;

/// `known` holds `input` and `steps`. What is not there is null, which an input takes as absent.
pub fn resolve(template: &Value, known: &Value) -> Value {
    match template {
        Value::String(text) => match reference(text) {
            Some(path) => follow(known, &path.split('.').collect::<Vec<_>>()),
            None => text.strip_prefix('$').unwrap_or(text).into(),
        },
        Value::Array(items) => items.iter().map(|item| resolve(item, known)).collect(),
        Value::Object(fields) => {
            fields.iter().map(|(key, it)| (key.clone(), resolve(it, known))).collect()
        }
        plain => plain.clone(),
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
