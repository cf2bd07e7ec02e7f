//! The list of models, in OpenAI's shape or Anthropic's.

use axum::{
    Json,
    http::{HeaderMap, Uri},
};
use serde_json::{Value, json};

use super::{CONTEXT_TOKENS, wire::CREATED_AT};

const MODELS: [(&str, Option<u64>); 2] = [("scripted", Some(CONTEXT_TOKENS)), ("plain", None)];

pub async fn serve(uri: Uri, headers: HeaderMap) -> Json<Value> {
    let mut query = uri.query().unwrap_or_default().split('&');
    Json(match headers.contains_key("anthropic-version") {
        true => anthropic_page(query.find_map(|pair| pair.strip_prefix("after_id="))),
        false => openai_list(),
    })
}

fn openai_list() -> Value {
    let models = MODELS.map(|(id, context_tokens)| {
        let mut model =
            json!({"id": id, "object": "model", "created": CREATED_AT, "owned_by": "sar"});
        if let Some(tokens) = context_tokens {
            model["max_model_len"] = json!(tokens);
        }
        model
    });
    json!({"object": "list", "data": models})
}

/// One model a page whatever the limit, so that a client has to turn pages.
fn anthropic_page(after_id: Option<&str>) -> Value {
    let mut models = MODELS.into_iter();
    if let Some(after_id) = after_id {
        models.find(|(id, _)| *id == after_id);
    }
    let model = models.next();
    let data = Vec::from_iter(model.map(|(id, context_tokens)| {
        json!({
            "type": "model", "id": id, "display_name": id, "created_at": "2026-01-01T00:00:00Z",
            "lifecycle": "active", "max_input_tokens": context_tokens,
        })
    }));
    let id = model.map(|(id, _)| id);
    json!({"data": data, "has_more": models.len() > 0, "first_id": id, "last_id": id})
}
