//! A stand-in for GitHub Enterprise on loopback, written from GitHub's documentation.

mod message;
mod oauth;
mod pulls;
mod rest;
mod server;
mod smart_http;
mod state;

use std::sync::Arc;

use parking_lot::Mutex;
use sar_actors::repository::forge::Application;
use sar_protocols::workflow::file::Forge as Provider;

use self::{
    server::{Controls, Shared},
    state::State,
};
pub use self::{
    server::{Phase, RateLimit, Step},
    state::{PullRequest, Repository},
};
use super::{Browser, LOGIN, TestForge};

pub struct GitHubStandIn {
    pub url: String,
    /// [`LOGIN`]'s.
    pub token: String,
    shared: Arc<Shared>,
    runtime: Option<tokio::runtime::Runtime>,
}

impl GitHubStandIn {
    pub const CLIENT_ID: &str = "stand-in-client";
    pub const CLIENT_SECRET: &str = "stand-in-client-secret";

    pub fn start() -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let mut state = State::new(&url);
        let token = state.add_token(LOGIN);
        let shared = Arc::new(Shared { state: Mutex::new(state), controls: Mutex::default() });
        runtime.spawn(axum::serve(listener, server::routes(shared.clone())).into_future());
        Self { url, token, shared, runtime: Some(runtime) }
    }

    /// Another token of that user, who is made if need be.
    pub fn add_token(&self, login: &str) -> String {
        self.shared.state.lock().add_token(login)
    }

    pub fn revoke_token(&self, token: &str) {
        self.shared.state.lock().tokens.remove(token);
    }

    /// Answers the token with 403, as for missing single sign-on, or stops doing so.
    pub fn forbid_token(&self, token: &str, is_forbidden: bool) {
        self.shared.state.lock().tokens.get_mut(token).unwrap().is_forbidden = is_forbidden;
    }

    /// The next `count` requests of the kind that the limit is for are not performed.
    pub fn limit_next(&self, count: usize, limit: RateLimit) {
        self.controls().limits.extend(vec![limit; count]);
    }

    /// The next such request is performed, and its connection is then broken.
    pub fn lose_reply(&self, method: &str, path_end: &str) {
        self.controls().losses.push((method.into(), path_end.into()));
    }

    /// Replaces the observer. It may block, and may use the stand-in's other methods.
    pub fn on_request(&self, observer: impl Fn(&Step) + Send + Sync + 'static) {
        self.controls().observer = Some(Arc::new(observer));
    }

    /// Answers every request with a redirect to the same path at `url`.
    pub fn redirect_to(&self, url: &str) {
        self.controls().redirect = Some(url.into());
    }

    /// Names `url` as its own from now on, in clone URLs and links.
    pub fn advertise(&self, url: &str) {
        self.shared.state.lock().url = url.into();
    }

    /// While stalled, no pull request's `mergeable` gets computed.
    pub fn stall_mergeability(&self, is_stalled: bool) {
        self.shared.state.lock().is_mergeability_stalled = is_stalled;
    }

    /// The next merge that would be made is answered with 405 and this message.
    pub fn reject_next_merge(&self, message: &str) {
        self.shared.state.lock().merge_rejection = Some(message.into());
    }

    /// Who agrees to sign-ins from now on. At first it is [`LOGIN`].
    pub fn browse_as(&self, login: &str) {
        self.shared.state.lock().oauth.browsing = login.into();
    }

    /// Until then, polls of that code are told `authorization_pending`.
    pub fn answer_device(&self, user_code: &str, agrees: bool) {
        self.shared.state.lock().oauth.answer_device(user_code, agrees);
    }

    /// The interval then grows by one second, where GitHub's grows by five.
    pub fn slow_down_next_poll(&self) {
        self.shared.state.lock().oauth.slows_next_poll = true;
    }

    /// The `expires_in` of OAuth tokens from now on. Only [`Self::revoke_token`] enforces it.
    pub fn set_token_lifetime(&self, seconds: u64) {
        self.shared.state.lock().oauth.lifetime_seconds = seconds;
    }

    pub fn repositories(&self) -> Vec<Repository> {
        self.shared.state.lock().repositories.clone()
    }

    /// Those of all repositories.
    pub fn pulls(&self) -> Vec<PullRequest> {
        self.repositories().into_iter().flat_map(|repository| repository.pulls).collect()
    }

    /// The merge commits that it has made.
    pub fn merge_count(&self) -> usize {
        self.pulls().iter().map(|pull| pull.merges).sum()
    }

    /// The method and path of each request so far, such as `POST /api/v3/user/repos`.
    pub fn requests(&self) -> Vec<String> {
        self.controls().requests.clone()
    }

    fn controls(&self) -> parking_lot::MutexGuard<'_, Controls> {
        self.shared.controls.lock()
    }
}

impl TestForge for GitHubStandIn {
    fn provider(&self) -> Provider {
        Provider::Github
    }

    fn url(&self) -> &str {
        &self.url
    }

    fn token(&self) -> &str {
        &self.token
    }

    fn application(&self, _: &str) -> Application {
        let client_secret = Some(Self::CLIENT_SECRET.into());
        Application { client_id: Self::CLIENT_ID.into(), client_secret }
    }

    fn authorise(&self, authorisation_url: &str) -> String {
        let page = Browser::default().get(authorisation_url);
        page.location.unwrap_or_else(|| panic!("not authorised: {}", page.text))
    }
}

impl Drop for GitHubStandIn {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(tokio::runtime::Runtime::shutdown_background);
    }
}
