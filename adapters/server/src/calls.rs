//! Calls and catalogs. When a client hangs up, its handler is dropped, which cancels its call.

use axum::{
    Json,
    body::Bytes,
    extract::Query,
    response::{AppendHeaders, IntoResponse, Response},
};
use sar_protocols::{
    Fault,
    api::{Descriptor, Invocation},
};
use sar_runtime::entry::{Api, CatalogQuery};
use serde_json::Value;

use crate::{
    envelope::{REQUEST_ID, Refusal},
    visitor::{Visitor, agreed},
};

pub const KEY: &str = "idempotency-key";
pub const REPLAYED: &str = "x-sar-idempotent-replay";
pub const MAX_KEY_BYTES: usize = 256;

pub async fn invoke(visitor: Visitor, body: Bytes) -> Result<Response, Refusal> {
    let invocation = serde_json::from_slice(&body).map_err(|error| {
        let hint = r#"Send {"id": CAPABILITY, "input": {…}}."#;
        Fault::invalid(format!("the request is not a call: {error}"), hint)
    })?;
    send(visitor, invocation).await
}

/// The path names the capability, and the body is its input.
pub async fn call(mut visitor: Visitor, body: Bytes) -> Result<Response, Refusal> {
    let input = if body.is_empty() { Ok(Value::Null) } else { serde_json::from_slice(&body) };
    let input = input.map_err(|error| {
        Fault::invalid(format!("the input is not JSON: {error}"), "Send one JSON object.")
    })?;
    let id = visitor.path.capability.take().unwrap_or_default();
    send(visitor, Invocation { id, input, ..Invocation::default() }).await
}

async fn send(visitor: Visitor, mut invocation: Invocation) -> Result<Response, Refusal> {
    invocation.document = visitor.document(invocation.document)?;
    invocation.key = agreed("key", key(&visitor)?, invocation.key)?;
    invocation.trace_id =
        invocation.trace_id.or_else(|| visitor.header(REQUEST_ID).map(Into::into));
    let outcome = visitor.api.send(invocation).await;
    Ok((AppendHeaders(outcome.replayed.then_some((REPLAYED, "true"))), Json(outcome))
        .into_response())
}

/// With or without the quotes that the IETF's draft asks for.
fn key(visitor: &Visitor) -> Result<Option<String>, Fault> {
    let Some(given) = visitor.headers.get(KEY) else { return Ok(None) };
    let key = given.to_str().unwrap_or_default().trim_matches('"');
    if !(1..=MAX_KEY_BYTES).contains(&key.len()) {
        let message = format!("Idempotency-Key must be 1 to {MAX_KEY_BYTES} ASCII characters");
        return Err(Fault::invalid(message, "Use a UUID."));
    }
    Ok(Some(key.into()))
}

pub async fn catalog(
    visitor: Visitor,
    Query(query): Query<CatalogQuery>,
) -> Result<Json<Vec<Descriptor>>, Refusal> {
    let query = CatalogQuery { document: visitor.document(query.document)?, ..query };
    Ok(Json(visitor.api.catalog_where(&query).await?))
}

pub async fn role_catalog(
    visitor: Visitor,
    Query(query): Query<CatalogQuery>,
) -> Result<Json<Vec<Descriptor>>, Refusal> {
    catalog(visitor, Query(CatalogQuery { role: true, ..query })).await
}
