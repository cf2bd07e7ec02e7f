//! The one way into SAR: look-up, permission, validation, approval, handler, commit, audit.

mod admission;
mod approvals;
mod audit;
mod call;
mod caller;
mod capability;
mod catalog;
mod doctor;
mod errors;
mod feed;
mod guardrails;
mod jobs;
mod later;
mod middleware;
mod receipts;
mod resources;
mod search;
mod tokens;

use std::{any::Any, collections::BTreeMap, sync::Arc};

use futures_util::future::BoxFuture;
use parking_lot::RwLock;
use sar_protocols::{
    Fault, Timestamp,
    api::{Invocation, Outcome},
};
use tokio_util::sync::CancellationToken;

pub use self::{
    call::Call,
    caller::{
        Authenticator, BASIC, Caller, GOVERN, Grant, OPERATE, Permission, READ_DOCUMENTS,
        WRITE_DOCUMENTS,
    },
    capability::Capability,
    doctor::{Inventory, diagnose},
    feed::Feed,
    later::call_off_later_calls,
    middleware::{Middleware, Next},
    receipts::mint_key,
    resources::Resource,
    search::{TOOLS_PER_GOAL, select_tools},
};
pub(crate) use self::{
    call::Setting,
    catalog::check_id,
    guardrails::{Reservation, check_fence},
};
use crate::{
    Secrets,
    documents::{self, Library, Pack},
    journal::Journal,
};

/// All that a host declares.
#[derive(Default)]
pub struct Parts {
    pub capabilities: Vec<Capability>,
    pub packs: Vec<Pack>,
    /// The first is the outermost.
    pub middleware: Vec<Arc<dyn Middleware>>,
    pub resources: Vec<Arc<dyn Resource>>,
    /// By the names in capabilities' `requires`.
    pub services: BTreeMap<String, Arc<dyn Any + Send + Sync>>,
    pub feeds: Vec<Arc<dyn Feed>>,
    /// For tokens that are neither the operator's nor scoped ones.
    pub authenticator: Option<Arc<dyn Authenticator>>,
}

#[derive(Clone)]
pub struct Funnel(Arc<Inner>);

struct Inner {
    journal: Journal,
    secrets: Arc<Secrets>,
    capabilities: RwLock<BTreeMap<String, Arc<Capability>>>,
    resources: RwLock<BTreeMap<String, Arc<dyn Resource>>>,
    library: Library,
    middleware: Vec<Arc<dyn Middleware>>,
    services: BTreeMap<String, Arc<dyn Any + Send + Sync>>,
    feeds: Vec<Arc<dyn Feed>>,
    authenticator: Option<Arc<dyn Authenticator>>,
    audit: audit::Audit,
    errors: errors::Monitor,
    keys: receipts::KeyLocks,
    tallies: guardrails::Tallies,
    jobs: jobs::Running,
    /// Held while a token, an approval or a job is read and written back.
    governing: tokio::sync::Mutex<()>,
    closing: CancellationToken,
}

impl Funnel {
    pub async fn open(
        journal: Journal,
        secrets: Arc<Secrets>,
        parts: Parts,
    ) -> Result<Self, Fault> {
        let Parts { capabilities, packs, middleware, resources, services, feeds, authenticator } =
            parts;
        let funnel = Self(Arc::new(Inner {
            library: Library::open(journal.clone(), packs).await?,
            journal,
            secrets,
            capabilities: RwLock::default(),
            resources: RwLock::default(),
            middleware,
            services,
            feeds,
            authenticator,
            audit: Default::default(),
            errors: Default::default(),
            keys: Default::default(),
            tallies: Default::default(),
            jobs: Default::default(),
            governing: Default::default(),
            closing: CancellationToken::new(),
        }));
        let own = [
            approvals::capabilities,
            audit::capabilities,
            catalog::capabilities,
            doctor::capabilities,
            documents::capabilities,
            errors::capabilities,
            feed::capabilities,
            guardrails::capabilities,
            jobs::capabilities,
            resources::capabilities,
            search::capabilities,
            tokens::capabilities,
        ];
        own.iter()
            .flat_map(|of| of())
            .chain(capabilities)
            .try_for_each(|it| funnel.register(it))?;
        resources.into_iter().try_for_each(|resource| funnel.add_resource(resource))?;
        Ok(funnel)
    }

    /// Takes up the jobs and the approved calls that were under way. Call it when every capability
    /// is registered.
    pub fn resume(&self) -> Result<(), Fault> {
        self.resume_approvals()?;
        self.resume_jobs()
    }

    /// Stops its documents, and its jobs until the next start.
    pub fn close(&self) {
        self.0.closing.cancel();
        self.0.library.close();
        self.0.audit.flush(&self.0.journal);
    }

    /// Never fails: a refusal is an outcome.
    pub async fn invoke(&self, caller: &Caller, invocation: Invocation) -> Outcome {
        self.enter(caller, invocation, &Setting::default()).await
    }

    /// Once `cancel` fires, the call ends as `aborted` unless it has begun to take effect.
    pub async fn invoke_until(
        &self,
        caller: &Caller,
        invocation: Invocation,
        cancel: CancellationToken,
    ) -> Outcome {
        self.enter(caller, invocation, &Setting { cancel: Some(cancel), ..Setting::default() })
            .await
    }

    /// The journal's entries for the jobs and approvals that were over before `cutoff`.
    pub fn entries_settled_before(&self, cutoff: Timestamp) -> Result<Vec<String>, Fault> {
        Ok([self.old_jobs(cutoff)?, self.old_approvals(cutoff)?].concat())
    }

    pub fn journal(&self) -> &Journal {
        &self.0.journal
    }

    pub fn secrets(&self) -> &Secrets {
        &self.0.secrets
    }

    pub fn has_service(&self, name: &str) -> bool {
        self.0.services.contains_key(name)
    }

    pub fn packs(&self) -> impl Iterator<Item = &Pack> {
        self.0.library.packs().map(|pack| &**pack)
    }

    pub(crate) fn library(&self) -> &Library {
        &self.0.library
    }

    fn enter<'a>(
        &'a self,
        caller: &'a Caller,
        invocation: Invocation,
        setting: &'a Setting,
    ) -> BoxFuture<'a, Outcome> {
        Next { funnel: self, caller, setting, rest: &self.0.middleware }.run(invocation)
    }

    /// It ends when the funnel closes.
    fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.0.closing.clone().run_until_cancelled_owned(work));
    }
}
