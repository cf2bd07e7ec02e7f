//! OAuth's device and web flows. What lies between their two steps travels with the caller, sealed.

use std::time::Duration;

use sar_protocols::{
    Code, Fault, Timestamp,
    api::account::{Account, BeginLogin, FinishLogin, LoginBegun},
    workflow::file::Forge,
};
use sar_runtime::{funnel::Call, random_hex};
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};

use super::accounts::{self, Client};
use crate::{
    Tree,
    repository::forge::{DeviceCode, WebLogin},
};

const SEAL_ID: &str = "a login";

#[derive(Serialize, Deserialize)]
struct Ticket {
    provider: Forge,
    url: String,
    client: Client,
    flow: Flow,
}

#[derive(Serialize, Deserialize)]
enum Flow {
    Device { code: String, interval: Duration, expires_at: Timestamp },
    Web { redirect_url: String, state: String, verifier: String },
}

pub async fn begin(tree: Tree, _: Call, input: BeginLogin) -> Result<LoginBegun, Fault> {
    let (provider, site) = (input.site.provider, accounts::url_of(&input.site)?);
    let client = Client { id: input.client_id, secret: input.client_secret };
    let authority = tree.services.ports.forges.authority(provider, &site);
    let (url, user_code, flow) = match input.redirect_url {
        Some(redirect_url) => {
            let (state, verifier) = (random_hex(), random_hex() + &random_hex());
            let login = WebLogin {
                redirect_url: redirect_url.clone(),
                state: state.clone(),
                verifier: verifier.clone().into(),
            };
            (
                authority.authorisation_url(&client.application(), &login),
                None,
                Flow::Web { redirect_url, state, verifier },
            )
        }
        None => {
            let DeviceCode { device_code, user_code, verification_url, interval, expires_at } =
                authority.begin_device_login(&client.application()).await?;
            (
                verification_url,
                Some(user_code),
                Flow::Device { code: device_code.expose_secret().into(), interval, expires_at },
            )
        }
    };
    let ticket = tree.services.seal_value(SEAL_ID, &Ticket { provider, url: site, client, flow });
    Ok(LoginBegun { url, user_code, ticket: hex::encode(ticket) })
}

pub async fn finish(tree: Tree, call: Call, input: FinishLogin) -> Result<Account, Fault> {
    let sealed = hex::decode(&input.ticket).unwrap_or_default();
    let Ticket { provider, url, client, flow } = tree.services.unseal_value(SEAL_ID, &sealed)?;
    let (authority, app) =
        (tree.services.ports.forges.authority(provider, &url), client.application());
    let tokens = match (flow, input.code) {
        (Flow::Device { code, interval, expires_at }, _) => {
            let (user_code, verification_url) = Default::default();
            let code = DeviceCode {
                device_code: code.into(),
                user_code,
                verification_url,
                interval,
                expires_at,
            };
            authority.finish_device_login(&app, &code).await?
        }
        (Flow::Web { redirect_url, state, verifier }, Some(code))
            if input.state.as_ref() == Some(&state) =>
        {
            authority
                .finish_web_login(
                    &app,
                    &WebLogin { redirect_url, state, verifier: verifier.into() },
                    &code,
                )
                .await?
        }
        (Flow::Web { .. }, _) => {
            let message = "the browser has brought no code for this login";
            return Err(Fault::new(
                Code::Unauthorized,
                message,
                "Sign in again, and agree at the forge.",
            ));
        }
    };
    accounts::save(&tree, call, provider, url, tokens, Some(client)).await
}
