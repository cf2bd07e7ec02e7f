//! The way to a daemon by its URL.

use std::{error::Error, net::IpAddr, time::Duration};

use bytes::Bytes;
use hyper::{Request, StatusCode, header};
use reqwest::{Certificate, Url, redirect::Policy};
use sar_protocols::{Code, Fault};

use crate::{Miss, WENT_AWAY_HINT};

const CONNECT_PATIENCE: Duration = Duration::from_secs(10);

pub struct Remote {
    /// Without a final slash.
    base: String,
    http: reqwest::Client,
}

impl Remote {
    pub fn new(url: &str, root_certificates: Option<&[u8]>) -> Result<Self, Fault> {
        let is_plain = |url: &Url| {
            matches!(url.scheme(), "http" | "https")
                && url.username().is_empty()
                && url.password().or(url.query()).or(url.fragment()).is_none()
        };
        let url = Url::parse(url).ok().filter(is_plain).ok_or_else(|| {
            let hint = "Give one such as https://sar.example.org, and the token apart from it.";
            Fault::invalid("this is not the URL of a daemon", hint)
        })?;
        let unusable = |error: reqwest::Error| {
            Fault::invalid(
                format!("cannot set up TLS: {}", cause(&error)),
                "Check the certificates.",
            )
        };
        // A redirect would take the token to wherever it points.
        let mut http =
            reqwest::Client::builder().redirect(Policy::none()).connect_timeout(CONNECT_PATIENCE);
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        if host == "localhost"
            || host.parse().is_ok_and(|it: IpAddr| it.is_loopback() || it.is_unspecified())
        {
            http = http.no_proxy();
        }
        if let Some(pem) = root_certificates {
            http = http.tls_certs_only(Certificate::from_pem_bundle(pem).map_err(unusable)?);
        } else if url.scheme() == "http" {
            // Spares reading the system's.
            http = http.tls_certs_only([]);
        }
        let base = url.as_str().trim_end_matches('/').into();
        Ok(Self { base, http: http.build().map_err(unusable)? })
    }

    pub async fn exchange(&self, request: Request<Bytes>) -> Result<(StatusCode, Bytes), Miss> {
        let (mut parts, body) = request.into_parts();
        parts.headers.remove(header::HOST);
        let request = self.http.request(parts.method, format!("{}{}", self.base, parts.uri));
        let response = request.headers(parts.headers).body(body).send().await.map_err(|error| {
            let message = format!("cannot reach sard at {}: {}", self.base, cause(&error));
            let absent =
                Fault::new(Code::Unavailable, message, "Check the URL, and that sard runs.");
            if error.is_connect() { Miss::Absent(absent) } else { Miss::Cut }
        })?;
        Ok((response.status(), response.bytes().await.map_err(|_| Miss::Cut)?))
    }

    pub fn went_away(&self) -> Fault {
        let message = format!("sard at {} went away before it answered", self.base);
        Fault::new(Code::Unavailable, message, WENT_AWAY_HINT)
    }
}

fn cause(error: &(dyn Error + 'static)) -> String {
    error.source().map_or_else(|| error.to_string(), cause)
}
