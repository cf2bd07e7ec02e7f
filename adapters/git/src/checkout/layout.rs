//! Making a checkout, making it fresh again, and deleting it.

use std::{os::unix::ffi::OsStrExt, path::Path};

use gix::{ObjectId, bstr::ByteSlice};
use sar_actors::repository::git::{Authorship, MAIN_BRANCH, Rescue};

use super::{
    opened::{Opened, locate},
    rescue::{BASE_FILE, Saved},
};
use crate::{
    error::{Result, not_found},
    files::scan::IGNORE_FILE,
    folder::{DRAFT_PREFIX, Folder},
    history, paths,
    refs::{self, BRANCHES},
    repository::Bare,
    tree::{self, Edit},
};

/// What setting up a project may have put in `.git`. SAR runs none of it.
const KEPT_DIRS: [&[u8]; 4] = [b"hooks", b"info", b"lfs", b"modules"];
const MAX_PASSES: usize = 8;

pub fn begin(
    repository: &Bare,
    dir: &Path,
    branch: &str,
    commit: &str,
    rescue: &Rescue,
) -> Result<Option<ObjectId>> {
    let branch = format!("{BRANCHES}{branch}");
    refs::check_name(&branch)?;
    refs::check_name(&rescue.name)?;
    let commit = history::find(&repository.objects()?, commit)?;
    let (parent, name) = locate(dir)?;
    let root = Folder::create(parent)?.force_dir(name)?;
    let mut last_saved = None;
    for _ in 0..MAX_PASSES {
        let checkout = Opened::repairing(repository, root.clone())?;
        let Saved { commit: saved, mut index, tree, nested } = checkout.save(commit, rescue)?;
        last_saved = saved.or(last_saved);
        nested.iter().try_for_each(|path| root.remove(path).map(|()| root.prune(path)))?;
        let edits = tree::diff(&checkout.objects, tree, checkout.tree_of(commit)?)?;
        checkout.check_out(&mut index, &edits)?;
        index.save(&checkout.git)?;
        checkout.renew(&branch, commit, &rescue.by)?;
        if !edits.iter().any(may_uncover_files) {
            break;
        }
    }
    Ok(last_saved)
}

/// Files that are no longer ignored are leftover work like any other, for the next pass.
fn may_uncover_files(edit: &Edit) -> bool {
    let is_ignore_list = paths::split(&edit.path).1 == IGNORE_FILE;
    edit.old.is_some_and(|old| is_ignore_list || old.is_submodule())
        || (is_ignore_list && edit.new.is_some())
}

pub fn save(repository: &Bare, dir: &Path, rescue: &Rescue) -> Result<Option<ObjectId>> {
    refs::check_name(&rescue.name)?;
    let (parent, name) = locate(dir)?;
    let Some(parent) = Folder::open(parent)? else { return Ok(None) };
    let Some(root) = parent.dir(name)? else { return Ok(None) };
    let main = repository.refs().get(format!("{BRANCHES}{MAIN_BRANCH}").as_bytes())?;
    let main = main.ok_or_else(|| not_found("the repository has no main branch", "Restore it."))?;
    Ok(Opened::repairing(repository, root)?.save(main, rescue)?.commit)
}

pub fn remove(repository: &Bare, dir: &Path, rescue: &Rescue) -> Result<Option<ObjectId>> {
    let (saved, (parent, name)) = (save(repository, dir, rescue)?, locate(dir)?);
    let Some(parent) = Folder::open(parent)? else { return Ok(None) };
    // It is moved aside first, so that a half-deleted one is never taken for work.
    let aside = [DRAFT_PREFIX.as_bytes(), b"-", name].concat();
    parent.remove(&aside)?;
    if parent.kind(name)?.is_some() {
        parent.rename(name, &parent, &aside)?;
        parent.remove(&aside)?;
    }
    Ok(saved)
}

impl Opened<'_> {
    /// Makes `.git` a new clone's, now that the repository has all that was in it. This one step
    /// clears stale locks, half-done merges, damage, and copies of objects.
    fn renew(&self, branch: &str, commit: ObjectId, by: &Authorship) -> Result {
        let git = &self.git;
        git.write(BASE_FILE, &refs::line(commit))?;
        git.write(b"HEAD", &refs::line(commit))?;
        for (name, kind) in git.entries()? {
            let is_kept = [b"HEAD", &b"index"[..], BASE_FILE].contains(&name.as_slice())
                || (kind.is_dir() && KEPT_DIRS.contains(&name.as_slice()));
            if !is_kept {
                git.remove(&name)?;
            }
        }
        let origin = self.repository.folder.path().as_os_str().as_bytes();
        git.write(b"objects/info/alternates", &[origin, b"/objects\n"].concat())?;
        git.force_dir(b"objects/pack")?;
        git.write(b"config", &config(origin, &history::signature(by).name))?;
        git.write(branch.as_bytes(), &refs::line(commit))?;
        git.write(b"HEAD", format!("ref: {branch}\n").as_bytes())?;
        self.adopt_source_ignores()?;
        self.hear_of_branches()
    }
}

fn config(origin: &[u8], user: &[u8]) -> Vec<u8> {
    let quoted = |value: &[u8]| {
        let escaped = value.replace("\\", "\\\\").replace("\"", "\\\"").replace("\n", "\\n");
        [b"\"", &escaped[..], b"\""].concat()
    };
    let fixed = format!(
        "[core]\n\trepositoryformatversion = 0\n\tbare = false\n\tfilemode = true\n\
         \tautocrlf = false\n\tlogallrefupdates = true\n\tsplitIndex = false\n\
         [gc]\n\tauto = 0\n[maintenance]\n\tauto = false\n[user]\n\temail = {}\n\tname = ",
        history::ADDRESS
    );
    let remote = b"\n[remote \"origin\"]\n\tfetch = +refs/heads/*:refs/remotes/origin/*\n\turl = ";
    [fixed.as_bytes(), &quoted(user), remote, &quoted(origin), b"\n"].concat()
}
