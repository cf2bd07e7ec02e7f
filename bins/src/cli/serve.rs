//! `sarctl mcp` and `sarctl openapi`.

use std::path::PathBuf;

use sar_protocols::{Fault, api::Entry, env::SCOPED_TOKEN};
use sar_runtime::entry::{CatalogQuery, Tools};
use sar_server::Mcp;

use super::{Context, daemon, output::Exit, session_token};

pub async fn mcp(
    context: &Context,
    document: Option<String>,
    ready_file: Option<PathBuf>,
) -> Result<Exit, Fault> {
    let is_for_an_agent = session_token().is_some_and(|token| !token.starts_with(SCOPED_TOKEN));
    daemon::ensure(context).await?;
    let tools = Tools::new(context.client_for(Entry::Mcp)?.knowing_the_daemon()).on(document);
    Mcp { tools, is_for_an_agent, ready_file }.serve_on_stdio().await.map(|()| Exit::Done)
}

pub async fn openapi(context: &Context, document: Option<String>) -> Result<Exit, Fault> {
    let query = CatalogQuery { document, ..CatalogQuery::default() };
    Ok(context.output.document(&context.client()?.openapi(&query).await?))
}
