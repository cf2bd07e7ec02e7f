//! The gateway library.

use sar_protocols::{
    Fault,
    api::{AddGateway, EditGateway, Fallback, Gateway, GatewayRef, Gateways, Nothing},
    text::join,
};
use sar_runtime::{funnel::Call, random_hex};
use serde_bytes::ByteBuf;
use url::Url;

use super::{SealedGateway, Settings, SettingsEvent, endpoint};
use crate::{Tree, services::Services, traffic::Upstream};

pub async fn list(tree: Tree, _: Call, Nothing {}: Nothing) -> Result<Gateways, Fault> {
    let settings = tree.services.settings();
    Ok(Gateways { gateways: settings.gateways.iter().map(|it| it.gateway.clone()).collect() })
}

/// One that replaces another at the same host keeps what was said of its models, and its limits.
pub async fn add(tree: Tree, call: Call, input: AddGateway) -> Result<Gateway, Fault> {
    let AddGateway { name, url, protocol, model, key, allow_local, web_search } = input;
    let url = endpoint::api_base(&endpoint::check_url(&url, allow_local)?, protocol);
    if key.is_none() && !allow_local {
        return Err(Fault::invalid("the gateway has no key", "Pass --key-env VAR."));
    }
    let sealed_key = seal(&tree, &name, key)?;
    save(&tree, call, move |settings| {
        let old = settings.gateway(&name).ok().filter(|old| is_same_host(&old.gateway.url, &url));
        let sources = old.map(|old| old.sources.clone()).unwrap_or_default();
        let (kept, token_salt) = old.map_or_else(
            || (Gateway::default(), random_hex()),
            |old| (old.gateway.clone(), old.token_salt.clone()),
        );
        let gateway = Gateway { name, url, protocol, model, allow_local, web_search, ..kept };
        Ok(SealedGateway { gateway, sealed_key, token_salt, sources })
    })
    .await
}

pub async fn edit(tree: Tree, call: Call, edit: EditGateway) -> Result<Gateway, Fault> {
    let new_key = seal(&tree, &edit.name, edit.key.clone())?;
    save(&tree, call, move |settings| {
        let SealedGateway { gateway: old, sealed_key, token_salt, sources } =
            settings.gateway(&edit.name)?.clone();
        let (protocol, allow_local) =
            (edit.protocol.unwrap_or(old.protocol), edit.allow_local.unwrap_or(old.allow_local));
        let checked = endpoint::check_url(edit.url.as_ref().unwrap_or(&old.url), allow_local)?;
        let url = edit.url.map_or(old.url.clone(), |_| endpoint::api_base(&checked, protocol));
        if !is_same_host(&old.url, &url) && sealed_key.is_some() && new_key.is_none() {
            let message = format!("the key of {} is not for {url}", old.name);
            return Err(Fault::invalid(message, "Pass --key-env with the key for that host."));
        }
        let fallback = match (edit.fallback, old.fallback) {
            (Some(Fallback { gateway: None, model: None }), _) => None,
            (Some(new), Some(old)) => Some(Fallback {
                gateway: new.gateway.or(old.gateway),
                model: new.model.or(old.model),
            }),
            (new, old) => new.or(old),
        };
        if let Some(name) = fallback.as_ref().and_then(|fallback| fallback.gateway.as_ref()) {
            settings.gateway(name)?;
        }
        let gateway = Gateway {
            url,
            protocol,
            allow_local,
            fallback,
            model: edit.model.unwrap_or(old.model),
            web_search: edit.web_search.unwrap_or(old.web_search),
            max_concurrent: edit.max_concurrent.or(old.max_concurrent).filter(|cap| *cap > 0),
            ..old
        };
        let token_salt = if edit.revoke_tokens { random_hex() } else { token_salt };
        Ok(SealedGateway { gateway, sealed_key: new_key.or(sealed_key), token_salt, sources })
    })
    .await
}

pub async fn remove(
    tree: Tree,
    call: Call,
    GatewayRef { name }: GatewayRef,
) -> Result<Nothing, Fault> {
    let bound = name.clone();
    let users = tree
        .live_runs_where(move |spec| spec.gateways.values().any(|it| it.gateway == bound))
        .await?;
    tree.services
        .change_settings(call, move |settings| {
            settings.gateway(&name)?;
            let gateways = settings.gateways.iter().map(|saved| &saved.gateway);
            let mut leaning = gateways.filter(|other| other.name != name).filter(|other| {
                other
                    .fallback
                    .as_ref()
                    .is_some_and(|fallback| fallback.gateway.as_ref() == Some(&name))
            });
            if !users.is_empty() {
                let message = format!("unfinished runs use {name}: {}", join(users));
                return Err(Fault::conflict(message, "Let them finish, or cancel them."));
            } else if let Some(other) = leaning.next() {
                let hint = format!("First: sarctl gateway edit {} --no-fallback", other.name);
                return Err(Fault::conflict(
                    format!("{name} is the fallback of {}", other.name),
                    hint,
                ));
            }
            Ok((SettingsEvent::GatewayRemoved { name }, Nothing {}))
        })
        .await
}

pub async fn make_default(
    tree: Tree,
    call: Call,
    GatewayRef { name }: GatewayRef,
) -> Result<Gateway, Fault> {
    tree.services
        .change_settings(call, move |settings| {
            let gateway = settings.gateway(&name)?.gateway.clone();
            Ok((SettingsEvent::DefaultChosen { name }, gateway))
        })
        .await
}

pub(super) async fn save(
    tree: &Tree,
    call: Call,
    make: impl FnOnce(&Settings) -> Result<SealedGateway, Fault> + Send + 'static,
) -> Result<Gateway, Fault> {
    let saved = tree.services.change_settings(call, |settings| {
        make(settings).map(|saved| (SettingsEvent::GatewaySaved(saved.clone()), saved.gateway))
    });
    saved.await.inspect(|gateway| tree.services.lanes.forgive(&gateway.name))
}

impl Services {
    pub(crate) fn upstream(&self, saved: &SealedGateway) -> Result<Upstream, Fault> {
        let Gateway { name, url, protocol, allow_local, .. } = &saved.gateway;
        let key = saved.sealed_key.as_ref().map(|sealed| self.unseal(&key_id(name), sealed));
        Ok(Upstream {
            name: name.clone(),
            url: url.clone(),
            protocol: *protocol,
            allow_local: *allow_local,
            key: key.transpose()?,
        })
    }
}

fn seal(tree: &Tree, gateway: &str, key: Option<String>) -> Result<Option<ByteBuf>, Fault> {
    key.map(|key| tree.services.seal(&key_id(gateway), &key)).transpose()
}

fn key_id(gateway: &str) -> String {
    format!("gateway {gateway}")
}

fn is_same_host(one: &str, other: &str) -> bool {
    let origin = |url| Url::parse(url).map(|url| url.origin());
    origin(one) == origin(other)
}
