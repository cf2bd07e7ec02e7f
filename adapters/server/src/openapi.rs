//! The OpenAPI document of one caller.

use axum::{Json, extract::Query};
use sar_protocols::{
    Shape,
    api::{Descriptor, FeedEvent, Invocation, Outcome},
};
use sar_runtime::entry::{Api, CatalogQuery};
use schemars::JsonSchema;
use serde_json::{Map, Value, json};

use crate::{
    calls::{KEY, MAX_KEY_BYTES, REPLAYED},
    envelope::{Failure, PROTOCOL, PROTOCOL_VERSION, REQUEST_ID, Refusal},
    events::LAST_EVENT_ID,
    operations::{self, CAPABILITY, DOCUMENT, Form, Operation, ROOT},
    visitor::Visitor,
};

const FAILURES: [(&str, &str); 7] = [
    ("400", "The request is malformed."),
    ("401", "The token is missing or not valid."),
    ("403", "The host, the origin or the document is not allowed."),
    ("404", "There is no such route or document."),
    ("413", "The request is too large."),
    ("426", "The route is for a WebSocket."),
    ("503", "The request can be sent again in a moment."),
];

#[derive(Default)]
struct Description {
    paths: Map<String, Value>,
    schemas: Map<String, Value>,
}

pub async fn serve(
    visitor: Visitor,
    Query(query): Query<CatalogQuery>,
) -> Result<Json<Value>, Refusal> {
    let query = CatalogQuery { document: visitor.document(query.document)?, ..query };
    Ok(Json(describe(&visitor.api.catalog_where(&query).await?, query.document.as_deref())))
}

pub fn schema<T: JsonSchema>() -> Value {
    Shape::of::<T>().schema().clone()
}

fn describe(catalog: &[Descriptor], document: Option<&str>) -> Value {
    let mut all = Description::default();
    all.share("Invocation", schema::<Invocation>());
    all.share("Outcome", schema::<Outcome>());
    all.share("Descriptor", schema::<Descriptor>());
    all.share("FeedEvent", schema::<FeedEvent>());
    all.share("Failure", schema::<Failure>());
    let own_root = document.map_or(ROOT.into(), |name| DOCUMENT.replace("{document}", name));
    for operation in operations::all() {
        if let Form::TypedCall = operation.form {
            let path = format!("{own_root}{}", operation.path);
            catalog.iter().for_each(|capability| all.add_typed(&path, capability));
        } else {
            [ROOT, DOCUMENT].iter().for_each(|root| all.add(root, &operation));
        }
    }
    let failures = FAILURES.map(|(status, meaning)| (status, answer(meaning, shared("Failure"))));
    json!({
        "openapi": "3.1.0",
        "info": {"title": "SAR", "version": env!("CARGO_PKG_VERSION")},
        "security": [{"token": []}],
        "paths": all.paths,
        "components": {
            "schemas": all.schemas,
            "responses": Value::from_iter(failures),
            "headers": {
                REQUEST_ID: {"required": true, "schema": {"type": "string"}},
                PROTOCOL: {"required": true, "schema": {"type": "string", "enum": [PROTOCOL_VERSION]}},
            },
            "parameters": {KEY: parameter("header", KEY, json!({
                "type": "string", "minLength": 1, "maxLength": MAX_KEY_BYTES,
                "description": "Sent again with the same key, a call takes effect once.",
            }))},
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    })
}

impl Description {
    fn add(&mut self, root: &str, Operation { name, path, summary, form, .. }: &Operation) {
        let is_for_one = root == DOCUMENT;
        let get = |query: &Value, status: &str, response: Value| {
            let fields = query["properties"].as_object().into_iter().flatten();
            let fields = fields.filter(|(name, _)| !is_for_one || *name != "document");
            let parameters: Value =
                fields.map(|(name, it)| parameter("query", name, it.clone())).collect();
            ("get", json!({"parameters": parameters, "responses": responses(status, response)}))
        };
        let text = || json!({"type": "string"});
        let (method, mut entry) = match form {
            Form::Call | Form::TypedCall => ("post", call(shared("Invocation"), shared("Outcome"))),
            Form::Catalog(query) => {
                let list = json!({"type": "array", "items": shared("Descriptor")});
                get(query, "200", answer("The capabilities.", list))
            }
            Form::Description(query) => {
                get(query, "200", answer("OpenAPI 3.1.", json!({"type": "object"})))
            }
            Form::Sse(query) => {
                let content = json!({"text/event-stream": {"schema": text()}});
                get(query, "200", json!({"description": "The events.", "content": content}))
            }
            Form::WebSocket(query) => get(query, "101", json!({"description": "The events."})),
        };
        if let Some(parameters) = entry["parameters"].as_array_mut() {
            let resumes = matches!(form, Form::Sse(_));
            parameters.extend(is_for_one.then(|| parameter("path", "document", text())));
            parameters.extend(resumes.then(|| parameter("header", LAST_EVENT_ID, text())));
        }
        entry["operationId"] =
            format!("{name}{}", if is_for_one { "OnDocument" } else { "" }).into();
        entry["summary"] = json!(summary);
        self.paths.insert(format!("{root}{path}"), json!({method: entry}));
    }

    fn add_typed(&mut self, path: &str, capability: &Descriptor) {
        let Descriptor { id, title, description, category, effects, deprecated, .. } = capability;
        let input = self.share(&format!("{id}.input"), capability.input_json_schema.clone());
        let output = self.share(&format!("{id}.output"), capability.output_json_schema.clone());
        let mut entry =
            call(input, json!({"allOf": [shared("Outcome"), {"properties": {"output": output}}]}));
        for (key, value) in [
            ("operationId", json!(id)),
            ("summary", json!(title)),
            ("description", json!(description)),
            ("tags", json!([category])),
            ("deprecated", json!(deprecated)),
            ("x-sar-effects", json!(effects)),
        ] {
            entry[key] = value;
        }
        self.paths.insert(path.replace(CAPABILITY, id), json!({"post": entry}));
    }

    /// Makes it a component, and returns the reference to that.
    fn share(&mut self, name: &str, mut schema: Value) -> Value {
        if let Some(keywords) = schema.as_object_mut() {
            keywords.retain(|key, _| !matches!(&**key, "$schema" | "$id"));
        }
        move_references(&mut schema, name);
        self.schemas.insert(name.into(), schema);
        shared(name)
    }
}

/// In a schema of its own `#` was that schema; now it is the whole document.
fn move_references(value: &mut Value, name: &str) {
    if let Some(Value::String(target)) = value.get_mut("$ref")
        && (target == "#" || target.starts_with("#/"))
    {
        target.replace_range(..1, &format!("#/components/schemas/{name}"));
    }
    match value {
        Value::Object(fields) => fields.values_mut().for_each(|it| move_references(it, name)),
        Value::Array(items) => items.iter_mut().for_each(|it| move_references(it, name)),
        _ => {}
    }
}

fn call(input: Value, outcome: Value) -> Value {
    let mut outcome =
        answer("The outcome, whether the capability has succeeded or failed.", outcome);
    outcome["headers"][REPLAYED] =
        json!({"description": "The outcome is a stored one.", "schema": {"type": "string"}});
    json!({
        "parameters": [component("parameters", KEY)],
        "requestBody": {"required": true, "content": {"application/json": {"schema": input}}},
        "responses": responses("200", outcome),
    })
}

fn responses(status: &str, success: Value) -> Value {
    let failures = FAILURES.iter().filter(|(failure, _)| *failure != "426" || status == "101");
    let failures = failures.map(|(failure, _)| (*failure, component("responses", failure)));
    [(status, success)].into_iter().chain(failures).collect()
}

fn answer(description: &str, schema: Value) -> Value {
    let headers = [REQUEST_ID, PROTOCOL].map(|name| (name, component("headers", name)));
    let content = json!({"application/json": {"schema": schema}});
    json!({"description": description, "headers": Value::from_iter(headers), "content": content})
}

/// One that is optional is left out, and never null.
fn parameter(place: &str, name: &str, mut schema: Value) -> Value {
    schema["type"] = "string".into();
    if let Some(Value::Array(choices)) = schema.get_mut("enum") {
        choices.retain(|choice| !choice.is_null());
    }
    json!({"name": name, "in": place, "required": place == "path", "schema": schema})
}

fn shared(name: &str) -> Value {
    component("schemas", name)
}

fn component(kind: &str, name: &str) -> Value {
    json!({"$ref": format!("#/components/{kind}/{name}")})
}
