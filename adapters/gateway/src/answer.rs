//! Refusals: the upstream's, and the proxy's own.

use std::time::{Duration, SystemTime};

use axum::{
    Json,
    http::{HeaderMap, HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use sar_actors::traffic::Setback;
use sar_protocols::{Code, Fault, api::Protocol};

use crate::translate::{Cause, Trouble};

/// Without any advice, Codex would not try again at all.
const USUAL_WAIT: Duration = Duration::from_secs(1);

pub fn refusal(trouble: &Trouble, protocol: Protocol, wait: Option<Duration>) -> Response {
    let status = StatusCode::from_u16(trouble.status).unwrap_or(StatusCode::BAD_GATEWAY);
    with_advice((status, Json(trouble.body(protocol))).into_response(), wait)
}

pub fn with_advice(mut response: Response, wait: Option<Duration>) -> Response {
    if let Some(wait) = wait.or((response.status() == 429).then_some(USUAL_WAIT)) {
        let seconds = wait.as_secs().saturating_add((wait.subsec_nanos() > 0).into());
        response.headers_mut().remove("retry-after-ms");
        response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from(seconds));
    }
    response
}

/// How long the upstream has asked to be left alone.
pub fn wait_in(headers: &HeaderMap) -> Option<Duration> {
    let text = |name: &str| headers.get(name)?.to_str().ok();
    let scaled =
        |name, unit: f64| Duration::try_from_secs_f64(text(name)?.parse::<f64>().ok()? * unit).ok();
    let date = || {
        Some(
            httpdate::parse_http_date(text("retry-after")?)
                .ok()?
                .duration_since(SystemTime::now())
                .unwrap_or_default(),
        )
    };
    // OpenAI tells only when each of its limits is reset.
    let resets = ["requests", "tokens"].into_iter().filter_map(|limit| {
        text(&format!("x-ratelimit-remaining-{limit}")).filter(|left| *left == "0")?;
        humantime::parse_duration(text(&format!("x-ratelimit-reset-{limit}"))?).ok()
    });
    scaled("retry-after-ms", 0.001)
        .or_else(|| scaled("retry-after", 1.0))
        .or_else(date)
        .or_else(|| resets.max())
}

pub fn setback(trouble: &Trouble, wait: Option<Duration>) -> Option<(Setback, String)> {
    let setback = match trouble.cause {
        Cause::Request | Cause::Overflow | Cause::Model => return None,
        Cause::Key => Setback::KeyRejected,
        Cause::RateLimit => Setback::RateLimit(wait),
        Cause::Quota => Setback::Quota(wait),
        Cause::Outage => Setback::Outage,
    };
    Some((setback, trouble.message.clone()))
}

impl From<Fault> for Trouble {
    fn from(fault: Fault) -> Self {
        let (cause, status) = match fault.code {
            _ if fault.is_passing() => (Cause::Outage, 503),
            Code::Unauthorized => (Cause::Key, 401),
            Code::BudgetSpent => (Cause::Quota, 402),
            _ => (Cause::Request, 403),
        };
        Self {
            cause,
            status,
            message: format!("{}. {}", fault.message.trim_end_matches('.'), fault.hint),
        }
    }
}
