//! Who is asking, and about which document.

use axum::{
    extract::{FromRequestParts, Path},
    http::{HeaderMap, header, request::Parts},
};
use sar_protocols::{
    Fault,
    api::{ENTRY_HEADER, Entry},
};
use sar_runtime::{
    entry::Handle,
    funnel::{Authenticator, Funnel},
};
use serde::Deserialize;

use crate::{Served, envelope::Refusal};

/// A browser can give a WebSocket no header but its subprotocols, so one of them is this and the token.
const TOKEN_PROTOCOL: &str = "sar.bearer.";

/// Every handler takes one first, so no body is read for a request without a valid token.
pub struct Visitor {
    pub api: Handle,
    pub bearer: Bearer,
    pub path: InPath,
    pub headers: HeaderMap,
}

#[derive(Deserialize)]
pub struct InPath {
    document: Option<String>,
    pub capability: Option<String>,
}

pub struct Bearer {
    funnel: Funnel,
    token: String,
    entry: Entry,
}

impl FromRequestParts<Served> for Visitor {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, served: &Served) -> Result<Self, Refusal> {
        let headers = parts.headers.clone();
        let entry = match parts.uri.path() {
            "/mcp" => Entry::Mcp,
            _ => text(&headers, ENTRY_HEADER).and_then(|it| it.parse().ok()).unwrap_or(Entry::Http),
        };
        let token = token(&headers).unwrap_or_default().into();
        let bearer = Bearer { funnel: served.funnel.clone(), token, entry };
        let api = bearer.identify().await?;
        let Path(path) = Path::<InPath>::from_request_parts(parts, served)
            .await
            .map_err(|error| Fault::invalid(error.body_text(), "Encode the path as UTF-8."))?;
        Ok(Self { api, bearer, path, headers })
    }
}

impl Visitor {
    pub fn header(&self, name: &str) -> Option<&str> {
        text(&self.headers, name)
    }

    /// The document of the path, or the one that the rest of the request has `named`.
    pub fn document(&self, named: Option<String>) -> Result<Option<String>, Fault> {
        agreed("document", self.path.document.clone(), named)
    }
}

impl Bearer {
    /// With the rights that its token has now.
    pub async fn identify(&self) -> Result<Handle, Fault> {
        Ok(Handle::new(self.funnel.clone(), self.funnel.identify(&self.token, self.entry).await?))
    }
}

/// For what a request can say in two places.
pub fn agreed(
    what: &str,
    one: Option<String>,
    other: Option<String>,
) -> Result<Option<String>, Fault> {
    match (one, other) {
        (Some(one), Some(other)) if one != other => {
            Err(Fault::invalid(format!("the request names two {what}s"), "Name one."))
        }
        (one, other) => Ok(one.or(other)),
    }
}

fn token(headers: &HeaderMap) -> Option<&str> {
    match text(headers, header::AUTHORIZATION.as_str()).and_then(|it| it.split_once(' ')) {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => Some(token.trim()),
        _ => text(headers, header::SEC_WEBSOCKET_PROTOCOL.as_str())?
            .split(',')
            .find_map(|offer| offer.trim().strip_prefix(TOKEN_PROTOCOL)),
    }
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}
