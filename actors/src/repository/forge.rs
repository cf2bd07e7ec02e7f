//! The port to where a run's pull requests are shown. Each write looks for its own earlier effect
//! before it acts, so it can be repeated after a crash or a lost reply.

use std::{path::Path, sync::Arc, time::Duration};

use async_trait::async_trait;
use sar_protocols::{Fault, Timestamp, api::git::CommitId, workflow::file::Forge as Provider};
use secrecy::SecretString;
use serde::{Deserialize, Serialize};

pub trait Forges: Send + Sync {
    /// Without an account, the local forge, where the run's own repository is all that there is.
    fn connect(&self, account: Option<Access>) -> Arc<dyn Forge>;

    fn authority(&self, provider: Provider, url: &str) -> Arc<dyn Authority>;
}

pub struct Access {
    pub provider: Provider,
    /// The site, such as https://github.com.
    pub url: String,
    pub token: SecretString,
}

/// Why a forge has not done what it was asked. No message holds a token.
#[derive(Clone, Debug, PartialEq)]
pub enum Setback {
    /// A 401, or a 403 that is no rate limit: only the user can help.
    Refused(String),
    RateLimited {
        wait: Duration,
    },
    /// The network, a server error or a lost reply. The same call can be made again.
    Unreachable(String),
    /// The request can never succeed as it is.
    Failed(Fault),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Remote {
    /// `owner/name`.
    pub full_name: String,
    pub clone_url: String,
    pub web_url: String,
}

pub struct NewPull<'a> {
    /// Hidden in the body, to tell this pull request from any other.
    pub marker: &'a str,
    pub head: &'a str,
    pub base: &'a str,
    pub title: &'a str,
    pub body: &'a str,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RemotePull {
    pub number: u64,
    pub url: String,
}

/// `local` is the run's bare repository, and a branch is named without `refs/heads/`. The local
/// forge has no remote and no pull requests of its own.
#[async_trait]
pub trait Forge: Send + Sync {
    /// A repository of that name is accepted only if its description bears `marker`.
    async fn create_repository(
        &self,
        name: &str,
        is_private: bool,
        marker: &str,
    ) -> Result<Option<Remote>, Setback>;

    /// Never forced.
    async fn push(&self, at: Place<'_>, commit: &CommitId, branch: &str) -> Result<(), Setback>;

    /// Where the branch is, with its objects now in `local` and synced. No local ref moves.
    async fn fetch(&self, at: Place<'_>, branch: &str) -> Result<Option<CommitId>, Setback>;

    async fn open_pull(
        &self,
        at: Place<'_>,
        pull: &NewPull<'_>,
    ) -> Result<Option<RemotePull>, Setback>;

    async fn update_pull(
        &self,
        at: Place<'_>,
        number: u64,
        pull: &NewPull<'_>,
    ) -> Result<(), Setback>;

    async fn close_pull(&self, at: Place<'_>, number: u64) -> Result<(), Setback>;

    /// Makes a merge commit, provided that the pull request is still at `head`.
    async fn merge_pull(&self, at: Place<'_>, number: u64, head: &CommitId) -> Result<(), Setback>;
}

#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub local: &'a Path,
    pub remote: Option<&'a Remote>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct User {
    /// It outlasts a change of name.
    pub id: u64,
    pub login: String,
}

pub struct Application {
    pub client_id: String,
    pub client_secret: Option<SecretString>,
}

pub struct Tokens {
    pub access: SecretString,
    pub refresh: Option<SecretString>,
    pub expires_at: Option<Timestamp>,
}

pub struct DeviceCode {
    pub device_code: SecretString,
    pub user_code: String,
    pub verification_url: String,
    pub interval: Duration,
    pub expires_at: Timestamp,
}

pub struct WebLogin {
    pub redirect_url: String,
    pub state: String,
    /// PKCE's, of which the authorisation URL shows only the hash.
    pub verifier: SecretString,
}

/// A forge's side of signing in.
#[async_trait]
pub trait Authority: Send + Sync {
    async fn user(&self, token: &SecretString) -> Result<User, Setback>;

    async fn begin_device_login(&self, app: &Application) -> Result<DeviceCode, Setback>;

    /// Polls as the forge asks, until the user has agreed or refused, or the code has expired.
    async fn finish_device_login(
        &self,
        app: &Application,
        code: &DeviceCode,
    ) -> Result<Tokens, Setback>;

    fn authorisation_url(&self, app: &Application, login: &WebLogin) -> String;

    async fn finish_web_login(
        &self,
        app: &Application,
        login: &WebLogin,
        code: &str,
    ) -> Result<Tokens, Setback>;

    /// Voids both old tokens, so the new ones must be saved before they are used.
    async fn refresh(&self, app: &Application, token: &SecretString) -> Result<Tokens, Setback>;
}
