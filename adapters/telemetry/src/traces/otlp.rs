//! Where spans go.

use std::{collections::HashMap, env};

use axum::http::{HeaderName, HeaderValue};
use opentelemetry::{Key, KeyValue};
use opentelemetry_otlp::{Protocol, RetryPolicy, SpanExporter, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::{Resource, trace::SpanExporter as _};
use sar_protocols::{Fault, text::clip};
use url::Url;

const PATH: &str = "/v1/traces";

/// A receiver of OTLP over HTTP.
#[derive(Clone)]
pub struct Otlp {
    url: Url,
    headers: HashMap<String, String>,
}

impl Otlp {
    /// `endpoint` may end in `/v1/traces` or not.
    pub fn at(endpoint: &str) -> Result<Self, Fault> {
        let mut otlp = Self::at_exactly(endpoint)?;
        let base = otlp.url.path().trim_end_matches('/').trim_end_matches(PATH).to_owned();
        otlp.url.set_path(&(base + PATH));
        Ok(otlp)
    }

    /// The one that OpenTelemetry's standard variables name, if any.
    pub fn from_environment() -> Result<Option<Self>, Fault> {
        let get = |name: &str| env::var(format!("OTEL_{name}")).ok().filter(|it| !it.is_empty());
        let is = |name, word| get(name).is_some_and(|value| value.eq_ignore_ascii_case(word));
        let exact = get("EXPORTER_OTLP_TRACES_ENDPOINT").map(|url| Self::at_exactly(&url));
        let named = exact.or_else(|| get("EXPORTER_OTLP_ENDPOINT").map(|url| Self::at(&url)));
        let protocol =
            get("EXPORTER_OTLP_TRACES_PROTOCOL").or_else(|| get("EXPORTER_OTLP_PROTOCOL"));
        if named.is_none() || is("SDK_DISABLED", "true") || is("TRACES_EXPORTER", "none") {
            return Ok(None);
        } else if protocol.as_deref() == Some("grpc") {
            // They may be meant for other programs, so the daemon starts all the same.
            tracing::warn!("traces are off: OTEL_* asks for gRPC. Name an HTTP --otlp-endpoint.");
            return Ok(None);
        }
        named.transpose()
    }

    /// Reads `NAME=VALUE`.
    pub fn header(text: &str) -> Result<(String, String), &'static str> {
        let parts = text.split_once('=').map(|(name, value)| (name.trim(), value.trim()));
        let is_valid = |(name, value): &(&str, &str)| {
            name.parse::<HeaderName>().is_ok() && value.parse::<HeaderValue>().is_ok()
        };
        let (name, value) = parts.filter(is_valid).ok_or("write an HTTP header as NAME=VALUE")?;
        Ok((name.into(), value.into()))
    }

    pub fn with_headers(mut self, headers: impl IntoIterator<Item = (String, String)>) -> Self {
        self.headers.extend(headers);
        self
    }

    fn at_exactly(url: &str) -> Result<Self, Fault> {
        let parsed = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = parsed.ok_or_else(|| {
            Fault::invalid(
                format!("the OTLP endpoint `{}` is not an HTTP URL", clip(url, 200)),
                "Give one such as http://127.0.0.1:4318.",
            )
        })?;
        Ok(Self { url, headers: HashMap::new() })
    }

    pub(super) fn exporter(&self) -> Result<SpanExporter, Fault> {
        let builder = SpanExporter::builder()
            .with_http()
            .with_protocol(Protocol::HttpBinary)
            .with_endpoint(self.url.as_str())
            .with_headers(self.headers.clone())
            // The sender retries, for as long as it takes.
            .with_retry_policy(RetryPolicy::disabled());
        let mut exporter = builder.build().map_err(|error| {
            let hint = "Correct the OTEL_EXPORTER_OTLP_* variables. Compression is not supported.";
            Fault::invalid(format!("cannot export traces: {error}"), hint)
        })?;
        exporter.set_resource(&resource());
        Ok(exporter)
    }
}

fn resource() -> Resource {
    let standard = Resource::builder().build().get(&Key::new("service.name"));
    let name = standard.filter(|name| !name.as_str().starts_with("unknown_service"));
    Resource::builder()
        .with_service_name(name.unwrap_or("sard".into()))
        .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")))
        .build()
}
