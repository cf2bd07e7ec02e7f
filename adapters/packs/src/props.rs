//! An entity's properties, and conditions on them.

use std::cmp::Ordering;

use sar_protocols::{Fault, text::clip};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Number, Value};

use crate::input;

/// Well within what JSON readers take, even inside a diff inside an outcome.
const MAX_DEPTH: usize = 64;

// 1 equals 1.0 here, since a client in JavaScript sends back one for the other.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Props(pub Map<String, Value>);

input! {
    pub(crate) struct Condition {
        /// The name of a property.
        field: String,
        op: Operator,
        /// For range, [min, max] with both ends included; for oneOf, a list; for contains, a part
        /// of a text (case counts) or an item of a list. gt, lt and range compare numbers with
        /// numbers and text with text. An absent property counts as null.
        #[serde(default)]
        value: Value,
    }

    enum Operator { Eq, Neq, Gt, Lt, Range, OneOf, Contains }
}

impl Props {
    pub(crate) fn value(&self, key: &str) -> &Value {
        self.0.get(key).unwrap_or(&Value::Null)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl PartialEq for Props {
    fn eq(&self, other: &Self) -> bool {
        same_members(&self.0, &other.0)
    }
}

impl Condition {
    pub fn check(&self) -> Result<(), Fault> {
        let has_order = |value: &Value| value.is_number() || value.is_string();
        let wanted = match (&self.op, self.value.as_array().map(Vec::as_slice)) {
            (Operator::Gt | Operator::Lt, _) if !has_order(&self.value) => "a number or text",
            (Operator::Range, Some([min, max])) if order(min, max).is_some() => return Ok(()),
            (Operator::Range, _) => "[min, max]",
            (Operator::OneOf, None) => "a list",
            _ => return Ok(()),
        };
        let message = format!("the condition on `{}` has the wrong value", clip(&self.field, 80));
        Err(Fault::invalid(message, format!("Its op takes {wanted}.")))
    }

    pub fn holds(&self, props: &Props) -> bool {
        let (found, value) = (props.value(&self.field), &self.value);
        let has = |list: &Value, item| {
            list.as_array().is_some_and(|list| list.iter().any(|it| same(it, item)))
        };
        match self.op {
            Operator::Eq => same(found, value),
            Operator::Neq => !same(found, value),
            Operator::Gt => order(found, value).is_some_and(Ordering::is_gt),
            Operator::Lt => order(found, value).is_some_and(Ordering::is_lt),
            Operator::Range => {
                order(found, &value[0]).is_some_and(Ordering::is_ge)
                    && order(found, &value[1]).is_some_and(Ordering::is_le)
            }
            Operator::OneOf => has(value, found),
            Operator::Contains => match (found, value) {
                (Value::String(text), Value::String(part)) => text.contains(part),
                _ => has(found, value),
            },
        }
    }
}

pub(crate) fn check_depth(members: &Map<String, Value>) -> Result<(), String> {
    let too_deep = members.iter().find(|(_, value)| is_deeper(value, MAX_DEPTH));
    too_deep.map_or(Ok(()), |(key, _)| {
        Err(format!("has `{}` nested more than {MAX_DEPTH} deep", clip(key, 80)))
    })
}

pub(crate) fn same(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Number(a), Value::Number(b)) => order_numbers(a, b).is_some_and(Ordering::is_eq),
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same(a, b))
        }
        (Value::Object(a), Value::Object(b)) => same_members(a, b),
        _ => a == b,
    }
}

fn same_members(a: &Map<String, Value>, b: &Map<String, Value>) -> bool {
    a.len() == b.len() && a.iter().all(|(key, a)| b.get(key).is_some_and(|b| same(a, b)))
}

fn order(a: &Value, b: &Value) -> Option<Ordering> {
    match (a, b) {
        (Value::Number(a), Value::Number(b)) => order_numbers(a, b),
        (Value::String(a), Value::String(b)) => Some(a.cmp(b)),
        _ => None,
    }
}

fn order_numbers(a: &Number, b: &Number) -> Option<Ordering> {
    match (a.as_i128(), b.as_i128()) {
        (Some(a), Some(b)) => Some(a.cmp(&b)),
        _ => a.as_f64().partial_cmp(&b.as_f64()),
    }
}

fn is_deeper(value: &Value, depth: usize) -> bool {
    match value {
        Value::Array(items) => depth == 0 || items.iter().any(|it| is_deeper(it, depth - 1)),
        Value::Object(fields) => depth == 0 || fields.values().any(|it| is_deeper(it, depth - 1)),
        _ => false,
    }
}
