//! The port through which the proxy learns where a token's requests go, and with which secret.

use async_trait::async_trait;
use sar_protocols::{
    Code, Fault,
    api::{Entry, Gateway},
};
use sar_runtime::funnel::Authenticator;
use secrecy::SecretString;

use super::{credential_id, key_id};
use crate::{Tree, identity::ActingTurn, project::ServerKind};

#[async_trait]
pub trait Upstreams: Send + Sync {
    async fn model(&self, token: &str) -> Result<(Gateway, SecretString), Fault>;

    /// The URL of one of the Agent's MCP servers, and the operator's credential for it.
    async fn tool_server(
        &self,
        token: &str,
        name: &str,
    ) -> Result<(String, Option<SecretString>), Fault>;
}

#[async_trait]
impl Upstreams for Tree {
    async fn model(&self, token: &str) -> Result<(Gateway, SecretString), Fault> {
        let caller = self.identify(token, Entry::Http).await?;
        let name = ActingTurn::of(&caller).ok().and_then(|turn| turn.gateway);
        let found = self
            .settings()
            .await?
            .gateways
            .into_iter()
            .find(|it| Some(&it.gateway.name) == name.as_ref());
        let sealed = found.ok_or_else(|| {
            let message = format!("{} may not reach a model", caller.id);
            Fault::new(
                Code::PermissionDenied,
                message,
                "The proxy serves model-backed Agents during their turns.",
            )
        })?;
        let key = self.unseal(&key_id(&sealed.gateway.name), &sealed.sealed_key)?;
        Ok((sealed.gateway, key))
    }

    async fn tool_server(
        &self,
        token: &str,
        name: &str,
    ) -> Result<(String, Option<SecretString>), Fault> {
        let caller = self.identify(token, Entry::Http).await?;
        let Some(ServerKind::Url(url)) = self.server_of(&caller, name.into()).await? else {
            return Err(Fault::new(
                Code::PermissionDenied,
                format!("{} has no server `{name}`", caller.id),
                "See its mcpServers.",
            ));
        };
        let id = credential_id(&url);
        let credential = self
            .settings()
            .await?
            .credentials
            .get(&id)
            .map(|sealed| self.unseal(&id, sealed))
            .transpose()?;
        Ok((url, credential))
    }
}

impl Tree {
    fn unseal(&self, id: &str, sealed: &[u8]) -> Result<SecretString, Fault> {
        let unsealed = self.services.secrets.unseal(id, sealed);
        unsealed.ok_or_else(|| {
            Fault::new(
                Code::Unauthorized,
                format!("the key of {id} cannot be unsealed"),
                "Add it again.",
            )
        })
    }
}
