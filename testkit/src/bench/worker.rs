//! An embedded runtime that makes durable steps on request.
//!
//! It reads `{"ids": [...], "steps": N}` lines, and writes `@` and a JSON event: `ready`, `done`,
//! and `step` for the step that `BENCH_HOLD` blocks in or for each one under `BENCH_RESUME`.

use std::sync::Arc;

use async_trait::async_trait;
use base64::Engine;
use sar::{
    Client, Config, DataDir, Fault, Runtime,
    api::{Entry, RunStarted, RunStatus, Status},
    session::{Attempt, Ending, Harness, TurnReport},
};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

const DATA_DIR: &str = "data";
const CONCURRENT_RUNS: usize = 64;

struct Steps {
    hold_at: Option<u64>,
    announces_all: bool,
}

#[async_trait]
impl Harness for Steps {
    async fn run(&self, Attempt { seat, turn, .. }: Attempt<'_>) -> Result<TurnReport, Fault> {
        if seat.name.is_main() {
            let client =
                Client::of_turn(DataDir::new(DATA_DIR), turn.token.clone(), Entry::Program);
            client
                .call::<Value>("complete_project", json!({"rationale": "All steps are made."}))
                .await?;
            return Ok(Ending::Completed { handoff: "".into() }.into());
        }
        let step = turn.inbox.turn.0 - 1;
        if self.announces_all || self.hold_at == Some(step) {
            say(json!({"event": "step", "i": step}));
        }
        if self.hold_at == Some(step) {
            std::future::pending::<()>().await;
        }
        let mut bytes = [0; 768];
        fastrand::fill(&mut bytes);
        Ok(Ending::Completed { handoff: base64::prelude::BASE64_STANDARD.encode(bytes).into() }
            .into())
    }
}

pub async fn serve() {
    let hold_at = std::env::var("BENCH_HOLD").ok().map(|step| step.parse().unwrap());
    let mut config = Config::new(DATA_DIR);
    config.policy.worker_slots = CONCURRENT_RUNS;
    config.harnesses.insert(
        "steps".into(),
        Arc::new(Steps { hold_at, announces_all: std::env::var("BENCH_RESUME").is_ok() }),
    );
    let runtime = Arc::new(Runtime::start(config).await.unwrap());
    say(json!({"event": "ready"}));

    let mut orders = BufReader::new(tokio::io::stdin()).lines();
    while let Some(order) = orders.next_line().await.unwrap() {
        let order: Value = serde_json::from_str(&order).unwrap();
        let steps = order["steps"].as_u64().unwrap();
        let runs: tokio::task::JoinSet<_> =
            order["ids"].as_array().unwrap().iter().map(|_| run(runtime.clone(), steps)).collect();
        say(json!({"event": "done", "steps": runs.join_all().await.iter().sum::<u64>()}));
    }
}

/// Main's closing turn is not counted.
async fn run(runtime: Arc<Runtime>, steps: u64) -> u64 {
    let workflow = crate::ping_pong(&json!({"harness": "steps"}), steps);
    let started: RunStarted = runtime
        .call("run.start", json!({"workflow": workflow, "requirement": "Make steps."}))
        .await
        .unwrap();
    let status: RunStatus =
        runtime.call("run.wait", json!({"run": started.id, "timeoutMs": 3_600_000})).await.unwrap();
    assert_eq!(status.summary.status, Status::Completed);
    status.turns - 1
}

fn say(event: Value) {
    println!("@{event}");
}
