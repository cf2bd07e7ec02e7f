//! Data to read from, outside undo. Each document is a resource too, and both are granted by name.

use std::sync::Arc;

use async_trait::async_trait;
use sar_protocols::{
    Code, Fault,
    api::{
        CapabilityKind, Invocation, Nothing, Outcome,
        documents::{Items, Query, QueryResource, ResourceInfo, Resources},
    },
    text::suggest,
};

use super::{BASIC, Call, Capability, Funnel, OPERATE};

#[async_trait]
pub trait Resource: Send + Sync {
    fn about(&self) -> ResourceInfo;

    /// [`Query::select`] does this for items that are at hand.
    async fn query(&self, query: Query) -> Result<Items, Fault>;

    /// For one that is a document of another SAR.
    async fn invoke(&self, invocation: Invocation) -> Outcome {
        let message = format!("{} is not a document", self.about().id);
        let fault = Fault::new(Code::Unsupported, message, "It can only be queried.");
        Outcome::new(invocation.id, Err(fault))
    }
}

impl Funnel {
    pub fn add_resource(&self, resource: Arc<dyn Resource>) -> Result<(), Fault> {
        let id = resource.about().id;
        self.require_free_name(&id)?;
        self.0.resources.write().insert(id, resource);
        Ok(())
    }

    pub fn remove_resource(&self, id: &str) {
        self.0.resources.write().remove(id);
    }

    pub fn require_free_name(&self, name: &str) -> Result<(), Fault> {
        if self.0.resources.read().contains_key(name) || self.library().is_taken(name)? {
            let message = format!("a document or a resource is named `{name}` already");
            return Err(Fault::conflict(message, "Choose another name."));
        }
        Ok(())
    }
}

impl Call {
    /// Those that its caller may read.
    pub fn resources(&self) -> Vec<ResourceInfo> {
        let documents = self.funnel().library().all().into_iter().map(|it| ResourceInfo {
            id: it.name().into(),
            description: format!("A document of the {} pack.", it.info().pack),
        });
        let others: Vec<_> =
            self.funnel().0.resources.read().values().map(|it| it.about()).collect();
        documents.chain(others).filter(|it| self.caller().grant.reaches(&it.id, false)).collect()
    }

    pub async fn query_resource(&self, id: &str, query: Query) -> Result<Items, Fault> {
        match self.outside_resource(id, false)? {
            Some(resource) => resource.query(query).await,
            None => {
                self.invoke(Invocation::new("document.entities", query).on(id)).await.into_result()
            }
        }
    }

    /// Makes a call on a resource that is a document, here or elsewhere, as [`Self::invoke`] does.
    /// `writes` says whether it takes the right to write there.
    pub async fn invoke_on(&self, id: &str, writes: bool, mut invocation: Invocation) -> Outcome {
        match self.outside_resource(id, writes) {
            Ok(Some(resource)) => {
                invocation.key =
                    invocation.key.map(|key| format!("{}/{key}", hex::encode(self.key())));
                invocation.dry_run |= self.is_dry_run();
                invocation.trace_id = Some(self.trace_id().into());
                resource.invoke(invocation).await
            }
            Ok(None) => self.invoke(invocation.on(id)).await,
            Err(fault) => Outcome::new(invocation.id, Err(fault)),
        }
    }

    pub(super) fn require_resource(&self, id: &str) -> Result<(), Fault> {
        let known = self.resources();
        if known.iter().any(|it| it.id == id) {
            return Ok(());
        }
        let advice = suggest(id, known.iter().map(|it| it.id.as_str()));
        Err(Fault::new(Code::NotFound, format!("you have no document or resource `{id}`"), advice))
    }

    /// `None` for a document of this funnel, which checks its callers by itself.
    fn outside_resource(&self, id: &str, writes: bool) -> Result<Option<Arc<dyn Resource>>, Fault> {
        self.require_resource(id)?;
        if !self.caller().grant.reaches(id, writes) {
            let message = format!("{} may not write to {id}", self.caller().id);
            return Err(Fault::new(Code::PermissionDenied, message, OPERATE.when_missing));
        }
        Ok(self.funnel().0.resources.read().get(id).cloned())
    }
}

pub(super) fn capabilities() -> Vec<Capability> {
    let list = async |call: Call, Nothing {}| Ok(Resources { resources: call.resources() });
    let query = async |call: Call, QueryResource { resource, filter, page }| {
        call.query_resource(&resource, Query { filter, page }).await
    };
    let (lists, reads) = (
        "Lists the documents and other data that you may read.",
        "Reads a page of a resource's items.",
    );
    vec![
        Capability::new(CapabilityKind::Read, "resource.list", lists, BASIC, list),
        Capability::new(CapabilityKind::Read, "resource.query", reads, BASIC, query),
    ]
}
