use std::sync::Arc;

use axum::{
    extract::{Query, Request},
    response::{IntoResponse, Response},
};
use rmcp::{
    ServiceExt,
    transport::streamable_http_server::{
        StreamableHttpServerConfig, StreamableHttpService, session::never::NeverSessionManager,
    },
};
use sar_protocols::{Code, Fault};
use sar_runtime::entry::{Api, MAX_REQUEST_BYTES, Tools};
use serde::Deserialize;

use super::Mcp;
use crate::visitor::Visitor;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct McpQuery {
    document: Option<String>,
}

impl<A: Api + 'static> Mcp<A> {
    /// Until stdin closes.
    pub async fn serve_on_stdio(self) -> Result<(), Fault> {
        let failed = |cause: String| {
            let message = format!("the MCP session failed: {cause}");
            Fault::new(Code::HandlerError, message, "Start it from an MCP client.")
        };
        let session = self.serve(rmcp::transport::stdio()).await;
        let session = session.map_err(|error| failed(error.to_string()))?;
        session.waiting().await.map(drop).map_err(|error| failed(error.to_string()))
    }
}

/// Each request gets a server of its own, for the caller that its token names.
pub async fn over_http(
    visitor: Visitor,
    Query(query): Query<McpQuery>,
    request: Request,
) -> Response {
    let tools = Tools::new(visitor.api).on(query.document);
    let mcp = Mcp { tools, is_for_an_agent: false, ready_file: None };
    // The host has been checked, as for every route.
    let config = StreamableHttpServerConfig::default()
        .disable_allowed_hosts()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .with_max_request_body_bytes(MAX_REQUEST_BYTES);
    let sessions = Arc::new(NeverSessionManager::default());
    StreamableHttpService::new(move || Ok(mcp.clone()), sessions, config)
        .handle(request)
        .await
        .into_response()
}
