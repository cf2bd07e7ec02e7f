//! Keeps conflicts that nobody has resolved out of commits, and off the branches.

use std::collections::HashSet;

use gix::{
    ObjectId,
    bstr::{BString, ByteSlice},
};

use super::{merging::refusal, opened::Opened};
use crate::{
    error::Result,
    files::{attributes::Attributes, index::Index},
    history, patch,
    tree::{self, Leaf},
};

const MARKED_HINT: &str = "Keep the right lines between `<<<<<<<` and `>>>>>>>`, and delete the \
    markers. If a file needs such lines, add `PATH conflict-marker-size=32` to `.gitattributes`.";
const UNMARKED_HINT: &str = "Each is binary, or was deleted or moved on one side, so its file shows \
    only one side. Make it what it should be (`git checkout --ours PATH` or `--theirs`, an edit, or \
    deleting it), and then call git_stage or `git add` on it.";

impl Opened<'_> {
    /// Deleting its markers shows that a conflict is resolved. Without any, only staging can.
    pub fn check_for_unmarked(&self, index: &Index, conflicts: &[BString]) -> Result {
        let (mut attributes, mut unmarked) = (Attributes::new(&self.root)?, Vec::new());
        for path in conflicts {
            let [base, ours, theirs] = index.sides(path);
            let mut is_marked = ours.zip(theirs).is_some_and(|(one, other)| one.id != other.id)
                && attributes.merges_as_text(path)?;
            for side in [base, ours, theirs].into_iter().flatten() {
                is_marked = is_marked && self.text(Some(side))?.is_some();
            }
            unmarked.extend((!is_marked).then(|| path.clone()));
        }
        if unmarked.is_empty() {
            return Ok(());
        }
        Err(refusal("conflicts without markers are unresolved", &unmarked, UNMARKED_HINT))
    }

    /// For concluding a merge, where even one marker is too many.
    pub fn check_for_markers(&self, tree: ObjectId, sides: &[ObjectId]) -> Result {
        self.refuse_gains(tree, sides, |text, size| {
            markers(text, size).any(|sign| sign != b'=').into()
        })
    }

    /// For any work, where only a whole set is taken for a conflict.
    pub fn check_for_marker_sets(&self, commit: &str, bases: &[String]) -> Result {
        let find = |commit: &str| history::find(&self.objects, commit);
        let bases = bases.iter().map(|base| find(base)).collect::<Result<Vec<_>>>()?;
        self.refuse_gains(self.tree_of(find(commit)?)?, &bases, |text, size| {
            markers(text, size).collect::<Vec<_>>().windows(3).filter(|it| it == b"<=>").count()
        })
    }

    /// Looks at every changed file, since staging one erases the record of its conflict. Markers
    /// that one of the `sides` has too are the file's own.
    fn refuse_gains(
        &self,
        tree: ObjectId,
        sides: &[ObjectId],
        count: fn(&[u8], usize) -> usize,
    ) -> Result {
        let Some(&first) = sides.first() else { return Ok(()) };
        let edits = tree::diff(&self.objects, self.tree_of(first)?, tree)?;
        let moved: HashSet<_> = edits.iter().filter_map(|edit| Some(edit.old?.id)).collect();
        let (mut attributes, mut marked) = (Attributes::new(&self.root)?, Vec::new());
        for edit in edits {
            let new = edit.new.filter(|leaf| !moved.contains(&leaf.id));
            let Some(text) = self.text(new)? else { continue };
            let size = attributes.marker_size(&edit.path)?;
            let found = count(&text, size);
            let mut has_gained = found > 0;
            for &side in sides {
                if has_gained {
                    let leaf = tree::leaf_at(&self.objects, self.tree_of(side)?, &edit.path)?;
                    has_gained = self.text(leaf)?.is_none_or(|text| count(&text, size) < found);
                }
            }
            marked.extend(has_gained.then_some(edit.path));
        }
        if marked.is_empty() {
            return Ok(());
        }
        Err(refusal("conflict markers are left", &marked, MARKED_HINT))
    }

    fn text(&self, leaf: Option<Leaf>) -> Result<Option<Vec<u8>>> {
        let Some(leaf) = leaf.filter(Leaf::is_file) else { return Ok(None) };
        Ok(patch::stored_text(&self.objects, leaf)?.filter(|text| !patch::is_binary(text)))
    }
}

/// The sign of each marker line.
fn markers(text: &[u8], size: usize) -> impl Iterator<Item = u8> {
    text.lines().filter_map(move |line| match line.split_at_checked(size)? {
        (run @ [sign @ (b'<' | b'>'), ..], [b' ', ..]) | (run @ [sign @ b'=', ..], []) => {
            run.iter().all(|byte| byte == sign).then_some(*sign)
        }
        _ => None,
    })
}
