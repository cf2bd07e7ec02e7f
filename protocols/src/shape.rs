//! Checks JSON against the schema of a Rust type, in words that people can act on.

use std::sync::OnceLock;

use jsonschema::{
    ValidationError, Validator,
    error::{TypeKind, ValidationErrorKind as Kind},
    paths::LocationSegment,
};
use schemars::{JsonSchema, generate::SchemaSettings};
use serde_json::Value;

use crate::{
    Issue,
    text::{clip, near_miss, suggest},
};

/// Past this many problems, more of them help nobody, and near misses cost time.
pub(crate) const MAX_ISSUES: usize = 200;

/// More, since a null is an error to the schema but no problem to report.
const MAX_EXAMINED: usize = 100_000;

/// In a schema that contradicts itself, each repair calls for another.
const MAX_ROUNDS: usize = 64;

/// A type's JSON Schema. It holds no `$ref`, which some model providers refuse.
pub struct Shape {
    generate: fn() -> Value,
    schema: OnceLock<Value>,
    validator: OnceLock<Validator>,
}

/// How to get past a problem, so that later checks can still look at the rest.
enum Repair {
    Rename { key: String, to: String },
    Remove { key: String },
    Replace(Value),
    Discard,
}

#[derive(Default)]
struct Findings {
    issues: Vec<Issue>,
    repairs: Vec<(String, Repair)>,
}

impl Shape {
    pub const fn of<T: JsonSchema>() -> Self {
        Self { generate: inline_schema::<T>, schema: OnceLock::new(), validator: OnceLock::new() }
    }

    /// For a schema that a user or another program has written.
    pub fn from_schema(schema: Value) -> Result<Self, String> {
        let validator = jsonschema::validator_for(&schema).map_err(|error| error.to_string())?;
        Ok(Self { generate: Value::default, schema: schema.into(), validator: validator.into() })
    }

    /// Shows another program's schema and leaves the checking to that program: any object passes.
    pub fn foreign(schema: Value) -> Self {
        let lenient = Self::from_schema(serde_json::json!({"type": "object"}));
        Self { schema: schema.into(), ..lenient.expect("that schema is valid") }
    }

    pub fn schema(&self) -> &Value {
        self.schema.get_or_init(self.generate)
    }

    /// Reports every problem, and mends `value` as far as the near misses allow.
    /// A null counts as an absent key.
    pub fn check(&self, value: &mut Value) -> Vec<Issue> {
        let validator = self.validator.get_or_init(|| {
            jsonschema::validator_for(self.schema()).expect("a derived schema is valid")
        });
        let mut issues: Vec<Issue> = Vec::new();
        // Renaming a key exposes what is beneath it, so look again after each round of repairs.
        for _ in 0..MAX_ROUNDS {
            if issues.len() >= MAX_ISSUES || validator.is_valid(value) {
                break;
            }
            let mut found = Findings::default();
            validator
                .iter_errors(value)
                .take(MAX_EXAMINED)
                .for_each(|error| self.examine(&error, value, &mut found));
            let known: std::collections::HashSet<_> = issues.iter().map(|i| &i.path).collect();
            found.issues.retain(|issue| !known.contains(&issue.path));
            issues.append(&mut found.issues);
            let repaired = found.repairs.into_iter().filter_map(|(at, how)| mend(value, &at, how));
            if repaired.count() == 0 {
                break;
            }
        }
        issues.truncate(MAX_ISSUES);
        issues
    }

    fn examine(&self, error: &ValidationError, root: &Value, found: &mut Findings) {
        let pointer = error.instance_path().as_str();
        let path = dotted(error, root);
        let value = error.instance().as_ref();
        let rule = error.schema_path().as_str().rsplit_once('/');
        let rule = rule.and_then(|(parent, _)| self.schema().pointer(parent));
        let rule = rule.unwrap_or(&Value::Null);
        let keys = || rule["properties"].as_object().into_iter().flat_map(|p| p.keys());
        let meant =
            |key: &str| near_miss(key, keys().filter(|k| value.get(k).is_none()).map(|k| &**k));
        let mut repair = |how| found.repairs.push((pointer.to_owned(), how));

        let message = match error.kind() {
            _ if value.is_null() && !path.is_empty() && !path.ends_with(']') => {
                return repair(Repair::Discard);
            }
            Kind::AdditionalProperties { unexpected } => {
                for key in
                    unexpected.iter().take(MAX_ISSUES.saturating_sub(found.issues.len())).cloned()
                {
                    let advice = suggest(&key, keys().map(String::as_str));
                    found
                        .issues
                        .push(Issue::new(child(&path, &key), format!("unknown key. {advice}")));
                    repair(match meant(&key) {
                        Some(to) => Repair::Rename { key, to: to.into() },
                        None => Repair::Remove { key },
                    });
                }
                return;
            }
            Kind::Required { property } => {
                let key = property.as_str().unwrap_or_default();
                let mut given = value.as_object().into_iter().flat_map(|object| object.keys());
                if !given.any(|k| rule["properties"].get(k).is_none() && meant(k) == Some(key)) {
                    let message = described("is required", &rule["properties"][key]);
                    found.issues.push(Issue::new(child(&path, key), message));
                }
                return;
            }
            Kind::AnyOf { context } => {
                let wrong_type = |e: &ValidationError| {
                    matches!(e.kind(), Kind::Type { .. }) && e.instance_path().as_str() == pointer
                };
                if let Some(branch) = context.iter().find(|errors| !errors.iter().any(wrong_type)) {
                    return branch.iter().for_each(|error| self.examine(error, root, found));
                }
                repair(Repair::Discard);
                described(&format!("cannot be {}", brief(value)), rule)
            }
            Kind::Enum { options } => {
                let words = || options.as_array().into_iter().flatten().filter_map(Value::as_str);
                let typed = value.as_str().unwrap_or_default();
                repair(
                    near_miss(typed, words())
                        .map_or(Repair::Discard, |w| Repair::Replace(w.into())),
                );
                match words().next() {
                    Some(_) => format!("cannot be {}. {}", brief(value), suggest(typed, words())),
                    None => format!("must be one of {options}, not {}", brief(value)),
                }
            }
            Kind::Type { kind } => {
                repair(Repair::Discard);
                described(&format!("must be {}, not {}", type_name(kind), brief(value)), rule)
            }
            Kind::Minimum { limit } => {
                repair(Repair::Replace(limit.clone()));
                format!("must be at least {limit}, not {value}")
            }
            Kind::Maximum { limit } => {
                repair(Repair::Replace(limit.clone()));
                format!("must be at most {limit}, not {value}")
            }
            Kind::Constant { expected_value } => format!("must be {expected_value}"),
            Kind::MinLength { limit: 1 } | Kind::MinItems { limit: 1 } => "cannot be empty".into(),
            Kind::MaxLength { limit } => format!("is longer than {limit} characters"),
            Kind::MaxItems { limit } | Kind::MaxProperties { limit } => {
                format!("has more than {limit} entries")
            }
            Kind::Pattern { pattern } => format!("{} does not match {pattern}", brief(value)),
            _ => error.masked().to_string(),
        };
        found.issues.push(Issue::new(path, message));
    }
}

fn inline_schema<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft2020_12().with(|it| it.inline_subschemas = true);
    settings.into_generator().into_root_schema_for::<T>().to_value()
}

/// `Some` if anything changed.
fn mend(root: &mut Value, pointer: &str, repair: Repair) -> Option<()> {
    let value = root.pointer_mut(pointer)?;
    match repair {
        Repair::Replace(with) => *value = with,
        Repair::Remove { key } => drop(value.as_object_mut()?.swap_remove(&key)?),
        Repair::Rename { key, to } => {
            let object = value.as_object_mut()?;
            let moved = object.swap_remove(&key)?;
            object.insert(to, moved);
        }
        // Only from an object: taking an item from a list would renumber the paths after it.
        Repair::Discard => {
            let (parent, key) = pointer.rsplit_once('/')?;
            let key = key.replace("~1", "/").replace("~0", "~");
            root.pointer_mut(parent)?.as_object_mut()?.swap_remove(&key)?;
        }
    }
    Some(())
}

fn dotted(error: &ValidationError, root: &Value) -> String {
    let (mut path, mut value) = (String::new(), root);
    for segment in error.instance_path().segments() {
        (path, value) = match segment {
            LocationSegment::Index(i) if value.is_array() => (format!("{path}[{i}]"), &value[i]),
            key => (child(&path, &key.to_string()), &value[key.to_string()]),
        };
    }
    path
}

fn child(path: &str, key: &str) -> String {
    if path.is_empty() { clip(key, 80).into() } else { format!("{path}.{}", clip(key, 80)) }
}

fn described(problem: &str, rule: &Value) -> String {
    match rule["description"].as_str() {
        Some(description) => format!("{problem}. {}", description.replace('\n', " ")),
        None => problem.into(),
    }
}

fn brief(value: &Value) -> String {
    match value {
        Value::Array(_) => "a list".into(),
        Value::Object(_) => "an object".into(),
        scalar => clip(&scalar.to_string(), 70).into(),
    }
}

fn type_name(kind: &TypeKind) -> String {
    let types = match kind {
        TypeKind::Single(only) => vec![*only],
        TypeKind::Multiple(set) => set.iter().collect(),
    };
    let names = types.iter().filter_map(|json_type| match json_type.to_string().as_str() {
        "array" => Some("a list"),
        "boolean" => Some("true or false"),
        "integer" => Some("a whole number"),
        "number" => Some("a number"),
        "object" => Some("an object"),
        "string" => Some("text"),
        _ => None,
    });
    names.collect::<Vec<_>>().join(" or ")
}
