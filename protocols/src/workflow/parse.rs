//! Bytes to a document, with the line, column and cause of a syntax error.

use std::{collections::HashSet, fmt, path::Path};

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use crate::{Fault, text};

pub const MAX_FILE_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, Debug)]
pub enum Syntax {
    Json,
    Yaml,
}

impl Syntax {
    pub fn of(file: &Path) -> Self {
        match file.extension().map(|extension| extension.to_ascii_lowercase()) {
            Some(extension) if extension == "yaml" || extension == "yml" => Self::Yaml,
            _ => Self::Json,
        }
    }
}

/// The document itself, or the one that it is the JSON or YAML text of.
pub fn unless_text(given: Value) -> Result<Value, Fault> {
    let Value::String(text) = given else { return Ok(given) };
    let is_json = text.trim_start().starts_with(['{', '[']);
    match parse(text.as_bytes(), if is_json { Syntax::Json } else { Syntax::Yaml })? {
        Value::String(_) => Err(Fault::invalid(
            "the workflow is neither an object nor the text of one",
            "Send what its file holds, not the file's name.",
        )),
        document => Ok(document),
    }
}

pub fn parse(bytes: &[u8], syntax: Syntax) -> Result<Value, Fault> {
    if bytes.len() > MAX_FILE_BYTES {
        return Err(Fault::invalid(
            format!("the file is larger than {} MiB", MAX_FILE_BYTES >> 20),
            "Keep data in files of their own and list them under `inputs`.",
        ));
    }
    let text = text::decode(bytes)?;
    if text.trim().is_empty() {
        return Err(Fault::invalid("the file is empty", "Write `{}` for the default workflow."));
    }
    match syntax {
        Syntax::Json => serde_json::from_str::<UniqueKeys>(&text)
            .and_then(|_| serde_json::from_str(&text))
            .map_err(|error| explain_json(&text, &error)),
        Syntax::Yaml => {
            let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
            serde_saphyr::from_str_with_options(&text, options).map_err(|error| {
                let message = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
                Fault::invalid(message, "Correct the YAML there; indent with spaces.")
            })
        }
    }
}

fn explain_json(text: &str, error: &serde_json::Error) -> Fault {
    let line = text.split('\n').nth(error.line().saturating_sub(1)).unwrap_or_default();
    let (before, rest) = line.split_at(line.floor_char_boundary(error.column().saturating_sub(1)));
    let (mut line_number, mut column) = (error.line(), before.chars().count() + 1);
    let reported = error.to_string();
    let reported = reported.rsplit_once(" at line ").map_or(&*reported, |(cause, _)| cause);

    let (cause, cure) = if reported == "trailing comma" {
        // The parser stops at the bracket, which may be lines below the comma.
        let line_start = line.as_ptr().addr() - text.as_ptr().addr();
        let through_comma = text[..line_start + before.len()].trim_end();
        line_number = through_comma.split('\n').count();
        column = through_comma.rsplit('\n').next().unwrap_or_default().chars().count();
        ("a trailing comma", "Remove the comma.")
    } else if ["//", "/*", "#"].iter().any(|opening| rest.starts_with(opening)) {
        ("a comment", "JSON has no comments: remove it, or write the workflow as YAML.")
    } else if rest.starts_with(['\'', '“', '”', '‘', '’']) {
        ("a quotation mark that JSON does not know", "Use straight double quotes.")
    } else if error.is_data() {
        (reported, "Keep one of the two.")
    } else {
        (reported, "Correct the JSON there.")
    };
    Fault::invalid(format!("line {line_number}, column {column}: {cause}"), cure)
}

/// Refuses a repeated key, whose first value a JSON parser would drop in silence.
struct UniqueKeys;

impl<'de> Deserialize<'de> for UniqueKeys {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self)
    }
}

macro_rules! accept {
    ($($visit:ident($($scalar:ty)?)),*) => {
        $(fn $visit<E>(self $(, _: $scalar)?) -> Result<Self, E> {
            Ok(self)
        })*
    };
}

impl<'de> Visitor<'de> for UniqueKeys {
    type Value = Self;

    accept!(
        visit_unit(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        while items.next_element::<Self>()?.is_some() {}
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self, A::Error> {
        let mut seen = HashSet::new();
        while let Some(key) = entries.next_key::<String>()? {
            if let Some(key) = seen.replace(key) {
                return Err(de::Error::custom(format!("the key `{key}` is repeated")));
            }
            entries.next_value::<Self>()?;
        }
        Ok(self)
    }
}
