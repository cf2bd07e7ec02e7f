//! `events.read` as a stream. It reads on only as fast as the client does, so nothing piles up.

use std::{pin::pin, time::Duration};

use axum::{
    extract::{
        Query, State,
        ws::{Message, WebSocket, WebSocketUpgrade, rejection::WebSocketUpgradeRejection},
    },
    http::StatusCode,
    response::{
        IntoResponse, Response, Sse,
        sse::{Event, KeepAlive},
    },
};
use futures_util::{Stream, StreamExt, stream};
use sar_protocols::{
    Code, Fault, Timestamp,
    api::{Descriptor, FeedEvent, Invocation, Outcome, ReadFeed},
};
use sar_runtime::entry::{Api, CatalogQuery, Events};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use crate::{
    Served,
    envelope::Refusal,
    visitor::{Bearer, Visitor},
};

pub const LAST_EVENT_ID: &str = "last-event-id";
const SUBPROTOCOL: &str = "sar.v1";
const KEEP_ALIVE: Duration = Duration::from_secs(15);
/// A client has nothing to say but pings and its farewell.
const MAX_INCOMING_BYTES: usize = 4096;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EventsQuery {
    /// An event's `cursor`. `0` is the beginning; without it, only what is new.
    after: Option<String>,
    /// Only the events of the run with this id.
    run: Option<String>,
    /// Only the events of this document.
    document: Option<String>,
}

pub async fn over_sse(
    visitor: Visitor,
    State(served): State<Served>,
    Query(query): Query<EventsQuery>,
) -> Result<Response, Refusal> {
    let events = follow(visitor, query, served).await?;
    let events = events.map(|event| Event::default().id(&event.cursor).json_data(event));
    let stream = Sse::new(events).keep_alive(KeepAlive::new().interval(KEEP_ALIVE));
    // Or nginx would hold the events back.
    Ok(([("x-accel-buffering", "no")], stream).into_response())
}

pub async fn over_websocket(
    visitor: Visitor,
    State(served): State<Served>,
    Query(query): Query<EventsQuery>,
    upgrade: Result<WebSocketUpgrade, WebSocketUpgradeRejection>,
) -> Result<Response, Refusal> {
    let upgrade = upgrade.map_err(|error| {
        let (message, hint) = (error.body_text(), "Open a WebSocket, or leave out /ws for SSE.");
        Refusal(StatusCode::UPGRADE_REQUIRED, Fault::new(Code::Unsupported, message, hint))
    })?;
    let events = follow(visitor, query, served).await?;
    let upgrade = upgrade
        .protocols([SUBPROTOCOL])
        .read_buffer_size(MAX_INCOMING_BYTES)
        .max_frame_size(MAX_INCOMING_BYTES)
        .max_message_size(MAX_INCOMING_BYTES);
    Ok(upgrade.on_upgrade(move |socket| relay(events, socket)))
}

async fn relay(events: impl Stream<Item = FeedEvent>, mut socket: WebSocket) {
    let (mut events, mut pings) =
        (pin!(events), interval_at(Instant::now() + KEEP_ALIVE, KEEP_ALIVE));
    pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let message = tokio::select! {
            event = events.next() => match event {
                Some(event) => Message::text(json!(event).to_string()),
                None => Message::Close(None),
            },
            _ = pings.tick() => Message::Ping(Default::default()),
            heard = socket.recv() => match heard {
                Some(Ok(_)) => continue,
                _ => return,
            },
        };
        let is_last = matches!(message, Message::Close(_));
        if socket.send(message).await.is_err() || is_last {
            return;
        }
    }
}

/// Between `stream.opened`, which gives a cursor before anything has happened, and `stream.closed`.
async fn follow(
    visitor: Visitor,
    EventsQuery { after, run, document }: EventsQuery,
    Served { closing, .. }: Served,
) -> Result<impl Stream<Item = FeedEvent> + Send + 'static, Fault> {
    // A client that reconnects sends its first URL again, so the header is the newer.
    let after = visitor.header(LAST_EVENT_ID).filter(|it| !it.is_empty()).map(Into::into).or(after);
    let query = ReadFeed { after, run, document: visitor.document(document)?, wait_ms: 0 };
    let events = Events::open(visitor.bearer, query).await?;
    let opened = notice("stream.opened", events.cursor(), json!({}));
    let rest = stream::unfold(Some((events, closing)), |open| async move {
        let (mut events, closing) = open?;
        let next = closing.run_until_cancelled(events.next()).await;
        Some(match next.unwrap_or_else(|| Err(Fault::unavailable("sard is stopping"))) {
            Ok(event) => (event, Some((events, closing))),
            Err(fault) => (notice("stream.closed", events.cursor(), json!({"error": fault})), None),
        })
    });
    Ok(stream::iter([opened]).chain(rest))
}

fn notice(kind: &str, cursor: &str, data: Value) -> FeedEvent {
    let (kind, cursor) = (kind.into(), cursor.into());
    FeedEvent { kind, cursor, at: Timestamp::now(), data, ..FeedEvent::default() }
}

/// A stream outlasts its request, and an Agent's rights end with its turn.
impl Api for Bearer {
    async fn send(&self, invocation: Invocation) -> Outcome {
        match self.identify().await {
            Ok(api) => api.send(invocation).await,
            Err(fault) => Outcome::new(invocation.id, Err(fault)),
        }
    }

    async fn catalog_where(&self, query: &CatalogQuery) -> Result<Vec<Descriptor>, Fault> {
        self.identify().await?.catalog_where(query).await
    }
}
