//! A repository's first commit, from the user's folder and an overlay.

mod checkpoint;
mod ignores;
mod secrets;
mod source;

use std::path::Path;

use gix::bstr::BString;
use sar_actors::repository::git::{MAIN_BRANCH, Seed};
use sar_protocols::{Issue, api::git::CommitId};

pub use self::checkpoint::checkpoint;
use self::source::Source;
use crate::{
    error::{Error, Result, not_found},
    exclusive::Exclusive,
    files::{
        index::{Index, Update},
        read::Reader,
        scan::{Scan, Scope, scan},
    },
    folder::Folder,
    history,
    limits::{MAX_FILE_BYTES, MAX_METADATA_BYTES},
    objects::{Batch, Objects, fsck},
    refs::BRANCHES,
    repository::{Bare, SOURCE_IGNORES_FILE},
};

/// What `create` returned, for a caller that was killed before it heard.
const OUTCOME_FILE: &[u8] = b"sar-seed.json";

pub fn create(dir: &Path, seed: &Seed) -> Result<(CommitId, Vec<Issue>)> {
    let _turn = Exclusive::wait_for(dir);
    let main = format!("{BRANCHES}{MAIN_BRANCH}");
    if let Some(folder) = Folder::open(dir)?
        && let Some(head) = (Bare { folder: folder.clone() }).refs().get(main.as_bytes())?
    {
        folder.sync_dir(BRANCHES.as_bytes())?;
        let outcome = folder.read(OUTCOME_FILE, 16 * MAX_METADATA_BYTES)?.unwrap_or_default();
        return Ok(
            serde_json::from_slice(&outcome).unwrap_or_else(|_| (head.to_string(), Vec::new()))
        );
    }
    // Both are listed first, so that a refusal leaves nothing behind.
    let source =
        seed.source.as_deref().map(|dir| Source::list(dir, &seed.selection)).transpose()?;
    let overlay = seed.overlay.as_deref().map(list_overlay).transpose()?;

    let repository = Bare::init(dir)?;
    let (objects, batch) = (repository.objects()?, Batch::new(&repository.folder)?);
    let mut import = Import { objects: &objects, batch: &batch, issues: Vec::new() };
    let mut index = Index::default();
    if let Some(source) = source {
        index.apply(&source.import(&mut import)?);
        let rules = source.inherited_ignores()?;
        if !rules.is_empty() {
            repository.folder.write_durably(SOURCE_IGNORES_FILE, &rules)?;
        }
    }
    if let Some((root, found)) = overlay {
        found.unfit.iter().for_each(|path| import.note(path, UNFIT));
        index.apply(&import.files(&root, &found.suspects)?);
    }
    let mut issues = import.issues;
    issues.sort_by(|one, other| one.path.cmp(&other.path));

    let commit = history::new_commit(&objects, index.tree(&objects)?, &[], &seed.authorship)?;
    objects.copy_to_repository(commit, &batch)?;
    batch.commit()?;
    let outcome = (commit.to_string(), issues);
    let json = serde_json::to_vec(&outcome).map_err(|error| Error::Io(error.into()))?;
    repository.folder.write_durably(OUTCOME_FILE, &json)?;
    repository.swap_ref(&main, None, commit)?;
    Ok(outcome)
}

const UNFIT: &str = "left out: it is a special file, or has a name that Git forbids";

fn open(dir: &Path) -> Result<Folder> {
    let message = || format!("{} does not exist, or is not a folder", dir.display());
    Folder::open(dir)?.ok_or_else(|| not_found(message(), "Name a folder that exists."))
}

fn list_overlay(dir: &Path) -> Result<(Folder, Scan)> {
    let root = open(dir)?;
    let found = scan(&root, &Index::default(), Scope { within: &[], takes_ignored: true })?;
    Ok((root, found))
}

struct Import<'a> {
    objects: &'a Objects,
    batch: &'a Batch,
    issues: Vec<Issue>,
}

impl Import<'_> {
    fn note(&mut self, path: &BString, reason: impl Into<String>) {
        self.issues.push(Issue::new(path.to_string(), reason));
    }

    fn files(&mut self, root: &Folder, paths: &[BString]) -> Result<Vec<Update>> {
        let mut fitting = Vec::new();
        for path in paths {
            if root.stat(path)?.is_some_and(|stat| stat.st_size as u64 > MAX_FILE_BYTES) {
                self.note(
                    path,
                    format!("left out: it is larger than {} GiB", MAX_FILE_BYTES >> 30),
                );
            } else {
                fitting.push(path.clone());
            }
        }
        let (index, objects) = (&Index::default(), self.objects);
        let mut accepted = Vec::new();
        for update in (Reader { root, index, objects, sink: Some(self.batch) }).read(&fitting)? {
            match update.leaf {
                Some(leaf) if fsck::rejects(objects, &update.path, leaf)? => {
                    self.note(&update.path, "left out: `git fsck` rejects it");
                }
                _ => accepted.push(update),
            }
        }
        Ok(accepted)
    }
}
