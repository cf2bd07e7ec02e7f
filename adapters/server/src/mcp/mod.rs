//! The catalog as an MCP server. It holds no state, so a restart of `sard` only delays it.

mod resources;
mod transports;

use std::{path::PathBuf, sync::Arc};

use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
        ListResourceTemplatesResult, ListResourcesResult, ListToolsResult, PaginatedRequestParams,
        ReadResourceRequestParams, ReadResourceResponse, ServerCapabilities, ServerConfig, Tool,
        ToolAnnotations,
    },
    service::RequestContext,
};
use sar_protocols::{
    Code, Fault,
    api::{CapabilityKind, Effects, ExternalEffect, StateEffect},
};
use sar_runtime::entry::{Api, ToolReply, ToolSpec, Tools};
use serde_json::{Value, json};

pub(crate) use self::transports::over_http;

/// Those that models take.
const IMAGE_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];

const INSTRUCTIONS: &str = "SAR runs teams of AI agents, and keeps documents. To start a run, give \
    run__start the text of a workflow file as `workflow`, that file's absolute folder as \
    `workflowDir`, and a `requirement`; `sarctl schema` prints the format. The run goes on without \
    you: follow it with run__wait and run__logs, and steer it with run__send and run__answer. \
    Where a tool offers `dryRun`, that shows the diff and changes nothing. A call that fails with \
    approval_required is made once a person grants it: do not repeat it, but give its `approvalId` \
    to approval__wait.";

#[derive(Clone)]
pub struct Mcp<A> {
    pub tools: Tools<A>,
    /// An Agent has its own instructions, and gets nothing but tools.
    pub is_for_an_agent: bool,
    /// Created when the tools have been listed.
    pub ready_file: Option<PathBuf>,
}

impl<A: Api + 'static> ServerHandler for Mcp<A> {
    fn get_info(&self) -> ServerConfig {
        let offered = ServerCapabilities::builder().enable_tools();
        let config = match self.is_for_an_agent {
            true => ServerConfig::new(offered.build()),
            false => ServerConfig::new(offered.enable_resources().build())
                .with_instructions(INSTRUCTIONS),
        };
        config.with_server_info(Implementation::new("sar", env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let tools = self.tools.list().await.map_err(error)?;
        let marked = self.ready_file.iter().try_for_each(|file| std::fs::write(file, ""));
        marked.map_err(|error| ErrorData::internal_error(error.to_string(), None))?;
        Ok(ListToolsResult::with_all_items(tools.into_iter().map(tool).collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        // A request's id starts again with each session, so it is no key. `callId` is.
        let reply = self.tools.handle(None, &request.name, request.arguments.into());
        let reply = context.ct.run_until_cancelled(reply).await;
        let ToolReply { text, outcome } =
            reply.ok_or_else(|| ErrorData::internal_error("cancelled", None))?;
        let result = if outcome.ok { CallToolResult::success } else { CallToolResult::error };
        let image = if outcome.ok && !outcome.dry_run { as_image(outcome.output) } else { None };
        Ok(result(image.unwrap_or_else(|| vec![ContentBlock::text(text)])).into())
    }

    async fn list_resources(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListResourcesResult, ErrorData> {
        self.require_resources()?;
        resources::list(self.tools.api()).await.map_err(error)
    }

    async fn list_resource_templates(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListResourceTemplatesResult, ErrorData> {
        self.require_resources().map(|()| resources::templates())
    }

    async fn read_resource(
        &self,
        request: ReadResourceRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<ReadResourceResponse, ErrorData> {
        self.require_resources()?;
        Ok(resources::read(self.tools.api(), &request.uri).await.map_err(error)?.into())
    }
}

impl<A> Mcp<A> {
    fn require_resources(&self) -> Result<(), ErrorData> {
        let absent = || {
            ErrorData::new(rmcp::model::ErrorCode::METHOD_NOT_FOUND, "there are only tools", None)
        };
        if self.is_for_an_agent { Err(absent()) } else { Ok(()) }
    }
}

/// An output with an image's `mimeType` and `data`, as the rest of it and that image.
fn as_image(mut output: Value) -> Option<Vec<ContentBlock>> {
    let kind = IMAGE_TYPES.into_iter().find(|it| output["mimeType"] == *it)?;
    let data = output.as_object_mut()?.shift_remove("data")?;
    Some(vec![ContentBlock::text(output.to_string()), ContentBlock::image(data.as_str()?, kind)])
}

fn tool(ToolSpec { name, parameters, about }: ToolSpec) -> Tool {
    let (Effects { state, external, .. }, reads) =
        (about.effects, about.kind == CapabilityKind::Read);
    // A write is idempotent only under its key, which is not what the hint means.
    let annotations = ToolAnnotations::new()
        .read_only(reads)
        .idempotent(reads)
        .destructive(state == StateEffect::Irreversible || external == ExternalEffect::Write)
        .open_world(external != ExternalEffect::None);
    Tool::new(name, about.description, Arc::new(parameters)).with_annotations(annotations)
}

fn error(fault: Fault) -> ErrorData {
    let (message, data) = (format!("{fault}. {}", fault.hint), Some(json!(fault)));
    match fault.code {
        Code::NotFound => ErrorData::resource_not_found(message, data),
        Code::ValidationFailed => ErrorData::invalid_params(message, data),
        _ => ErrorData::internal_error(message, data),
    }
}
