//! An actor's slow work, done beside it.

use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use sar_protocols::{Code, Fault};
use tokio_util::task::AbortOnDropHandle;

/// A panic is reported as a fault, since the actor would otherwise wait for ever.
pub fn spawn<T>(
    what: &'static str,
    work: impl Future<Output = Result<T, Fault>> + Send + 'static,
    report: impl FnOnce(Result<T, Fault>) + Send + 'static,
) -> AbortOnDropHandle<()> {
    let panicked = move |_| {
        Err(Fault::new(Code::HandlerError, format!("{what} panicked"), "See private/sard.log."))
    };
    let outcome = AssertUnwindSafe(work).catch_unwind();
    AbortOnDropHandle::new(tokio::spawn(
        async move { report(outcome.await.unwrap_or_else(panicked)) },
    ))
}
