//! The proxy for models and MCP servers.
//!
//! A client sends a token of SAR's, and the provider's key is added here, so no child ever holds
//! it. The proxy never retries: harnesses do, and the two would multiply.

mod answer;
mod inference;
mod outbound;
mod providers;
mod redact;
mod tools;
pub mod translate;
mod webhook;

use std::sync::Arc;

use axum::{
    Router,
    body::{Body, Bytes, to_bytes},
    http::{HeaderMap, header},
    routing::{any, get},
};
use sar_actors::Tree;

pub use self::outbound::{Guard, Outbound};
use self::translate::Trouble;
pub use self::webhook::Webhook;

/// Where the routes are, beneath the daemon's address.
pub const PATH: &str = "/proxy";
const MAX_REQUEST_BYTES: usize = 64 << 20;

#[derive(Clone)]
struct Proxy {
    tree: Tree,
    outbound: Arc<Outbound>,
}

pub fn routes(tree: Tree, outbound: Arc<Outbound>) -> Router {
    Router::new()
        .route(&format!("{PATH}/mcp/{{name}}"), any(tools::forward))
        .route(&format!("{PATH}/{{*path}}"), get(inference::list_models).post(inference::infer))
        .with_state(Proxy { tree, outbound })
}

fn token(headers: &HeaderMap) -> &str {
    let names = [header::AUTHORIZATION.as_str(), "x-api-key"];
    let sent = names.into_iter().find_map(|name| headers.get(name)?.to_str().ok());
    sent.unwrap_or_default().trim_start_matches("Bearer ")
}

async fn read_request(body: Body) -> Result<Bytes, Trouble> {
    to_bytes(body, MAX_REQUEST_BYTES).await.map_err(|_| {
        let message =
            format!("the request is cut short, or exceeds {} MiB", MAX_REQUEST_BYTES >> 20);
        Trouble { status: 413, ..Trouble::invalid(message) }
    })
}
