use std::sync::Arc;

use futures_util::future::BoxFuture;
use sar_protocols::api::{Invocation, Outcome};

use super::{Caller, Funnel, call::Setting};

/// Wraps every call. It sees the input as it was sent, and may change it or answer by itself.
pub trait Middleware: Send + Sync {
    fn around<'a>(
        &'a self,
        caller: &'a Caller,
        invocation: Invocation,
        next: Next<'a>,
    ) -> BoxFuture<'a, Outcome>;
}

/// The rest of the funnel.
#[derive(Clone, Copy)]
pub struct Next<'a> {
    pub(super) funnel: &'a Funnel,
    pub(super) caller: &'a Caller,
    pub(super) setting: &'a Setting,
    pub(super) rest: &'a [Arc<dyn Middleware>],
}

impl<'a> Next<'a> {
    pub fn funnel(self) -> &'a Funnel {
        self.funnel
    }

    /// Boxed here, so that the funnel's large future is not copied into each middleware's.
    pub fn run(self, invocation: Invocation) -> BoxFuture<'a, Outcome> {
        match self.rest {
            [first, rest @ ..] => first.around(self.caller, invocation, Next { rest, ..self }),
            [] => Box::pin(self.funnel.admit(self.caller, invocation, self.setting)),
        }
    }
}
