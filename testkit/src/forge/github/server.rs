//! The way of each request past the observer and the faults that a test has asked for.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use axum::{
    Router,
    body::{Body, Bytes},
    extract::{self, DefaultBodyLimit},
    http::{HeaderMap, Method, Uri},
    response::Response,
};
use futures_util::stream;
use parking_lot::Mutex;
use sar_protocols::Timestamp;

use super::{
    message::{Answer, Request},
    oauth, rest, smart_http,
    state::State,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    Before,
    /// Performed, but not yet answered.
    After,
}

#[derive(Debug)]
pub struct Step {
    pub phase: Phase,
    pub method: String,
    /// Such as `/api/v3/repos/ada/x/pulls/1/merge` or `/ada/x.git/git-receive-pack`.
    pub path: String,
    is_cut: AtomicBool,
}

impl Step {
    /// Breaks the connection here. Otherwise a request is performed even if its sender has died.
    pub fn cut(&self) {
        self.is_cut.store(true, Ordering::Relaxed);
    }

    pub fn is_write(&self) -> bool {
        self.method != "GET" && !self.path.ends_with("/git-upload-pack")
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RateLimit {
    /// For the API: 403, with `x-ratelimit-reset` that far ahead.
    Exhausted { seconds: u64 },
    /// For the API: 429, with `retry-after`.
    RetryAfter { seconds: u64 },
    /// For git: a bare 429.
    Git,
}

impl RateLimit {
    fn answer(self) -> Answer {
        match self {
            Self::Exhausted { seconds } => Answer::error(403, "API rate limit exceeded")
                .with("x-ratelimit-remaining", 0)
                .with("x-ratelimit-reset", Timestamp::now().0 / 1000 + seconds),
            Self::RetryAfter { seconds } => {
                Answer::error(429, "You have exceeded a secondary rate limit")
                    .with("retry-after", seconds)
            }
            Self::Git => Answer::new(429, ""),
        }
    }
}

pub struct Shared {
    pub state: Mutex<State>,
    pub controls: Mutex<Controls>,
}

type Observer = dyn Fn(&Step) + Send + Sync;

#[derive(Default)]
pub struct Controls {
    pub observer: Option<Arc<Observer>>,
    pub limits: Vec<RateLimit>,
    /// Methods, and ends of paths.
    pub losses: Vec<(String, String)>,
    pub redirect: Option<String>,
    pub requests: Vec<String>,
}

pub fn routes(shared: Arc<Shared>) -> Router {
    Router::new().fallback(respond).layer(DefaultBodyLimit::disable()).with_state(shared)
}

async fn respond(
    extract::State(shared): extract::State<Arc<Shared>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let request = Request { method, uri, headers, body };
    match tokio::task::spawn_blocking(move || shared.serve(&request)).await.unwrap() {
        Some(answer) => answer.into_response(),
        None => {
            // The pause lets the headers out. Without any answer, git's curl would send it again.
            let broken = stream::once(async {
                tokio::task::yield_now().await;
                Err::<Bytes, _>(io::Error::from(io::ErrorKind::ConnectionReset))
            });
            Response::new(Body::from_stream(broken))
        }
    }
}

impl Shared {
    fn serve(&self, request: &Request) -> Option<Answer> {
        let (method, path) = (request.method.as_str(), request.uri.path());
        self.controls.lock().requests.push(format!("{method} {path}"));
        self.observe(Phase::Before, request)?;
        if let Some(answer) = self.deflect(request) {
            return Some(answer);
        }
        let answer = self.perform(request).unwrap_or_else(|refusal| refusal);
        self.observe(Phase::After, request)?;
        let is_lost = |loss: &(String, String)| loss.0 == method && path.ends_with(&loss.1);
        take_first(&mut self.controls.lock().losses, is_lost).is_none().then_some(answer)
    }

    /// Nothing if the observer has cut the request.
    fn observe(&self, phase: Phase, request: &Request) -> Option<()> {
        let (method, path) = (request.method.to_string(), request.uri.path().into());
        let step = Step { phase, method, path, is_cut: false.into() };
        let observer = self.controls.lock().observer.clone();
        observer.inspect(|observer| observer(&step));
        (!step.is_cut.into_inner()).then_some(())
    }

    fn deflect(&self, request: &Request) -> Option<Answer> {
        let mut controls = self.controls.lock();
        if let Some(url) = &controls.redirect {
            return Some(Answer::new(307, "").with("location", format!("{url}{}", request.uri)));
        }
        let is_git = request.uri.path().contains(".git/");
        let applies = |limit: &RateLimit| (*limit == RateLimit::Git) == is_git;
        take_first(&mut controls.limits, applies).map(RateLimit::answer)
    }

    fn perform(&self, request: &Request) -> Result<Answer, Answer> {
        let path: Vec<_> = request.uri.path().split('/').skip(1).collect();
        match &path[..] {
            ["api", "v3", path @ ..] => rest::serve(&mut self.state.lock(), request, path),
            ["login", path @ ..] => oauth::serve(&mut self.state.lock(), request, path),
            [owner, name, _, ..] => smart_http::serve(&self.state, request, owner, name),
            _ => Err(Answer::not_found()),
        }
    }
}

fn take_first<T>(items: &mut Vec<T>, is_wanted: impl Fn(&T) -> bool) -> Option<T> {
    items.iter().position(is_wanted).map(|index| items.remove(index))
}
