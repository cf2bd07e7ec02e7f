//! Keys on their way out, and what the other side echoes of them.

use sar_protocols::Fault;
use serde_json::Value;

const MASK: &str = "[redacted]";
/// A shorter one is a placeholder such as `none`, and a word of ordinary answers.
const SHORTEST_SECRET: usize = 8;

/// Makes a key fit for a header.
pub fn tidy(key: &mut String) -> Result<(), Fault> {
    *key = key.trim().into();
    if key.is_empty() || !key.bytes().all(|byte| byte.is_ascii_graphic()) {
        let message = "the key is blank, or holds spaces or non-ASCII characters";
        return Err(Fault::invalid(message, "Copy it again."));
    }
    Ok(())
}

#[derive(Clone)]
pub struct Mask(Vec<String>);

impl Mask {
    pub fn of<'a>(secrets: impl IntoIterator<Item = &'a String>) -> Self {
        Self(secrets.into_iter().filter(|it| it.len() >= SHORTEST_SECRET).cloned().collect())
    }

    pub fn text(&self, text: &str) -> String {
        self.0.iter().fold(text.into(), |text: String, secret| text.replace(secret, MASK))
    }

    pub fn value(&self, value: Value) -> Value {
        match value {
            _ if self.0.is_empty() => value,
            Value::String(text) => self.text(&text).into(),
            Value::Array(items) => items.into_iter().map(|it| self.value(it)).collect(),
            Value::Object(fields) => Value::Object(
                fields.into_iter().map(|(key, it)| (self.text(&key), self.value(it))).collect(),
            ),
            scalar => scalar,
        }
    }
}
