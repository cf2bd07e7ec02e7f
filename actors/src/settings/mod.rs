//! The operator's settings, in a stream of their own: gateways and their sealed keys.

mod endpoint;

use async_trait::async_trait;
use sar_protocols::{
    Code, Fault, Timestamp,
    api::{AddGateway, Entry, Gateway, Gateways, Nothing},
    text::suggest,
};
use sar_runtime::{
    Durable, Replayable,
    funnel::{Authenticator, Call, Capability, OPERATE},
    journal::{Journal, StreamId},
    supervisor::{Address, Reply, Supervised, answer},
};
use secrecy::SecretString;
use serde::{Deserialize, Serialize};

use crate::{Tree, identity::ActingTurn, root::RootMessage};

const STREAM: StreamId = StreamId(1);

/// The port through which the proxy learns where a token's requests go.
#[async_trait]
pub trait Upstreams: Send + Sync {
    async fn upstream(&self, token: &str) -> Result<Upstream, Fault>;
}

pub struct Upstream {
    pub gateway: Gateway,
    pub key: SecretString,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SealedGateway {
    gateway: Gateway,
    #[serde(with = "serde_bytes")]
    sealed_key: Vec<u8>,
}

#[derive(Default, Serialize, Deserialize)]
struct Settings {
    /// The first is the default.
    gateways: Vec<SealedGateway>,
}

#[derive(Serialize, Deserialize)]
enum SettingsEvent {
    /// Adds a gateway, or replaces the one of its name.
    GatewaySaved(SealedGateway),
}

impl Replayable for Settings {
    type Event = SettingsEvent;
    const SNAPSHOT_VERSION: u32 = 1;

    fn apply(&mut self, SettingsEvent::GatewaySaved(saved): &SettingsEvent, _: Timestamp) {
        match self.gateways.iter_mut().find(|old| old.gateway.name == saved.gateway.name) {
            Some(old) => *old = saved.clone(),
            None => self.gateways.push(saved.clone()),
        }
    }
}

pub(crate) enum SettingsMessage {
    Save(SealedGateway, Call, Reply<Gateway>),
    List(Reply<Vec<SealedGateway>>),
}

pub(crate) struct SettingsActor(Durable<Settings>);

impl Supervised for SettingsActor {
    const KIND: &'static str = "settings";
    type Message = SettingsMessage;
    type Arguments = Journal;

    async fn start(_: Address<SettingsMessage>, journal: Journal) -> Result<Self, Fault> {
        Durable::load(&journal, STREAM).map(Self)
    }

    async fn handle(&mut self, message: SettingsMessage) -> Result<(), Fault> {
        match message {
            SettingsMessage::Save(sealed, call, reply) => {
                let gateway = sealed.gateway.clone();
                self.0.decide(Timestamp::now(), |settings| {
                    settings.emit(SettingsEvent::GatewaySaved(sealed));
                    Ok(())
                })?;
                call.receipt(&gateway, self.0.batch());
                self.0.commit().await?;
                answer(reply, Ok(gateway));
            }
            SettingsMessage::List(reply) => answer(reply, Ok(self.0.state().gateways.clone())),
        }
        Ok(())
    }
}

impl Tree {
    /// The gateway of this name, or the default.
    pub(crate) async fn gateway(&self, name: Option<&str>) -> Result<Gateway, Fault> {
        Ok(self.sealed_gateway(name).await?.gateway)
    }

    async fn sealed_gateways(&self) -> Result<Vec<SealedGateway>, Fault> {
        self.ask(RootMessage::Settings).await?.ask(SettingsMessage::List).await
    }

    async fn sealed_gateway(&self, name: Option<&str>) -> Result<SealedGateway, Fault> {
        let all = self.sealed_gateways().await?;
        let found = all.iter().find(|sealed| name.is_none_or(|name| name == sealed.gateway.name));
        found.cloned().ok_or_else(|| match name {
            Some(name) if !all.is_empty() => Fault::invalid(
                format!("there is no gateway `{name}`"),
                suggest(name, all.iter().map(|sealed| &*sealed.gateway.name)),
            ),
            _ => Fault::invalid(
                "this workflow needs a model, and there is no gateway yet",
                "Add one: sarctl gateway add NAME --url URL --protocol responses --model M --key-env VAR",
            ),
        })
    }
}

#[async_trait]
impl Upstreams for Tree {
    async fn upstream(&self, token: &str) -> Result<Upstream, Fault> {
        let caller = self.identify(token, Entry::Http).await?;
        let name = ActingTurn::of(&caller).ok().and_then(|turn| turn.gateway).ok_or_else(|| {
            let message = format!("{} may not reach a model", caller.id);
            Fault::new(
                Code::PermissionDenied,
                message,
                "The proxy serves model-backed Agents during their turns.",
            )
        })?;
        let SealedGateway { gateway, sealed_key } = self.sealed_gateway(Some(&name)).await?;
        let key = self.services.secrets.unseal(&key_id(&name), &sealed_key).ok_or_else(|| {
            Fault::new(
                Code::Unauthorized,
                format!("the key of gateway {name} cannot be unsealed"),
                "Add the gateway again.",
            )
        })?;
        Ok(Upstream { gateway, key })
    }
}

pub(crate) fn capabilities(tree: &Tree) -> [Capability; 2] {
    let add =
        "Adds a model endpoint, or replaces the one of that name. The first one is the default.";
    let list = "Lists the gateways, without their keys.";
    [
        Capability::write("gateway.add", add, OPERATE, tree.clone(), add_gateway),
        Capability::read(
            "gateway.list",
            list,
            OPERATE,
            tree.clone(),
            async |tree: Tree, _, Nothing {}| {
                Ok(Gateways {
                    gateways: tree
                        .sealed_gateways()
                        .await?
                        .into_iter()
                        .map(|sealed| sealed.gateway)
                        .collect(),
                })
            },
        ),
    ]
}

async fn add_gateway(tree: Tree, call: Call, input: AddGateway) -> Result<Gateway, Fault> {
    let AddGateway { name, url, protocol, model, key, allow_local, web_search } = input;
    let key = key.trim();
    if key.is_empty() || !key.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(Fault::invalid(
            "the key is blank, or holds spaces or non-ASCII characters",
            "Copy it again.",
        ));
    }
    let sealed_key = tree.services.secrets.seal(&key_id(&name), key);
    let gateway = Gateway {
        url: endpoint::base_url(&url, allow_local)?,
        name,
        protocol,
        model,
        allow_local,
        web_search,
    };
    let settings = tree.ask(RootMessage::Settings).await?;
    settings
        .ask(|reply| SettingsMessage::Save(SealedGateway { gateway, sealed_key }, call, reply))
        .await
}

fn key_id(gateway: &str) -> String {
    format!("gateway/{gateway}")
}
