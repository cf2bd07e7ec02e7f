//! Requests to an Agent's MCP servers.

use std::time::Duration;

use axum::{
    body::Body,
    extract::{Path, Request, State},
    response::{IntoResponse, Response},
};
use futures_util::{StreamExt, stream};
use sar_protocols::api::Protocol;
use secrecy::ExposeSecret;

use crate::{
    Proxy, answer,
    outbound::{self, is_event_stream},
    read_request,
    redact::Redactor,
    token,
    translate::Trouble,
};

const KEEP_ALIVE: Duration = Duration::from_secs(20);

pub async fn forward(
    State(proxy): State<Proxy>,
    Path(name): Path<String>,
    request: Request,
) -> Response {
    let forwarded = send(proxy, &name, request).await;
    forwarded.unwrap_or_else(|trouble| answer::refusal(&trouble, Protocol::ChatCompletions, None))
}

async fn send(proxy: Proxy, name: &str, request: Request) -> Result<Response, Trouble> {
    let (parts, body) = request.into_parts();
    let (url, key) = proxy.tree.tool_server(token(&parts.headers), name).await?;
    let redactor = Redactor::new(key.as_ref());
    // The workflow has named this server, and its Agent could reach a local one by itself.
    let mut request = proxy.outbound.request(parts.method, &url, true)?;
    request = request.headers(redactor.forwardable(&parts.headers)).body(read_request(body).await?);
    if let Some(key) = &key {
        request = request.bearer_auth(key.expose_secret());
    }
    let reply = request.send().await.map_err(|error| outbound::unreachable(&error))?;
    let (status, headers) = (reply.status(), redactor.forwardable(reply.headers()));
    let body = Body::from_stream(redactor.apply(reply));
    let body = if is_event_stream(&headers) { kept_alive(body) } else { body };
    Ok((status, headers, body).into_response())
}

/// Adds comment lines to a silent event stream, which pi and DSH would give up after five minutes.
fn kept_alive(body: Body) -> Body {
    Body::from_stream(stream::unfold(
        (body.into_data_stream(), true),
        async |(mut chunks, is_between_lines)| {
            let chunk = match tokio::time::timeout(KEEP_ALIVE, chunks.next()).await {
                Ok(chunk) => chunk?,
                Err(_) => Ok(if is_between_lines { ":\n" } else { "" }.into()),
            };
            let last_byte = chunk.as_ref().ok().and_then(|bytes| bytes.last().copied());
            Some((chunk, (chunks, last_byte.map_or(is_between_lines, |byte| byte == b'\n'))))
        },
    ))
}
