//! Reaching a run's repository and its checkouts.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;
use sar_protocols::{Code, Fault, Name, RunId, Timestamp, api::git::CommitId};
use sar_runtime::blocking;
use tokio::sync::OwnedMutexGuard;

use super::{
    GitSpec,
    git::{Authorship, Checkout, Repository, Rescue},
};
use crate::{Tree, project::RunSpec, services::Services};

/// The repositories that are open. It outlives any Project, as the blocking calls on them do.
#[derive(Default)]
pub struct Repositories(Mutex<HashMap<RunId, Arc<Entry>>>);

#[derive(Default)]
struct Entry {
    repository: Mutex<Option<Arc<dyn Repository>>>,
    folders: Mutex<HashMap<PathBuf, Arc<tokio::sync::Mutex<()>>>>,
}

/// The right to have SAR work in one folder. Fences are checked while holding it.
pub struct Held {
    dir: PathBuf,
    _guard: OwnedMutexGuard<()>,
}

#[derive(Clone)]
pub struct Store {
    pub services: Arc<Services>,
    pub spec: Arc<RunSpec>,
    entry: Arc<Entry>,
}

impl Tree {
    pub fn store(&self, spec: Arc<RunSpec>) -> Store {
        Store::new(self.services.clone(), spec)
    }
}

impl Store {
    pub fn new(services: Arc<Services>, spec: Arc<RunSpec>) -> Self {
        let entry = services.repositories.0.lock().entry(spec.id).or_default().clone();
        Self { services, spec, entry }
    }

    pub fn git(&self) -> Result<&GitSpec, Fault> {
        self.spec.git.as_ref().ok_or_else(|| {
            Fault::new(
                Code::Unsupported,
                "the run does not use Git",
                "Set git.enabled in its workflow.",
            )
        })
    }

    pub fn dir(&self) -> PathBuf {
        self.services.dir.repository(self.spec.id)
    }

    pub async fn with<T: Send + 'static>(
        &self,
        act: impl FnOnce(&dyn Repository) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Fault> {
        self.git()?;
        let store = self.clone();
        blocking(move || act(&*store.open()?)).await
    }

    pub async fn hold(&self, dir: &Path) -> Held {
        let folder = self.entry.folders.lock().entry(dir.into()).or_default().clone();
        Held { dir: dir.into(), _guard: folder.lock_owned().await }
    }

    pub async fn hold_checkout(&self, agent: &Name) -> Held {
        self.hold(&self.spec.workspace_of(agent, &self.services.dir)).await
    }

    pub async fn in_checkout<T: Send + 'static>(
        &self,
        held: Held,
        act: impl FnOnce(&dyn Checkout, &dyn Repository) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Fault> {
        self.with(move |repository| {
            let held = held;
            act(&*repository.checkout(&held.dir), repository)
        })
        .await
    }

    /// No other user of it can be under way at the first opening, so any lock file is a dead one's.
    fn open(&self) -> Result<Arc<dyn Repository>, Fault> {
        let (mut slot, git) = (self.entry.repository.lock(), &self.services.ports.git);
        match &*slot {
            Some(repository) => Ok(repository.clone()),
            None => git
                .recover(&self.dir())
                .and_then(|()| git.open(&self.dir()))
                .inspect(|it| *slot = Some(it.clone())),
        }
    }
}

impl Drop for Store {
    /// The last user closes it.
    fn drop(&mut self) {
        let mut open = self.services.repositories.0.lock();
        if Arc::strong_count(&self.entry) == 2 {
            open.remove(&self.spec.id);
        }
    }
}

pub fn branch_ref(branch: &str) -> String {
    format!("refs/heads/{branch}")
}

pub fn rescue_ref(owner: &str) -> String {
    format!("refs/rescued/{owner}")
}

pub fn notes_of(agent: &Name) -> String {
    format!("agent-memory/{agent}/Memory.md")
}

pub fn tip(repository: &dyn Repository, branch: &str) -> Result<CommitId, Fault> {
    repository.head(&branch_ref(branch))?.ok_or_else(|| {
        Fault::new(
            Code::IntegrityFailed,
            format!("the repository has lost its branch {branch}"),
            "Restore it from a backup.",
        )
    })
}

pub fn by(author: &str, message: impl Into<String>) -> Authorship {
    Authorship { author: author.into(), message: message.into(), at: Timestamp::now() }
}

pub fn rescue(owner: &str) -> Rescue {
    Rescue { name: rescue_ref(owner), by: by(owner, "Save work that was not delivered") }
}
