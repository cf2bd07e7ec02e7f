//! What makes SAR durable and governed. Nothing here knows what an Agent is.

pub mod bounded;
mod data_dir;
pub mod documents;
mod durable;
pub mod entry;
pub mod files;
pub mod funnel;
pub mod journal;
mod secrets;
pub mod supervisor;
pub mod tarball;

pub use data_dir::{DataDir, DataDirLock};
pub use durable::{Draft, Durable, Replayable};
pub use secrets::{Secrets, random_hex};

/// Runs file work off the async threads. A panic in it is the caller's panic.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(done) => done,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // Only a runtime that is shutting down cancels blocking work; it drops this task next.
        Err(Err(_)) => std::future::pending().await,
    }
}
