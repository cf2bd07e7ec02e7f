use futures_util::future::BoxFuture;
use sar_protocols::{
    Fault,
    api::{Descriptor, Invocation, Outcome},
};
use tokio_util::sync::CancellationToken;

use super::{Api, CatalogQuery};
use crate::funnel::{Caller, Funnel};

/// A funnel in this process, and who calls it.
#[derive(Clone)]
pub struct Handle {
    funnel: Funnel,
    caller: Caller,
}

/// A call that is cancelled when it is dropped, but runs to its end, so no write is left half done.
struct UnderWay {
    rest: Option<BoxFuture<'static, Outcome>>,
    cancel: CancellationToken,
}

impl Handle {
    pub fn new(funnel: Funnel, caller: Caller) -> Self {
        Self { funnel, caller }
    }
}

impl Api for Handle {
    async fn send(&self, invocation: Invocation) -> Outcome {
        if let Err(lapsed) = self.funnel.check_current(&self.caller) {
            return Outcome::new(invocation.id, Err(lapsed));
        }
        let Self { funnel, caller } = self.clone();
        let mut call = UnderWay { rest: None, cancel: CancellationToken::new() };
        let cancel = call.cancel.clone();
        let whole = async move { funnel.invoke_until(&caller, invocation, cancel).await };
        let outcome = call.rest.insert(Box::pin(whole)).await;
        call.rest = None;
        outcome
    }

    async fn catalog_where(&self, query: &CatalogQuery) -> Result<Vec<Descriptor>, Fault> {
        let CatalogQuery { document, kind, category, tag, role } = query;
        self.funnel.check_current(&self.caller)?;
        let grant = if *role { &self.caller.role } else { &self.caller.grant };
        let mut catalog = match document {
            Some(name) => self.funnel.catalog_of(grant, name)?,
            None => self.funnel.catalog(grant),
        };
        catalog.retain(|it| {
            kind.is_none_or(|kind| kind == it.kind)
                && category.as_ref().is_none_or(|category| *category == it.category)
                && tag.as_ref().is_none_or(|tag| it.tags.contains(tag))
        });
        Ok(catalog)
    }
}

impl Drop for UnderWay {
    fn drop(&mut self) {
        if let Some(rest) = self.rest.take()
            && let Ok(tasks) = tokio::runtime::Handle::try_current()
        {
            self.cancel.cancel();
            tasks.spawn(rest);
        }
    }
}
