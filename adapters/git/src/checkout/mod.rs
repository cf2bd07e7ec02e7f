//! An Agent's checkout.

mod inspect;
mod layout;
mod leavings;
mod markers;
mod merging;
mod opened;
mod rescue;
mod revision;
mod staging;

use std::path::{Path, PathBuf};

use sar_actors::repository::git::{Authorship, Checkout, Comparison, Merge, Rescue};
use sar_protocols::{
    Fault,
    api::git::{CheckoutStatus, CommitId, CommitSummary},
};

use self::opened::Opened;
use crate::{
    error::{self, attempt},
    exclusive::Exclusive,
    repository::Bare,
};

pub struct AgentCheckout {
    repository: Bare,
    dir: PathBuf,
}

impl AgentCheckout {
    pub fn new(repository: Bare, dir: &Path) -> Self {
        Self { repository, dir: dir.into() }
    }

    fn alone<T>(&self, doing: &str, work: impl FnOnce() -> error::Result<T>) -> Result<T, Fault> {
        let _turn = Exclusive::wait_for(&self.dir);
        attempt(doing, &self.dir, work)
    }

    fn run<T>(
        &self,
        doing: &str,
        work: impl FnOnce(&Opened) -> error::Result<T>,
    ) -> Result<T, Fault> {
        self.alone(doing, || work(&Opened::existing(&self.repository, &self.dir)?))
    }
}

impl Checkout for AgentCheckout {
    fn begin(
        &self,
        branch: &str,
        commit: &CommitId,
        rescue: &Rescue,
    ) -> Result<Option<CommitId>, Fault> {
        self.alone("prepare the checkout", || {
            let saved = layout::begin(&self.repository, &self.dir, branch, commit, rescue)?;
            Ok(saved.map(|id| id.to_string()))
        })
    }

    fn status(&self) -> Result<CheckoutStatus, Fault> {
        self.run("read the status of", |checkout| checkout.status())
    }

    fn stage(&self, paths: &[String]) -> Result<(), Fault> {
        self.run("stage in", |checkout| checkout.stage(paths))
    }

    fn unstage(&self, paths: &[String]) -> Result<(), Fault> {
        self.run("unstage in", |checkout| checkout.unstage(paths))
    }

    fn commit(&self, everything: bool, by: &Authorship) -> Result<Option<CommitId>, Fault> {
        self.run("commit in", |checkout| {
            Ok(checkout.commit(everything, by)?.map(|id| id.to_string()))
        })
    }

    fn publish(&self) -> Result<CommitId, Fault> {
        self.run("publish from", |checkout| {
            let head = checkout.head()?;
            self.repository.store(&checkout.objects, head)?;
            Ok(head.to_string())
        })
    }

    fn check_markers(&self, commit: &CommitId, bases: &[CommitId]) -> Result<(), Fault> {
        self.run("look for conflicts in", |checkout| checkout.check_for_marker_sets(commit, bases))
    }

    fn merge(&self, commit: &CommitId, by: &Authorship) -> Result<Merge, Fault> {
        self.run("merge in", |checkout| checkout.merge(commit, by))
    }

    fn revert(
        &self,
        revision: &str,
        mainline: Option<usize>,
        is_preview: bool,
        by: &Authorship,
    ) -> Result<Merge, Fault> {
        self.run("revert in", |checkout| checkout.revert(revision, mainline, is_preview, by))
    }

    fn abort(&self) -> Result<(), Fault> {
        self.run("abort in", |checkout| checkout.abort())
    }

    fn log(&self, revision: &str, skip: usize, limit: usize) -> Result<Vec<CommitSummary>, Fault> {
        self.run("read the history of", |checkout| checkout.log(revision, skip, limit))
    }

    fn diff(&self, comparison: &Comparison) -> Result<String, Fault> {
        self.run("compare in", |checkout| checkout.diff(comparison))
    }

    fn restore_tracked(&self) -> Result<(), Fault> {
        self.run("restore files in", |checkout| checkout.restore_tracked())
    }

    fn ignore_untracked(&self) -> Result<(), Fault> {
        self.run("ignore files in", |checkout| checkout.ignore_untracked())
    }

    fn delete_untracked(&self) -> Result<(), Fault> {
        self.run("clean", |checkout| checkout.delete_untracked())
    }

    fn save(&self, rescue: &Rescue) -> Result<Option<CommitId>, Fault> {
        self.alone("save the checkout", || {
            Ok(layout::save(&self.repository, &self.dir, rescue)?.map(|id| id.to_string()))
        })
    }

    fn remove(&self, rescue: &Rescue) -> Result<Option<CommitId>, Fault> {
        self.alone("remove the checkout", || {
            Ok(layout::remove(&self.repository, &self.dir, rescue)?.map(|id| id.to_string()))
        })
    }
}
