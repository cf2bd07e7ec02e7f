//! Creating a run's repository once, and never taking over another.

use reqwest::{Method, StatusCode};
use sar_actors::repository::forge::{Remote, Setback};
use sar_protocols::Code;
use serde::Deserialize;
use serde_json::json;

use super::{Api, Patience, tag};
use crate::{failed, sign_in};

#[derive(Deserialize)]
struct Found {
    id: u64,
    full_name: String,
    description: Option<String>,
    private: bool,
    clone_url: String,
    html_url: String,
    #[serde(default)]
    empty: bool,
}

impl Found {
    fn bears(&self, mark: &str) -> bool {
        self.description.as_ref().is_some_and(|text| text.contains(mark))
    }
}

impl Api<'_> {
    pub async fn create_repository(
        &self,
        name: &str,
        is_private: bool,
        marker: &str,
    ) -> Result<Remote, Setback> {
        check_name(name)?;
        let mark = format!("[{}]", tag(marker));
        let found = self.find_or_create(name, is_private, &mark).await?;
        let is_ours = found.bears(&mark);
        let Found { full_name, private, clone_url, html_url, .. } = found;
        if !is_ours {
            return Err(failed(
                Code::Conflict,
                format!("the repository {full_name} exists already, and is not this run's"),
                "Choose another git.repositoryName, or rename that repository.",
            ));
        }
        if is_private && !private {
            return Err(failed(
                Code::Conflict,
                format!("the repository {full_name} is public, but should be private"),
                "Make it private on the forge.",
            ));
        }
        self.site.clone_url(&clone_url)?;
        Ok(Remote { full_name, clone_url, web_url: html_url })
    }

    async fn find_or_create(
        &self,
        name: &str,
        private: bool,
        mark: &str,
    ) -> Result<Found, Setback> {
        let full_name = format!("{}/{name}", sign_in::user(self.site, self.token).await?.login);
        if let Some(found) = self.find_lasting(&full_name, mark).await? {
            return Ok(found);
        }
        let description = format!("A run of SAR {mark}");
        let wanted = json!({"name": name, "private": private, "description": description});
        let reply = self.send(Method::POST, "user/repos", wanted).await?;
        // The request of a killed daemon may have been under way during the first look.
        if reply.status.is_client_error()
            && let Some(found) = self.find_lasting(&full_name, mark).await?
        {
            return Ok(found);
        }
        if reply.status == StatusCode::CONFLICT {
            return Err(still_undoing(&full_name));
        }
        reply.read(&format!("create the repository {full_name}"))
    }

    /// Gitea lists a repository before it has made it, and deletes it again if the client has gone
    /// by then. Nothing tells such a one from a whole one, except that it does not stay.
    async fn find_lasting(&self, full_name: &str, mark: &str) -> Result<Option<Found>, Setback> {
        let Some(first) = self.find(full_name).await? else { return Ok(None) };
        let is_in_doubt =
            self.site.dialect.lists_unfinished_repositories() && first.empty && first.bears(mark);
        let mut patience = Patience::default();
        while is_in_doubt && !patience.is_spent().await {
            if self.find(full_name).await?.is_none_or(|again| again.id != first.id) {
                return Err(still_undoing(full_name));
            }
        }
        Ok(Some(first))
    }

    async fn find(&self, full_name: &str) -> Result<Option<Found>, Setback> {
        let reply = self.get(&format!("repos/{full_name}")).await?;
        // A redirect is left by a repository that once had the name, which is free again.
        if reply.status == StatusCode::NOT_FOUND || reply.status.is_redirection() {
            return Ok(None);
        }
        reply.read(&format!("look up the repository {full_name}")).map(Some)
    }
}

fn still_undoing(full_name: &str) -> Setback {
    Setback::Unreachable(format!("the forge is undoing a creation of {full_name} that was cut off"))
}

/// GitHub would quietly change any other name, and the repository could not be found again.
fn check_name(name: &str) -> Result<(), Setback> {
    let is_plain = name.bytes().all(|it| it.is_ascii_alphanumeric() || b"._-".contains(&it));
    if is_plain && !matches!(name, "" | "." | "..") && !name.ends_with(".git") {
        return Ok(());
    }
    Err(failed(
        Code::ValidationFailed,
        format!("{name:?} cannot be the name of a repository"),
        "Use letters, digits, `.`, `_` and `-`, and do not end with `.git`.",
    ))
}
