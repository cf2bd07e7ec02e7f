//! The tokens of MCP servers.

use sar_protocols::{
    Code, Fault,
    api::{AddCredential, Entry, Nothing},
};
use sar_runtime::funnel::{Authenticator, Call};
use secrecy::SecretString;

use super::{SettingsEvent, endpoint};
use crate::{Tree, project::ServerKind};

pub async fn add(tree: Tree, call: Call, input: AddCredential) -> Result<Nothing, Fault> {
    let id = credential_id(endpoint::check_url(&input.url, input.allow_local)?.as_str());
    let sealed = tree.services.seal(&id, &input.key)?;
    tree.services
        .change_settings(call, |_| Ok((SettingsEvent::CredentialSaved { id, sealed }, Nothing {})))
        .await
}

impl Tree {
    /// The URL of one of an Agent's MCP servers, and the operator's credential for it.
    pub async fn tool_server(
        &self,
        token: &str,
        name: &str,
    ) -> Result<(String, Option<SecretString>), Fault> {
        let caller = self.identify(token, Entry::Http).await?;
        let Some(ServerKind::Url(url)) = self.server_of(&caller, name.into()).await? else {
            let message = format!("{} has no server `{name}`", caller.id);
            return Err(Fault::new(Code::PermissionDenied, message, "See its mcpServers."));
        };
        let (id, settings) = (credential_id(&url), self.services.settings());
        let credential = settings.credentials.get(&id).map(|it| self.services.unseal(&id, it));
        Ok((url, credential.transpose()?))
    }
}

/// By URL, so that no workflow can have a credential sent anywhere else.
fn credential_id(url: &str) -> String {
    let normal = url::Url::parse(url).map_or(url.into(), String::from);
    format!("server {}", normal.trim_end_matches('/'))
}
