//! GitHub and Gitea behind the port.

mod create;
mod merge;
mod pulls;

use std::time::Duration;

use async_trait::async_trait;
use reqwest::Method;
use sar_actors::repository::forge::{Forge, NewPull, Place, Remote, RemotePull, Setback};
use sar_protocols::{Code, api::git::CommitId};
use secrecy::SecretString;
use serde_json::Value;
use url::form_urlencoded::byte_serialize;

use crate::{failed, git::Git, reply::Reply, site::Site};

pub struct Hosted {
    pub site: Result<Site, Setback>,
    pub token: SecretString,
}

#[async_trait]
impl Forge for Hosted {
    async fn create_repository(
        &self,
        name: &str,
        is_private: bool,
        marker: &str,
    ) -> Result<Option<Remote>, Setback> {
        self.api()?.create_repository(name, is_private, marker).await.map(Some)
    }

    async fn push(&self, at: Place<'_>, commit: &CommitId, branch: &str) -> Result<(), Setback> {
        self.repository(at)?.git.push(commit, branch).await
    }

    async fn fetch(&self, at: Place<'_>, branch: &str) -> Result<Option<CommitId>, Setback> {
        self.repository(at)?.git.fetch(branch).await
    }

    async fn open_pull(
        &self,
        at: Place<'_>,
        pull: &NewPull<'_>,
    ) -> Result<Option<RemotePull>, Setback> {
        self.repository(at)?.open(pull).await.map(Some)
    }

    async fn update_pull(
        &self,
        at: Place<'_>,
        number: u64,
        pull: &NewPull<'_>,
    ) -> Result<(), Setback> {
        self.repository(at)?.update(number, pull).await
    }

    async fn close_pull(&self, at: Place<'_>, number: u64) -> Result<(), Setback> {
        self.repository(at)?.close(number).await
    }

    async fn merge_pull(&self, at: Place<'_>, number: u64, head: &CommitId) -> Result<(), Setback> {
        self.repository(at)?.merge(number, head).await
    }
}

impl Hosted {
    fn api(&self) -> Result<Api<'_>, Setback> {
        Ok(Api { site: self.site.as_ref().map_err(Clone::clone)?, token: &self.token })
    }

    fn repository<'a>(&'a self, at: Place<'a>) -> Result<Repository<'a>, Setback> {
        let api = self.api()?;
        let remote = at.remote.ok_or_else(|| {
            failed(Code::NotFound, "the run has no repository on the forge", "Create it first.")
        })?;
        let git = Git {
            local: at.local,
            remote: api.site.clone_url(&remote.clone_url)?,
            token: api.token,
            allows_proxy: api.site.allows_proxy(),
        };
        Ok(Repository { api, git, full_name: &remote.full_name })
    }
}

struct Api<'a> {
    site: &'a Site,
    token: &'a SecretString,
}

impl Api<'_> {
    async fn get(&self, path: &str) -> Result<Reply, Setback> {
        self.site.call(self.token, Method::GET, self.site.endpoint(path), None).await
    }

    async fn send(&self, method: Method, path: &str, body: Value) -> Result<Reply, Setback> {
        self.site.call(self.token, method, self.site.endpoint(path), Some(body)).await
    }
}

struct Repository<'a> {
    api: Api<'a>,
    git: Git<'a>,
    full_name: &'a str,
}

/// A brief wait for a forge that works in the background. A longer one is the caller's.
#[derive(Default)]
struct Patience {
    pauses: usize,
}

impl Patience {
    const PAUSES_MS: [u64; 8] = [100, 200, 400, 800, 1000, 1000, 1500, 2000];

    /// Pauses, unless there has been enough of that.
    async fn is_spent(&mut self) -> bool {
        let Some(pause) = Self::PAUSES_MS.get(self.pauses) else { return true };
        self.pauses += 1;
        tokio::time::sleep(Duration::from_millis(*pause)).await;
        false
    }
}

/// A marker as one word, which cannot end the brackets that it stands in.
fn tag(marker: &str) -> String {
    format!("sar:{}", byte_serialize(marker.as_bytes()).collect::<String>())
}
