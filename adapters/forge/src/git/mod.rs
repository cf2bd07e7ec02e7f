//! Moving commits between a run's bare repository and its remote, with the git program.

mod command;
mod failure;

use std::{fs, io, path::Path};

use sar_actors::repository::forge::Setback;
use sar_protocols::{Code, OrFault, api::git::CommitId};
use secrecy::SecretString;
use url::Url;

use crate::failed;

pub struct Git<'a> {
    pub local: &'a Path,
    pub remote: Url,
    pub token: &'a SecretString,
    pub allows_proxy: bool,
}

impl Git<'_> {
    pub async fn push(&self, commit: &str, branch: &str) -> Result<(), Setback> {
        self.check_commit(commit).await?;
        let refspec = format!("{commit}:{}", self.check_branch(branch).await?);
        let pushed = self.run(&["push", "--porcelain", self.remote.as_str(), &refspec]).await?;
        if !pushed.stdout.contains("\t[rejected]") {
            return pushed.accept(&format!("push {branch}")).map(drop);
        }
        // An earlier push may have arrived, and been built on since.
        match self.download(branch).await? {
            Some(tip) if self.contains(&tip, commit).await? => Ok(()),
            _ => Err(failed(
                Code::Conflict,
                format!("cannot push {branch}: on the forge it has commits that {commit} lacks"),
                "Merge the forge's branch first. SAR never forces a push.",
            )),
        }
    }

    pub async fn fetch(&self, branch: &str) -> Result<Option<CommitId>, Setback> {
        let tip = self.download(branch).await?;
        let objects = self.local.join("objects");
        let synced = tokio::task::spawn_blocking(move || sync_folders(&objects)).await;
        let synced = synced.map_err(io::Error::from).flatten();
        synced.or_fault("sync the fetched objects").map_err(Setback::Failed)?;
        Ok(tip)
    }

    /// As [`Self::fetch`], for objects that no record is going to name.
    pub async fn download(&self, branch: &str) -> Result<Option<CommitId>, Setback> {
        let Some(tip) = self.tip(branch).await? else { return Ok(None) };
        // By id, so that no ref is written, and no lock is left behind by a kill.
        let fetch = ["fetch", "--quiet", "--no-tags", "--no-write-fetch-head"];
        let fetched = self.run(&[&fetch[..], &[self.remote.as_str(), &tip]].concat()).await?;
        fetched.accept(&format!("fetch {branch}"))?;
        Ok(Some(tip))
    }

    /// Where the branch is on the forge, whose API can lag behind.
    pub async fn tip(&self, branch: &str) -> Result<Option<CommitId>, Setback> {
        let wanted = self.check_branch(branch).await?;
        let listed = self.run(&["ls-remote", "--heads", self.remote.as_str(), &wanted]).await?;
        let listed = listed.accept(&format!("look up {branch}"))?;
        let mut refs = listed.lines().filter_map(|line| line.split_once('\t'));
        Ok(refs.find(|(_, name)| *name == wanted).map(|(id, _)| id.into()))
    }

    pub async fn contains(&self, tip: &str, commit: &str) -> Result<bool, Setback> {
        Ok(self.run(&["merge-base", "--is-ancestor", commit, tip]).await?.code == Some(0))
    }

    /// Empty also where git is too old to tell (before 2.38).
    pub async fn conflicts(&self, ours: &str, theirs: &str) -> Result<Vec<String>, Setback> {
        let trial = ["merge-tree", "--write-tree", "--name-only", "--no-messages", ours, theirs];
        // The first line is the merged tree.
        Ok(self.run(&trial).await?.stdout.lines().skip(1).map(Into::into).collect())
    }

    /// Gives its full name. Anything else could be read as a pattern, a refspec or another's fork.
    pub async fn check_branch(&self, branch: &str) -> Result<String, Setback> {
        let name = format!("refs/heads/{branch}");
        if !name.contains('\0') && self.run(&["check-ref-format", &name]).await?.code == Some(0) {
            return Ok(name);
        }
        Err(failed(
            Code::ValidationFailed,
            format!("{branch:?} cannot be the name of a branch"),
            "Use letters, digits, `-`, `_` and `/`.",
        ))
    }

    pub async fn check_commit(&self, id: &str) -> Result<(), Setback> {
        let is_hash = matches!(id.len(), 40 | 64) && id.bytes().all(|it| it.is_ascii_hexdigit());
        if is_hash && self.run(&["cat-file", "-t", id]).await?.stdout.trim_end() == "commit" {
            return Ok(());
        }
        Err(failed(
            Code::NotFound,
            format!("{id:?} is not a commit in {}", self.local.display()),
            "Name a commit of the run's repository by its full hash.",
        ))
    }
}

/// Git syncs the files that it writes, but not the folders that name them.
fn sync_folders(objects: &Path) -> io::Result<()> {
    for entry in fs::read_dir(objects)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            fs::File::open(entry.path())?.sync_all()?;
        }
    }
    fs::File::open(objects)?.sync_all()
}
