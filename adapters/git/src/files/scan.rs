//! One parallel walk over a folder, which reads no file but its ignore lists.

use std::{
    ops::Range,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
};

use gix::{
    bstr::{BString, ByteSlice},
    glob::pattern::Case,
    ignore::Search,
    index::{
        Entry,
        entry::{Flags, Mode, Stat},
    },
};
use parking_lot::Mutex;
use rustix::fs::FileType;

use super::index::{Index, stat_of};
use crate::{
    error::{Error, Result},
    folder::{Folder, kind_of},
    limits::{self, MAX_FILES, MAX_METADATA_BYTES},
    paths,
};

pub const IGNORE_FILE: &[u8] = b".gitignore";

#[derive(Default)]
pub struct Scan {
    /// The paths that may differ from the index: untracked, touched, conflicted or gone. Sorted.
    pub suspects: Vec<BString>,
    /// The `.git` of each repository inside. Its files count as ordinary ones.
    pub nested: Vec<BString>,
    /// What Git cannot hold: special files, and forbidden names.
    pub unfit: Vec<BString>,
    /// The files in submodules' folders, which no commit can hold beside the submodule. Sorted.
    pub stranded: Vec<BString>,
}

#[derive(Clone, Copy)]
pub struct Scope<'a> {
    /// Only these files and folders, or all if there are none.
    pub within: &'a [BString],
    pub takes_ignored: bool,
}

impl Scope<'_> {
    pub const NOT_IGNORED: Self = Self { within: &[], takes_ignored: false };

    fn reaches(&self, path: &[u8]) -> bool {
        let meets = |it: &BString| paths::is_within(path, it) || paths::is_within(it, path);
        self.within.is_empty() || self.within.iter().any(meets)
    }
}

pub fn scan(root: &Folder, index: &Index, scope: Scope) -> Result<Scan> {
    let walk = Walk {
        root,
        index,
        scope,
        is_present: index.entries().iter().map(|_| AtomicBool::new(false)).collect(),
        files: AtomicUsize::new(0),
        found: Mutex::default(),
        error: Mutex::default(),
    };
    let ignores = Ignores::add(None, root, b".git/info/exclude", b"exclude")?;
    let top = Place { tracked: index.everything(), ignores, ..Place::default() };
    rayon::scope(|tasks| walk.visit(tasks, root, top))?;
    if let Some(error) = walk.error.into_inner() {
        return Err(error);
    }
    let mut found = walk.found.into_inner();
    for (entry, is_present) in index.entries().iter().zip(&walk.is_present) {
        let is_gone = !is_present.load(Relaxed) && !entry.flags.contains(Flags::SKIP_WORKTREE);
        if is_gone || entry.stage_raw() != 0 {
            found.suspects.push(index.path_of(entry).into());
        }
    }
    found.suspects.sort_unstable();
    found.suspects.dedup();
    found.stranded.sort_unstable();
    Ok(found)
}

struct Walk<'a> {
    root: &'a Folder,
    index: &'a Index,
    scope: Scope<'a>,
    is_present: Vec<AtomicBool>,
    files: AtomicUsize,
    found: Mutex<Scan>,
    error: Mutex<Option<Error>>,
}

#[derive(Default)]
struct Place {
    path: BString,
    /// The index's entries beneath it.
    tracked: Range<usize>,
    ignores: Option<Arc<Ignores>>,
    is_ignored: bool,
    is_in_submodule: bool,
}

impl Walk<'_> {
    fn visit<'s>(&'s self, tasks: &rayon::Scope<'s>, dir: &Folder, mut place: Place) -> Result {
        limits::check_depth(paths::ancestors(&place.path).count() + 1, &place.path)?;
        let entries = dir.entries()?;
        if !self.scope.takes_ignored && entries.iter().any(|(name, _)| name == IGNORE_FILE) {
            let source = paths::join(&place.path, IGNORE_FILE);
            place.ignores = Ignores::add(place.ignores, dir, IGNORE_FILE, &source)?;
        }
        let mut files = 0;
        for (name, kind) in entries {
            let path = paths::join(&place.path, &name);
            if path == ".git" || !self.scope.reaches(&path) {
                continue;
            }
            let at = self.index.at(&path, place.tracked.clone());
            let entry = self.index.entries()[at.clone()].first();
            let entry = entry.filter(|it| !kind.is_dir() || it.mode.is_submodule());
            if let Some(entry) = entry {
                files += 1;
                self.is_present[at.start].store(true, Relaxed);
                if !kind.is_dir() {
                    if !dir.stat(&name)?.is_some_and(|it| is_unchanged(entry, &it)) {
                        self.found.lock().suspects.push(path);
                    }
                    continue;
                }
            }
            let is_in_submodule = place.is_in_submodule || entry.is_some();
            let is_ignored = place.is_ignored
                || (!self.scope.takes_ignored && Ignores::covers(&place.ignores, &path, kind));
            let tracked = self.index.beneath(&path, place.tracked.clone());
            if is_ignored && (tracked.is_empty() || !kind.is_dir()) {
                continue;
            }
            let is_special = !(kind.is_dir() || kind.is_file() || kind.is_symlink());
            if name == ".git" {
                self.found.lock().nested.extend((!is_in_submodule).then_some(path));
            } else if is_special || !paths::is_fit_name(&name, kind.is_symlink()) {
                self.found.lock().unfit.push(path);
            } else if kind.is_dir() {
                let ignores = place.ignores.clone();
                let inner = Place { path, tracked, ignores, is_ignored, is_in_submodule };
                self.descend(tasks, dir.clone(), name, inner);
            } else if is_in_submodule {
                files += 1;
                self.found.lock().stranded.push(path);
            } else {
                files += 1;
                self.found.lock().suspects.push(path);
            }
        }
        if self.files.fetch_add(files, Relaxed) + files > MAX_FILES {
            return Err(limits::too_many_files(self.root.path().display()));
        }
        Ok(())
    }

    /// The folder is opened only when its turn comes, which keeps few open at once.
    fn descend<'s>(
        &'s self,
        tasks: &rayon::Scope<'s>,
        parent: Folder,
        name: BString,
        place: Place,
    ) {
        tasks.spawn(move |tasks| {
            if self.error.lock().is_some() {
                return;
            }
            let visit =
                |dir: Option<Folder>| dir.map_or(Ok(()), |dir| self.visit(tasks, &dir, place));
            if let Err(error) = parent.dir(&name).and_then(visit) {
                self.error.lock().get_or_insert(error);
            }
        });
    }
}

fn is_unchanged(entry: &Entry, stat: &rustix::fs::Stat) -> bool {
    let mode = match kind_of(stat) {
        FileType::Symlink => Mode::SYMLINK,
        _ if stat.st_mode & 0o100 != 0 => Mode::FILE_EXECUTABLE,
        _ => Mode::FILE,
    };
    // A size of zero is also how Git marks an entry that it does not trust.
    (entry.stat.size != 0 || entry.id.is_empty_blob())
        && !entry.flags.contains(Flags::INTENT_TO_ADD)
        && entry.mode == mode
        && entry.stat == Stat { dev: entry.stat.dev, ..stat_of(stat) }
}

/// The ignore lists of a folder and of those above it.
struct Ignores {
    patterns: Search,
    outer: Option<Arc<Self>>,
}

impl Ignores {
    /// The patterns in `file` apply beneath the folder of `source`.
    fn add(
        outer: Option<Arc<Self>>,
        dir: &Folder,
        file: &[u8],
        source: &[u8],
    ) -> Result<Option<Arc<Self>>> {
        let Some(content) = dir.read(file, MAX_METADATA_BYTES)? else { return Ok(outer) };
        let (mut patterns, source) = (Search::default(), paths::as_os_path(source));
        patterns.add_patterns_buffer(&content, source, Some(Path::new("")), Default::default())?;
        Ok(Some(Arc::new(Self { patterns, outer })))
    }

    fn covers(innermost: &Option<Arc<Self>>, path: &[u8], kind: FileType) -> bool {
        let (path, is_dir) = (path.as_bstr(), Some(kind.is_dir()));
        std::iter::successors(innermost.as_deref(), |list| list.outer.as_deref())
            .find_map(|list| {
                list.patterns.pattern_matching_relative_path(path, is_dir, Case::Sensitive)
            })
            .is_some_and(|found| !found.pattern.is_negative())
    }
}
