//! Git as a graph of commits without files, behind the real port.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    sync::Arc,
};

use sar_actors::{
    lease::{DirectoryLock, DirectoryLocks},
    repository::git::{Authorship, Checkout, Comparison, Git, Merge, Repository, Rescue, Seed},
};
use sar_protocols::{
    Fault, Issue, RunId,
    api::git::{Change, CheckoutStatus, CommitId, CommitSummary},
};

use super::{
    outside::Port,
    promises::{ONCE, ONE_WRITER},
};

#[derive(Default)]
pub struct Objects {
    /// By commit, whose id is its index.
    parents: Vec<Vec<CommitId>>,
    pub refs: BTreeMap<String, CommitId>,
    /// The HEAD of each checkout.
    pub heads: BTreeMap<PathBuf, CommitId>,
    /// The checkouts in which a turn's process lives.
    pub occupied: BTreeSet<PathBuf>,
}

impl Objects {
    pub fn commit(&mut self, parents: &[&CommitId]) -> CommitId {
        self.parents.push(parents.iter().copied().cloned().collect());
        (self.parents.len() - 1).to_string()
    }

    pub fn holds(&self, tip: &CommitId, commit: &CommitId) -> bool {
        let mut left = BTreeSet::from([index(tip)]);
        while let Some(next) = left.pop_last().filter(|next| *next >= index(commit)) {
            if next == index(commit) {
                return true;
            }
            left.extend(self.parents[next].iter().map(|parent| index(parent)));
        }
        false
    }

    pub fn tip(&self, branch: &str) -> CommitId {
        self.refs[&format!("refs/heads/{branch}")].clone()
    }
}

fn index(commit: &str) -> usize {
    commit.parse().unwrap()
}

/// Methods that only an Agent's tools call. The simulated Agents commit without them.
macro_rules! not_for_chores {
    ($($name:ident($($argument:ty),*) -> $output:ty;)*) => {
        $(fn $name(&self, $(_: $argument),*) -> Result<$output, Fault> {
            panic!("the simulator's Git has no `{}`", stringify!($name))
        })*
    };
}

impl DirectoryLocks for Port {
    fn try_lock(&self, _: &Path, _: RunId) -> Result<Option<DirectoryLock>, Fault> {
        Ok(Some(Box::new(())))
    }
}

impl Git for Port {
    fn open(&self, _: &Path) -> Result<Arc<dyn Repository>, Fault> {
        Ok(Arc::new(self.clone()))
    }

    fn recover(&self, _: &Path) -> Result<(), Fault> {
        Ok(())
    }

    not_for_chores! {
        create(&Path, &Seed) -> (CommitId, Vec<Issue>);
        checkpoint(&Path, &Path, &Authorship) -> (CommitId, Vec<Issue>);
        copy(&Path, &Path, &CommitId, &[CommitId]) -> ();
    }
}

impl Repository for Port {
    fn head(&self, name: &str) -> Result<Option<CommitId>, Fault> {
        Ok(self.lock().git.refs.get(name).cloned())
    }

    fn move_ref(&self, name: &str, from: Option<&CommitId>, to: &CommitId) -> Result<(), Fault> {
        let git = &mut self.lock().git;
        let now = git.refs.get(name);
        if now != from && now != Some(to) {
            return Err(Fault::conflict(format!("{name} has moved"), "Look again."));
        }
        if let (Some(now), [_, work]) = (now.filter(|now| *now != to), &git.parents[index(to)][..])
        {
            assert!(!git.holds(now, work), "{ONCE}: {work} is merged into {name} again");
        }
        git.refs.insert(name.into(), to.clone());
        Ok(())
    }

    fn holds(&self, tip: &CommitId, commit: &CommitId) -> Result<bool, Fault> {
        Ok(self.lock().git.holds(tip, commit))
    }

    fn unmerged(&self, tip: &CommitId) -> Result<Vec<String>, Fault> {
        let git = &self.lock().git;
        let left = git.refs.iter().filter(|(_, commit)| !git.holds(tip, commit));
        Ok(left.map(|(name, _)| name.clone()).collect())
    }

    fn merge(&self, target: &CommitId, work: &CommitId, _: &Authorship) -> Result<Merge, Fault> {
        let mut outside = self.lock();
        Ok(match !outside.git.holds(work, target) && outside.mishap(3, "git: conflicts") {
            true => Merge::Conflicts(vec!["shared".into()]),
            false => Merge::Clean(outside.git.commit(&[target, work])),
        })
    }

    fn write_back(
        &self,
        _: &CommitId,
        _: &CommitId,
        _: &[&str],
        _: &Path,
    ) -> Result<Result<Vec<Change>, Vec<Issue>>, Fault> {
        Ok(Ok(Vec::new()))
    }

    fn checkout(&self, dir: &Path) -> Box<dyn Checkout> {
        Box::new(Folder(self.clone(), dir.into()))
    }

    not_for_chores! {
        read(&CommitId, &str, u64) -> Option<Vec<u8>>;
        changes(&CommitId, &CommitId) -> Vec<Change>;
        diff(&CommitId, &CommitId, &[&str]) -> String;
        export(&CommitId, &Path) -> ();
    }
}

struct Folder(Port, PathBuf);

impl Folder {
    fn write(&self) -> Result<(), Fault> {
        let is_free = !self.0.lock().git.occupied.contains(&self.1);
        assert!(is_free, "{ONE_WRITER}: a chore writes {:?} during a turn", self.1);
        Ok(())
    }
}

impl Checkout for Folder {
    fn begin(&self, _: &str, at: &CommitId, rescue: &Rescue) -> Result<Option<CommitId>, Fault> {
        let saved = self.remove(rescue);
        self.0.lock().git.heads.insert(self.1.clone(), at.clone());
        saved
    }

    fn status(&self) -> Result<CheckoutStatus, Fault> {
        Ok(CheckoutStatus { head: self.0.lock().git.heads[&self.1].clone(), ..Default::default() })
    }

    fn restore_tracked(&self) -> Result<(), Fault> {
        self.write()
    }

    fn ignore_untracked(&self) -> Result<(), Fault> {
        self.write()
    }

    fn delete_untracked(&self) -> Result<(), Fault> {
        self.write()
    }

    fn save(&self, rescue: &Rescue) -> Result<Option<CommitId>, Fault> {
        let git = &mut self.0.lock().git;
        let is_unsaved = |head: &&CommitId| git.refs.values().all(|tip| !git.holds(tip, head));
        let Some(head) = git.heads.get(&self.1).filter(is_unsaved).cloned() else {
            return Ok(None);
        };
        let earlier = git.refs.get(&rescue.name).unwrap_or(&head).clone();
        let saved = git.commit(&[&earlier, &head]);
        git.refs.insert(rescue.name.clone(), saved.clone());
        Ok(Some(saved))
    }

    fn remove(&self, rescue: &Rescue) -> Result<Option<CommitId>, Fault> {
        let saved = self.write().and_then(|()| self.save(rescue));
        self.0.lock().git.heads.remove(&self.1);
        saved
    }

    not_for_chores! {
        stage(&[String]) -> ();
        unstage(&[String]) -> ();
        commit(bool, &Authorship) -> Option<CommitId>;
        publish() -> CommitId;
        check_markers(&CommitId, &[CommitId]) -> ();
        merge(&CommitId, &Authorship) -> Merge;
        revert(&str, Option<usize>, bool, &Authorship) -> Merge;
        abort() -> ();
        log(&str, usize, usize) -> Vec<CommitSummary>;
        diff(&Comparison) -> String;
    }
}
