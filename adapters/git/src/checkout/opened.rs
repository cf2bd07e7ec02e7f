//! A checkout for the length of one operation, and the steps that operations share.

use std::{
    io::Write,
    os::unix::ffi::OsStrExt,
    path::Path,
    time::{Duration, Instant, SystemTime},
};

use gix::{ObjectId, bstr::BString, objs::Kind};
use sar_actors::repository::git::Authorship;
use sar_protocols::Fault;

use crate::{
    error::{Result, not_found},
    files::{
        index::{Index, stat_of},
        read::Reader,
        scan::{Scan, Scope, scan},
        write::Writer,
    },
    folder::Folder,
    history,
    limits::MAX_METADATA_BYTES,
    objects::{Loose, Objects, Sink},
    paths,
    refs::{self, BRANCHES, Refs},
    repository::Bare,
    tree::Edit,
};

/// An `index.lock` that is older is taken for what a killed `git` left.
const LIVE_LOCK_AGE: Duration = Duration::from_secs(2);

pub struct Opened<'a> {
    pub repository: &'a Bare,
    pub root: Folder,
    pub git: Folder,
    pub loose: Loose,
    pub objects: Objects,
}

/// The folder above, and the checkout's name in it. The checkout itself may have become a link.
pub fn locate(dir: &Path) -> Result<(&Path, &[u8])> {
    match (dir.parent(), dir.file_name()) {
        (Some(parent), Some(name)) if parent == "" => Ok((Path::new("."), name.as_bytes())),
        (Some(parent), Some(name)) => Ok((parent, name.as_bytes())),
        _ => {
            let message = format!("{} cannot be a checkout", dir.display());
            Err(Fault::invalid(message, "Give a path that ends in a name.").into())
        }
    }
}

impl<'a> Opened<'a> {
    pub fn existing(repository: &'a Bare, dir: &Path) -> Result<Self> {
        let (parent, name) = locate(dir)?;
        if let Some(parent) = Folder::open(parent)?
            && let Some(root) = parent.dir(name)?
            && root.dir(b".git/objects")?.is_some()
        {
            return Self::repairing(repository, root);
        }
        Err(not_found(
            format!("{} is not a checkout, or has lost its .git folder", dir.display()),
            "Begin the task again, which saves the files and repairs it.",
        ))
    }

    pub fn repairing(repository: &'a Bare, root: Folder) -> Result<Self> {
        let git = root.force_dir(b".git")?;
        let loose = Loose(git.force_dir(b"objects")?);
        let objects = repository.objects()?.with_local(loose.0.clone());
        Ok(Self { repository, root, git, loose, objects })
    }

    pub fn refs(&self) -> Refs<'_> {
        Refs(&self.git)
    }

    pub fn head(&self) -> Result<ObjectId> {
        self.refs().get(b"HEAD")?.ok_or_else(|| {
            Fault::conflict("HEAD names no commit", "Go back to your branch with `git switch`.")
                .into()
        })
    }

    pub fn branch(&self) -> Result<Option<BString>> {
        Ok(self.refs().follow(b"HEAD")?.0.strip_prefix(BRANCHES.as_bytes()).map(BString::from))
    }

    pub fn tree_of(&self, commit: ObjectId) -> Result<ObjectId> {
        history::tree_of(&self.objects, commit)
    }

    /// The index, and the paths at which the files may differ from it.
    pub fn survey(&self) -> Result<(Index, Scan)> {
        let mut index = Index::load(&self.git)?;
        let found = scan(&self.root, &index, Scope::NOT_IGNORED)?;
        index.distrust(&found.suspects);
        Ok((index, found))
    }

    /// Lets a running `git` finish first. SAR takes no `index.lock` of its own, since one left by a
    /// kill would stop the Agent; it renames a whole index into place.
    pub fn survey_to_change(&self) -> Result<(Index, Scan)> {
        let started = Instant::now();
        while let Some(lock) = self.git.stat(b"index.lock")?
            && SystemTime::from(stat_of(&lock).mtime) + LIVE_LOCK_AGE > SystemTime::now()
            && started.elapsed() < LIVE_LOCK_AGE
        {
            std::thread::sleep(Duration::from_millis(10));
        }
        self.survey()
    }

    pub fn reader<'r>(&'r self, index: &'r Index, sink: Option<&'r dyn Sink>) -> Reader<'r> {
        Reader { root: &self.root, index, objects: &self.objects, sink }
    }

    /// Changes both the files and `index`, which is left to be saved.
    pub fn check_out(&self, index: &mut Index, edits: &[Edit]) -> Result {
        let writer = Writer { root: &self.root, drafts: &self.git, objects: &self.objects };
        index.apply(&writer.write(edits)?);
        Ok(())
    }

    pub fn keep(&self, id: ObjectId, kind: Kind) -> Result {
        self.objects.copy_to_checkout(id, kind, &self.loose)
    }

    /// Moves the current branch, or a detached HEAD.
    pub fn advance(&self, from: ObjectId, to: ObjectId, by: &Authorship) -> Result {
        let (name, current) = self.refs().follow(b"HEAD")?;
        if current != Some(from) {
            let hint = "Let the other `git` command finish, and try again.";
            return Err(Fault::conflict("HEAD moved meanwhile", hint).into());
        }
        self.git.write(&name, &refs::line(to))?;
        let mut logged = vec![BString::from("HEAD"), name];
        logged.dedup();
        for path in logged.iter().map(|name| paths::join(b"logs", name)) {
            let mut log = self.git.read(&path, MAX_METADATA_BYTES)?.unwrap_or_default();
            write!(log, "{from} {to} ")?;
            history::signature(by).write_to(&mut log)?;
            writeln!(log, "\tsar: {}", by.message.lines().next().unwrap_or_default())?;
            self.git.write(&path, &log)?;
        }
        Ok(())
    }

    /// What `git fetch` would do, since the objects are shared already.
    pub fn hear_of_branches(&self) -> Result {
        let known = self.refs().all()?;
        for (name, id) in self.repository.refs().all()? {
            let Some(branch) = name.strip_prefix(BRANCHES.as_bytes()) else { continue };
            let name = paths::join(b"refs/remotes/origin", branch);
            if known.get(&name) != Some(&id) {
                self.git.write(&name, &refs::line(id))?;
            }
        }
        Ok(())
    }
}
