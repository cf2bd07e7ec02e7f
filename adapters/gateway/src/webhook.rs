//! A URL as a target of notifications. Whoever knows it can post there, so no part of it is shown.

use async_trait::async_trait;
use axum::http::{Method, header};
use sar_actors::{notify::Notifier, settings::endpoint};
use sar_protocols::{Fault, api::Notification};
use secrecy::{ExposeSecret, SecretString};
use url::Url;

use crate::{Outbound, outbound};

pub struct Webhook {
    url: SecretString,
    host: String,
    outbound: Outbound,
}

impl Webhook {
    pub fn new(url: &str) -> Result<Self, Fault> {
        let url = url.trim();
        let parsed = Url::parse(url).ok();
        let host = parsed.as_ref().and_then(Url::host_str).unwrap_or_default().into();
        let webhook = Self { url: url.into(), host, outbound: Outbound::default() };
        match endpoint::check_url(url.split(['?', '#']).next().unwrap_or(url), true) {
            Ok(_) => Ok(webhook),
            Err(fault) => Err(Fault::invalid(
                format!("the webhook is refused: {}", webhook.redact(&fault.message)),
                "Give an http:// or https:// URL without a user or a password.",
            )),
        }
    }

    fn redact(&self, text: &str) -> String {
        if self.host.is_empty() { text.into() } else { text.replace(&self.host, "[its host]") }
    }
}

#[async_trait]
impl Notifier for Webhook {
    fn name(&self) -> &str {
        "webhook"
    }

    async fn send(&self, notification: &Notification) -> Result<(), String> {
        let request = self.outbound.request(Method::POST, self.url.expose_secret(), true);
        let request = request
            .map_err(|trouble| self.redact(&trouble.message))?
            .header(header::CONTENT_TYPE, "application/json")
            .header("idempotency-key", &notification.id)
            .body(serde_json::json!(notification).to_string());
        match request.send().await {
            Ok(response) if response.status().is_success() => Ok(()),
            // Its body may well repeat the path.
            Ok(response) => Err(format!("it answered {}", response.status())),
            Err(error) => Err(self.redact(&outbound::unreachable(&error.without_url()).message)),
        }
    }
}
