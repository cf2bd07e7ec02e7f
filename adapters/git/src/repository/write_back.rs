//! Brings a run's changes into the user's folder: first a plan for every file, then the writing.

use std::{
    collections::BTreeSet, fs::Permissions, io::Write, os::unix::fs::PermissionsExt, path::Path,
};

use gix::{
    bstr::{BString, ByteSlice},
    objs::{Kind, tree::EntryKind},
};
use rustix::fs::FileType;
use sar_protocols::{Issue, api::git::Change};

use crate::{
    error::{Result, not_found},
    exclusive::Exclusive,
    files::{attributes::Attributes, lfs},
    folder::{self, Folder},
    limits::MAX_FILE_BYTES,
    merge,
    objects::Objects,
    patch::is_binary,
    paths,
    tree::{Edit, Leaf},
};

enum Step {
    Keep,
    Remove,
    Link(Vec<u8>),
    File { content: Vec<u8>, is_executable: bool, replaced_mode: Option<u32> },
    Conflict(&'static str),
}

const BOTH_CHANGED: Step = Step::Conflict("was changed both here and by the run");
const BOTH_ADDED: Step = Step::Conflict("was added by the run, but is here with other content");
const CHANGED_AND_DELETED: Step = Step::Conflict("was changed here, but deleted by the run");

pub fn write_back(
    objects: &Objects,
    mut edits: Vec<Edit>,
    dir: &Path,
) -> Result<std::result::Result<Vec<Change>, Vec<Issue>>> {
    let hint = "Restore the folder, or export the result to a new one.";
    let root = Folder::open(dir)?
        .ok_or_else(|| not_found(format!("{} is not a folder", dir.display()), hint))?;
    let _turn = Exclusive::wait_for(root.path());
    // A submodule's commit lives in the user's `.git`.
    for edit in &mut edits {
        edit.old.take_if(|leaf| leaf.is_submodule());
        edit.new.take_if(|leaf| leaf.is_submodule());
    }
    edits.retain(|edit| edit.old != edit.new && paths::is_fit(&edit.path));

    let mut planner = Planner {
        objects,
        root: &root,
        attributes: Attributes::new(&root)?,
        removed: BTreeSet::new(),
    };
    let (removals, writes): (Vec<_>, Vec<_>) = edits.iter().partition(|edit| edit.new.is_none());
    let (mut steps, mut conflicts) = (Vec::new(), Vec::new());
    for edit in removals.into_iter().chain(writes) {
        match planner.plan(edit)? {
            Step::Conflict(reason) => conflicts.push(Issue::new(edit.path.to_string(), reason)),
            step => steps.push((&edit.path, step)),
        }
    }
    if !conflicts.is_empty() {
        return Ok(Err(conflicts));
    }
    steps.into_iter().try_for_each(|(path, step)| perform(&root, path, step))?;
    let dirs: BTreeSet<_> =
        edits.iter().flat_map(|it| paths::root_and_ancestors(&it.path)).collect();
    dirs.into_iter().try_for_each(|dir| root.sync_dir(dir))?;
    Ok(Ok(edits.iter().map(Edit::to_change).collect()))
}

struct Planner<'a> {
    objects: &'a Objects,
    root: &'a Folder,
    attributes: Attributes<'a>,
    removed: BTreeSet<BString>,
}

impl Planner<'_> {
    /// Removals are planned first, since they make room.
    fn plan(&mut self, edit: &Edit) -> Result<Step> {
        let step = match (self.root.kind(&edit.path)?, edit.new) {
            (Some(FileType::RegularFile), _) => self.over_file(edit)?,
            (Some(FileType::Symlink), _) => self.over_link(edit)?,
            (None, None) => Step::Remove,
            (Some(_), None) => Step::Keep,
            (None, Some(_)) if edit.old.is_some() => {
                Step::Conflict("was deleted here, but changed by the run")
            }
            (kind, Some(new)) if self.has_room(&edit.path, kind)? => self.fresh(&edit.path, new)?,
            _ => Step::Conflict("cannot be written, since a file, link or folder is in its way"),
        };
        if matches!(step, Step::Remove) {
            self.removed.insert(edit.path.clone());
        }
        Ok(step)
    }

    fn has_room(&self, path: &[u8], kind: Option<FileType>) -> Result<bool> {
        if let Some(kind) = kind {
            return Ok(
                kind.is_dir() && self.root.leaves(path)?.iter().all(|it| self.removed.contains(it))
            );
        }
        for dir in paths::ancestors(path) {
            if self.root.kind(dir)?.is_some_and(|kind| !kind.is_dir()) {
                return Ok(self.removed.contains(dir.as_bstr()));
            }
        }
        Ok(true)
    }

    fn over_link(&mut self, edit: &Edit) -> Result<Step> {
        let target = self.root.read_link(&edit.path)?;
        let is = |side: Option<Leaf>| -> Result<bool> {
            Ok(target.is_some()
                && self.content(side.filter(|it| it.kind == EntryKind::Link))? == target)
        };
        if is(edit.new)? { Ok(Step::Keep) } else { self.over_whole(edit, is(edit.old)?) }
    }

    /// For what cannot be merged: it is replaced only if the user left it alone.
    fn over_whole(&mut self, edit: &Edit, is_untouched: bool) -> Result<Step> {
        match (edit.old, edit.new) {
            (_, None) if is_untouched => Ok(Step::Remove),
            (_, Some(new)) if is_untouched => self.fresh(&edit.path, new),
            (None, _) => Ok(BOTH_ADDED),
            (_, None) => Ok(CHANGED_AND_DELETED),
            _ => Ok(BOTH_CHANGED),
        }
    }

    fn over_file(&mut self, edit: &Edit) -> Result<Step> {
        let file = self.root.file(&edit.path)?;
        let Some((file, stat)) = file.filter(|(_, it)| it.st_size as u64 <= MAX_FILE_BYTES) else {
            return self.over_whole(edit, false);
        };
        let found = folder::read_whole(file, &stat)?;
        let (old, new) = (edit.old.filter(Leaf::is_file), edit.new.filter(Leaf::is_file));
        let (base, theirs) = (self.content(old)?, self.content(new)?);
        let ours = self.as_stored(&edit.path, &found, [base.as_deref(), theirs.as_deref()])?;
        // The run saw only the pointer, so nothing that it made of it can stand for the content.
        let is_lfs = base.as_ref().is_some_and(|base| lfs::is_pointer(base) && *base != found);
        if is_lfs && theirs != base && theirs.as_ref() != Some(&ours) {
            return Ok(Step::Conflict(
                "is in Git LFS, and the run changed it without having its content",
            ));
        }
        let (Some(new), Some(theirs)) = (new, theirs) else {
            return self.over_whole(edit, base.as_ref() == Some(&ours));
        };
        let merged = match base {
            _ if ours == theirs => theirs,
            None => return Ok(BOTH_ADDED),
            Some(base) if base == ours => theirs,
            Some(base) if base == theirs => ours.clone(),
            Some(base) if [&base, &ours, &theirs].iter().any(|side| is_binary(side)) => {
                return Ok(BOTH_CHANGED);
            }
            Some(base) => match merge::texts(&base, &ours, &theirs) {
                Some(merged) => merged,
                None => return Ok(BOTH_CHANGED),
            },
        };
        let was_executable = stat.st_mode & 0o100 != 0;
        let keeps_mode = old.is_some_and(|old| old.kind == new.kind);
        let is_executable = if keeps_mode { was_executable } else { new.is_executable() };
        let content = match merged == ours {
            true if is_executable == was_executable => return Ok(Step::Keep),
            true => found,
            // The repository has these line ends too, so they are the run's to change.
            false if has_only_crlf(&ours) => self.attributes.smudge(&edit.path, merged)?,
            false => with_line_ends_of(&found, self.attributes.smudge(&edit.path, merged)?),
        };
        Ok(Step::File { content, is_executable, replaced_mode: Some(stat.st_mode & 0o777) })
    }

    /// The user's file in the form in which the repository has these versions of it.
    fn as_stored(
        &mut self,
        path: &[u8],
        found: &[u8],
        versions: [Option<&[u8]>; 2],
    ) -> Result<Vec<u8>> {
        let mut versions = versions.into_iter().flatten();
        let base = versions.clone().next();
        if let Some(same) = versions.find(|it| *it == found || lfs::stands_for(it, found)) {
            return Ok(same.to_vec());
        }
        let cleaned = self.attributes.clean(path, found, || Ok(None))?;
        let cleaned = cleaned.unwrap_or_else(|| found.to_vec());
        Ok(match base {
            Some(base) if has_only_crlf(base) => with_line_ends_of(base, cleaned),
            Some(base) if has_only_crlf(&cleaned) && !base.contains_str("\r\n") => {
                cleaned.replace("\r\n", "\n")
            }
            _ => cleaned,
        })
    }

    fn fresh(&mut self, path: &[u8], leaf: Leaf) -> Result<Step> {
        let stored = self.objects.read(&leaf.id, Kind::Blob)?;
        if leaf.kind == EntryKind::Link {
            return Ok(Step::Link(stored));
        }
        let content = self.attributes.smudge(path, stored)?;
        Ok(Step::File { content, is_executable: leaf.is_executable(), replaced_mode: None })
    }

    fn content(&self, leaf: Option<Leaf>) -> Result<Option<Vec<u8>>> {
        leaf.map(|leaf| self.objects.read(&leaf.id, Kind::Blob)).transpose()
    }
}

fn has_only_crlf(content: &[u8]) -> bool {
    let crlf = content.find_iter("\r\n").count();
    crlf > 0 && crlf == content.find_iter("\n").count() && !is_binary(content)
}

fn with_line_ends_of(model: &[u8], content: Vec<u8>) -> Vec<u8> {
    if has_only_crlf(model) && !is_binary(&content) {
        return content.replace("\r\n", "\n").replace("\n", "\r\n");
    }
    content
}

fn perform(root: &Folder, path: &[u8], step: Step) -> Result {
    let (dir, name) = paths::split(path);
    match step {
        Step::Keep | Step::Conflict(_) => Ok(()),
        Step::Remove => root.unlink(path).map(|_| root.prune(dir)),
        Step::Link(target) => {
            let dir = root.make_dir(dir)?;
            dir.replace_with(name, |draft| dir.new_link(draft, &target))
        }
        Step::File { content, is_executable, replaced_mode } => {
            let dir = root.make_dir(dir)?;
            let kept_mode = replaced_mode.map(|mode| match (mode & 0o100 != 0, is_executable) {
                (false, true) => mode | 0o100 | (mode & 0o044) >> 2,
                (true, false) => mode & !0o111,
                _ => mode,
            });
            dir.replace_with(name, |draft| {
                let usual_mode = if is_executable { 0o777 } else { 0o666 };
                let mut file = dir.new_file(draft, kept_mode.unwrap_or(usual_mode))?;
                if let Some(mode) = kept_mode {
                    file.set_permissions(Permissions::from_mode(mode))?;
                }
                file.write_all(&content)?;
                Ok(file.sync_all()?)
            })
        }
    }
}
