//! Three-way merges in memory, with Git's built-in drivers and no others.

use std::collections::BTreeSet;

use gix::{
    ObjectId,
    attrs::{Search, search::MetadataCollection},
    bstr::BString,
    diff::blob::{self as diff, Algorithm, InternedInput},
    index::State,
    merge::{
        blob::{self, Resolution, builtin_driver::text},
        plumbing::{self, tree::TreatAsUnresolved},
    },
    objs::{Kind, Write},
    revision::plumbing::Graph,
    worktree::{Stack, stack},
};

use crate::{
    error::Result,
    files::attributes,
    history,
    objects::Objects,
    paths::{self, NAME_RULES},
    tree,
};

pub struct Merged {
    /// Conflicted files hold markers.
    pub tree: ObjectId,
    pub conflicts: Option<Conflicts>,
}

pub struct Conflicts {
    pub paths: Vec<String>,
    /// The whole index, with each side of each conflict.
    pub index: State,
}

pub fn commits(objects: &Objects, ours: ObjectId, theirs: ObjectId) -> Result<Merged> {
    let trees = (history::tree_of(objects, ours)?, history::tree_of(objects, theirs)?);
    let (mut diffs, mut blobs) = platforms(objects, trees.0, trees.1)?;
    let options = plumbing::commit::Options {
        allow_missing_merge_base: true,
        tree_merge: options(),
        use_first_merge_base: false,
    };
    let outcome = plumbing::commit(
        ours,
        theirs,
        labels(&theirs.to_string()),
        &mut Graph::new(objects, None),
        &mut diffs,
        &mut blobs,
        objects,
        &mut |id| id.to_string(),
        Default::default(),
        options,
    )?;
    conclude(objects, outcome.tree_merge)
}

pub fn trees(
    objects: &Objects,
    [base, ours, theirs]: [ObjectId; 3],
    label: &str,
) -> Result<Merged> {
    let (mut diffs, mut blobs) = platforms(objects, ours, theirs)?;
    let outcome = plumbing::tree(
        &base,
        &ours,
        &theirs,
        labels(label),
        objects,
        |blob| objects.write_buf(Kind::Blob, blob),
        &mut Default::default(),
        &mut diffs,
        &mut blobs,
        Default::default(),
        options(),
    )?;
    conclude(objects, outcome)
}

/// `None` if they conflict.
pub fn texts(base: &[u8], ours: &[u8], theirs: &[u8]) -> Option<Vec<u8>> {
    let (mut merged, mut input) = (Vec::new(), InternedInput::default());
    let merge = text::Merge::new(&mut input, ours, base, theirs, Algorithm::Histogram);
    let resolution = merge.run(&mut merged, Default::default(), Default::default());
    (resolution == Resolution::Complete).then_some(merged)
}

fn conclude(objects: &Objects, mut outcome: plumbing::tree::Outcome) -> Result<Merged> {
    let as_git = TreatAsUnresolved::git();
    let tree = outcome.tree.write(|tree| objects.write(tree))?;
    if !outcome.has_unresolved_conflicts(as_git) {
        return Ok(Merged { tree, conflicts: None });
    }
    let index = outcome.index.to_index(as_git, None, objects, NAME_RULES)?;
    let unmerged = index.entries().iter().filter(|entry| entry.stage_raw() != 0);
    let mut paths: BTreeSet<_> = unmerged.map(|entry| entry.path(&index).to_string()).collect();
    if paths.is_empty() {
        // A folder that was split in two leaves no file unmerged, yet needs a decision.
        let open = outcome.conflicts.iter().filter(|conflict| conflict.is_unresolved(as_git));
        paths.extend(open.map(|conflict| conflict.theirs.location().to_string()));
    }
    Ok(Merged { tree, conflicts: Some(Conflicts { paths: paths.into_iter().collect(), index }) })
}

fn labels(theirs: &str) -> text::Labels<'_> {
    text::Labels { ancestor: None, current: Some("HEAD".into()), other: Some(theirs.into()) }
}

fn options() -> plumbing::tree::Options {
    let mut options = plumbing::tree::Options {
        rewrites: Some(Default::default()),
        directory_renames: plumbing::tree::DirectoryRenames::Conflict,
        ..Default::default()
    };
    options.blob_merge.text.diff_algorithm = Algorithm::Histogram;
    options
}

fn platforms(
    objects: &Objects,
    ours: ObjectId,
    theirs: ObjectId,
) -> Result<(diff::Platform, blob::Platform)> {
    let mut names = MetadataCollection::default();
    let built_in: Search = attributes::built_in(&mut names)?;
    let source = stack::state::attributes::Source::IdMapping;
    let state =
        stack::State::AttributesStack(stack::state::Attributes::new(built_in, None, source, names));
    let files = attribute_files(objects, ours, theirs)?;
    let stack = Stack::new("", state, Default::default(), Vec::new(), files);

    let filter = attributes::pipeline;
    let diffs = diff::Pipeline::new(Default::default(), filter(), Vec::new(), Default::default());
    let blobs = blob::Pipeline::new(Default::default(), filter(), Default::default());
    Ok((
        diff::Platform::new(Default::default(), diffs, diff::pipeline::Mode::ToGit, stack.clone()),
        blob::Platform::new(
            blobs,
            blob::pipeline::Mode::ToGit,
            stack,
            Vec::new(),
            Default::default(),
        ),
    ))
}

/// Only those above a file that differs, since finding all would read every tree.
fn attribute_files(
    objects: &Objects,
    ours: ObjectId,
    theirs: ObjectId,
) -> Result<Vec<(BString, ObjectId)>> {
    let edits = tree::diff(objects, ours, theirs)?;
    let dirs: BTreeSet<_> =
        edits.iter().flat_map(|it| paths::root_and_ancestors(&it.path)).collect();
    let mut files = Vec::new();
    for path in dirs.into_iter().map(|dir| paths::join(dir, attributes::FILE)) {
        let file = tree::leaf_at(objects, ours, &path)?.filter(tree::Leaf::is_file);
        files.extend(file.map(|file| (path, file.id)));
    }
    files.sort();
    Ok(files)
}
