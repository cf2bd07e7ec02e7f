//! Requests to models.

use std::{convert::Infallible, future::poll_fn, task::Poll, time::Duration};

use axum::{
    Json,
    body::{Body, Bytes},
    extract::{Path, Request, State},
    http::{HeaderMap, Method, StatusCode, header},
    response::{IntoResponse, Response},
};
use futures_util::{Stream, StreamExt, stream};
use sar_actors::traffic::{Outcome, Route, Ticket};
use sar_protocols::{
    api::{Protocol, Usage},
    text::join,
};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::{
    Proxy, answer,
    outbound::{self, is_event_stream},
    read_request,
    redact::{Redacted, Redactor},
    token,
    translate::{Cause, Destination, Incoming, Relay, Trouble},
};

/// Only inference: the same key may open the provider's files, billing or administration.
/// A protocol's first path is the one that can be translated.
const PATHS: [(&str, Protocol); 5] = [
    ("responses", Protocol::Responses),
    ("chat/completions", Protocol::ChatCompletions),
    ("messages", Protocol::AnthropicMessages),
    ("responses/compact", Protocol::Responses),
    ("messages/count_tokens", Protocol::AnthropicMessages),
];
/// While a long call is being gathered, the client hears this often that the stream is alive.
const PULSE: Duration = Duration::from_secs(5);
const TRIES_FOR_A_CHUNK: usize = 2;
/// Chunks that have come together go on together, up to this size.
const BATCH_BYTES: usize = 64 << 10;

pub fn path_of(protocol: Protocol) -> &'static str {
    PATHS.iter().find(|(_, of)| *of == protocol).map_or("", |(path, _)| path)
}

/// One list that both vendors' clients can read.
pub async fn list_models(
    State(proxy): State<Proxy>,
    Path(path): Path<String>,
    headers: HeaderMap,
) -> Response {
    let models = match proxy.tree.pass(token(&headers)).await.and_then(|pass| pass.models()) {
        Ok(models) if unversioned(&path) == "models" => models,
        refused => {
            let trouble = refused.map_or_else(Trouble::from, |_| no_such_path());
            return answer::refusal(&trouble, Protocol::ChatCompletions, None);
        }
    };
    let data = models.iter().map(|id| {
        json!({
            "id": id, "object": "model", "created": 0, "owned_by": "sar", "type": "model",
            "display_name": id, "created_at": "1970-01-01T00:00:00Z", "lifecycle": "active",
        })
    });
    Json(json!({"object": "list", "data": data.collect::<Vec<_>>(), "has_more": false}))
        .into_response()
}

pub async fn infer(
    State(proxy): State<Proxy>,
    Path(path): Path<String>,
    request: Request,
) -> Response {
    let Some((path, protocol)) = PATHS.into_iter().find(|(known, _)| *known == unversioned(&path))
    else {
        return answer::refusal(&no_such_path(), Protocol::ChatCompletions, None);
    };
    let sent = send(&proxy, path, protocol, request).await;
    sent.unwrap_or_else(|trouble| answer::refusal(&trouble, protocol, None))
}

async fn send(
    proxy: &Proxy,
    path: &str,
    protocol: Protocol,
    request: Request,
) -> Result<Response, Trouble> {
    let (parts, body) = request.into_parts();
    let pass = proxy.tree.pass(token(&parts.headers)).await?;
    let incoming = Incoming::parse(protocol, read_request(body).await?)?;
    let (route, is_streamed) = (pass.route(incoming.model())?, incoming.is_streamed());
    let (body, relay) = incoming.send_to(&destination(&route))?;

    let redactor = Redactor::new(route.upstream.key.as_ref());
    let (upstream_path, headers) = match parts.uri.query() {
        Some(query) if relay.is_passthrough() => {
            (format!("{path}?{query}"), redactor.forwardable(&parts.headers))
        }
        None if relay.is_passthrough() => (path.into(), redactor.forwardable(&parts.headers)),
        _ if path == path_of(protocol) => {
            (path_of(route.upstream.protocol).into(), HeaderMap::new())
        }
        _ => return Err(Trouble { status: 404, ..Trouble::untranslatable("the path", path) }),
    };
    let request =
        proxy.outbound.to_gateway(Method::POST, &route.upstream, &upstream_path, headers)?;
    let ticket = pass.admit(&route, body.len()).await?;
    let exchange =
        Exchange { protocol, is_streamed, is_free: path.ends_with("count_tokens"), relay, ticket };
    Ok(match request.body(body).send().await {
        Ok(reply) => exchange.receive(reply, redactor).await,
        Err(error) => {
            let usage = error.is_connect().then(Usage::default);
            exchange.refuse(outbound::unreachable(&error), usage, None, None).await
        }
    })
}

/// A request that has been sent.
struct Exchange {
    protocol: Protocol,
    is_streamed: bool,
    is_free: bool,
    relay: Relay,
    ticket: Ticket,
}

impl Exchange {
    async fn receive(mut self, reply: reqwest::Response, redactor: Redactor) -> Response {
        let (status, wait) = (reply.status(), answer::wait_in(reply.headers()));
        let is_events = is_event_stream(reply.headers());
        let mut headers = match self.relay.is_passthrough() {
            true => redactor.forwardable(reply.headers()),
            false => HeaderMap::new(),
        };
        let mut chunks = redactor.apply(reply);
        if !status.is_success() {
            let body = chunks.whole().await.unwrap_or_default();
            let trouble = Trouble::of_refusal(status.as_u16(), &body);
            // An overflow is put in the words that the client knows, even in its own protocol.
            let is_kept = self.relay.is_passthrough()
                && trouble.cause != Cause::Overflow
                && !status.is_redirection();
            let original = is_kept.then(|| (status, headers, body).into_response());
            return self.refuse(trouble, Some(Usage::default()), wait, original).await;
        }

        let streams = if self.relay.is_passthrough() { is_events } else { self.is_streamed };
        let kind = if streams { "text/event-stream" } else { "application/json" };
        headers.insert(header::CONTENT_TYPE, header::HeaderValue::from_static(kind));
        if !is_events {
            match chunks.whole().await {
                Ok(body) => self.relay.whole(&body),
                Err(trouble) => self.relay.fail(trouble),
            }
        }
        if streams {
            return (headers, self.into_stream(chunks)).into_response();
        }
        while self.relay.ending().is_none() {
            feed(&mut self.relay, chunks.next().await);
        }
        match self.relay.ending().cloned() {
            Some(Err(trouble)) => {
                let usage = self.relay.usage();
                self.refuse(trouble, usage, wait, None).await
            }
            _ => (status, headers, self.finish().await).into_response(),
        }
    }

    /// The upstream is read only as fast as the client reads, so a slow one costs no memory.
    fn into_stream(self, chunks: Redacted) -> Body {
        // One timer for the whole stream, set again only when it rings, so that a chunk costs none.
        let alarm = Box::pin(sleep(PULSE));
        let pieces = stream::unfold(Some((self, chunks, alarm)), async |state| {
            let (mut exchange, mut chunks, mut alarm) = state?;
            let (relay, began) = (&mut exchange.relay, Instant::now());
            let is_first = relay.content_bytes() == 0;
            while relay.ending().is_none() && relay.output_bytes() < BATCH_BYTES {
                let chunk = match next_at_hand(&mut chunks).await {
                    Some(chunk) => chunk,
                    None if relay.output_bytes() > 0 => break,
                    None => tokio::select! {
                        biased;
                        chunk = chunks.next() => chunk,
                        () = &mut alarm => {
                            let mut quiet_since = began;
                            if began.elapsed() >= PULSE {
                                relay.pulse();
                                quiet_since = Instant::now();
                            }
                            alarm.as_mut().reset(quiet_since + PULSE);
                            continue;
                        }
                    },
                };
                feed(relay, chunk);
                if is_first && relay.content_bytes() > 0 {
                    break;
                } else if relay.output_bytes() == 0 && began.elapsed() > PULSE {
                    relay.pulse();
                }
            }
            Some(match relay.ending() {
                None => (relay.take_output().into(), Some((exchange, chunks, alarm))),
                Some(_) => {
                    chunks.release();
                    (exchange.finish().await, None)
                }
            })
        });
        Body::from_stream(pieces.map(Ok::<Bytes, Infallible>))
    }

    fn so_far(&self) -> Outcome {
        Outcome {
            usage: self.relay.usage().or(self.is_free.then(Usage::default)),
            least_input_tokens: self.relay.early_input_tokens(),
            reply_bytes: self.relay.reply_bytes(),
            setback: None,
        }
    }

    /// The last bytes, once the request is counted: a client never sees the end of one that is not.
    async fn finish(mut self) -> Bytes {
        let trouble = self.relay.ending().and_then(|ending| ending.as_ref().err());
        let setback = trouble.and_then(|trouble| answer::setback(trouble, None));
        let outcome = Outcome { setback, ..self.so_far() };
        self.ticket.close(outcome).await;
        self.relay.take_output().into()
    }

    async fn refuse(
        mut self,
        trouble: Trouble,
        usage: Option<Usage>,
        wait: Option<Duration>,
        original: Option<Response>,
    ) -> Response {
        let outcome = Outcome { usage, setback: answer::setback(&trouble, wait), ..self.so_far() };
        let is_relieved = self.ticket.close(outcome).await;
        if is_relieved && trouble.cause != Cause::Outage {
            // Whatever the provider said, the next request will go to the fallback.
            let trouble = Trouble {
                cause: Cause::RateLimit,
                status: 429,
                message: "Try again: a fallback stands in.".into(),
            };
            return answer::refusal(&trouble, self.protocol, None);
        }
        // Codex knows an overflow only as the end of a stream.
        if trouble.cause == Cause::Overflow
            && self.protocol == Protocol::Responses
            && self.is_streamed
        {
            self.relay.fail(trouble);
            return (
                StatusCode::OK,
                [(header::CONTENT_TYPE, "text/event-stream")],
                self.relay.take_output(),
            )
                .into_response();
        }
        let wait = wait.filter(|_| !is_relieved);
        original.map_or_else(
            || answer::refusal(&trouble, self.protocol, wait),
            |it| answer::with_advice(it, wait),
        )
    }
}

/// A client that hangs up pays for what has come.
impl Drop for Exchange {
    fn drop(&mut self) {
        let outcome = self.so_far();
        self.ticket.cut_off(outcome);
    }
}

pub fn feed(relay: &mut Relay, chunk: Option<Result<Bytes, Trouble>>) {
    match chunk {
        Some(Ok(chunk)) => relay.push(&chunk),
        Some(Err(trouble)) => relay.fail(trouble),
        None => relay.close(),
    }
}

fn destination(route: &Route) -> Destination<'_> {
    Destination {
        gateway: &route.upstream.name,
        protocol: route.upstream.protocol,
        model: &route.model,
        max_output_tokens: route.described.max_output_tokens,
        is_substitute: route.is_substitute,
        reasoning: route.reasoning.as_ref(),
        keeps_effort: route.keeps_effort,
    }
}

/// Anthropic's clients add the version to their base URL, and OpenAI's do not.
fn unversioned(path: &str) -> &str {
    path.trim_start_matches("v1/")
}

fn no_such_path() -> Trouble {
    let paths = join(PATHS.map(|(path, _)| path));
    Trouble { status: 404, ..Trouble::invalid(format!("the proxy serves only {paths} and models")) }
}

/// The connection's task hands over one chunk at a time, even of many that have come together. Letting
/// it run before giving up saves a write to the client for each of them.
async fn next_at_hand(chunks: &mut Redacted) -> Option<Option<<Redacted as Stream>::Item>> {
    let mut tries = 0..TRIES_FOR_A_CHUNK;
    poll_fn(|context| match chunks.poll_next_unpin(context) {
        Poll::Pending if tries.next().is_some() => {
            context.waker().wake_by_ref();
            Poll::Pending
        }
        Poll::Pending => Poll::Ready(None),
        Poll::Ready(chunk) => Poll::Ready(Some(chunk)),
    })
    .await
}
