//! A run's Git repository and its Agents' checkouts.
//!
//! An Agent writes everything in its checkout, so none is ever opened as a repository. Its
//! configuration is not read and no program is started. Its files are reached through a
//! [`folder::Folder`], which follows no link, and gix is handed their bytes.

mod checkout;
mod error;
mod exclusive;
mod files;
mod folder;
mod history;
mod limits;
mod merge;
mod objects;
mod patch;
mod paths;
mod refs;
mod repository;
mod seed;
mod tree;

use std::{path::Path, sync::Arc};

use sar_actors::repository::git::{Authorship, Git, Repository, Seed};
use sar_protocols::{Fault, Issue, api::git::CommitId};

use crate::{error::attempt, repository::Bare};

/// Git through gix, with no `git` program.
#[derive(Clone, Copy, Debug, Default)]
pub struct Gitoxide;

impl Git for Gitoxide {
    fn create(&self, dir: &Path, seed: &Seed) -> Result<(CommitId, Vec<Issue>), Fault> {
        attempt("create the repository", dir, || seed::create(dir, seed))
    }

    fn open(&self, dir: &Path) -> Result<Arc<dyn Repository>, Fault> {
        Ok(Arc::new(attempt("open the repository", dir, || Bare::open(dir))?))
    }

    fn checkpoint(
        &self,
        dir: &Path,
        folder: &Path,
        by: &Authorship,
    ) -> Result<(CommitId, Vec<Issue>), Fault> {
        attempt("take a checkpoint of", folder, || seed::checkpoint(dir, folder, by))
    }

    fn copy(
        &self,
        from: &Path,
        dir: &Path,
        main: &CommitId,
        others: &[CommitId],
    ) -> Result<(), Fault> {
        attempt("copy the repository", from, || repository::copy(from, dir, main, others))
    }

    fn recover(&self, dir: &Path) -> Result<(), Fault> {
        attempt("recover the repository", dir, || repository::recover(dir))
    }
}
