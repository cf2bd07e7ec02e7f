//! The one table of operations, from which come both the routes and the OpenAPI document.

use axum::{
    Router,
    extract::DefaultBodyLimit,
    routing::{MethodRouter, any, get, post},
};
use sar_runtime::entry::{CatalogQuery, MAX_REQUEST_BYTES};
use serde_json::Value;

use crate::{
    Served, calls,
    events::{self, EventsQuery},
    mcp,
    openapi::{self, schema},
};

pub const ROOT: &str = "/v1";
/// Each operation is here too, for one document.
pub const DOCUMENT: &str = "/v1/documents/{document}";
pub const CAPABILITY: &str = "{capability}";

pub struct Operation {
    pub name: &'static str,
    pub path: &'static str,
    pub summary: &'static str,
    pub form: Form,
    handler: MethodRouter<Served>,
}

/// A call is a POST. The others are GETs, with the schema of their query.
pub enum Form {
    Call,
    /// One for each capability, with its schemas.
    TypedCall,
    Catalog(Value),
    Description(Value),
    Sse(Value),
    WebSocket(Value),
}

pub fn all() -> [Operation; 7] {
    let operation =
        |name, path, summary, form, handler| Operation { name, path, summary, form, handler };
    [
        operation("invoke", "/invoke", "Calls any capability.", Form::Call, post(calls::invoke)),
        operation("call", "/capabilities/{capability}", "", Form::TypedCall, post(calls::call)),
        operation(
            "catalog",
            "/catalog",
            "Lists the capabilities that you may call now.",
            Form::Catalog(schema::<CatalogQuery>()),
            get(calls::catalog),
        ),
        operation(
            "roleCatalog",
            "/catalog/role",
            "Lists all that your role may ever call.",
            Form::Catalog(schema::<CatalogQuery>()),
            get(calls::role_catalog),
        ),
        operation(
            "openapi",
            "/openapi.json",
            "Describes these routes and your capabilities.",
            Form::Description(schema::<CatalogQuery>()),
            get(openapi::serve),
        ),
        operation(
            "events",
            "/events",
            "Follows the events that you may see. The data of each is a FeedEvent.",
            Form::Sse(schema::<EventsQuery>()),
            get(events::over_sse),
        ),
        operation(
            "eventsOverWebSocket",
            "/events/ws",
            "Follows the events that you may see. Each text message is a FeedEvent.",
            Form::WebSocket(schema::<EventsQuery>()),
            get(events::over_websocket),
        ),
    ]
}

pub fn routes() -> Router<Served> {
    let mut routes = Router::new().route("/mcp", any(mcp::over_http));
    for Operation { path, handler, .. } in all() {
        for root in [ROOT, DOCUMENT] {
            routes = routes.route(&format!("{root}{path}"), handler.clone());
        }
    }
    routes.layer(DefaultBodyLimit::max(MAX_REQUEST_BYTES))
}
