//! What all requests have in common: the check of their origin, an id, and one form of error.

use std::sync::Arc;

use axum::{
    Json,
    body::{Body, to_bytes},
    extract::{Request, State},
    http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use sar_protocols::{Code, Fault, text::clip};
use sar_runtime::entry::MAX_REQUEST_BYTES;
use schemars::JsonSchema;
use serde::Serialize;

use crate::Allowed;

pub const REQUEST_ID: &str = "x-request-id";
pub const PROTOCOL: &str = "x-sar-protocol";
pub const PROTOCOL_VERSION: &str = "1";
const MAX_ID_BYTES: usize = 128;
const SEE_THE_ROUTES: &str = "GET /v1/openapi.json describes the routes.";

pub struct Door {
    pub allowed: Allowed,
    pub is_port: bool,
}

/// The body of every error status.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Failure {
    ok: bool,
    error: Fault,
    request_id: String,
}

/// A request that gets no outcome.
pub struct Refusal(pub StatusCode, pub Fault);

impl From<Fault> for Refusal {
    fn from(fault: Fault) -> Self {
        let status = match fault.code {
            Code::ValidationFailed => StatusCode::BAD_REQUEST,
            Code::Unauthorized => StatusCode::UNAUTHORIZED,
            Code::PermissionDenied => StatusCode::FORBIDDEN,
            Code::NotFound => StatusCode::NOT_FOUND,
            _ if fault.is_passing() => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self(status, fault)
    }
}

/// [`wrap`] writes the body, since it has the request's id.
impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let mut response = self.0.into_response();
        match self.0 {
            StatusCode::UNAUTHORIZED => set(response.headers_mut(), "www-authenticate", "Bearer"),
            StatusCode::UPGRADE_REQUIRED => set(response.headers_mut(), "upgrade", "websocket"),
            _ => {}
        }
        response.extensions_mut().insert(self.1);
        response
    }
}

pub async fn no_route(request: Request) -> Refusal {
    let message = format!("there is no route {}", clip(request.uri().path(), 256));
    Fault::new(Code::NotFound, message, SEE_THE_ROUTES).into()
}

pub async fn wrap(State(door): State<Arc<Door>>, mut request: Request, next: Next) -> Response {
    let is_ours = request.uri().path().starts_with("/v1/") || request.uri().path() == "/mcp";
    let id = request_id(request.headers());
    let mut origin = None;
    let mut response = match door.allowed.check(request.headers(), door.is_port) {
        Err(foreign) => Refusal::from(foreign).into_response(),
        Ok(()) => {
            origin = request.headers().get(header::ORIGIN).cloned();
            if origin.is_some() && request.method() == Method::OPTIONS {
                preflight(request.headers())
            } else {
                if is_ours {
                    request.headers_mut().insert(REQUEST_ID, id.clone());
                }
                next.run(request).await
            }
        }
    };
    let is_bare = is_ours && response.status().is_client_error() && !is_json(response.headers());
    let fault = match response.extensions_mut().remove::<Fault>() {
        None if is_bare => {
            Some(explain(response.status(), std::mem::take(response.body_mut())).await)
        }
        known => known,
    };
    if let Some(error) = fault {
        let request_id = id.to_str().unwrap_or_default().into();
        *response.body_mut() =
            Json(Failure { ok: false, error, request_id }).into_response().into_body();
        response.headers_mut().remove(header::CONTENT_LENGTH);
        set(response.headers_mut(), "content-type", "application/json");
    }
    let headers = response.headers_mut();
    // The proxy passes on the provider's.
    headers.entry(REQUEST_ID).or_insert(id);
    set(headers, PROTOCOL, PROTOCOL_VERSION);
    if let Some(origin) = origin {
        headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        headers.append(header::VARY, header::ORIGIN.into());
        set(headers, "access-control-expose-headers", "*");
    }
    response
}

/// The client's own, if that is fit to be logged.
fn request_id(headers: &HeaderMap) -> HeaderValue {
    let is_fit = |id: &&HeaderValue| {
        (1..=MAX_ID_BYTES).contains(&id.len()) && id.as_bytes().iter().all(u8::is_ascii_graphic)
    };
    headers.get(REQUEST_ID).filter(is_fit).cloned().unwrap_or_else(|| {
        format!("{:032x}", fastrand::u128(..)).try_into().expect("digits fit a header")
    })
}

fn is_json(headers: &HeaderMap) -> bool {
    headers
        .get(header::CONTENT_TYPE)
        .is_some_and(|it| it.as_bytes().starts_with(b"application/json"))
}

fn preflight(asked: &HeaderMap) -> Response {
    let mut headers = HeaderMap::new();
    set(&mut headers, "access-control-allow-methods", "GET, POST");
    set(&mut headers, "access-control-max-age", "600");
    if let Some(wanted) = asked.get(header::ACCESS_CONTROL_REQUEST_HEADERS) {
        headers.insert(header::ACCESS_CONTROL_ALLOW_HEADERS, wanted.clone());
    }
    (StatusCode::NO_CONTENT, headers).into_response()
}

/// For the refusals that axum and rmcp word as plain text.
async fn explain(status: StatusCode, body: Body) -> Fault {
    match status {
        StatusCode::PAYLOAD_TOO_LARGE => sar_runtime::entry::too_large(),
        StatusCode::METHOD_NOT_ALLOWED => Fault::new(
            Code::Unsupported,
            "this route does not take that method",
            "The Allow header names those that it takes.",
        ),
        _ => {
            let said = to_bytes(body, MAX_REQUEST_BYTES).await.unwrap_or_default();
            Fault::invalid(clip(&String::from_utf8_lossy(&said), 1000), SEE_THE_ROUTES)
        }
    }
}

fn set(headers: &mut HeaderMap, name: &'static str, value: &'static str) {
    headers.insert(HeaderName::from_static(name), HeaderValue::from_static(value));
}
