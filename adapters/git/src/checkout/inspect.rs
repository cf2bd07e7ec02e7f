//! Status, history and diffs, none of which writes anything.

use gix::{bstr::BStr, objs::tree::EntryKind};
use sar_actors::repository::git::Comparison;
use sar_protocols::api::git::{Change, ChangeKind, CheckoutStatus, CommitSummary};

use super::{
    merging::{MERGE_HEAD, REVERT_HEAD},
    opened::Opened,
};
use crate::{
    error::Result,
    files::{attributes::Attributes, index::Index, scan::Scan},
    folder, history,
    patch::{self, MAX_TEXT_BYTES},
    tree::{self, Edit, Leaf},
};

impl Opened<'_> {
    pub fn status(&self) -> Result<CheckoutStatus> {
        let (index, Scan { mut suspects, stranded, .. }) = self.survey()?;
        let conflicts = index.conflicts();
        let mut staged = self.staged(&index)?;
        staged.retain(|edit| conflicts.binary_search(&edit.path).is_err());
        suspects.retain(|path| conflicts.binary_search(path).is_err());

        // An untracked file need not be read to be reported.
        let (tracked, untracked): (Vec<_>, Vec<_>) =
            suspects.into_iter().partition(|path| index.leaf(path).is_some());
        let added = |path: &_| Change { path: ToString::to_string(path), kind: ChangeKind::Added };
        let mut unstaged: Vec<_> = untracked.iter().map(added).collect();
        for update in self.reader(&index, None).read(&tracked)? {
            let edit = Edit { old: index.leaf(&update.path), new: update.leaf, path: update.path };
            unstaged.extend((edit.old != edit.new).then(|| edit.to_change()));
        }
        unstaged.sort_by(|one, other| one.path.cmp(&other.path));

        let first_in =
            |file| self.refs().list(file).map(|ids| ids.first().map(ToString::to_string));
        Ok(CheckoutStatus {
            branch: self.branch()?.map(|branch| branch.to_string()),
            head: self.head()?.to_string(),
            staged: staged.iter().map(Edit::to_change).collect(),
            unstaged,
            conflicts: conflicts.iter().map(ToString::to_string).collect(),
            in_submodules: stranded.iter().map(ToString::to_string).collect(),
            merging: first_in(MERGE_HEAD)?,
            reverting: first_in(REVERT_HEAD)?,
        })
    }

    pub fn log(&self, revision: &str, skip: usize, limit: usize) -> Result<Vec<CommitSummary>> {
        let (hidden, tip) = self.resolve_range(revision)?;
        let commits = history::walk(&self.objects, tip, hidden)?.skip(skip).take(limit);
        commits.map(|commit| history::summary(&self.objects, commit?)).collect()
    }

    pub fn diff(&self, comparison: &Comparison) -> Result<String> {
        let edits = match comparison {
            Comparison::Workspace => return self.diff_of_files(),
            Comparison::Staged => self.staged(&Index::load(&self.git)?)?,
            Comparison::Revisions { from, to } => {
                let tree = |revision| self.tree_of(self.resolve(revision)?);
                tree::diff(&self.objects, tree(from)?, tree(to)?)?
            }
        };
        patch::between_stored(&self.objects, &edits)
    }

    fn staged(&self, index: &Index) -> Result<Vec<Edit>> {
        tree::diff(&self.objects, self.tree_of(self.head()?)?, index.tree(&self.objects)?)
    }

    fn diff_of_files(&self) -> Result<String> {
        let (mut index, Scan { suspects, .. }) = self.survey()?;
        index.apply(&self.reader(&index, None).read(&suspects)?);
        let (reader, mut attributes) = (self.reader(&index, None), Attributes::new(&self.root)?);
        patch::render(&self.staged(&index)?, |path: &BStr, leaf: Leaf| {
            if index.leaf(path) != Some(leaf) || self.objects.header(&leaf.id)?.is_some() {
                return patch::stored_text(&self.objects, leaf);
            }
            if leaf.kind == EntryKind::Link {
                return self.root.read_link(path);
            }
            let file = self.root.file(path)?.filter(|(_, it)| it.st_size as u64 <= MAX_TEXT_BYTES);
            let Some((file, stat)) = file else { return Ok(None) };
            reader.clean(&mut attributes, path, folder::read_whole(file, &stat)?).map(Some)
        })
    }
}
