//! The device flow, the web flow and refreshing. As on GitHub, their errors have the status 200.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use url::{Url, form_urlencoded};

use super::{
    GitHubStandIn,
    message::{Answer, Fields, Request},
    state::{State, secret},
};
use crate::forge::LOGIN;

pub struct OAuth {
    pub browsing: String,
    pub slows_next_poll: bool,
    pub lifetime_seconds: u64,
    devices: HashMap<String, Device>,
    codes: HashMap<String, Authorisation>,
    /// By refresh token.
    grants: HashMap<String, Grant>,
}

struct Device {
    user_code: String,
    interval_seconds: u64,
    last_heard: Instant,
    /// Who has agreed, or the error that polls get.
    verdict: Result<String, &'static str>,
}

struct Authorisation {
    login: String,
    asked: Fields,
}

struct Grant {
    login: String,
    access_token: String,
    needs_secret: bool,
}

impl Default for OAuth {
    fn default() -> Self {
        Self {
            browsing: LOGIN.into(),
            slows_next_poll: false,
            lifetime_seconds: 8 * 3600,
            devices: HashMap::new(),
            codes: HashMap::new(),
            grants: HashMap::new(),
        }
    }
}

pub fn serve(state: &mut State, request: &Request, path: &[&str]) -> Result<Answer, Answer> {
    let form = Fields::parse(&request.body);
    let outcome = match (request.method.as_str(), path) {
        ("GET", ["oauth", "authorize"]) => return state.oauth.authorise(request.query()),
        _ if form.get("client_id") != GitHubStandIn::CLIENT_ID => {
            Err(error("incorrect_client_credentials"))
        }
        ("POST", ["device", "code"]) => Ok(state.oauth.begin_device(&state.url)),
        ("POST", ["oauth", "access_token"]) => grant(state, &form),
        _ => return Err(Answer::not_found()),
    };
    let body = outcome.unwrap_or_else(|error| error);
    if request.header("accept") == "application/json" {
        return Ok(Answer::json(200, body));
    }
    let mut encoded = form_urlencoded::Serializer::new(String::new());
    for (name, value) in body.as_object().unwrap() {
        encoded.append_pair(name, value.to_string().trim_matches('"'));
    }
    Ok(Answer::new(200, encoded.finish()))
}

fn grant(state: &mut State, form: &Fields) -> Result<Value, Value> {
    let has_secret = form.get("client_secret") == GitHubStandIn::CLIENT_SECRET;
    let (login, needs_secret) = match form.get("grant_type") {
        "urn:ietf:params:oauth:grant-type:device_code" => {
            (state.oauth.poll(form.get("device_code"))?, false)
        }
        "" | "authorization_code" if has_secret => (state.oauth.redeem(form)?, true),
        "" | "authorization_code" => return Err(error("incorrect_client_credentials")),
        "refresh_token" => {
            let (grants, token) = (&mut state.oauth.grants, form.get("refresh_token"));
            if grants.get(token).is_some_and(|grant| grant.needs_secret && !has_secret) {
                return Err(error("incorrect_client_credentials"));
            }
            let old = grants.remove(token).ok_or_else(|| error("bad_refresh_token"))?;
            state.tokens.remove(&old.access_token);
            (old.login, old.needs_secret)
        }
        _ => return Err(error("unsupported_grant_type")),
    };
    let (access_token, refresh_token) = (state.add_token(&login), secret("ghr"));
    let granted = json!({
        "access_token": access_token,
        "expires_in": state.oauth.lifetime_seconds,
        "refresh_token": refresh_token,
        "token_type": "bearer",
    });
    state.oauth.grants.insert(refresh_token, Grant { login, access_token, needs_secret });
    Ok(granted)
}

impl OAuth {
    pub fn answer_device(&mut self, user_code: &str, agrees: bool) {
        let device = self.devices.values_mut().find(|device| device.user_code == user_code);
        device.unwrap().verdict =
            if agrees { Ok(self.browsing.clone()) } else { Err("access_denied") };
    }

    fn begin_device(&mut self, site: &str) -> Value {
        let device_code = secret("device");
        let device = Device {
            user_code: format!("{:04X}-{:04X}", fastrand::u16(..), fastrand::u16(..)),
            interval_seconds: 1,
            last_heard: Instant::now(),
            verdict: Err("authorization_pending"),
        };
        let issued = json!({
            "device_code": device_code,
            "user_code": device.user_code,
            "verification_uri": format!("{site}/login/device"),
            "expires_in": 900,
            "interval": device.interval_seconds,
        });
        self.devices.insert(device_code, device);
        issued
    }

    fn poll(&mut self, device_code: &str) -> Result<String, Value> {
        let device =
            self.devices.get_mut(device_code).ok_or_else(|| error("incorrect_device_code"))?;
        let is_early = device.last_heard.elapsed() < Duration::from_secs(device.interval_seconds);
        device.last_heard = Instant::now();
        if std::mem::take(&mut self.slows_next_poll) || is_early {
            device.interval_seconds += 1;
            return Err(json!({"error": "slow_down", "interval": device.interval_seconds}));
        }
        let login = device.verdict.clone().map_err(error)?;
        self.devices.remove(device_code);
        Ok(login)
    }

    /// Stricter than GitHub, which only recommends PKCE.
    fn authorise(&mut self, asked: Fields) -> Result<Answer, Answer> {
        if asked.get("client_id") != GitHubStandIn::CLIENT_ID {
            return Err(Answer::not_found());
        }
        let callback = Url::parse(asked.get("redirect_uri")).ok();
        let mut callback =
            callback.filter(|_| asked.get("code_challenge_method") == "S256").ok_or_else(|| {
                Answer::error(400, "A redirect_uri and an S256 challenge are required")
            })?;
        let code = secret("code");
        callback
            .query_pairs_mut()
            .append_pair("code", &code)
            .append_pair("state", asked.get("state"));
        self.codes.insert(code, Authorisation { login: self.browsing.clone(), asked });
        Ok(Answer::new(302, "").with("location", callback))
    }

    fn redeem(&mut self, form: &Fields) -> Result<String, Value> {
        let challenge = URL_SAFE_NO_PAD.encode(Sha256::digest(form.get("code_verifier")));
        let Authorisation { login, asked } = self
            .codes
            .remove(form.get("code"))
            .filter(|code| code.asked.get("code_challenge") == challenge)
            .ok_or_else(|| error("bad_verification_code"))?;
        let is_same_callback = ["", asked.get("redirect_uri")].contains(&form.get("redirect_uri"));
        is_same_callback.then_some(login).ok_or_else(|| error("redirect_uri_mismatch"))
    }
}

fn error(name: &str) -> Value {
    json!({"error": name})
}
