//! SAR, the Supervised Agent Runtime, with its standard parts wired together.
//!
//! `sard` is this library with a signal handler, and a program of your own can be the same:
//!
//! ```no_run
//! use sar::{Config, Runtime, api::{RunStarted, RunStatus}};
//! use serde_json::json;
//!
//! fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     sar::helper_main();
//!     tokio::runtime::Runtime::new()?.block_on(async {
//!         let runtime = Runtime::start(Config::new("sar-data")).await?;
//!         let workflow: serde_json::Value = serde_json::from_slice(&std::fs::read("workflow.json")?)?;
//!         let start = json!({"workflow": workflow, "requirement": "Tune the solver."});
//!         let run: RunStarted = runtime.call("run.start", start).await?;
//!         let status: RunStatus = runtime.call("run.wait", json!({"run": run.id, "timeoutMs": 60_000})).await?;
//!         println!("{}", status.summary.status);
//!         runtime.close().await;
//!         Ok(())
//!     })
//! }
//! ```
//!
//! [`Api`] is the same for [`Runtime::api`] and for a [`Client`] of another process. [`Tools`]
//! hands it to a model loop of your own:
//!
//! ```no_run
//! use sar::{Api, Client, Fault, Tools, api::Protocol::ChatCompletions};
//! use serde_json::{Value, json};
//! # async fn complete(_request: Value) -> Value { json!({}) }
//!
//! async fn chat(api: impl Api, task: &str) -> Result<Value, Fault> {
//!     let tools = Tools::new(api).on("notes".to_owned());
//!     let specs = tools.specs(ChatCompletions).await?;
//!     let mut messages = vec![json!({"role": "user", "content": task})];
//!     loop {
//!         let reply = complete(json!({"messages": messages, "tools": specs})).await;
//!         let Some(calls) = reply["tool_calls"].as_array() else { return Ok(reply) };
//!         messages.push(reply.clone());
//!         for call in calls {
//!             messages.push(tools.answer(ChatCompletions, call).await);
//!         }
//!     }
//! }
//!
//! # async fn example(token: String) -> Result<Value, Fault> {
//! chat(Client::remote("https://sar.example.org", token)?, "Move the wells 5 east.").await
//! # }
//! ```

mod backends;
pub mod cli;
mod doctor;
mod runtime;

use std::{
    path::PathBuf,
    sync::atomic::{AtomicBool, Ordering},
};

pub use backends::{BackendKind, Backends};
pub use runtime::{Config, Runtime};
pub use sar_actors::{Policy, notify::Notifier, session};
pub use sar_client::{Client, Patience};
pub use sar_connect as connect;
pub use sar_process::KeeperOptions;
pub use sar_protocols::{Code, Fault, api, workflow};
pub use sar_runtime::entry::{Api, CatalogQuery, Events, Handle, ToolReply, ToolSpec, Tools};
pub use sar_runtime::{DataDir, documents, funnel, journal};
pub use sar_server::Allowed;
pub use sar_systemd::Systemd;
pub use sar_telemetry::Otlp;

static IS_OWN_HELPER: AtomicBool = AtomicBool::new(false);

/// Call it first in `main`, before any thread is started. When SAR has launched this executable as
/// a keeper or as an Agent's `sarctl`, it does that job and never returns.
pub fn helper_main() {
    let launched_as = std::env::args_os().next().map(PathBuf::from).unwrap_or_default();
    let code = match launched_as.file_name().and_then(|name| name.to_str()) {
        Some(sar_process::KEEPER_NAME) => sar_process::keeper_main(),
        Some(sar_process::CLIENT_NAME) => cli::sarctl(),
        _ => return IS_OWN_HELPER.store(true, Ordering::Relaxed),
    };
    std::process::exit(code.into());
}

/// This executable, if it has called [`helper_main`].
fn own_helper() -> Option<PathBuf> {
    IS_OWN_HELPER.load(Ordering::Relaxed).then(|| "/proc/self/exe".into())
}
