//! The funnel as one caller has it: the same in this process and from another.

mod events;
mod handle;
mod tools;

use sar_protocols::{
    Fault,
    api::{CapabilityKind, Descriptor, Invocation, Outcome, ReadFeed},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

pub use self::{
    events::Events,
    handle::Handle,
    tools::{ToolReply, ToolSpec, Tools},
};

/// The most that a request from another process may hold.
pub const MAX_REQUEST_BYTES: usize = 32 << 20;

/// Which part of its catalog a caller wants.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CatalogQuery {
    /// Only what can be called on this document.
    pub document: Option<String>,
    pub kind: Option<CapabilityKind>,
    pub category: Option<String>,
    pub tag: Option<String>,
    /// All that the caller's role may ever call, which for an Agent is more than one turn's grant.
    #[serde(skip)]
    pub role: bool,
}

pub trait Api: Send + Sync {
    /// Never fails: a refusal is an outcome. Dropping the future cancels the call, unless that has
    /// begun to take effect.
    fn send(&self, invocation: Invocation) -> impl Future<Output = Outcome> + Send;

    fn catalog_where(
        &self,
        query: &CatalogQuery,
    ) -> impl Future<Output = Result<Vec<Descriptor>, Fault>> + Send;

    /// What may be called now.
    fn catalog(&self) -> impl Future<Output = Result<Vec<Descriptor>, Fault>> + Send {
        async { self.catalog_where(&CatalogQuery::default()).await }
    }

    /// The output of a call, as your own type.
    fn call<T: DeserializeOwned>(
        &self,
        id: &str,
        input: impl Serialize,
    ) -> impl Future<Output = Result<T, Fault>> + Send {
        let invocation = Invocation::new(id, input);
        async { self.send(invocation).await.into_result() }
    }

    /// The events after the query's cursor, or without one all that happen once this has returned.
    fn events(&self, query: ReadFeed) -> impl Future<Output = Result<Events<&Self>, Fault>> + Send {
        Events::open(self, query)
    }
}

impl<A: Api + ?Sized> Api for &A {
    async fn send(&self, invocation: Invocation) -> Outcome {
        A::send(self, invocation).await
    }

    async fn catalog_where(&self, query: &CatalogQuery) -> Result<Vec<Descriptor>, Fault> {
        A::catalog_where(self, query).await
    }
}

/// The refusal of a request beyond [`MAX_REQUEST_BYTES`].
pub fn too_large() -> Fault {
    let message = format!("the request is larger than {} MiB", MAX_REQUEST_BYTES >> 20);
    Fault::invalid(message, "Send it in parts, or pass large data as files.")
}
