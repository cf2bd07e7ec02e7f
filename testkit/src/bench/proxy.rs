//! What the proxy adds: Messages in, Chat Completions out, 100 KB up and 200 chunks down.

use std::{
    convert::Infallible,
    fs,
    time::{Duration, Instant},
};

use axum::{Router, body::Body, body::Bytes, routing::post, serve::ListenerExt};
use futures_util::{StreamExt, future::join_all, stream};
use sar_testkit::proxy::ProxyClient;
use serde_json::{Value, json};

use crate::{median, turns};

const CHUNKS: usize = 200;
const SERIAL_REQUESTS: usize = 500;
const CLIENTS: usize = 32;
const REQUESTS_EACH: usize = 100;

pub fn proxied_requests() -> Vec<(&'static str, f64)> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let mut world = turns::world();
    world.start_daemon();
    let upstream = start_upstream();
    world.json(&[
        "gateway",
        "add",
        "g",
        "--url",
        &upstream,
        "--protocol",
        "chat-completions",
        "--model",
        "m",
        "--key-env",
        "KEY",
        "--allow-local",
    ]);
    let operator = ProxyClient::of(&world, "g");
    let gate = world.gate("gate");
    let script = json!({"command": ["sh", "-c", "echo $OPENAI_API_KEY > token; read _ < gate"]});
    world.start_run_with(&crate::ping_pong(&script, 1), &["--bind", "ping=g"]);
    let _held = gate.arrival();

    let direct = Load::new(format!("{upstream}/chat/completions"), "");
    let proxied = Load::new(format!("{}/v1/messages", operator.url), &operator.token);
    let metered = Load::new(proxied.url.clone(), &world.lines("token")[0]);
    let sard = world.json(&["daemon", "status"])["pid"].clone();
    runtime.block_on(async {
        let mut times = [Vec::new(), Vec::new(), Vec::new()];
        for _ in 0..SERIAL_REQUESTS {
            for (load, times) in [&direct, &proxied, &metered].into_iter().zip(&mut times) {
                times.push(load.first_token_ms().await);
            }
        }
        let [direct_ms, proxied_ms, metered_ms] = times.map(median);
        vec![
            ("proxy: added to the first token, ms", proxied_ms - direct_ms),
            ("proxy: the same, counted for a run, ms", metered_ms - direct_ms),
            ("proxy: requests/s", proxied.rate().await),
            ("proxy: requests/s, counted for a run", metered.rate().await),
            ("proxy: a stalled reader's cost, MiB", stalled_readers_mib(&proxied, &sard).await),
        ]
    })
}

/// The model `flood` never stops.
fn start_upstream() -> String {
    let event = |choices: Value, usage: Value| {
        let chunk = json!({"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": choices, "usage": usage});
        Bytes::from(format!("data: {chunk}\n\n"))
    };
    let token = |number| {
        event(
            json!([{"index": 0, "delta": {"content": format!(" tok{number}")}, "finish_reason": null}]),
            Value::Null,
        )
    };
    let mut events: Vec<_> = (0..CHUNKS).map(token).collect();
    events.push(event(json!([{"index": 0, "delta": {}, "finish_reason": "stop"}]), Value::Null));
    events.push(event(json!([]), json!({"prompt_tokens": 25_000, "completion_tokens": CHUNKS})));
    events.push("data: [DONE]\n\n".into());
    let answer = async move |request: Bytes| {
        let floods = memchr::memmem::find(&request, br#""flood""#).is_some();
        let events = if floods {
            stream::repeat(events[0].clone()).boxed()
        } else {
            stream::iter(events).boxed()
        };
        (
            [("content-type", "text/event-stream")],
            Body::from_stream(events.map(Ok::<_, Infallible>)),
        )
    };
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/v1", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        listener.set_nonblocking(true).unwrap();
        runtime.block_on(async {
            let listener = tokio::net::TcpListener::from_std(listener)
                .unwrap()
                .tap_io(|it| it.set_nodelay(true).unwrap());
            axum::serve(listener, Router::new().route("/v1/chat/completions", post(answer))).await
        })
    });
    url
}

struct Load {
    client: reqwest::Client,
    url: String,
    token: String,
    body: Bytes,
}

impl Load {
    fn new(url: String, token: &str) -> Self {
        let text = "A line of about fifty bytes, with a \"quote\" in it\n".repeat(46);
        let messages =
            (0..41).map(|turn| json!({"role": (["user", "assistant"][turn % 2]), "content": text}));
        let body = json!({"model": "m", "max_tokens": 1024, "stream": true, "messages": Vec::from_iter(messages)});
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        Self { client, url, token: token.into(), body: body.to_string().into() }
    }

    async fn send(&self, body: Bytes) -> reqwest::Response {
        let request = self.client.post(&self.url).bearer_auth(&self.token).body(body);
        request.send().await.unwrap().error_for_status().unwrap()
    }

    async fn first_token_ms(&self) -> f64 {
        let (began, mut first, mut all) = (Instant::now(), None, Vec::new());
        let mut reply = self.send(self.body.clone()).await;
        while let Some(chunk) = reply.chunk().await.unwrap() {
            all.extend_from_slice(&chunk);
            first = first.or_else(|| memchr::memmem::find(&all, b" tok0").map(|_| began.elapsed()));
        }
        assert_eq!(memchr::memmem::find_iter(&all, b"\" tok").count(), CHUNKS);
        first.unwrap().as_secs_f64() * 1000.0
    }

    async fn rate(&self) -> f64 {
        let began = Instant::now();
        join_all(
            (0..CLIENTS)
                .map(|_| stream::iter(0..REQUESTS_EACH).then(|_| self.first_token_ms()).count()),
        )
        .await;
        (CLIENTS * REQUESTS_EACH) as f64 / began.elapsed().as_secs_f64()
    }
}

/// The growth of sard for each client that reads nothing of an endless reply for two seconds.
async fn stalled_readers_mib(load: &Load, sard: &Value) -> f64 {
    let resident_mib = || {
        let pages = fs::read_to_string(format!("/proc/{sard}/statm")).unwrap();
        pages.split(' ').nth(1).unwrap().parse::<f64>().unwrap() / 256.0
    };
    let request =
        json!({"model": "flood", "stream": true, "messages": [{"role": "user", "content": "Go."}]});
    let before = resident_mib();
    let _unread = join_all((0..CLIENTS).map(|_| load.send(request.to_string().into()))).await;
    tokio::time::sleep(Duration::from_secs(2)).await;
    (resident_mib() - before) / CLIENTS as f64
}
