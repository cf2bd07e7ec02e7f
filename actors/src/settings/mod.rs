//! The operator's settings, in a stream of their own: gateways, logins and sealed keys.

mod accounts;
mod credentials;
pub mod endpoint;
mod gateways;
mod login;
mod models;
mod probes;
mod sign_in;
mod state;
mod storage;

use std::sync::Arc;

use sar_protocols::{Code, Fault, Timestamp};
use sar_runtime::{
    Durable,
    funnel::{Call, Capability, OPERATE},
    journal::StreamId,
    supervisor::{Address, Reply, Supervised, answer},
};
use secrecy::{ExposeSecret, SecretString};
use serde::{Serialize, de::DeserializeOwned};
use serde_bytes::ByteBuf;
use serde_json::{Value, json};

use self::state::SettingsEvent;
pub(crate) use self::{
    login::Login,
    state::{SealedGateway, Settings},
    storage::{check_row, relocate},
};
use crate::{Tree, declare, services::Services};

const STREAM: StreamId = StreamId(1);

/// Decides one change from the settings as they are when its turn comes, and the caller's output.
type Change = Box<dyn FnOnce(&Settings) -> Result<(SettingsEvent, Value), Fault> + Send>;

pub(crate) enum SettingsMessage {
    Change { change: Change, call: Option<Call>, reply: Reply<Value> },
}

pub(crate) struct SettingsActor {
    settings: Durable<Settings>,
    services: Arc<Services>,
}

impl Supervised for SettingsActor {
    const KIND: &'static str = "settings";
    type Message = SettingsMessage;
    type Arguments = Arc<Services>;

    async fn start(
        myself: Address<SettingsMessage>,
        services: Arc<Services>,
    ) -> Result<Self, Fault> {
        let actor = Self { settings: Durable::load(&services.journal, STREAM)?, services };
        actor.publish();
        *actor.services.settings_actor.write() = Some(myself);
        Ok(actor)
    }

    async fn handle(&mut self, message: SettingsMessage) -> Result<(), Fault> {
        let SettingsMessage::Change { change, call, reply } = message;
        let outcome = self.settings.decide(Timestamp::now(), |settings| {
            change(settings).map(|(event, output)| {
                settings.emit(event);
                output
            })
        });
        if let (Ok(output), Some(call)) = (&outcome, call) {
            call.receipt(output, self.settings.batch());
        }
        self.settings.commit().await?;
        self.publish();
        answer(reply, outcome);
        Ok(())
    }
}

impl SettingsActor {
    /// Every proxied request reads the settings, so none has to queue here for them.
    fn publish(&self) {
        *self.services.settings.write() = Arc::new(self.settings.state().clone());
    }
}

impl Services {
    pub(crate) fn settings(&self) -> Arc<Settings> {
        self.settings.read().clone()
    }

    fn seal(&self, id: &str, key: &str) -> Result<ByteBuf, Fault> {
        let key = key.trim();
        if key.is_empty() || !key.bytes().all(|byte| byte.is_ascii_graphic()) {
            let message = "the key is blank, or holds spaces or non-ASCII characters";
            return Err(Fault::invalid(message, "Copy it again."));
        }
        Ok(self.secrets.seal(id, key).into())
    }

    fn unseal(&self, id: &str, sealed: &[u8]) -> Result<SecretString, Fault> {
        self.secrets.unseal(id, sealed).ok_or_else(|| {
            let message = format!("the key of {id} cannot be unsealed");
            Fault::new(Code::Unauthorized, message, "Add it again.")
        })
    }

    fn seal_value(&self, id: &str, value: &impl Serialize) -> Vec<u8> {
        self.secrets.seal(id, &json!(value).to_string())
    }

    fn unseal_value<T: DeserializeOwned>(&self, id: &str, sealed: &[u8]) -> Result<T, Fault> {
        let value = serde_json::from_str(self.unseal(id, sealed)?.expose_secret());
        value.map_err(|_| {
            Fault::new(
                Code::Unauthorized,
                format!("the secret of {id} is not understood"),
                "Add it again.",
            )
        })
    }

    async fn change_settings<T: Serialize + DeserializeOwned>(
        &self,
        call: impl Into<Option<Call>>,
        change: impl FnOnce(&Settings) -> Result<(SettingsEvent, T), Fault> + Send + 'static,
    ) -> Result<T, Fault> {
        let change: Change =
            Box::new(|settings| change(settings).map(|(event, output)| (event, json!(output))));
        let (call, actor) = (call.into(), self.settings_actor.read().clone());
        let actor = actor.ok_or_else(|| Fault::unavailable("the settings are being loaded"))?;
        let output = actor.ask(|reply| SettingsMessage::Change { change, call, reply }).await?;
        Ok(serde_json::from_value(output).expect("an output reads back as its own type"))
    }
}

pub(crate) fn capabilities(tree: &Tree) -> Vec<Capability> {
    declare! { tree;
        write "gateway.add", OPERATE, gateways::add,
            "Adds a model endpoint, or replaces the one of that name. The first one is the default.";
        write "gateway.edit", OPERATE, gateways::edit,
            "Changes a gateway, or rotates its key, also under live runs.";
        write "gateway.remove", OPERATE, gateways::remove,
            "Removes a gateway that no unfinished run uses.";
        write "gateway.default", OPERATE, gateways::make_default,
            "Makes a gateway the one that new runs use.";
        read "gateway.list", OPERATE, gateways::list,
            "Lists the gateways, without their keys.";
        write "gateway.model", OPERATE, models::set,
            "Describes a model: its context, its prices and its reasoning options.";
        write "gateway.discover", OPERATE, models::discover,
            "Asks a gateway for its models, and refreshes what the operator has not described.";
        write "gateway.test", OPERATE, probes::test,
            "Sends a gateway one small request that must lead to a tool call.";
        write "probe.record", OPERATE, probes::record,
            "Notes how a harness fared on a model.";
        read "probe.list", OPERATE, probes::list,
            "Lists the results of tests and probes, and whether each still applies.";
        write "account.add", OPERATE, accounts::add,
            "Adds a GitHub or Gitea account by its token, or gives a known one a new token.";
        read "account.begin_login", OPERATE, sign_in::begin,
            "Begins an OAuth login, and tells where the user is to agree.";
        write "account.finish_login", OPERATE, sign_in::finish,
            "Waits for the user's agreement, and adds the account.";
        write "account.remove", OPERATE, accounts::remove,
            "Removes an account that no unfinished run uses.";
        read "account.list", OPERATE, accounts::list,
            "Lists the accounts, without their tokens.";
        write "login.set", OPERATE, login::set,
            "Has a harness's Agents use the subscription whose credentials are in this folder.";
        write "credential.add", OPERATE, credentials::add,
            "Seals the bearer token that SAR sends to the MCP server at exactly this URL.";
    }
}
