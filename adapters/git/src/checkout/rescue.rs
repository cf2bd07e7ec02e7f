//! Saves all the work in a checkout as one commit, however damaged its `.git` is.
//!
//! The commit's tree is the files. Its parents are HEAD, the ref's earlier value, and each branch,
//! tag, stash or staged state that no ref of the repository holds.

use std::collections::BTreeSet;

use gix::{
    ObjectId,
    bstr::{BStr, BString, ByteSlice},
};
use sar_actors::repository::git::Rescue;

use super::opened::Opened;
use crate::{
    error::{Result, unless_damaged},
    files::{
        index::{Index, Update},
        scan::{Scope, scan},
    },
    history,
    objects::{Batch, fsck},
    tree,
};

/// Names the commit that the checkout began at, which is not its work even if no ref holds it.
pub const BASE_FILE: &[u8] = b"SAR_BASE";

pub struct Saved {
    /// `None` if there was nothing to save.
    pub commit: Option<ObjectId>,
    /// The files as they are, as an index and as a tree.
    pub index: Index,
    pub tree: ObjectId,
    pub nested: Vec<BString>,
}

impl Opened<'_> {
    /// A file that is as `goal` has it is no work, so a half-done `begin` leaves nothing to save.
    /// `goal` also stands in for a HEAD that is lost, unless the base is still known.
    pub fn save(&self, goal: ObjectId, rescue: &Rescue) -> Result<Saved> {
        let (objects, batch) = (&self.objects, Batch::new(&self.repository.folder)?);
        let secure = |id: Option<ObjectId>| -> Result<Option<ObjectId>> {
            let copy = |id| objects.copy_to_repository(id, &batch).map(|()| id);
            id.map_or(Ok(None), |id| unless_damaged(history::peel(objects, id).and_then(copy)))
        };
        let readable = |name: &[u8]| unless_damaged(self.refs().get(name)).map(Option::flatten);
        let head = secure(readable(b"HEAD")?)?;
        let began_at = match readable(BASE_FILE)? {
            Some(id) if history::is_published(objects, id)? => Some(id),
            _ => None,
        };
        let base = head.or(began_at).unwrap_or(goal);
        let (base_tree, goal_tree) = (self.tree_of(base)?, self.tree_of(goal)?);

        let mut index = unless_damaged(Index::load(&self.git))?.unwrap_or_default();
        let staged_tree = (!index.entries().is_empty()).then(|| index.tree(objects)).transpose()?;
        // From here on the index vouches only for blobs that are known to be whole.
        if unless_damaged(index.reset(objects, base_tree))?.is_none() {
            index = Index::default();
            index.reset(objects, base_tree)?;
        }
        let mut found = scan(&self.root, &index, Scope::NOT_IGNORED)?;
        // In what is saved, they take the place of their submodule.
        found.suspects.append(&mut found.stranded);
        let updates = self.reader(&index, Some(&batch)).read(&found.suspects)?;
        index.apply(&updates);
        let files_tree = index.tree(objects)?;
        let tree = self.with_rejected_renamed(&index, &updates)?.unwrap_or(files_tree);
        let mut edits = tree::diff(objects, base_tree, tree)?;
        if head.or(began_at).is_none() {
            edits.retain(|edit| edit.new.is_some());
        }
        let has_edits = !tree::not_towards(objects, edits, goal_tree)?.is_empty();

        let mut tips: BTreeSet<_> = self.refs().all()?.into_values().chain(head).collect();
        tips.extend(self.refs().log(b"refs/stash")?);
        tips.extend(unless_damaged(self.refs().list(b"MERGE_HEAD"))?.unwrap_or_default());
        if let Some(staged) = staged_tree.filter(|it| ![base_tree, tree, goal_tree].contains(it)) {
            tips.insert(history::new_commit(objects, staged, &[base], &rescue.by)?);
        }
        let refs = self.repository.refs().all()?;
        let earlier = refs.get(BStr::new(&rescue.name)).copied();
        let held: Vec<_> = refs.into_values().chain(began_at).collect();
        let mut unheld = Vec::new();
        for tip in tips.into_iter().filter(|tip| !held.contains(tip)) {
            if let Some(tip) = secure(Some(tip))?
                && !history::is_held(objects, tip, &held)?
            {
                unheld.push(tip);
            }
        }

        let commit = match earlier {
            _ if unheld.is_empty() && !has_edits => None,
            Some(earlier) if unheld.is_empty() && self.tree_of(earlier)? == tree => {
                // Swapped all the same, since the call that saved it may not have synced the ref.
                self.repository.swap_ref(&rescue.name, Some(earlier), earlier)?;
                Some(earlier)
            }
            _ => {
                let mut seen = BTreeSet::new();
                let parents = [base].into_iter().chain(earlier).chain(unheld);
                let parents: Vec<_> = parents.filter(|parent| seen.insert(*parent)).collect();
                let commit = history::new_commit(objects, tree, &parents, &rescue.by)?;
                objects.copy_to_repository(commit, &batch)?;
                batch.commit()?;
                self.repository.swap_ref(&rescue.name, earlier, commit)?;
                Some(commit)
            }
        };
        Ok(Saved { commit, index, tree: files_tree, nested: found.nested })
    }

    /// The tree to save instead, if Git rejects a file such as `.gitmodules` under its own name.
    fn with_rejected_renamed(&self, index: &Index, updates: &[Update]) -> Result<Option<ObjectId>> {
        let rename = |name| match fsck::is_special_name(name) {
            true => [name, b".rejected"].concat(),
            false => name.to_vec(),
        };
        let mut renames = Vec::new();
        for Update { path, leaf, stat } in updates {
            if leaf.map_or(Ok(false), |leaf| fsck::rejects(&self.objects, path, leaf))? {
                let new_path = gix::bstr::join("/", path.split_str("/").map(rename)).into();
                renames.push(Update { path: path.clone(), leaf: None, stat: *stat });
                renames.push(Update { path: new_path, leaf: *leaf, stat: *stat });
            }
        }
        if renames.is_empty() {
            return Ok(None);
        }
        let mut index = index.clone();
        index.apply(&renames);
        index.tree(&self.objects).map(Some)
    }
}
