//! Where Gitea's API departs from GitHub's, on which it is modelled.

use reqwest::Method;
use serde_json::{Value, json};
use url::Url;

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    GitHub,
    Gitea,
}

impl Dialect {
    /// `site` has no slash at its end.
    pub fn api(self, site: &str) -> String {
        match (self, site) {
            (Self::GitHub, "https://github.com") => "https://api.github.com".into(),
            (Self::GitHub, _) => format!("{site}/api/v3"),
            (Self::Gitea, _) => format!("{site}/api/v1"),
        }
    }

    pub fn headers(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::GitHub => {
                &[("accept", "application/vnd.github+json"), ("x-github-api-version", "2022-11-28")]
            }
            Self::Gitea => &[("accept", "application/json")],
        }
    }

    pub fn scopes(self) -> &'static str {
        match self {
            // Without `workflow`, a push that changes .github/workflows is rejected.
            Self::GitHub => "repo workflow",
            // Creating a repository counts as writing to its owner.
            Self::Gitea => "write:repository write:user",
        }
    }

    pub fn has_device_flow(self) -> bool {
        self == Self::GitHub
    }

    pub fn lists_unfinished_repositories(self) -> bool {
        self == Self::Gitea
    }

    /// Asks for the pull requests from `branch` in any state, as narrowly as the forge can.
    pub fn narrow_to_branch(self, pulls: &mut Url, owner: &str, branch: &str) {
        let mut query = pulls.query_pairs_mut();
        query.append_pair("state", "all");
        match self {
            Self::GitHub => query
                .append_pair("per_page", "100")
                .append_pair("head", &format!("{owner}:{branch}")),
            Self::Gitea => query.append_pair("limit", "50"),
        };
    }

    /// Whether the title alone would keep a pull request from being merged.
    pub fn takes_for_draft(self, title: &str) -> bool {
        let title = title.to_uppercase();
        self == Self::Gitea && ["WIP:", "[WIP]"].iter().any(|prefix| title.starts_with(prefix))
    }

    /// Gitea also says `mergeable: false` while it is still checking.
    pub fn unmergeable_means_conflict(self) -> bool {
        self == Self::GitHub
    }

    /// On Gitea, the head of a merged pull request goes on following its branch.
    pub fn remembers_merged_head(self) -> bool {
        self == Self::GitHub
    }

    pub fn merge_request(self, head: &str) -> (Method, Value) {
        match self {
            Self::GitHub => (Method::PUT, json!({"merge_method": "merge", "sha": head})),
            Self::Gitea => (Method::POST, json!({"Do": "merge", "head_commit_id": head})),
        }
    }

    /// Whether a merge lost a race. Only the message tells that from a rule of the repository.
    pub fn is_merge_race(self, message: &str) -> bool {
        let phrases: &[_] = match self {
            Self::GitHub => &["branch was modified", "is not mergeable", "already in progress"],
            Self::Gitea => &["try again later", "out of date"],
        };
        phrases.iter().any(|phrase| message.contains(phrase))
    }
}
