//! Opening, editing and closing pull requests. Each is known by the first line of its body.

use reqwest::{Method, StatusCode};
use sar_actors::repository::forge::{NewPull, RemotePull, Setback};
use sar_protocols::{Code, text::clip};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Patience, Repository, tag};
use crate::{
    failed,
    reply::{Reply, one_line},
};

/// GitHub takes 256 and 65,536 characters.
const MAX_TITLE_CHARS: usize = 250;
const MAX_BODY_CHARS: usize = 60_000;
const MAX_PAGES: usize = 2000;

#[derive(Deserialize)]
pub struct Pull {
    pub number: u64,
    pub html_url: String,
    state: String,
    body: Option<String>,
    #[serde(default)]
    pub merged: bool,
    #[serde(default)]
    pub draft: bool,
    pub mergeable: Option<bool>,
    pub head: End,
    pub base: End,
}

#[derive(Deserialize)]
pub struct End {
    #[serde(rename = "ref")]
    pub branch: String,
    pub sha: String,
    repo: Option<RepositoryId>,
}

#[derive(Deserialize, PartialEq)]
struct RepositoryId {
    id: u64,
}

impl Pull {
    pub fn is_open(&self) -> bool {
        self.state == "open"
    }

    /// Only the first line counts, and nothing from a fork, since anyone can quote a marker.
    fn bears(&self, marker_line: &str) -> bool {
        self.head.repo == self.base.repo
            && self.body.as_ref().is_some_and(|body| body.starts_with(marker_line))
    }
}

impl Repository<'_> {
    pub async fn open(&self, wanted: &NewPull<'_>) -> Result<RemotePull, Setback> {
        self.git.check_branch(wanted.head).await?;
        self.git.check_branch(wanted.base).await?;
        let pull = match self.find(wanted).await? {
            Some(pull) => pull,
            None => self.create(wanted).await?,
        };
        Ok(RemotePull { number: pull.number, url: pull.html_url })
    }

    pub async fn update(&self, number: u64, wanted: &NewPull<'_>) -> Result<(), Setback> {
        let mut fields = self.text_of(wanted);
        // GitHub rejects any mention of the base once a pull request is closed.
        if self.pull(number).await?.base.branch != wanted.base {
            fields["base"] = wanted.base.into();
        }
        let reply = self.api.send(Method::PATCH, &self.pull_path(number), fields).await?;
        reply.accept(&format!("update pull request {number}"))
    }

    pub async fn close(&self, number: u64) -> Result<(), Setback> {
        if !self.pull(number).await?.is_open() {
            return Ok(());
        }
        let closed = json!({"state": "closed"});
        let reply = self.api.send(Method::PATCH, &self.pull_path(number), closed).await?;
        reply.accept(&format!("close pull request {number}"))
    }

    pub async fn pull(&self, number: u64) -> Result<Pull, Setback> {
        let reply = self.api.get(&self.pull_path(number)).await?;
        reply.read(&format!("read pull request {number} of {}", self.full_name))
    }

    pub fn pull_path(&self, number: u64) -> String {
        format!("{}/{number}", self.pulls_path())
    }

    fn pulls_path(&self) -> String {
        format!("repos/{}/pulls", self.full_name)
    }

    async fn create(&self, wanted: &NewPull<'_>) -> Result<Pull, Setback> {
        let mut fields = self.text_of(wanted);
        fields["head"] = wanted.head.into();
        fields["base"] = wanted.base.into();
        let reply = self.api.send(Method::POST, &self.pulls_path(), fields).await?;
        // The request of a killed daemon may have been under way during the first look.
        if reply.status.is_client_error()
            && let Some(pull) = self.find(wanted).await?
        {
            return Ok(pull);
        }
        let doing = format!("open a pull request from {} to {}", wanted.head, wanted.base);
        if reply.message.contains("pull request already exists") {
            let message = format!("cannot {doing}: another one is open between them");
            return Err(failed(Code::Conflict, message, "Merge or close that one first."));
        }
        reply.read(&doing)
    }

    /// Newest first, so one that is opened meanwhile can repeat an entry but hide none.
    async fn find(&self, wanted: &NewPull<'_>) -> Result<Option<Pull>, Setback> {
        let doing = format!("list the pull requests of {}", self.full_name);
        let marker_line = marker_line(wanted.marker);
        let mut page = self.first_page(wanted.head).await?;
        for _ in 0..MAX_PAGES {
            let pulls: Vec<Pull> = page.read(&doing)?;
            if let Some(pull) = pulls.into_iter().find(|pull| pull.bears(&marker_line)) {
                return Ok(Some(pull));
            }
            let Some(next) = self.api.site.next_page(&page)? else { return Ok(None) };
            page = self.api.site.call(self.api.token, Method::GET, next, None).await?;
        }
        let message = format!("cannot {doing}: there are over {MAX_PAGES} pages");
        Err(failed(Code::HandlerError, message, "Continue in a new repository."))
    }

    async fn first_page(&self, branch: &str) -> Result<Reply, Setback> {
        let site = self.api.site;
        let mut url = site.endpoint(&self.pulls_path());
        let owner = self.full_name.split('/').next().unwrap_or_default();
        site.dialect.narrow_to_branch(&mut url, owner, branch);
        let mut patience = Patience::default();
        loop {
            let page = site.call(self.api.token, Method::GET, url.clone(), None).await?;
            // Gitea has no such list until it has noticed the repository's first push.
            if page.status != StatusCode::NOT_FOUND || !self.offers_pulls().await? {
                return Ok(page);
            }
            if patience.is_spent().await {
                let message = format!("the forge has not yet noticed a push to {}", self.full_name);
                return Err(Setback::Unreachable(message));
            }
        }
    }

    async fn offers_pulls(&self) -> Result<bool, Setback> {
        let repository = self.api.get(&format!("repos/{}", self.full_name)).await?;
        Ok(repository.body["has_pull_requests"] == true)
    }

    fn text_of(&self, pull: &NewPull<'_>) -> Value {
        let title = match clip(&one_line(pull.title), MAX_TITLE_CHARS).into_owned() {
            title if title.is_empty() => clip(pull.head, MAX_TITLE_CHARS).into_owned(),
            title if self.api.site.dialect.takes_for_draft(&title) => format!("\"{title}\""),
            title => title,
        };
        // A forge on PostgreSQL cannot store a NUL.
        let body = clip(pull.body, MAX_BODY_CHARS).replace('\0', "");
        json!({"title": title, "body": format!("{}\n\n{body}", marker_line(pull.marker))})
    }
}

fn marker_line(marker: &str) -> String {
    format!("<!-- {} -->", tag(marker))
}
