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
pub use sar_client::Client;
pub use sar_connect as connect;
pub use sar_process::KeeperOptions;
pub use sar_protocols::{Code, Fault, api, workflow};
pub use sar_runtime::{DataDir, documents, funnel, journal};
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
