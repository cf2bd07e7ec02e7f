//! The way out. Which addresses may be reached is decided by whoever provides the clients.

use std::{error::Error, sync::Arc, time::Duration};

use encoding_rs::{Encoding, UTF_8};
use reqwest::{Client, RequestBuilder, StatusCode, header::CONTENT_TYPE};
use sar_protocols::{Code, Fault};

use crate::MAX_BYTES;

/// The name of [`Http`] as a service.
pub const FETCH: &str = "runtime.fetch";
/// For a whole exchange, or for an MCP server to start.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

type Clients = dyn Fn(&str, bool) -> Result<Client, Fault> + Send + Sync;

#[derive(Clone)]
pub struct Http(Arc<Clients>);

impl Http {
    /// `clients` is given a URL and whether a local one is allowed.
    pub fn new(
        clients: impl Fn(&str, bool) -> Result<Client, Fault> + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(clients))
    }

    /// A client for this URL only, unless the endpoint policy refuses it.
    pub fn client(&self, url: &str, allow_local: bool) -> Result<Client, Fault> {
        (self.0)(url, allow_local).map_err(|fault| match fault.code {
            // The policy's other hints speak of model providers.
            Code::ValidationFailed if !fault.hint.contains("--allow-local") => {
                Fault::invalid(fault.message, "Give the service's own https:// address.")
            }
            _ => fault,
        })
    }
}

/// Why a request has got no whole answer.
pub(crate) struct Unanswered {
    pub cause: String,
    pub may_have_arrived: bool,
}

impl From<&reqwest::Error> for Unanswered {
    fn from(error: &reqwest::Error) -> Self {
        // Its own text has the URL, which may hold a key.
        let causes = std::iter::successors(error.source(), |it| (*it).source());
        let cause = match causes.last() {
            _ if error.is_timeout() => "it has not answered in time".into(),
            Some(cause) => match cause.downcast_ref::<Fault>() {
                Some(refusal) => format!("{refusal}. {}", refusal.hint.trim_end_matches('.')),
                None => cause.to_string(),
            },
            None => error.status().map_or("the request has failed".into(), |it| it.to_string()),
        };
        Self { cause, may_have_arrived: !error.is_connect() && !error.is_builder() }
    }
}

/// The answer is decoded by its byte order mark, or else its charset, or else as UTF-8.
pub(crate) async fn exchange(request: RequestBuilder) -> Result<(StatusCode, String), Unanswered> {
    let failed = |error: reqwest::Error| Unanswered::from(&error);
    let mut response = request.timeout(PATIENCE).send().await.map_err(failed)?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(failed)? {
        if body.len() + chunk.len() > MAX_BYTES {
            let cause = format!("its answer is larger than {} MiB", MAX_BYTES >> 20);
            return Err(Unanswered { cause, may_have_arrived: true });
        }
        body.extend_from_slice(&chunk);
    }
    let kind = response.headers().get(CONTENT_TYPE).and_then(|it| it.to_str().ok());
    let encoding = kind.unwrap_or_default().to_lowercase().split(';').find_map(|parameter| {
        let label = parameter.trim().strip_prefix("charset=")?.trim_matches('"');
        Encoding::for_label_no_replacement(label.as_bytes())
    });
    Ok((response.status(), encoding.unwrap_or(UTF_8).decode(&body).0.into()))
}

/// The part of a URL that is safe to show.
pub(crate) fn origin(url: &str) -> String {
    url::Url::parse(url).map(|it| it.origin().ascii_serialization()).unwrap_or_default()
}
