//! Checking a token, and getting one by OAuth.

use std::time::Duration;

use async_trait::async_trait;
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use reqwest::Method;
use sar_actors::repository::forge::{
    Application, Authority, DeviceCode, Setback, Tokens, User, WebLogin,
};
use sar_protocols::{Code, Timestamp};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use sha2::{Digest, Sha256};

use crate::{failed, reply::Reply, site::Site};

const DEVICE_GRANT: &str = "urn:ietf:params:oauth:grant-type:device_code";
/// RFC 8628's default interval, and its step after `slow_down`.
const POLL_STEP: Duration = Duration::from_secs(5);
const MIN_POLL_INTERVAL: Duration = Duration::from_secs(1);

pub struct SignIn {
    pub site: Result<Site, Setback>,
}

#[async_trait]
impl Authority for SignIn {
    async fn user(&self, token: &SecretString) -> Result<User, Setback> {
        user(self.site()?, token).await
    }

    async fn begin_device_login(&self, app: &Application) -> Result<DeviceCode, Setback> {
        #[derive(Deserialize)]
        struct Issued {
            device_code: String,
            user_code: String,
            verification_uri: String,
            expires_in: u64,
            interval: Option<u64>,
        }
        let site = self.site_with_device_flow()?;
        let fields = [("client_id", &*app.client_id), ("scope", site.dialect.scopes())];
        let reply = site.post_form("login/device/code", &fields, &[]).await?;
        check_grant(&reply)?;
        let issued: Issued = reply.read("begin the sign-in")?;
        Ok(DeviceCode {
            device_code: issued.device_code.into(),
            user_code: issued.user_code,
            verification_url: issued.verification_uri,
            interval: issued.interval.map_or(POLL_STEP, Duration::from_secs),
            expires_at: Timestamp::now() + Duration::from_secs(issued.expires_in),
        })
    }

    async fn finish_device_login(
        &self,
        app: &Application,
        code: &DeviceCode,
    ) -> Result<Tokens, Setback> {
        self.site_with_device_flow()?;
        let secret = [("device_code", code.device_code.expose_secret())];
        let mut interval = code.interval.max(MIN_POLL_INTERVAL);
        let mut pause = interval;
        while Timestamp::now() + pause < code.expires_at {
            tokio::time::sleep(pause).await;
            pause = interval;
            match self.grant(app, &[("grant_type", DEVICE_GRANT)], &secret).await {
                Ok(reply) if reply.body["error"] == "authorization_pending" => {}
                Ok(reply) if reply.body["error"] == "slow_down" => {
                    let named = reply.body["interval"].as_u64().map(Duration::from_secs);
                    interval =
                        named.filter(|named| *named > interval).unwrap_or(interval + POLL_STEP);
                    pause = interval;
                }
                Ok(reply) => return tokens(&reply),
                // The user may be typing the code at this moment, so an outage does not end it.
                Err(Setback::Unreachable(_)) => {}
                Err(Setback::RateLimited { wait }) => pause = wait.max(interval),
                Err(setback) => return Err(setback),
            }
        }
        Err(Setback::Refused("the code expired before the sign-in was approved".into()))
    }

    /// Empty for a site that every other method rejects.
    fn authorisation_url(&self, app: &Application, login: &WebLogin) -> String {
        let Ok(site) = self.site() else { return String::new() };
        let challenge = URL_SAFE_NO_PAD.encode(Sha256::digest(login.verifier.expose_secret()));
        let mut url = site.page("login/oauth/authorize");
        url.query_pairs_mut().extend_pairs([
            ("client_id", &*app.client_id),
            ("redirect_uri", &login.redirect_url),
            ("response_type", "code"),
            ("scope", site.dialect.scopes()),
            ("state", &login.state),
            ("code_challenge", &challenge),
            ("code_challenge_method", "S256"),
        ]);
        url.into()
    }

    async fn finish_web_login(
        &self,
        app: &Application,
        login: &WebLogin,
        code: &str,
    ) -> Result<Tokens, Setback> {
        let public = [("grant_type", "authorization_code"), ("redirect_uri", &login.redirect_url)];
        let secret = [("code", code), ("code_verifier", login.verifier.expose_secret())];
        tokens(&self.grant(app, &public, &secret).await?)
    }

    async fn refresh(&self, app: &Application, token: &SecretString) -> Result<Tokens, Setback> {
        let secret = [("refresh_token", token.expose_secret())];
        tokens(&self.grant(app, &[("grant_type", "refresh_token")], &secret).await?)
    }
}

impl SignIn {
    fn site(&self) -> Result<&Site, Setback> {
        self.site.as_ref().map_err(Clone::clone)
    }

    fn site_with_device_flow(&self) -> Result<&Site, Setback> {
        Some(self.site()?).filter(|site| site.dialect.has_device_flow()).ok_or_else(|| {
            failed(
                Code::Unsupported,
                "Gitea has no device flow",
                "Sign in through the browser, or make a token under Settings > Applications.",
            )
        })
    }

    async fn grant(
        &self,
        app: &Application,
        public: &[(&str, &str)],
        secret: &[(&str, &str)],
    ) -> Result<Reply, Setback> {
        let public = [public, &[("client_id", &app.client_id)]].concat();
        let client_secret =
            app.client_secret.as_ref().map(|it| ("client_secret", it.expose_secret()));
        let secret = [secret, client_secret.as_slice()].concat();
        self.site()?.post_form("login/oauth/access_token", &public, &secret).await
    }
}

pub async fn user(site: &Site, token: &SecretString) -> Result<User, Setback> {
    #[derive(Deserialize)]
    struct Owner {
        id: u64,
        login: String,
    }
    let reply = site.call(token, Method::GET, site.endpoint("user"), None).await?;
    let Owner { id, login } = reply.read("find out whose token this is")?;
    Ok(User { id, login })
}

fn tokens(reply: &Reply) -> Result<Tokens, Setback> {
    #[derive(Deserialize)]
    struct Granted {
        access_token: String,
        refresh_token: Option<String>,
        expires_in: Option<u64>,
    }
    check_grant(reply)?;
    let granted: Granted = reply.read("sign in")?;
    Ok(Tokens {
        access: granted.access_token.into(),
        refresh: granted.refresh_token.map(Into::into),
        expires_at: granted
            .expires_in
            .map(|seconds| Timestamp::now() + Duration::from_secs(seconds)),
    })
}

/// GitHub reports OAuth's errors with the status 200.
fn check_grant(reply: &Reply) -> Result<(), Setback> {
    let message = format!("the forge refused the sign-in: {}", reply.message);
    let cure = match reply.body["error"].as_str() {
        None => return Ok(()),
        Some("device_flow_disabled") => {
            "Enable the device flow in the OAuth application's settings."
        }
        Some("incorrect_client_credentials" | "invalid_client" | "Not Found") => {
            "Check the OAuth application's client id and secret."
        }
        Some("redirect_uri_mismatch") => "Register SAR's callback URL with the OAuth application.",
        Some(_) => return Err(Setback::Refused(message)),
    };
    Err(failed(Code::ValidationFailed, message, cure))
}
