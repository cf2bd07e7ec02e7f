//! Looks into trees and compares them, reading only the folders that differ.

use std::collections::BTreeMap;

use gix::{
    ObjectId,
    bstr::{BString, ByteSlice},
    objs::{Kind, TreeRef, tree::EntryKind},
};
use sar_protocols::api::git::{Change, ChangeKind};

use crate::{
    error::Result,
    limits::{self, MAX_FILES},
    objects::{HASH, Objects},
    paths,
};

/// Two full trees with nothing in common, and a folder for each file.
const MAX_DIFFERENCES: usize = 4 * MAX_FILES;

/// A file, a link or a submodule.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Leaf {
    pub kind: EntryKind,
    pub id: ObjectId,
}

impl Leaf {
    pub fn is_file(&self) -> bool {
        matches!(self.kind, EntryKind::Blob | EntryKind::BlobExecutable)
    }

    pub fn is_executable(&self) -> bool {
        self.kind == EntryKind::BlobExecutable
    }

    pub fn is_submodule(&self) -> bool {
        self.kind == EntryKind::Commit
    }
}

#[derive(Clone)]
pub struct Edit {
    pub path: BString,
    pub old: Option<Leaf>,
    pub new: Option<Leaf>,
}

impl Edit {
    pub fn to_change(&self) -> Change {
        let kind = match (self.old, self.new) {
            (None, _) => ChangeKind::Added,
            (_, None) => ChangeKind::Deleted,
            _ => ChangeKind::Modified,
        };
        Change { path: self.path.to_string(), kind }
    }
}

pub fn leaf_at(objects: &Objects, mut tree: ObjectId, path: &[u8]) -> Result<Option<Leaf>> {
    let mut names = path.split_str("/").peekable();
    while let Some(name) = names.next() {
        let (data, is_dir) = (objects.read(&tree, Kind::Tree)?, names.peek().is_some());
        match TreeRef::from_bytes(&data, HASH)?.bisect_entry(name.as_bstr(), is_dir) {
            Some(entry) if is_dir => tree = entry.oid.into(),
            entry => return Ok(entry.map(|it| Leaf { kind: it.mode.kind(), id: it.oid.into() })),
        }
    }
    Ok(None)
}

/// In the order of their paths.
pub fn diff(objects: &Objects, old: ObjectId, new: ObjectId) -> Result<Vec<Edit>> {
    let (mut edits, mut differences) = (Vec::new(), 0);
    let root = |id| Some(Leaf { kind: EntryKind::Tree, id });
    let mut pending = vec![Edit { path: BString::default(), old: root(old), new: root(new) }];
    while let Some(edit) = pending.pop() {
        // A few small trees that repeat each other can stand for billions of files.
        differences += 1;
        if differences > MAX_DIFFERENCES {
            return Err(limits::too_many_files("the commit"));
        }
        if edit.old.or(edit.new).is_some_and(|side| side.kind == EntryKind::Tree) {
            limits::check_depth(paths::ancestors(&edit.path).count(), &edit.path)?;
            pending.extend(differing_children(objects, &edit)?.into_iter().rev());
        } else {
            edits.push(edit);
        }
    }
    Ok(edits)
}

fn differing_children(objects: &Objects, dir: &Edit) -> Result<Vec<Edit>> {
    let read =
        |side: Option<Leaf>| side.map_or(Ok(Vec::new()), |it| objects.read(&it.id, Kind::Tree));
    let trees = [read(dir.old)?, read(dir.new)?];
    // Entries order as Git's do, in which a file and a folder of one name are two.
    let mut children = BTreeMap::<_, [Option<Leaf>; 2]>::new();
    for (side, tree) in trees.iter().enumerate() {
        for entry in TreeRef::from_bytes(tree, HASH)?.entries {
            let leaf = Leaf { kind: entry.mode.kind(), id: entry.oid.into() };
            children.entry(entry).or_default()[side] = Some(leaf);
        }
    }
    let differing = children.into_iter().filter(|(_, [old, new])| old != new);
    Ok(differing
        .map(|(entry, [old, new])| Edit { path: paths::join(&dir.path, entry.filename), old, new })
        .collect())
}

/// Those of `edits` that did not bring their path to how `goal` has it.
pub fn not_towards(objects: &Objects, edits: Vec<Edit>, goal: ObjectId) -> Result<Vec<Edit>> {
    let mut others = Vec::new();
    for edit in edits {
        if leaf_at(objects, goal, &edit.path)? != edit.new {
            others.push(edit);
        }
    }
    Ok(others)
}
