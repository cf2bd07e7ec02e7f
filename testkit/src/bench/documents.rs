//! Documents: what a call costs as the state grows, and how many go through.

use std::time::{Duration, Instant};

use sar::{
    Config, Runtime,
    api::{DaemonStatus, Entry, Invocation},
    funnel::Caller,
};
use serde_json::{Value, json};

use crate::median;

const SMALL: usize = 1000;
const LARGE: usize = 100_000;
const ROUNDS: usize = 2000;
const READS: usize = 500_000;
const CLIENTS: usize = 16;
const LOAD_FOR: Duration = Duration::from_secs(3);

pub fn calls() -> Vec<(&'static str, f64)> {
    let dir = tempfile::tempdir().unwrap();
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let config = Config { listen: Some(([127, 0, 0, 1], 0).into()), ..Config::new(dir.path()) };
        let host = Host {
            runtime: Runtime::start(config).await.unwrap(),
            caller: Caller::operator(Entry::Program),
        };
        for size in [SMALL, LARGE] {
            host.fill(size).await;
        }
        let write = host.compare(shift).await;
        let query = host.compare(query).await;
        let in_macro = host.compare(|size| on(size, "nudge", json!({"id": any_id(size)}))).await;
        let began = Instant::now();
        for _ in 0..READS {
            host.send(self::query(LARGE)).await;
        }
        let reads = READS as f64 / began.elapsed().as_secs_f64();
        let figures = vec![
            ("documents: a write at 1,000, us", write[0]),
            ("documents: a write at 100,000, us", write[1]),
            ("documents: a query at 1,000, us", query[0]),
            ("documents: a query at 100,000, us", query[1]),
            ("documents: a macro at 1,000, us", in_macro[0]),
            ("documents: a macro at 100,000, us", in_macro[1]),
            ("documents: reads/s in process", reads),
            ("documents: writes/s over HTTP", host.http_writes().await),
        ];
        host.runtime.close().await;
        figures
    })
}

struct Host {
    runtime: Runtime,
    caller: Caller,
}

impl Host {
    async fn send(&self, invocation: Invocation) {
        let outcome = self.runtime.funnel().invoke(&self.caller, invocation).await;
        assert!(outcome.ok, "{outcome:?}");
    }

    async fn fill(&self, size: usize) {
        self.send(Invocation::new(
            "document.create",
            json!({"name": size.to_string(), "pack": "records"}),
        ))
        .await;
        for first in (0..size).step_by(SMALL) {
            let record = |it| json!({"id": format!("r{it}"), "x": it, "y": 0, "props": {"kind": "well", "depth": it % 97}});
            self.send(on(
                size,
                "records.add",
                json!({"records": Vec::from_iter((first..first + SMALL).map(record))}),
            ))
            .await;
        }
        let step = |id| json!({"id": id, "capability": "records.translate", "input": {"ids": ["$input.id"], "dx": 1, "dy": 0}});
        let nudge = json!({
            "id": "nudge", "description": "Moves a record twice.",
            "inputSchema": {"properties": {"id": {"type": "string"}}}, "steps": [step("once"), step("again")],
        });
        self.send(on(size, "macro.define", nudge)).await;
    }

    /// The median microseconds on each document. They take turns, so both meet the same machine.
    async fn compare(&self, call: impl Fn(usize) -> Invocation) -> [f64; 2] {
        let mut times = [Vec::new(), Vec::new()];
        for (size, index) in [SMALL, LARGE].into_iter().zip(0..).cycle().take(2 * ROUNDS) {
            let (invocation, began) = (call(size), Instant::now());
            self.send(invocation).await;
            times[index].push(began.elapsed().as_secs_f64() * 1e6);
        }
        times.map(median)
    }

    async fn http_writes(&self) -> f64 {
        let status: DaemonStatus = self.runtime.call("daemon.status", ()).await.unwrap();
        let (url, token) =
            (status.url.unwrap() + "/v1/invoke", self.runtime.funnel().secrets().operator_token());
        let (client, began) =
            (reqwest::Client::builder().no_proxy().build().unwrap(), Instant::now());
        let writer = async |_| {
            let mut writes = 0;
            while began.elapsed() < LOAD_FOR {
                let body = json!(shift(LARGE).keyed(fastrand::u128(..).to_string())).to_string();
                let request =
                    client.post(&url).bearer_auth(token).header("content-type", "application/json");
                let answer = request.body(body).send().await.unwrap().bytes().await.unwrap();
                assert!(answer.starts_with(br#"{"ok":true"#), "{answer:?}");
                writes += 1;
            }
            writes
        };
        let writes: u32 =
            futures_util::future::join_all((0..CLIENTS).map(writer)).await.iter().sum();
        f64::from(writes) / began.elapsed().as_secs_f64()
    }
}

fn on(size: usize, id: &str, input: Value) -> Invocation {
    Invocation { id: id.into(), input, ..Invocation::default() }.on(size.to_string())
}

fn any_id(size: usize) -> String {
    format!("r{}", fastrand::usize(..size))
}

fn shift(size: usize) -> Invocation {
    on(size, "records.translate", json!({"ids": [any_id(size)], "dx": 1, "dy": 0}))
}

fn query(size: usize) -> Invocation {
    on(size, "records.query", json!({"ids": [any_id(size)]}))
}
