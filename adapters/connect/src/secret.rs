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
        let secrets = secrets.into_iter().filter(|it| it.len() >= SHORTEST_SECRET);
        // The escaped ones are for JSON that is quoted in other JSON, as by a proxy.
        let spellings = secrets.flat_map(|secret| {
            let quoted = Value::from(secret.as_str()).to_string();
            let escaped = &quoted[1..quoted.len() - 1];
            [escaped.replace('/', "\\/"), escaped.into(), secret.clone()]
        });
        let mut spellings: Vec<_> = spellings.collect();
        spellings.dedup();
        Self(spellings)
    }

    pub fn text(&self, text: &str) -> String {
        let mask = |text: String, secret: &String| mask_escaped(text.replace(secret, MASK), secret);
        self.0.iter().fold(text.into(), mask)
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

/// Writers of JSON differ in what they escape and how, so each character may have any spelling.
fn mask_escaped(text: String, secret: &str) -> String {
    if !text.contains('\\') {
        return text;
    }
    let (mut masked, mut rest) = (String::new(), text.chars());
    loop {
        if let Some(after) = secret.chars().try_fold(rest.as_str(), strip_spelling) {
            masked += MASK;
            rest = after.chars();
        } else if let Some(next) = rest.next() {
            masked.push(next);
        } else {
            return masked;
        }
    }
}

fn strip_spelling(text: &str, wanted: char) -> Option<&str> {
    let Some(escape) = text.strip_prefix('\\') else { return text.strip_prefix(wanted) };
    let length = if escape.starts_with('u') { 6 * wanted.len_utf16() } else { 2 };
    let (escape, rest) = text.split_at_checked(length)?;
    (serde_json::from_str::<char>(&format!("\"{escape}\"")).ok()? == wanted).then_some(rest)
}
