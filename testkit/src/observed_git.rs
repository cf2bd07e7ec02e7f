//! The real Git adapter, with an observer before and after each step that changes something.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use sar_actors::repository::git::{
    Authorship, Checkout, Comparison, Git, Merge, Repository, Rescue, Seed,
};
use sar_protocols::{
    Fault, Issue,
    api::git::{Change, CheckoutStatus, CommitId, CommitSummary},
};

type Observer = Arc<dyn Fn(&str) + Send + Sync>;

/// A step that is repeated is described in the same words.
pub fn observe_git(
    git: Arc<dyn Git>,
    observer: impl Fn(&str) + Send + Sync + 'static,
) -> Arc<dyn Git> {
    Arc::new(Observed { inner: git, observer: Arc::new(observer), dir: PathBuf::new() })
}

struct Observed<T> {
    inner: T,
    observer: Observer,
    dir: PathBuf,
}

impl<T> Observed<T> {
    fn step<R>(&self, what: String, perform: impl FnOnce() -> R) -> R {
        (self.observer)(&format!("before {what} in {}", self.dir.display()));
        let outcome = perform();
        (self.observer)(&format!("after {what} in {}", self.dir.display()));
        outcome
    }

    fn beside<U>(&self, inner: U, dir: &Path) -> Observed<U> {
        Observed { inner, observer: self.observer.clone(), dir: dir.into() }
    }
}

/// Each method is passed on. One with `=> (…)` is a step, told apart by these values.
macro_rules! pass_on {
    ($self:ident; $(fn $name:ident($($arg:ident: $kind:ty),*) -> $output:ty $(=> $told:expr)?;)*) => {$(
        fn $name(&$self, $($arg: $kind),*) -> Result<$output, Fault> {
            let perform = || $self.inner.$name($($arg),*);
            $(let perform = || $self.step(format!("{} {:?}", stringify!($name), $told), perform);)?
            perform()
        }
    )*};
}

impl Git for Observed<Arc<dyn Git>> {
    pass_on! { self;
        fn create(dir: &Path, seed: &Seed) -> (CommitId, Vec<Issue>) => dir;
        fn recover(dir: &Path) -> ();
        fn checkpoint(dir: &Path, folder: &Path, by: &Authorship) -> (CommitId, Vec<Issue>) => by.message;
        fn copy(from: &Path, dir: &Path, main: &CommitId, others: &[CommitId]) -> () => dir;
    }

    fn open(&self, dir: &Path) -> Result<Arc<dyn Repository>, Fault> {
        Ok(Arc::new(self.beside(self.inner.open(dir)?, dir)))
    }
}

impl Repository for Observed<Arc<dyn Repository>> {
    pass_on! { self;
        fn move_ref(name: &str, from: Option<&CommitId>, to: &CommitId) -> () => (name, to);
        fn merge(target: &CommitId, work: &CommitId, by: &Authorship) -> Merge => (target, work);
        fn export(commit: &CommitId, dir: &Path) -> () => commit;
        fn write_back(from: &CommitId, to: &CommitId, skipped: &[&str], dir: &Path)
            -> Result<Vec<Change>, Vec<Issue>> => to;
        fn head(name: &str) -> Option<CommitId>;
        fn holds(tip: &CommitId, commit: &CommitId) -> bool;
        fn unmerged(tip: &CommitId) -> Vec<String>;
        fn read(commit: &CommitId, path: &str, max_bytes: u64) -> Option<Vec<u8>>;
        fn changes(from: &CommitId, to: &CommitId) -> Vec<Change>;
        fn diff(from: &CommitId, to: &CommitId, skipped: &[&str]) -> String;
    }

    fn checkout(&self, dir: &Path) -> Box<dyn Checkout> {
        Box::new(self.beside(self.inner.checkout(dir), dir))
    }
}

impl Checkout for Observed<Box<dyn Checkout>> {
    pass_on! { self;
        fn begin(branch: &str, commit: &CommitId, rescue: &Rescue) -> Option<CommitId> => (branch, commit);
        fn stage(paths: &[String]) -> () => paths;
        fn unstage(paths: &[String]) -> () => paths;
        fn commit(everything: bool, by: &Authorship) -> Option<CommitId> => by.message;
        fn publish() -> CommitId => self.inner.status().map(|status| status.head).ok();
        fn merge(commit: &CommitId, by: &Authorship) -> Merge => commit;
        fn revert(revision: &str, mainline: Option<usize>, is_preview: bool, by: &Authorship) -> Merge => revision;
        fn abort() -> () => "";
        fn restore_tracked() -> () => "";
        fn ignore_untracked() -> () => "";
        fn delete_untracked() -> () => "";
        fn save(rescue: &Rescue) -> Option<CommitId> => rescue.name;
        fn remove(rescue: &Rescue) -> Option<CommitId> => rescue.name;
        fn check_markers(commit: &CommitId, bases: &[CommitId]) -> ();
        fn status() -> CheckoutStatus;
        fn log(revision: &str, skip: usize, limit: usize) -> Vec<CommitSummary>;
        fn diff(comparison: &Comparison) -> String;
    }
}
