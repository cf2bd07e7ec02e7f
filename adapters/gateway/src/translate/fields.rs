//! A JSON object that is taken apart key by key, so that whatever is left over can be refused.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::Trouble;

#[derive(Default)]
pub struct Fields(Map<String, Value>);

impl Fields {
    pub fn of(value: Value) -> Result<Self, Trouble> {
        match value {
            Value::Object(fields) => Ok(Self(fields)),
            Value::Null => Ok(Self::default()),
            _ => Err(Trouble::invalid("the request has a plain value where an object belongs")),
        }
    }

    pub fn take(&mut self, key: &str) -> Value {
        self.0.swap_remove(key).unwrap_or_default()
    }

    pub fn get<T: DeserializeOwned>(&mut self, key: &str) -> Result<Option<T>, Trouble> {
        serde_json::from_value(self.take(key))
            .map_err(|error| Trouble::invalid(format!("`{key}` is not valid: {error}")))
    }

    pub fn text(&mut self, key: &str) -> Result<String, Trouble> {
        self.get(key)?.ok_or_else(|| Trouble::invalid(format!("`{key}` is missing")))
    }

    /// Its `type`, or else `default`.
    pub fn kind(&mut self, default: &str) -> Result<String, Trouble> {
        Ok(self.get("type")?.unwrap_or_else(|| default.into()))
    }

    pub fn object(&mut self, key: &str) -> Result<Self, Trouble> {
        Self::of(self.take(key))
    }

    /// A list of objects. All three protocols let a string stand for one part with that `text`.
    pub fn list(&mut self, key: &str) -> Result<Vec<Self>, Trouble> {
        match self.take(key) {
            Value::Array(items) => items.into_iter().map(Self::of).collect(),
            Value::Null => Ok(Vec::new()),
            text @ Value::String(_) => Ok(vec![Self(Map::from_iter([("text".into(), text)]))]),
            _ => Err(Trouble::invalid(format!("`{key}` must be a list"))),
        }
    }

    /// One string, or a list of them.
    pub fn strings(&mut self, key: &str) -> Result<Vec<String>, Trouble> {
        match self.0.get(key) {
            Some(Value::String(_)) => Ok(vec![self.text(key)?]),
            _ => Ok(self.get(key)?.unwrap_or_default()),
        }
    }

    pub fn into_value(self) -> Value {
        self.0.into()
    }

    /// Refuses any key that asks for something. `hints` are those that change no reply.
    pub fn finish(self, hints: &[&str]) -> Result<(), Trouble> {
        let asks_nothing = |value: &Value| match value {
            Value::Null | Value::Bool(false) => true,
            Value::Number(number) => number.as_f64() == Some(0.0),
            Value::Array(items) => items.is_empty(),
            Value::Object(fields) => fields.is_empty(),
            _ => false,
        };
        let mut left = self.0.iter();
        match left.find(|(key, value)| !hints.contains(&key.as_str()) && !asks_nothing(value)) {
            Some((key, _)) => Err(Trouble::untranslatable("the parameter", key)),
            None => Ok(()),
        }
    }
}
