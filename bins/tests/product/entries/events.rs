use futures_util::StreamExt;
use reqwest::{RequestBuilder, Response};
use sar::api::{FeedEvent, Invocation};
use sar_testkit::PATIENCE;
use serde_json::json;
use tokio::{net::TcpStream, time::timeout};
use tokio_tungstenite::{
    MaybeTlsStream, WebSocketStream, connect_async,
    tungstenite::{Message, client::IntoClientRequest},
};

use super::{Site, http, succeeded};
use crate::{COMPLETE, chain};

enum Follower {
    Sse(Response, Vec<u8>),
    Socket(Box<WebSocketStream<MaybeTlsStream<TcpStream>>>),
}

impl Follower {
    async fn sse(request: RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        Self::Sse(response, Vec::new())
    }

    /// As a browser does.
    async fn socket(site: &Site, token: &str, query: &str) -> Self {
        let url = format!("{}/v1/events/ws{query}", site.url.replace("http", "ws"));
        let mut request = url.into_client_request().unwrap();
        let protocols = format!("sar.v1, sar.bearer.{token}").parse().unwrap();
        request.headers_mut().insert("sec-websocket-protocol", protocols);
        let (socket, response) = connect_async(request).await.unwrap();
        assert_eq!(response.headers()["sec-websocket-protocol"], "sar.v1");
        Self::Socket(socket.into())
    }

    /// One of each kind, each with the cursor of its `stream.opened`.
    async fn both(site: &Site, token: &str, after: Option<&str>) -> [(Self, String); 2] {
        let request = site.without_token(reqwest::Method::GET, "/v1/events").bearer_auth(token);
        let request =
            after.iter().fold(request, |request, it| request.header("last-event-id", *it));
        let query = after.map(|it| format!("?after={it}")).unwrap_or_default();
        [
            Self::sse(request).await.opened().await,
            Self::socket(site, token, &query).await.opened().await,
        ]
    }

    async fn opened(mut self) -> (Self, String) {
        let first = self.next().await.unwrap();
        assert_eq!(first.kind, "stream.opened");
        (self, first.cursor)
    }

    async fn next(&mut self) -> Option<FeedEvent> {
        loop {
            match self {
                Self::Socket(socket) => {
                    match timeout(PATIENCE, socket.next()).await.unwrap()?.unwrap() {
                        Message::Text(text) => return serde_json::from_str(&text).unwrap(),
                        Message::Close(_) => return None,
                        _ => {}
                    }
                }
                Self::Sse(response, unread) => {
                    let Some(end) = str::from_utf8(unread).unwrap().find("\n\n") else {
                        unread.extend_from_slice(&response.chunk().await.unwrap()?);
                        continue;
                    };
                    let block = String::from_utf8(unread.drain(..end + 2).collect()).unwrap();
                    let field = |name| block.lines().find_map(|line| line.strip_prefix(name));
                    if let Some(data) = field("data: ") {
                        let event: FeedEvent = serde_json::from_str(data).unwrap();
                        assert_eq!(field("id: "), Some(&*event.cursor));
                        return Some(event);
                    }
                }
            }
        }
    }

    /// The `seq` of each of the next transactions, and the last cursor.
    async fn take(&mut self, count: usize) -> (Vec<u64>, String) {
        let (mut seqs, mut cursor) = (Vec::new(), String::new());
        while seqs.len() < count {
            let event = self.next().await.unwrap();
            assert_eq!(event.document.as_deref(), Some("notes"), "{event:?}");
            seqs.push(event.data["seq"].as_u64().unwrap());
            cursor = event.cursor;
        }
        (seqs, cursor)
    }
}

#[tokio::test]
async fn a_stream_resumes_across_a_crash_with_nothing_missed_or_repeated() {
    let mut site = Site::start(&[]).await;
    site.add("notes", "before").await;
    let mut cursors = Vec::new();
    let followers = Follower::both(&site, &site.token, None).await;
    for id in ["a", "b", "c"] {
        site.add("notes", id).await;
    }
    for (mut follower, at_opening) in followers {
        let (seqs, cursor) = follower.take(2).await;
        assert_eq!(seqs, [2, 3]);
        cursors.extend([(at_opening, 2), (cursor, 4)]);
    }

    site.crash_and_restart();
    site.add("notes", "d").await;

    for (cursor, first) in cursors {
        for (mut follower, _) in Follower::both(&site, &site.token, Some(&cursor)).await {
            let expected: Vec<_> = (first..=5).collect();
            assert_eq!(follower.take(expected.len()).await.0, expected);
        }
    }
}

#[tokio::test]
async fn a_stream_shows_only_what_its_token_may_see_and_ends_with_it() {
    let site = Site::start(&[]).await;
    let token = site.scoped("reader", json!({"documents": ["notes"], "readOnly": true})).await;
    let mut followers = Follower::both(&site, &token, None).await;
    site.create("secret").await;
    site.add("secret", "hidden").await;
    let run = site.world.start_run(&chain(&[], COMPLETE));
    site.world.wait(&run, 0);
    site.add("notes", "shown").await;
    for (follower, _) in &mut followers {
        assert_eq!(follower.take(1).await.0, [1]);
    }

    site.call("token.revoke", json!({"name": "reader"})).await;
    for (follower, _) in &mut followers {
        let last = follower.next().await.unwrap();
        assert_eq!(
            (&*last.kind, &last.data["error"]["code"]),
            ("stream.closed", &json!("unauthorized"))
        );
        assert_eq!(follower.next().await, None);
    }

    let first_of = async |path: &str| {
        Follower::sse(site.get(path)).await.opened().await.0.next().await.unwrap()
    };
    assert_eq!(first_of(&format!("/v1/events?after=0&run={run}")).await.run, Some(run));
    assert_eq!(first_of("/v1/documents/notes/events?after=0").await.document.unwrap(), "notes");
}

#[tokio::test]
async fn nothing_piles_up_for_a_reader_that_stalls() {
    const WRITES: u64 = 60;
    let site = Site::start(&[]).await;
    let token = site.scoped("slow", json!({"documents": ["notes"]})).await;
    // The socket's buffers, unlike a port's, do not grow.
    let local = http().unix_socket(site.world.path("data/sard.sock")).build().unwrap();
    let (mut stalled, _) =
        Follower::sse(local.get("http://sard/v1/events").bearer_auth(token)).await.opened().await;
    let large = json!({"records": [{"x": 0, "y": 0, "props": {"text": "x".repeat(100_000)}}]});
    for _ in 0..WRITES {
        succeeded(site.operator.send(Invocation::new("records.add", &large).on("notes")).await);
    }

    // So it now gets only what had been read for it already.
    site.call("token.revoke", json!({"name": "slow"})).await;
    let (mut held, mut cursor) = (0, String::new());
    while let Some(event) = stalled.next().await {
        held += u64::from(event.kind == "document.transaction");
        cursor = event.cursor;
    }
    assert!(held < WRITES * 2 / 3, "{held}");

    let (mut resumed, _) =
        Follower::sse(site.get(&format!("/v1/events?after={cursor}"))).await.opened().await;
    let rest: Vec<_> = (held + 1..=WRITES).collect();
    assert_eq!(resumed.take(rest.len()).await.0, rest);
}
