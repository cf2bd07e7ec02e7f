//! The port to Git. Every method blocks, can be killed at any point, and can then be called again.
//!
//! A repository is SAR's alone. A checkout is an Agent's, so nothing in it is trusted: no method
//! runs a program that it names, or reads or writes outside it through a link that it holds.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use sar_protocols::{
    Fault, Issue, Timestamp,
    api::git::{Change, CheckoutStatus, CommitId, CommitSummary},
};

pub const MAIN_BRANCH: &str = "main";

pub trait Git: Send + Sync {
    /// Makes a bare repository whose `main` is one commit of `seed`. One that is whole already is
    /// left as it is. What the seed could not bring is named, with the reason.
    fn create(&self, dir: &Path, seed: &Seed) -> Result<(CommitId, Vec<Issue>), Fault>;

    fn open(&self, dir: &Path) -> Result<Arc<dyn Repository>, Fault>;

    /// Commits the files of `folder` that no `.gitignore` excludes, on `main` of a repository that is
    /// made if need be. The folder is only read. What could not be taken is named.
    fn checkpoint(
        &self,
        dir: &Path,
        folder: &Path,
        by: &Authorship,
    ) -> Result<(CommitId, Vec<Issue>), Fault>;

    /// Makes a repository of its own with `main` at this commit of another, which is only read.
    /// It also gets the `others`.
    fn copy(
        &self,
        from: &Path,
        dir: &Path,
        main: &CommitId,
        others: &[CommitId],
    ) -> Result<(), Fault>;

    /// Clears the lock files that a killed daemon left. Nothing else may be using the repository.
    fn recover(&self, dir: &Path) -> Result<(), Fault>;
}

pub struct Seed {
    /// The user's folder, which is only read: its tracked files as they are now, or, if it is in no
    /// repository, all that no `.gitignore` excludes.
    pub source: Option<PathBuf>,
    /// Files and folders of the source to take instead, tracked or not.
    pub selection: Vec<String>,
    /// A folder whose whole content is laid over the source's.
    pub overlay: Option<PathBuf>,
    pub authorship: Authorship,
}

/// With the same authorship and parents, the same work gives the same commit.
#[derive(Clone, Debug)]
pub struct Authorship {
    pub author: String,
    pub message: String,
    pub at: Timestamp,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Merge {
    Clean(CommitId),
    Conflicts(Vec<String>),
}

/// A ref's name is a full one, such as `refs/heads/main`. What a method returns is synced to disk.
pub trait Repository: Send + Sync {
    fn head(&self, name: &str) -> Result<Option<CommitId>, Fault>;

    /// Refuses with a conflict unless the ref is at `from`, or at `to` already.
    fn move_ref(&self, name: &str, from: Option<&CommitId>, to: &CommitId) -> Result<(), Fault>;

    /// Whether `commit` is `tip` or one of its ancestors.
    fn holds(&self, tip: &CommitId, commit: &CommitId) -> Result<bool, Fault>;

    /// The refs of the branches that `tip` does not hold, but for those that another of them holds.
    fn unmerged(&self, tip: &CommitId) -> Result<Vec<String>, Fault>;

    /// Writes a commit with these two parents, and moves no ref.
    fn merge(&self, target: &CommitId, work: &CommitId, by: &Authorship) -> Result<Merge, Fault>;

    /// A regular file's content, which is refused beyond `max_bytes`.
    fn read(&self, commit: &CommitId, path: &str, max_bytes: u64)
    -> Result<Option<Vec<u8>>, Fault>;

    fn changes(&self, from: &CommitId, to: &CommitId) -> Result<Vec<Change>, Fault>;

    /// A unified diff, leaving out what lies under the `skipped` paths.
    fn diff(&self, from: &CommitId, to: &CommitId, skipped: &[&str]) -> Result<String, Fault>;

    /// Writes the commit's files into a folder that is new or empty.
    fn export(&self, commit: &CommitId, dir: &Path) -> Result<(), Fault>;

    /// Brings what changed between two commits, but for the `skipped` paths, into the user's folder,
    /// merging it with what they have changed there meanwhile. Their `.git` is never touched. The
    /// inner error names the conflicts, and then nothing has been written.
    fn write_back(
        &self,
        from: &CommitId,
        to: &CommitId,
        skipped: &[&str],
        dir: &Path,
    ) -> Result<Result<Vec<Change>, Vec<Issue>>, Fault>;

    /// The checkout at `dir`, which need not exist yet. It borrows this repository's objects.
    fn checkout(&self, dir: &Path) -> Box<dyn Checkout>;
}

pub enum Comparison {
    /// The files against HEAD, untracked ones included.
    Workspace,
    /// The index against HEAD.
    Staged,
    Revisions {
        from: String,
        to: String,
    },
}

/// An ordinary clone to plain `git`, which these methods can be mixed with freely. A revision is
/// a hash or a ref, with `~` and `^`; `origin/BRANCH` is the repository's branch as the checkout last
/// heard of it, in [`Self::begin`] or [`Self::merge`].
pub trait Checkout: Send {
    /// Leaves it clean on `branch` at `commit`, creating it if need be and keeping ignored files.
    /// Work in it that no ref of the repository holds is first saved under `rescue`, and returned.
    fn begin(
        &self,
        branch: &str,
        commit: &CommitId,
        rescue: &Rescue,
    ) -> Result<Option<CommitId>, Fault>;

    fn status(&self) -> Result<CheckoutStatus, Fault>;

    fn stage(&self, paths: &[String]) -> Result<(), Fault>;

    fn unstage(&self, paths: &[String]) -> Result<(), Fault>;

    /// Commits what is staged, or with `everything` all that is not ignored, and concludes a merge
    /// or a revert. It refuses while a conflicted file still has its markers, or never had any and
    /// is not staged, and `everything` is refused while a submodule's folder has files. `None`
    /// means that there was nothing to commit.
    fn commit(&self, everything: bool, by: &Authorship) -> Result<Option<CommitId>, Fault>;

    /// Copies to the repository what it lacks of HEAD, checked as `git fsck` would, and moves no ref.
    fn publish(&self) -> Result<CommitId, Fault>;

    /// Refuses if a text file has more whole sets of conflict markers than in each of `bases`.
    /// Only what differs from the first of them is read.
    fn check_markers(&self, commit: &CommitId, bases: &[CommitId]) -> Result<(), Fault>;

    /// Merges one of the repository's commits into a clean checkout. Conflicts are left in its files.
    fn merge(&self, commit: &CommitId, by: &Authorship) -> Result<Merge, Fault>;

    /// Undoes a commit in a clean checkout with a new one, as [`Self::merge`] does its work.
    /// `mainline` counts from 1. With `is_preview` nothing changes, and a clean result is HEAD.
    fn revert(
        &self,
        revision: &str,
        mainline: Option<usize>,
        is_preview: bool,
        by: &Authorship,
    ) -> Result<Merge, Fault>;

    /// Gives up a merge or a revert.
    fn abort(&self) -> Result<(), Fault>;

    /// Newest first.
    fn log(&self, revision: &str, skip: usize, limit: usize) -> Result<Vec<CommitSummary>, Fault>;

    fn diff(&self, comparison: &Comparison) -> Result<String, Fault>;

    /// Makes the index and the tracked files as HEAD has them, without saving them.
    fn restore_tracked(&self) -> Result<(), Fault>;

    /// Has it ignore, from now on, the files that are untracked now, and the folders that they fill.
    fn ignore_untracked(&self) -> Result<(), Fault>;

    /// Deletes the untracked files that are not ignored, without saving them.
    fn delete_untracked(&self) -> Result<(), Fault>;

    /// Saves as [`Self::begin`] does, and changes nothing in it.
    fn save(&self, rescue: &Rescue) -> Result<Option<CommitId>, Fault>;

    /// Deletes it, after saving as [`Self::begin`] does. If the saving fails, it stays.
    fn remove(&self, rescue: &Rescue) -> Result<Option<CommitId>, Fault>;
}

/// Where leftover work goes: commits on any branch, stashes, and uncommitted or untracked files,
/// even in a submodule's folder. A ref that exists already gains a commit, and loses nothing.
pub struct Rescue {
    pub name: String,
    pub by: Authorship,
}
