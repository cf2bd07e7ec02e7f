//! Git's index: what is staged, and how each file looked when it last matched that.

use std::{ops::Range, time::SystemTime};

use gix::{
    ObjectId,
    bstr::{BStr, BString, ByteSlice},
    index::{
        Entry, State, decode,
        entry::{Flags, Mode, Stat, stat::Time},
        extension, write,
    },
    objs::{Kind, tree::EntryKind},
};

use crate::{
    error::{Error, Result},
    folder::{self, Folder},
    limits::{self, MAX_FILE_BYTES},
    objects::{HASH, Objects},
    paths,
    tree::{self, Edit, Leaf},
};

/// What a path is to hold. With the default `stat`, the file has to be read to be compared.
pub struct Update {
    pub path: BString,
    pub leaf: Option<Leaf>,
    pub stat: Stat,
}

impl From<Edit> for Update {
    fn from(edit: Edit) -> Self {
        Self { path: edit.path, leaf: edit.new, stat: Stat::default() }
    }
}

/// Git keeps the low 32 bits of each, and does not compare devices.
pub fn stat_of(stat: &rustix::fs::Stat) -> Stat {
    Stat {
        mtime: Time { secs: stat.st_mtime as u32, nsecs: stat.st_mtime_nsec as u32 },
        ctime: Time { secs: stat.st_ctime as u32, nsecs: stat.st_ctime_nsec as u32 },
        dev: stat.st_dev as u32,
        ino: stat.st_ino as u32,
        uid: stat.st_uid,
        gid: stat.st_gid,
        size: stat.st_size as u32,
    }
}

#[derive(Clone)]
pub struct Index(State);

impl Default for Index {
    fn default() -> Self {
        Self(State::new(HASH))
    }
}

impl Index {
    pub fn load(git: &Folder) -> Result<Self> {
        let Some((file, stat)) = git.file(b"index")? else { return Ok(Self::default()) };
        if stat.st_size as u64 > MAX_FILE_BYTES {
            return Err(Error::Damaged(format!("its index has {} bytes", stat.st_size)));
        }
        let options = decode::Options {
            thread_limit: Some(1),
            alloc_limit_bytes: Some(MAX_FILE_BYTES as usize),
            ..Default::default()
        };
        let content = without_caches(folder::read_whole(file, &stat)?)?;
        let (mut state, _) = State::from_bytes(&content, SystemTime::now().into(), HASH, options)?;
        state.verify_entries()?;
        // A file that changed in the tick in which the index was written may have changed again.
        let written = stat_of(&stat).mtime;
        for entry in state.entries_mut() {
            if entry.stat.mtime >= written {
                entry.stat = Stat::default();
            }
        }
        Ok(Self(state))
    }

    /// Without Git's caches, which it rebuilds, and which would have to be trusted.
    pub fn save(&self, git: &Folder) -> Result {
        let mut content = Vec::with_capacity(self.entries().len() * 112);
        let options = write::Options { extensions: write::Extensions::None, skip_hash: true };
        self.0.write_to(&mut content, options)?;
        let mut hasher = gix::hash::hasher(HASH);
        hasher.update(&content);
        content.extend_from_slice(hasher.try_finalize()?.as_bytes());
        git.write(b"index", &content)
    }

    pub fn entries(&self) -> &[Entry] {
        self.0.entries()
    }

    pub fn path_of(&self, entry: &Entry) -> &BStr {
        entry.path(&self.0)
    }

    /// The entries among `range` for this path: one, or the sides of a conflict.
    pub fn at(&self, path: &[u8], range: Range<usize>) -> Range<usize> {
        self.run(path, range, |other| other == path)
    }

    pub fn beneath(&self, dir: &[u8], range: Range<usize>) -> Range<usize> {
        let prefix = [dir, b"/"].concat();
        self.run(&prefix, range, |other| other.starts_with(&prefix))
    }

    pub fn everything(&self) -> Range<usize> {
        0..self.entries().len()
    }

    pub fn knows(&self, path: &[u8]) -> bool {
        let all = || self.everything();
        path.is_empty() || !self.at(path, all()).is_empty() || !self.beneath(path, all()).is_empty()
    }

    /// What is staged, or our side of a conflict.
    pub fn leaf(&self, path: &[u8]) -> Option<Leaf> {
        self.entries()[self.at(path, self.everything())].iter().find_map(staged_leaf)
    }

    /// A conflict's base, our side and theirs.
    pub fn sides(&self, path: &[u8]) -> [Option<Leaf>; 3] {
        let entries = &self.entries()[self.at(path, self.everything())];
        [1, 2, 3].map(|stage| entries.iter().find(|it| it.stage_raw() == stage).map(leaf_of))
    }

    pub fn conflicts(&self) -> Vec<BString> {
        let unmerged = self.entries().iter().filter(|entry| entry.stage_raw() != 0);
        let mut paths: Vec<BString> = unmerged.map(|entry| self.path_of(entry).into()).collect();
        paths.dedup();
        paths
    }

    /// Git compares only whole seconds, and would overlook some of these once the index is newer.
    pub fn distrust(&mut self, paths: &[BString]) {
        for path in paths {
            let range = self.at(path, self.everything());
            self.0.entries_mut()[range].iter_mut().for_each(|entry| entry.stat = Stat::default());
        }
    }

    /// A new file takes the place of any file above it and all files beneath it.
    pub fn apply(&mut self, updates: &[Update]) {
        let mut is_replaced = vec![false; self.entries().len()];
        for Update { path, leaf, .. } in updates {
            is_replaced[self.at(path, self.everything())].fill(true);
            if leaf.is_some() {
                is_replaced[self.beneath(path, self.everything())].fill(true);
                for dir in paths::ancestors(path) {
                    is_replaced[self.at(dir, self.everything())].fill(true);
                }
            }
        }
        self.0.remove_entries(|at, _, _| is_replaced[at]);
        for Update { path, leaf, stat } in updates {
            if let Some(Leaf { kind, id }) = *leaf {
                self.0.dangerously_push_entry(
                    *stat,
                    id,
                    Flags::empty(),
                    kind.into(),
                    path.as_bstr(),
                );
            }
        }
        self.0.sort_entries();
    }

    /// Takes over the conflicts of a merge's index.
    pub fn add_conflicts(&mut self, merged: &State) {
        let sides = || merged.entries().iter().filter(|entry| entry.stage_raw() != 0);
        let removal =
            |side: &Entry| Update { path: side.path(merged).into(), leaf: None, stat: side.stat };
        self.apply(&sides().map(removal).collect::<Vec<_>>());
        for side in sides() {
            self.0.dangerously_push_entry(
                side.stat,
                side.id,
                side.flags,
                side.mode,
                side.path(merged),
            );
        }
        self.0.sort_entries();
    }

    /// Makes it hold just `tree`, with no conflict or flag, and keeps the stat of what stays.
    pub fn reset(&mut self, objects: &Objects, tree: ObjectId) -> Result {
        let marks = Flags::STAGE_MASK | Flags::EXTENDED | Flags::ASSUME_VALID;
        self.0.remove_entries(|_, _, entry| entry.flags.intersects(marks));
        let edits = tree::diff(objects, self.tree(objects)?, tree)?;
        self.apply(&edits.into_iter().map(Update::from).collect::<Vec<_>>());
        Ok(())
    }

    /// Hashes the trees in memory. Only those that turn out to be new are ever stored.
    pub fn tree(&self, objects: &Objects) -> Result<ObjectId> {
        let staged = |entry| Some((self.path_of(entry).as_bytes(), staged_leaf(entry)?));
        let leaves: Vec<_> = self.entries().iter().filter_map(staged).collect();
        build_tree(objects, &leaves, 0, 0)
    }

    fn run(&self, from: &[u8], range: Range<usize>, is_in: impl Fn(&[u8]) -> bool) -> Range<usize> {
        let before = |entry: &Entry| self.path_of(entry).as_bytes() < from;
        let start = range.start + self.entries()[range.clone()].partition_point(before);
        let is_in = |entry: &Entry| is_in(self.path_of(entry));
        start..start + self.entries()[start..range.end].partition_point(is_in)
    }
}

/// gix parses the extensions by unbounded recursion, so a malformed one could overflow the stack.
fn without_caches(mut content: Vec<u8>) -> Result<Vec<u8>> {
    let end =
        end_of_entries(&content).ok_or_else(|| Error::Damaged("its index is corrupt".into()))?;
    let mut extensions =
        extension::Iter::new_without_checksum(&content[end..], HASH).into_iter().flatten();
    if extensions.any(|(signature, _)| !signature[0].is_ascii_uppercase()) {
        let cure = "`git update-index --no-split-index` or `git sparse-checkout disable`";
        return Err(Error::Damaged(format!("its index is split or sparse; run {cure}")));
    }
    content.truncate(end);
    content.extend_from_slice(HASH.null().as_bytes());
    Ok(content)
}

fn end_of_entries(content: &[u8]) -> Option<usize> {
    const HEADER_BYTES: usize = 12;
    const FLAGS_OFFSET: usize = 60;
    let number = |at: usize| content.get(at..)?.first_chunk().map(|it| u32::from_be_bytes(*it));
    let (is_prefix_compressed, mut end) = (number(4)? == 4, HEADER_BYTES);
    for _ in 0..number(8)? {
        let is_extended = content.get(end + FLAGS_OFFSET)? & 0x40 != 0;
        let mut name = end + FLAGS_OFFSET + if is_extended { 4 } else { 2 };
        if is_prefix_compressed {
            name += content.get(name..)?.iter().position(|byte| byte & 0x80 == 0)? + 1;
        }
        let bytes = name + content.get(name..)?.find_byte(0)? + 1 - end;
        end += if is_prefix_compressed { bytes } else { bytes.next_multiple_of(8) };
    }
    (end + HASH.len_in_bytes() <= content.len()).then_some(end)
}

fn leaf_of(entry: &Entry) -> Leaf {
    let kind = match entry.mode {
        Mode::FILE_EXECUTABLE => EntryKind::BlobExecutable,
        Mode::SYMLINK => EntryKind::Link,
        Mode::COMMIT => EntryKind::Commit,
        _ => EntryKind::Blob,
    };
    Leaf { kind, id: entry.id }
}

fn staged_leaf(entry: &Entry) -> Option<Leaf> {
    let is_staged =
        matches!(entry.stage_raw(), 0 | 2) && !entry.flags.contains(Flags::INTENT_TO_ADD);
    is_staged.then(|| leaf_of(entry))
}

/// `leaves` share their first `skipped` bytes, and the index orders them as a tree does.
fn build_tree(
    objects: &Objects,
    mut leaves: &[(&[u8], Leaf)],
    skipped: usize,
    depth: usize,
) -> Result<ObjectId> {
    let mut data = Vec::new();
    while let Some(&(path, mut leaf)) = leaves.first() {
        limits::check_depth(depth, path.as_bstr())?;
        let (mut name, mut count) = (&path[skipped..], 1);
        if let Some(slash) = name.find_byte(b'/') {
            let prefix = &path[..=skipped + slash];
            (name, count) = (&name[..slash], leaves.partition_point(|it| it.0.starts_with(prefix)));
            let id = build_tree(objects, &leaves[..count], prefix.len(), depth + 1)?;
            leaf = Leaf { kind: EntryKind::Tree, id };
        }
        for part in [leaf.kind.as_octal_str().as_bytes(), b" ", name, b"\0", leaf.id.as_bytes()] {
            data.extend_from_slice(part);
        }
        leaves = &leaves[count..];
    }
    objects.add(Kind::Tree, data)
}
