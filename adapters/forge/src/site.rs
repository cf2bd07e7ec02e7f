//! Requests to one forge, which carry a secret nowhere else.

use std::{
    error::Error,
    sync::{Arc, OnceLock},
    time::Duration,
};

use reqwest::{Client, Method, RequestBuilder, header};
use sar_actors::repository::forge::Setback;
use sar_protocols::{Code, text::join, workflow::file::Forge as Provider};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use url::{Host, Url, form_urlencoded};

use crate::{dialect::Dialect, failed, reply::Reply};

const CONNECT_PATIENCE: Duration = Duration::from_secs(30);
const REQUEST_PATIENCE: Duration = Duration::from_secs(120);
/// Above a full page of pull requests with the longest bodies.
const MAX_REPLY_BYTES: usize = 32 << 20;

/// One for each [`Route`], built on first use, because loading the system's certificates takes time.
#[derive(Default)]
pub struct Clients([OnceLock<Result<Client, String>>; 3]);

#[derive(Clone, Copy, PartialEq)]
enum Route {
    Plain,
    Loopback,
    Internet,
}

pub struct Site {
    pub dialect: Dialect,
    url: Url,
    api: Url,
    clients: Arc<Clients>,
}

impl Site {
    pub fn new(provider: Provider, url: &str, clients: Arc<Clients>) -> Result<Self, Setback> {
        let dialect = match provider {
            Provider::Github => Dialect::GitHub,
            Provider::Gitea => Dialect::Gitea,
            Provider::Local => {
                let cure = "Choose GitHub or Gitea, or use no account.";
                return Err(failed(Code::Unsupported, "the local forge has no accounts", cure));
            }
        };
        let parse = |url: &str| {
            Url::parse(url).ok().filter(is_bare_web_address).ok_or_else(|| {
                failed(
                    Code::ValidationFailed,
                    "the forge's URL must be http or https, without a user, a query or a fragment",
                    "Give the site, such as https://github.com.",
                )
            })
        };
        let url = parse(url)?;
        let api = parse(&dialect.api(url.as_str().trim_end_matches('/')))?;
        Ok(Self { dialect, url, api, clients })
    }

    pub fn page(&self, path: &str) -> Url {
        beneath(&self.url, path)
    }

    pub fn endpoint(&self, path: &str) -> Url {
        beneath(&self.api, path)
    }

    /// A proxy would read the token in plain HTTP, and cannot reach this machine's loopback.
    pub fn allows_proxy(&self) -> bool {
        self.route() == Route::Internet
    }

    pub fn clone_url(&self, named: &str) -> Result<Url, Setback> {
        on_origin_of(&self.url, Url::parse(named).ok().filter(is_bare_web_address))
    }

    pub fn next_page(&self, reply: &Reply) -> Result<Option<Url>, Setback> {
        reply
            .next
            .as_ref()
            .map(|next| on_origin_of(&self.api, self.api.join(next).ok()))
            .transpose()
    }

    pub async fn call(
        &self,
        token: &SecretString,
        method: Method,
        url: Url,
        body: Option<Value>,
    ) -> Result<Reply, Setback> {
        let token = token.expose_secret();
        let mut request = self.client()?.request(method, url).bearer_auth(token);
        for (name, value) in self.dialect.headers() {
            request = request.header(*name, *value);
        }
        if let Some(body) = body {
            request =
                request.header(header::CONTENT_TYPE, "application/json").body(body.to_string());
        }
        self.exchange(request, &[token]).await
    }

    pub async fn post_form(
        &self,
        path: &str,
        public: &[(&str, &str)],
        secret: &[(&str, &str)],
    ) -> Result<Reply, Setback> {
        let form = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(public)
            .extend_pairs(secret)
            .finish();
        let request = self
            .client()?
            .post(self.page(path))
            .header(header::ACCEPT, "application/json")
            .header(header::CONTENT_TYPE, "application/x-www-form-urlencoded")
            .body(form);
        let secrets: Vec<_> = secret.iter().map(|(_, value)| *value).collect();
        self.exchange(request, &secrets).await
    }

    async fn exchange(&self, request: RequestBuilder, secrets: &[&str]) -> Result<Reply, Setback> {
        let no_answer = |error: reqwest::Error| {
            if error.is_builder() {
                return Setback::Refused("the token has characters that no token can have".into());
            }
            let error = error.without_url();
            let causes =
                std::iter::successors(Some(&error as &dyn Error), |error| (*error).source());
            Setback::Unreachable(format!("no answer from {}: {}", self.api, join(causes)))
        };
        let mut response = request.send().await.map_err(no_answer)?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(no_answer)? {
            body.extend_from_slice(&chunk);
            if body.len() > MAX_REPLY_BYTES {
                let message = format!("{} sent over {} MiB", self.api, MAX_REPLY_BYTES >> 20);
                return Err(failed(Code::HandlerError, message, "Check the forge's URL."));
            }
        }
        Reply::new(response.status(), response.headers(), &body, secrets)
    }

    fn route(&self) -> Route {
        match self.url.host() {
            _ if self.url.scheme() == "http" => Route::Plain,
            Some(Host::Ipv4(address)) if address.is_loopback() => Route::Loopback,
            Some(Host::Ipv6(address)) if address.to_canonical().is_loopback() => Route::Loopback,
            Some(Host::Domain(name)) if name.rsplit('.').next() == Some("localhost") => {
                Route::Loopback
            }
            _ => Route::Internet,
        }
    }

    fn client(&self) -> Result<&Client, Setback> {
        let route = self.route();
        let client = self.clients.0[route as usize].get_or_init(|| {
            // A redirect would take the token to wherever it points.
            let builder = Client::builder()
                .redirect(reqwest::redirect::Policy::none())
                .retry(reqwest::retry::never())
                .user_agent(concat!("sar/", env!("CARGO_PKG_VERSION")))
                .connect_timeout(CONNECT_PATIENCE)
                .timeout(REQUEST_PATIENCE);
            let builder = match route {
                Route::Plain => builder.no_proxy().tls_certs_only([]),
                Route::Loopback => builder.no_proxy(),
                Route::Internet => builder,
            };
            builder.build().map_err(|error| format!("cannot set up TLS: {error:?}"))
        });
        let cure = "Install the system's CA certificates, or set SSL_CERT_FILE, and restart sard.";
        client.as_ref().map_err(|problem| failed(Code::Unsupported, problem, cure))
    }
}

fn is_bare_web_address(url: &Url) -> bool {
    matches!(url.scheme(), "http" | "https")
        && url.username().is_empty()
        && url.password().is_none()
        && url.query().is_none()
        && url.fragment().is_none()
}

fn beneath(base: &Url, path: &str) -> Url {
    let mut url = base.clone();
    if let Ok(mut segments) = url.path_segments_mut() {
        segments.pop_if_empty().extend(path.split('/'));
    }
    url
}

fn on_origin_of(own: &Url, named: Option<Url>) -> Result<Url, Setback> {
    named.filter(|named| named.origin() == own.origin()).ok_or_else(|| {
        let origin = own.origin().ascii_serialization();
        failed(
            Code::PermissionDenied,
            format!("the forge names an address outside {origin}, where its token may not go"),
            "Add the account under the URL that the forge calls its own (Gitea's ROOT_URL).",
        )
    })
}
