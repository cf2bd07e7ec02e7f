use std::time::Duration;

use axum::{
    Router,
    extract::State,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
};
use sar_actors::{Health, Tree};
use sar_protocols::{
    Code,
    api::{Entry, Invocation},
};
use sar_runtime::funnel::{Authenticator, Funnel};

const HEALTH_PATIENCE: Duration = Duration::from_secs(5);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

#[derive(Clone)]
struct Monitor {
    tree: Tree,
    funnel: Funnel,
}

pub fn routes(tree: Tree, funnel: Funnel) -> Router {
    Router::new()
        .route("/health", get(health))
        .route("/metrics", get(metrics))
        .with_state(Monitor { tree, funnel })
}

/// It wants no token, and so does not say what is wrong.
async fn health(State(monitor): State<Monitor>) -> (StatusCode, &'static str) {
    match monitor.tree.health(HEALTH_PATIENCE).await {
        Health::Sound => (StatusCode::OK, "ok\n"),
        _ => (StatusCode::SERVICE_UNAVAILABLE, "unavailable\n"),
    }
}

async fn metrics(State(monitor): State<Monitor>, headers: HeaderMap) -> Response {
    let sent = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    let token = sent.and_then(|value| value.strip_prefix("Bearer ")).unwrap_or_default();
    let read = async {
        let caller = monitor.funnel.identify(token, Entry::Http).await?;
        let invocation = Invocation { id: crate::metrics::ID.into(), ..Invocation::default() };
        monitor.funnel.invoke(&caller, invocation).await.into_result::<String>()
    };
    match read.await {
        Ok(text) => ([(header::CONTENT_TYPE, OPEN_METRICS)], text).into_response(),
        Err(fault) => {
            let status = match fault.code {
                Code::Unauthorized => StatusCode::UNAUTHORIZED,
                Code::PermissionDenied => StatusCode::FORBIDDEN,
                _ => StatusCode::SERVICE_UNAVAILABLE,
            };
            (status, format!("{fault}. {}\n", fault.hint)).into_response()
        }
    }
}
