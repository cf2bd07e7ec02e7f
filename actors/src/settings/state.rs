use std::collections::BTreeMap;

use sar_protocols::{
    Code, Fault, Timestamp,
    api::{Gateway, Probe, account::Account},
    text::{clip, suggest},
};
use sar_runtime::Replayable;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::{Login, accounts::SealedAccount, models::ModelSources};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SealedGateway {
    pub gateway: Gateway,
    pub sealed_key: Option<ByteBuf>,
    /// Part of the operator's tokens for it, so that a new one voids them.
    #[serde(default)]
    pub token_salt: String,
    #[serde(default)]
    pub sources: ModelSources,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SavedProbe {
    pub probe: Probe,
    /// Of all that the result depends on.
    pub fingerprint: String,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Settings {
    /// The first is the default.
    pub gateways: Vec<SealedGateway>,
    pub probes: Vec<SavedProbe>,
    pub accounts: Vec<SealedAccount>,
    pub credentials: BTreeMap<String, ByteBuf>,
    pub logins: BTreeMap<String, Login>,
}

/// A stored format. Saving replaces an entry of the same name.
#[derive(Serialize, Deserialize)]
pub(crate) enum SettingsEvent {
    GatewaySaved(SealedGateway),
    GatewayRemoved { name: String },
    DefaultChosen { name: String },
    ProbeSaved(SavedProbe),
    AccountSaved(SealedAccount),
    AccountRemoved(Account),
    CredentialSaved { id: String, sealed: ByteBuf },
    LoginSaved { harness: String, login: Login },
    LoginRemoved { harness: String },
}

impl Replayable for Settings {
    type Event = SettingsEvent;
    const SNAPSHOT_VERSION: u32 = 3;

    fn apply(&mut self, event: &SettingsEvent, _: Timestamp) {
        match event {
            SettingsEvent::GatewaySaved(saved) => {
                match self.gateways.iter_mut().find(|old| old.gateway.name == saved.gateway.name) {
                    Some(old) => *old = saved.clone(),
                    None => self.gateways.push(saved.clone()),
                }
            }
            SettingsEvent::GatewayRemoved { name } => {
                self.gateways.retain(|saved| saved.gateway.name != *name);
                self.probes.retain(|saved| saved.probe.gateway != *name);
            }
            SettingsEvent::DefaultChosen { name } => {
                self.gateways.sort_by_key(|saved| saved.gateway.name != *name)
            }
            SettingsEvent::ProbeSaved(saved) => {
                self.probes.retain(|old| old.subject() != saved.subject());
                self.probes.push(saved.clone());
            }
            SettingsEvent::AccountSaved(saved) => {
                self.accounts.retain(|old| !old.account.is(&saved.account));
                self.accounts.push(saved.clone());
            }
            SettingsEvent::AccountRemoved(account) => {
                self.accounts.retain(|old| !old.account.is(account))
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

impl Settings {
    pub fn gateway(&self, name: &str) -> Result<&SealedGateway, Fault> {
        self.gateways.iter().find(|saved| saved.gateway.name == name).ok_or_else(|| {
            let advice = suggest(name, self.gateways.iter().map(|saved| &*saved.gateway.name));
            Fault::new(Code::NotFound, format!("there is no gateway `{}`", clip(name, 80)), advice)
        })
    }

    /// The gateway and the model that take over from `wanted` at `own`.
    pub fn fallback_of<'a>(
        &'a self,
        own: &'a SealedGateway,
        wanted: &str,
    ) -> Option<(&'a SealedGateway, &'a str)> {
        let fallback = own.gateway.fallback.as_ref()?;
        let saved = fallback.gateway.as_ref().map_or(Some(own), |name| self.gateway(name).ok())?;
        let model = fallback.model.as_ref().unwrap_or(&saved.gateway.model);
        (saved.gateway.name != own.gateway.name || model != wanted).then_some((saved, model))
    }
}

impl SavedProbe {
    fn subject(&self) -> (&str, &str, Option<&str>) {
        (&self.probe.gateway, &self.probe.model, self.probe.harness.as_deref())
    }
}
