//! Merging and reverting in the files, and giving either up.
//!
//! The result is the same each time, and a file that holds it already does not count as changed.
//! So a call that was killed half-way is finished by the next.

use gix::{ObjectId, bstr::BString, objs::Kind};
use sar_actors::repository::git::{Authorship, Merge};
use sar_protocols::Fault;

use super::opened::Opened;
use crate::{
    error::{Error, Result},
    files::{index::Index, scan::Scan},
    history,
    merge::{self, Merged},
    objects::HASH,
    refs,
    tree::{self, Edit},
};

pub const MERGE_HEAD: &[u8] = b"MERGE_HEAD";
pub const REVERT_HEAD: &[u8] = b"REVERT_HEAD";
const MESSAGE_FILE: &[u8] = b"MERGE_MSG";
const MAX_NAMED_PATHS: usize = 20;

pub fn refusal(what: &str, paths: &[BString], hint: &str) -> Error {
    let mut named: Vec<_> = paths.iter().take(MAX_NAMED_PATHS).map(ToString::to_string).collect();
    if paths.len() > MAX_NAMED_PATHS {
        named.push(format!("and {} more", paths.len() - MAX_NAMED_PATHS));
    }
    Fault::conflict(format!("{what} in {}", named.join(", ")), hint).into()
}

impl Opened<'_> {
    pub fn merge(&self, commit: &str, by: &Authorship) -> Result<Merge> {
        let (objects, head) = (&self.objects, self.head()?);
        let theirs = history::find(objects, commit)?;
        self.hear_of_branches()?;
        if let Some(open) = self.open_operation(MERGE_HEAD, theirs)? {
            return Ok(open);
        }
        if history::is_held(objects, theirs, &[head])? {
            return Ok(Merge::Clean(head.to_string()));
        }
        if history::is_held(objects, head, &[theirs])? {
            self.bring_in(head, &Merged { tree: self.tree_of(theirs)?, conflicts: None })?;
            self.advance(head, theirs, by)?;
            return Ok(Merge::Clean(theirs.to_string()));
        }
        let merged = merge::commits(objects, head, theirs)?;
        self.conclude(merged, &[head, theirs], (MERGE_HEAD, theirs), by)
    }

    pub fn revert(
        &self,
        revision: &str,
        mainline: Option<usize>,
        is_preview: bool,
        by: &Authorship,
    ) -> Result<Merge> {
        let (head, reverted) = (self.head()?, self.resolve(revision)?);
        if !is_preview && let Some(open) = self.open_operation(REVERT_HEAD, reverted)? {
            return Ok(open);
        }
        let trees =
            [self.tree_of(reverted)?, self.tree_of(head)?, self.tree_before(reverted, mainline)?];
        let merged = merge::trees(&self.objects, trees, &format!("parent of {reverted}"))?;
        match merged.conflicts {
            Some(conflicts) if is_preview => Ok(Merge::Conflicts(conflicts.paths)),
            None if is_preview || merged.tree == trees[1] => Ok(Merge::Clean(head.to_string())),
            _ => self.conclude(merged, &[head], (REVERT_HEAD, reverted), by),
        }
    }

    /// Like `git merge --abort`, it keeps changes to files that the merge did not touch.
    pub fn abort(&self) -> Result {
        let (mut index, _) = self.survey_to_change()?;
        if self.is_in_operation()? || !index.conflicts().is_empty() {
            let edits = self.edits_back_to_head(&index)?;
            self.check_out(&mut index, &edits)?;
            index.save(&self.git)?;
        }
        self.forget_operation()
    }

    /// For each path that is staged or conflicted.
    pub fn edits_back_to_head(&self, index: &Index) -> Result<Vec<Edit>> {
        let (head, conflicts) = (self.tree_of(self.head()?)?, index.conflicts());
        let mut edits = tree::diff(&self.objects, index.tree(&self.objects)?, head)?;
        edits.retain(|edit| conflicts.binary_search(&edit.path).is_err());
        for path in conflicts {
            let new = tree::leaf_at(&self.objects, head, &path)?;
            edits.push(Edit { old: index.leaf(&path), new, path });
        }
        Ok(edits)
    }

    pub fn forget_operation(&self) -> Result {
        let others: [&[u8]; 4] = [b"MERGE_MODE", b"AUTO_MERGE", b"CHERRY_PICK_HEAD", b"SQUASH_MSG"];
        let mut files = others.into_iter().chain([MESSAGE_FILE, MERGE_HEAD, REVERT_HEAD]);
        files.try_for_each(|file| self.git.remove(file))
    }

    fn is_in_operation(&self) -> Result<bool> {
        Ok(self.git.file(MERGE_HEAD)?.is_some() || self.git.file(REVERT_HEAD)?.is_some())
    }

    /// The conflicts of this very operation if it is under way, and a refusal if another is.
    fn open_operation(&self, file: &[u8], commit: ObjectId) -> Result<Option<Merge>> {
        if !self.is_in_operation()? {
            return Ok(None);
        }
        let conflicts = Index::load(&self.git)?.conflicts();
        if conflicts.is_empty() || self.refs().list(file)? != [commit] {
            let hint = "Commit it, or abort it.";
            return Err(Fault::conflict("a merge or a revert is unfinished", hint).into());
        }
        Ok(Some(Merge::Conflicts(conflicts.iter().map(ToString::to_string).collect())))
    }

    fn tree_before(&self, commit: ObjectId, mainline: Option<usize>) -> Result<ObjectId> {
        let parents = history::parents_of(&self.objects, commit)?;
        match (&parents[..], mainline) {
            ([], None) => Ok(HASH.empty_tree()),
            ([parent], None) => self.tree_of(*parent),
            (_, Some(nth)) if (1..=parents.len()).contains(&nth) => self.tree_of(parents[nth - 1]),
            _ => Err(Fault::invalid(
                format!("the number of parents of {commit} is {}", parents.len()),
                "For a merge, give the parent to go back to as the mainline, usually 1.",
            )
            .into()),
        }
    }

    fn conclude(
        &self,
        merged: Merged,
        parents: &[ObjectId],
        (file, other): (&[u8], ObjectId),
        by: &Authorship,
    ) -> Result<Merge> {
        self.bring_in(parents[0], &merged)?;
        if let Some(conflicts) = merged.conflicts {
            self.git.write(MESSAGE_FILE, format!("{}\n", by.message).as_bytes())?;
            // Last, or a commit could claim a merge of which the files hold only a part.
            self.git.write(file, &refs::line(other))?;
            return Ok(Merge::Conflicts(conflicts.paths));
        }
        let commit = history::new_commit(&self.objects, merged.tree, parents, by)?;
        self.keep(commit, Kind::Commit)?;
        self.advance(parents[0], commit, by)?;
        Ok(Merge::Clean(commit.to_string()))
    }

    fn bring_in(&self, head: ObjectId, merged: &Merged) -> Result {
        let (objects, head_tree) = (&self.objects, self.tree_of(head)?);
        let (mut index, Scan { suspects, .. }) = self.survey_to_change()?;
        let mut changed = tree::diff(objects, head_tree, index.tree(objects)?)?;
        let conflicts = index.conflicts();
        changed.retain(|edit| conflicts.binary_search(&edit.path).is_err());
        index.apply(&self.reader(&index, None).read(&suspects)?);
        let files_tree = index.tree(objects)?;
        changed.extend(tree::diff(objects, head_tree, files_tree)?);
        let changed = tree::not_towards(objects, changed, merged.tree)?;
        if !changed.is_empty() {
            let mut paths: Vec<_> = changed.into_iter().map(|edit| edit.path).collect();
            paths.sort();
            paths.dedup();
            return Err(refusal("changes are uncommitted", &paths, "Commit them first."));
        }
        self.keep(merged.tree, Kind::Tree)?;
        self.check_out(&mut index, &tree::diff(objects, files_tree, merged.tree)?)?;
        if let Some(conflicts) = &merged.conflicts {
            // A side can be a merge's own result, after a rename or with several merge bases.
            for side in conflicts.index.entries().iter().filter(|it| it.stage_raw() != 0) {
                self.keep(side.id, Kind::Blob)?;
            }
            index.add_conflicts(&conflicts.index);
        }
        self.git.write(b"ORIG_HEAD", &refs::line(head))?;
        index.save(&self.git)
    }
}
