//! The operator's settings, in a stream of their own: gateways, logins and sealed keys.

mod endpoint;
mod login;
mod upstreams;

use std::collections::BTreeMap;

use sar_protocols::{
    Fault, Timestamp,
    api::{AddCredential, AddGateway, Gateway, Gateways, Nothing},
};
use sar_runtime::{
    Durable, Replayable,
    funnel::{Call, Capability, OPERATE},
    journal::{Journal, StreamId},
    supervisor::{Address, Reply, Supervised, answer},
};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use serde_json::{Value, json};

pub(crate) use self::login::Login;
pub use self::upstreams::Upstreams;
use crate::{Tree, root::RootMessage};

const STREAM: StreamId = StreamId(1);

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SealedGateway {
    gateway: Gateway,
    sealed_key: ByteBuf,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Settings {
    /// The first is the default.
    gateways: Vec<SealedGateway>,
    credentials: BTreeMap<String, ByteBuf>,
    logins: BTreeMap<String, Login>,
}

/// Saving replaces an entry of the same name.
#[derive(Serialize, Deserialize)]
pub(crate) enum SettingsEvent {
    GatewaySaved(SealedGateway),
    CredentialSaved { id: String, sealed: ByteBuf },
    LoginSaved { harness: String, login: Login },
    LoginRemoved { harness: String },
}

impl Replayable for Settings {
    type Event = SettingsEvent;
    const SNAPSHOT_VERSION: u32 = 1;

    fn apply(&mut self, event: &SettingsEvent, _: Timestamp) {
        match event {
            SettingsEvent::GatewaySaved(saved) => {
                match self.gateways.iter_mut().find(|old| old.gateway.name == saved.gateway.name) {
                    Some(old) => *old = saved.clone(),
                    None => self.gateways.push(saved.clone()),
                }
            }
            SettingsEvent::LoginSaved { harness, login } => {
                drop(self.logins.insert(harness.clone(), login.clone()))
            }
            SettingsEvent::LoginRemoved { harness } => drop(self.logins.remove(harness)),
            SettingsEvent::CredentialSaved { id, sealed } => {
                drop(self.credentials.insert(id.clone(), sealed.clone()))
            }
        }
    }
}

pub(crate) enum SettingsMessage {
    Save { event: Box<SettingsEvent>, call: Call, output: Value, reply: Reply<()> },
    Read(Reply<Settings>),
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
            SettingsMessage::Save { event, call, output, reply } => {
                self.0.decide(Timestamp::now(), |settings| {
                    settings.emit(*event);
                    Ok(())
                })?;
                call.receipt(&output, self.0.batch());
                self.0.commit().await?;
                answer(reply, Ok(()));
            }
            SettingsMessage::Read(reply) => answer(reply, Ok(self.0.state().clone())),
        }
        Ok(())
    }
}

impl Tree {
    pub(crate) async fn gateways(&self) -> Result<Vec<Gateway>, Fault> {
        Ok(self.settings().await?.gateways.into_iter().map(|sealed| sealed.gateway).collect())
    }

    async fn settings(&self) -> Result<Settings, Fault> {
        self.ask(RootMessage::Settings).await?.ask(SettingsMessage::Read).await
    }

    async fn save<T: Serialize>(
        &self,
        event: SettingsEvent,
        call: Call,
        output: T,
    ) -> Result<T, Fault> {
        let (settings, stored) = (self.ask(RootMessage::Settings).await?, json!(output));
        settings
            .ask(|reply| SettingsMessage::Save {
                event: Box::new(event),
                call,
                output: stored,
                reply,
            })
            .await
            .map(|()| output)
    }

    fn seal(&self, id: &str, key: &str) -> Result<ByteBuf, Fault> {
        let key = key.trim();
        if key.is_empty() || !key.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Fault::invalid(
                "the key is blank, or holds spaces or non-ASCII characters",
                "Copy it again.",
            ));
        }
        Ok(self.services.secrets.seal(id, key).into())
    }
}

pub(crate) fn capabilities(tree: &Tree) -> [Capability; 4] {
    let add =
        "Adds a model endpoint, or replaces the one of that name. The first one is the default.";
    let list = "Lists the gateways, without their keys.";
    let login = "Has a harness's Agents use the subscription whose credentials are in this folder.";
    let credential = "Seals the bearer token that SAR sends to the MCP server at exactly this URL.";
    [
        Capability::write("gateway.add", add, OPERATE, tree.clone(), add_gateway),
        Capability::read(
            "gateway.list",
            list,
            OPERATE,
            tree.clone(),
            async |tree: Tree, _, Nothing {}| Ok(Gateways { gateways: tree.gateways().await? }),
        ),
        Capability::write("login.set", login, OPERATE, tree.clone(), login::set),
        Capability::write("credential.add", credential, OPERATE, tree.clone(), add_credential),
    ]
}

async fn add_gateway(tree: Tree, call: Call, input: AddGateway) -> Result<Gateway, Fault> {
    let AddGateway { name, url, protocol, model, key, allow_local, web_search } = input;
    let sealed_key = tree.seal(&key_id(&name), &key)?;
    let url = endpoint::api_base(&endpoint::check(&url, allow_local)?);
    let gateway = Gateway { url, name, protocol, model, allow_local, web_search };
    tree.save(
        SettingsEvent::GatewaySaved(SealedGateway { gateway: gateway.clone(), sealed_key }),
        call,
        gateway,
    )
    .await
}

async fn add_credential(
    tree: Tree,
    call: Call,
    AddCredential { url, key, allow_local }: AddCredential,
) -> Result<Nothing, Fault> {
    let id = credential_id(endpoint::check(&url, allow_local)?.as_str());
    tree.save(
        SettingsEvent::CredentialSaved { sealed: tree.seal(&id, &key)?, id },
        call,
        Nothing {},
    )
    .await
}

fn key_id(gateway: &str) -> String {
    format!("gateway {gateway}")
}

/// By URL, so that no workflow can have a credential sent anywhere else.
fn credential_id(url: &str) -> String {
    let normal = url::Url::parse(url).map_or(url.into(), String::from);
    format!("server {}", normal.trim_end_matches('/'))
}
