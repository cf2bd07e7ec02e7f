//! Connections to the outside, under the endpoint policy.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    sync::{Arc, OnceLock},
    time::Duration,
};

use axum::http::{HeaderMap, HeaderValue, Method, header};
use futures_util::{FutureExt, future::BoxFuture};
use hyper_util::client::proxy::matcher::Matcher;
use reqwest::{
    Client, RequestBuilder,
    dns::{Addrs, Name, Resolve, Resolving},
};
use sar_actors::{settings::endpoint, traffic::Upstream};
use sar_protocols::{Fault, api::Protocol};
use secrecy::ExposeSecret;

use crate::translate::Trouble;

const CONNECT_PATIENCE: Duration = Duration::from_secs(30);
const ANTHROPIC_VERSION: &str = "2023-06-01";

/// The DNS.
pub type Lookup = Arc<dyn Fn(String) -> BoxFuture<'static, io::Result<Vec<IpAddr>>> + Send + Sync>;

pub struct Outbound {
    proxies: Matcher,
    /// One for each `Way`, built on first use, because loading the certificates takes time.
    clients: [OnceLock<Result<Client, String>>; 4],
}

#[derive(Clone, Copy, PartialEq)]
enum Way {
    Plain,
    Local,
    Remote,
    /// The user's proxy resolves the name, so only the URL can be checked.
    Proxied,
}

/// The addresses that were checked are the ones connected to, so a second answer cannot differ.
pub struct Guard {
    pub lookup: Lookup,
    pub allow_local: bool,
}

impl Default for Outbound {
    fn default() -> Self {
        Self { proxies: Matcher::from_env(), clients: Default::default() }
    }
}

impl Outbound {
    /// A request to one of the gateway's paths, with its key.
    pub(crate) fn to_gateway(
        &self,
        method: Method,
        upstream: &Upstream,
        path: &str,
        mut headers: HeaderMap,
    ) -> Result<RequestBuilder, Trouble> {
        let is_messages = upstream.protocol == Protocol::AnthropicMessages;
        if is_messages {
            headers
                .entry("anthropic-version")
                .or_insert(HeaderValue::from_static(ANTHROPIC_VERSION));
        }
        if method == Method::POST {
            headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        }
        let url = format!("{}/{path}", upstream.url);
        let mut request = self.request(method, &url, upstream.allow_local)?.headers(headers);
        if let Some(key) = upstream.key.as_ref().map(ExposeSecret::expose_secret) {
            if is_messages {
                request = request.header("x-api-key", key);
            }
            // Of the servers that imitate Anthropic, many take only a bearer token.
            if !url.starts_with("https://api.anthropic.com/") || !is_messages {
                request = request.bearer_auth(key);
            }
        }
        Ok(request)
    }

    pub(crate) fn request(
        &self,
        method: Method,
        url: &str,
        allow_local: bool,
    ) -> Result<RequestBuilder, Trouble> {
        Ok(self.client_for(url, allow_local)?.request(method, url))
    }

    /// The client that may be used for `url`, and for nothing on another host.
    pub fn client_for(&self, url: &str, allow_local: bool) -> Result<&Client, Fault> {
        let base = endpoint::check_url(url.split(['?', '#']).next().unwrap_or(url), allow_local)?;
        let is_proxied =
            || base.as_str().parse().is_ok_and(|uri| self.proxies.intercept(&uri).is_some());
        let way = match () {
            () if base.scheme() == "http" => Way::Plain,
            () if !endpoint::must_go_direct(&base) && is_proxied() => Way::Proxied,
            () if allow_local => Way::Local,
            () => Way::Remote,
        };
        let client = self.clients[way as usize].get_or_init(|| self.build(way));
        client.as_ref().map_err(Fault::unavailable)
    }

    fn build(&self, way: Way) -> Result<Client, String> {
        // A redirect would take the key to wherever it points.
        let mut builder = Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .user_agent(concat!("sar/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_PATIENCE);
        if way != Way::Proxied {
            let guard = Guard {
                lookup: Arc::new(|host| look_up(host).boxed()),
                allow_local: way != Way::Remote,
            };
            builder = builder.no_proxy().dns_resolver(guard);
        }
        if way == Way::Plain {
            builder = builder.tls_certs_only([]);
        }
        builder.build().map_err(|error| format!("cannot set up TLS: {error:?}"))
    }
}

impl Resolve for Guard {
    fn resolve(&self, name: Name) -> Resolving {
        let (found, allow_local) = ((self.lookup)(name.as_str().into()), self.allow_local);
        Box::pin(async move {
            let addresses = found.await?;
            endpoint::check_addresses(name.as_str(), &addresses, allow_local)?;
            Ok(Box::new(addresses.into_iter().map(|address| SocketAddr::new(address, 0))) as Addrs)
        })
    }
}

async fn look_up(host: String) -> io::Result<Vec<IpAddr>> {
    Ok(tokio::net::lookup_host((host, 0)).await?.map(|found| found.ip()).collect())
}

pub fn unreachable(error: &reqwest::Error) -> Trouble {
    let causes = || std::iter::successors(Some(error as &dyn std::error::Error), |it| it.source());
    match causes().find_map(|cause| cause.downcast_ref::<Fault>()) {
        Some(refusal) => refusal.clone().into(),
        None => {
            let causes: Vec<_> = causes().map(|cause| cause.to_string()).collect();
            Trouble::outage(format!("the connection to the upstream failed: {}", causes.join(": ")))
        }
    }
}

pub fn is_event_stream(headers: &HeaderMap) -> bool {
    headers
        .get(header::CONTENT_TYPE)
        .is_some_and(|it| it.as_bytes().starts_with(b"text/event-stream"))
}
