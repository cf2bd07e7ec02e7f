//! The user's folder, which is only read.

use std::{collections::BTreeMap, os::unix::ffi::OsStrExt, path::Path};

use gix::{
    ObjectId,
    bstr::{BStr, BString},
    index::entry::{Flags, Mode},
    objs::{Kind, tree::EntryKind},
};
use rustix::fs::FileType;
use sar_protocols::Fault;

use super::{Import, UNFIT, ignores, secrets};
use crate::{
    error::{Result, not_found},
    files::{
        attributes::Attributes,
        index::{Index, Update},
        lfs,
        scan::{Scope, scan},
    },
    folder::Folder,
    limits::{self, MAX_FILES},
    objects::{self, Sink},
    paths,
    tree::Leaf,
};

pub struct Source {
    /// The top of its repository, from where ignore lists and attributes apply, or else itself.
    root: Folder,
    /// The way from `root` to the source.
    prefix: BString,
    repository: Option<gix::Repository>,
    files: BTreeMap<BString, Option<Tracked>>,
    /// What is neither tracked nor ignored, unless that is taken or there is a selection.
    left_out: Vec<BString>,
}

#[derive(Clone, Copy)]
struct Tracked {
    id: ObjectId,
    mode: Mode,
    is_sparse: bool,
}

impl Source {
    pub fn list(dir: &Path, selection: &[String]) -> Result<Self> {
        let folder = super::open(dir)?;
        let mut source = match Self::tracked(&folder)? {
            Some(source) => source,
            None => {
                let (prefix, files, left_out) = Default::default();
                Self { root: folder, prefix, repository: None, files, left_out }
            }
        };
        if !selection.is_empty() {
            source.select(selection)?;
        } else if source.repository.is_none() {
            source.add_untracked(Scope::NOT_IGNORED)?;
        } else {
            let scope =
                Scope { within: std::slice::from_ref(&source.prefix), takes_ignored: false };
            // It is only for a warning, so a folder that cannot be listed must not stop the run.
            source.left_out = source.untracked(scope).unwrap_or_default();
        }
        if source.files.len() > MAX_FILES {
            return Err(limits::too_many_files(dir.display()));
        }
        Ok(source)
    }

    /// `None` unless a repository tracks something in `folder`.
    fn tracked(folder: &Folder) -> Result<Option<Self>> {
        let is_top = |dir: &&Path| dir.join(".git").is_file() || dir.join(".git/HEAD").is_file();
        let Some(top) = folder.path().ancestors().find(is_top) else { return Ok(None) };
        let prefix = folder.path().strip_prefix(top).unwrap_or(Path::new(""));
        let prefix = BString::from(prefix.as_os_str().as_bytes());
        let unreadable = |error: gix::Error| {
            Fault::invalid(
                format!(
                    "cannot read the repository at {}: {}",
                    top.display(),
                    error.probable_cause()
                ),
                "Repair it, or copy the files to a folder outside any repository.",
            )
        };
        let repository = gix::open_opts(top, gix::open::Options::isolated()).map_err(unreadable)?;
        let index = repository.index_or_empty().map_err(unreadable)?;
        let mut files = BTreeMap::new();
        for entry in index.entries().iter().filter(|it| paths::is_within(it.path(&index), &prefix))
        {
            let is_sparse = entry.flags.contains(Flags::SKIP_WORKTREE);
            let path = entry.path(&index);
            let path = path.strip_suffix(b"/").unwrap_or(path);
            files.insert(path.into(), Some(Tracked { id: entry.id, mode: entry.mode, is_sparse }));
        }
        // The source itself is an entry if it is a submodule that was never fetched.
        files.remove(&prefix);
        let (root, repository) = (super::open(top)?, Some(repository));
        Ok((!files.is_empty()).then_some(Self {
            root,
            prefix,
            repository,
            files,
            left_out: Vec::new(),
        }))
    }

    /// A selected folder brings all that is not ignored, or everything if that is nothing.
    fn select(&mut self, selection: &[String]) -> Result {
        let mut within = Vec::new();
        for typed in selection {
            let path = paths::join(&self.prefix, &paths::parse(typed)?);
            if !path.is_empty() && self.root.kind(&path)?.is_none() {
                let hint = "Select a path inside the source that leads through no link.";
                return Err(not_found(format!("the source has no {typed}"), hint));
            }
            within.push(path);
        }
        self.files.retain(|path, _| within.iter().any(|dir| paths::is_within(path, dir)));
        self.add_untracked(Scope { within: &within, takes_ignored: false })?;
        within.retain(|dir| !self.files.keys().any(|path| paths::is_within(path, dir)));
        if !within.is_empty() {
            self.add_untracked(Scope { within: &within, takes_ignored: true })?;
        }
        Ok(())
    }

    fn add_untracked(&mut self, scope: Scope) -> Result {
        let untracked = self.untracked(scope)?;
        self.files.extend(untracked.into_iter().map(|path| (path, None)));
        Ok(())
    }

    fn untracked(&self, scope: Scope) -> Result<Vec<BString>> {
        let found = scan(&self.root, &Index::default(), scope)?;
        let is_submodule = |dir: &[u8]| {
            let tracked = self.files.get(BStr::new(dir)).copied().flatten();
            tracked.is_some_and(|tracked| tracked.mode.is_submodule())
        };
        let is_untracked = |path: &BString| {
            !self.files.contains_key(path) && !paths::ancestors(path).any(is_submodule)
        };
        Ok(found.suspects.into_iter().chain(found.unfit).filter(is_untracked).collect())
    }

    pub fn inherited_ignores(&self) -> Result<Vec<u8>> {
        let Some(repository) = &self.repository else { return Ok(Vec::new()) };
        ignores::inherited(&super::open(repository.common_dir())?, &self.root, &self.prefix)
    }

    pub fn import(&self, import: &mut Import) -> Result<Vec<Update>> {
        let (mut plain, mut updates) = (Vec::new(), Vec::new());
        let mut attributes = Attributes::new(&self.root)?;
        for (path, &tracked) in &self.files {
            let mut keep = |kind, id| {
                let leaf = Some(Leaf { kind, id });
                updates.push(Update { path: path.clone(), leaf, stat: Default::default() });
            };
            let kind = self.root.kind(path)?;
            let is_link = kind == Some(FileType::Symlink);
            if !paths::is_fit(path) || !paths::is_fit_name(paths::split(path).1, is_link) {
                import.note(path, UNFIT);
                continue;
            }
            match (kind, tracked) {
                (Some(FileType::Directory), Some(Tracked { id, mode: Mode::COMMIT, .. })) => {
                    keep(EntryKind::Commit, id);
                    import.note(path, "a submodule: its commit is recorded, but not its content");
                }
                (None, Some(Tracked { is_sparse: true, .. })) => {
                    import.note(path, "left out: it lies outside the sparse checkout");
                }
                (None | Some(FileType::Directory), _) => {}
                (Some(FileType::Symlink), _) => plain.push(path.clone()),
                (Some(FileType::RegularFile), _) if secrets::is_secret(&self.root, path)? => {
                    import.note(path, "left out: it looks like a secret");
                }
                (Some(FileType::RegularFile), _) => {
                    let filter = attributes.filter(path)?;
                    if let Some((kind, pointer)) = self.lfs_pointer(filter.as_deref(), tracked) {
                        let id = objects::hash(Kind::Blob, &pointer)?;
                        import.batch.put(Kind::Blob, id, &pointer)?;
                        keep(kind, id);
                        import.note(path, "in Git LFS: its pointer is kept, but not its content");
                        continue;
                    }
                    if let Some(filter) = filter {
                        import.note(
                            path,
                            format!("taken as it is: its filter {filter:?} was not run"),
                        );
                    }
                    plain.push(path.clone());
                }
                (Some(_), _) => import.note(path, UNFIT),
            }
        }
        updates.extend(import.files(&self.root, &plain)?);
        for path in &self.left_out {
            import.note(path, "left out: it is untracked; `git add` or --select takes it");
        }
        self.make_relative(&mut updates, import);
        Ok(updates)
    }

    fn lfs_pointer(
        &self,
        filter: Option<&str>,
        tracked: Option<Tracked>,
    ) -> Option<(EntryKind, Vec<u8>)> {
        let tracked = tracked.filter(|_| filter == Some("lfs"))?;
        let blob = self.repository.as_ref()?.find_blob(tracked.id).ok()?.take_data();
        lfs::is_pointer(&blob).then_some((tracked.mode.to_tree_entry_mode()?.kind(), blob))
    }

    fn make_relative(&self, updates: &mut [Update], import: &mut Import) {
        if self.prefix.is_empty() {
            return;
        }
        for update in updates {
            update.path.drain(..=self.prefix.len());
        }
        for issue in &mut import.issues {
            issue.path.drain(..=self.prefix.to_string().len());
        }
    }
}
