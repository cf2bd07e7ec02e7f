//! Forges on loopback, and the promises that every forge must keep.

mod browser;
mod driver;
mod git;
mod gitea;
mod github;
pub mod suite;

use sar_actors::repository::forge::Application;
use sar_protocols::workflow::file::Forge as Provider;
use serde_json::Value;

use self::browser::Browser;
pub use self::{
    driver::{Driver, Login, failure, new_pull},
    git::git,
    gitea::Gitea,
    github::{GitHubStandIn, Phase, PullRequest, RateLimit, Repository, Step},
};

/// The user whom each forge starts with.
pub const LOGIN: &str = "ada";

/// What a test needs of either forge.
pub trait TestForge {
    fn provider(&self) -> Provider;

    fn url(&self) -> &str;

    /// [`LOGIN`]'s.
    fn token(&self) -> &str;

    /// An OAuth application that may redirect to `redirect_url`.
    fn application(&self, redirect_url: &str) -> Application;

    /// Agrees as the user would in a browser, and gives the address that it is then sent to.
    fn authorise(&self, authorisation_url: &str) -> String;

    /// Calls the API as [`LOGIN`], past the adapter. Gives nothing unless that succeeds.
    fn api(&self, method: &str, path: &str, body: Option<Value>) -> Option<Value> {
        let version = if self.provider() == Provider::Gitea { "v1" } else { "v3" };
        let url = format!("{}/api/{version}/{path}", self.url());
        Browser::default().call(method, &url, self.token(), body)
    }
}

/// Opens the address as the user's browser would.
pub fn visit(url: &str) {
    assert!(Browser::default().get(url).is_success, "{url} cannot be opened");
}
