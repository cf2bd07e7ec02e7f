//! The catalog as an MCP server on stdio. It holds no state, so a restart of `sard` only delays it.

use std::{path::PathBuf, sync::Arc};

use rmcp::{
    ErrorData, RoleServer, ServerHandler, ServiceExt,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
        ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool,
        ToolAnnotations,
    },
    service::RequestContext,
};
use sar_protocols::{Code, Fault, api::CapabilityKind};
use serde_json::{Value, json};

use crate::Client;

/// Providers allow no dot in a tool's name, and no capability has this in its id.
const DOT: &str = "__";

struct Bridge {
    client: Client,
    ready_file: Option<PathBuf>,
}

/// Serves until stdin closes. `ready_file` is created when the tools have been listed.
pub async fn serve_mcp(client: Client, ready_file: Option<PathBuf>) -> Result<(), Fault> {
    let failed = |cause: String| {
        Fault::new(
            Code::HandlerError,
            format!("the MCP session failed: {cause}"),
            "Start it from an MCP client.",
        )
    };
    let session = Bridge { client, ready_file }
        .serve(rmcp::transport::stdio())
        .await
        .map_err(|error| failed(error.to_string()))?;
    session.waiting().await.map(drop).map_err(|error| failed(error.to_string()))
}

impl ServerHandler for Bridge {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("sar", env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let catalog = self.client.role_catalog().await;
        let catalog = catalog
            .map_err(|fault| ErrorData::internal_error(format!("{fault}. {}", fault.hint), None))?;
        let tools = catalog.into_iter().map(|entry| {
            let schema = entry.input_json_schema.as_object().cloned().unwrap_or_default();
            Tool::new(entry.id.replace('.', DOT), entry.description, Arc::new(schema))
                .with_annotations(
                    ToolAnnotations::new().read_only(entry.kind == CapabilityKind::Read),
                )
        });
        let marked = self.ready_file.iter().try_for_each(|file| std::fs::write(file, ""));
        marked.map_err(|error| ErrorData::internal_error(error.to_string(), None))?;
        Ok(ListToolsResult::with_all_items(tools.collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let (id, input) = (request.name.replace(DOT, "."), Value::from(request.arguments));
        let outcome = context.ct.run_until_cancelled(self.client.invoke(&id, input)).await;
        let outcome = outcome.ok_or_else(|| ErrorData::internal_error("cancelled", None))?;
        let text = |value: Value| vec![ContentBlock::text(value.to_string())];
        let result = match outcome.error {
            None => CallToolResult::success(text(outcome.output)),
            Some(Fault { code, message, hint, .. }) => CallToolResult::error(text(
                json!({"error": {"code": code, "message": message}, "issues": outcome.issues, "hint": hint}),
            )),
        };
        Ok(result.into())
    }
}
