//! A notation for the JSON that a provider takes, and its checker.

use serde_json::Value;

use super::{Verdict, Violation, require};
use crate::model::list;

/// Wherever a string names keys, tags or words, it may name several, with spaces between.
pub enum Shape {
    Any,
    Bool,
    Text,
    /// A string that passes the test, which the words describe.
    TextThat(&'static str, fn(&str) -> bool),
    Word(&'static str),
    AtLeast(u64),
    Between(f64, f64),
    /// An object with any keys.
    Map,
    List(&'static Shape),
    FilledList(&'static Shape),
    /// The first shape for a string, and the second for anything else.
    TextOr(&'static Shape, &'static Shape),
    /// Has no other keys. `key!` is required, `key?` may be absent or null, and `key` only absent.
    Object(&'static [(&'static str, Shape)]),
    /// The value of this key picks the shape. `tag?` is also picked when the key is absent.
    Tagged(&'static str, &'static [(&'static str, Shape)]),
    /// A shape, and a rule for the values that have it, which gets their path too.
    Ruled(&'static Shape, fn(&Value, &str) -> Verdict),
}

impl Shape {
    pub fn check(&self, body: &Value) -> Verdict {
        require(body.is_object(), "body", "must be an object")?;
        self.check_at(body, "", &[])
    }

    /// `tags` are the keys of `value` that have picked this shape.
    fn check_at(&self, value: &Value, path: &str, tags: &[&str]) -> Verdict {
        let expect = |holds, what: &str| require(holds, path, format_args!("must be {what}"));
        match *self {
            Self::Any => Ok(()),
            Self::Bool => expect(value.is_boolean(), "a boolean"),
            Self::Text => expect(value.is_string(), "a string"),
            Self::TextThat(what, test) => expect(value.as_str().is_some_and(test), what),
            Self::Word(words) => {
                expect(words.split(' ').any(|word| value == word), &format!("one of: {words}"))
            }
            Self::AtLeast(least) => expect(
                value.as_u64().is_some_and(|number| number >= least),
                &format!("an integer of at least {least}"),
            ),
            Self::Between(least, most) => expect(
                value.as_f64().is_some_and(|number| (least..=most).contains(&number)),
                &format!("a number from {least} to {most}"),
            ),
            Self::Map => expect(value.is_object(), "an object"),
            Self::List(shape) => {
                expect(value.is_array(), "an array")?;
                (list(value).enumerate())
                    .try_for_each(|(index, item)| shape.check_at(item, &below(path, index), &[]))
            }
            Self::FilledList(shape) => {
                Self::List(shape).check_at(value, path, tags)?;
                expect(list(value).next().is_some(), "a non-empty array")
            }
            Self::TextOr(text, other) => {
                if value.is_string() { text } else { other }.check_at(value, path, tags)
            }
            Self::Object(fields) => {
                Self::Map.check_at(value, path, tags)?;
                check_fields(fields, value, path, tags)
            }
            Self::Tagged(key, variants) => {
                Self::Map.check_at(value, path, tags)?;
                let picked = entries(variants).find(|(tag, mark, _)| match &value[key] {
                    Value::Null => *mark == "?",
                    given => given == tag,
                });
                let Some((.., shape)) = picked else {
                    let known: Vec<_> = entries(variants).map(|(tag, ..)| tag).collect();
                    let reason = format!("{} is not one of: {}", value[key], known.join(" "));
                    return Err(Violation::new(below(path, key), reason));
                };
                shape.check_at(value, path, &[tags, &[key]].concat())
            }
            Self::Ruled(shape, rule) => {
                shape.check_at(value, path, tags)?;
                rule(value, path)
            }
        }
    }
}

type Table = &'static [(&'static str, Shape)];

fn check_fields(fields: Table, object: &Value, path: &str, tags: &[&str]) -> Verdict {
    for key in object.as_object().into_iter().flat_map(|object| object.keys()) {
        let is_known = tags.contains(&&**key) || entries(fields).any(|(name, ..)| name == key);
        require(is_known, below(path, key), "Extra inputs are not permitted")?;
    }
    entries(fields).try_for_each(|(key, mark, shape)| match object.get(key) {
        None => require(mark != "!", below(path, key), "Field required"),
        Some(Value::Null) if mark == "?" => Ok(()),
        Some(value) => shape.check_at(value, &below(path, key), &[]),
    })
}

/// Each name, its mark and its shape.
fn entries(table: Table) -> impl Iterator<Item = (&'static str, &'static str, &'static Shape)> {
    table.iter().flat_map(|(names, shape)| {
        names.split_whitespace().map(move |marked| {
            let (name, mark) = marked.split_at(marked.trim_end_matches(['!', '?']).len());
            (name, mark, shape)
        })
    })
}

fn below(path: &str, step: impl std::fmt::Display) -> String {
    if path.is_empty() { step.to_string() } else { format!("{path}.{step}") }
}
