//! What programs leave in a checkout, and is nobody's work.

use std::collections::BTreeMap;

use gix::bstr::BString;

use super::opened::Opened;
use crate::{
    error::Result,
    files::{
        index::Index,
        scan::{Scope, scan},
    },
    limits::MAX_METADATA_BYTES,
    paths,
    repository::SOURCE_IGNORES_FILE,
    tree::Edit,
};

const EXCLUDE_FILE: &[u8] = b"info/exclude";
/// A new folder with more is a venv or the like. One with fewer may be where work is to go.
const FEW_FILES: usize = 100;

impl Opened<'_> {
    pub fn restore_tracked(&self) -> Result {
        let mut index = Index::load(&self.git)?;
        index.reset(&self.objects, self.tree_of(self.head()?)?)?;
        let mut suspects = scan(&self.root, &index, Scope::NOT_IGNORED)?.suspects;
        suspects.retain(|path| index.leaf(path).is_some());
        index.distrust(&suspects);
        let found = self.reader(&index, None).read(&suspects)?.into_iter();
        let edits = found.map(|it| Edit { old: it.leaf, new: index.leaf(&it.path), path: it.path });
        let edits: Vec<_> = edits.filter(|edit| edit.old != edit.new).collect();
        self.check_out(&mut index, &edits)?;
        index.save(&self.git)
    }

    /// They go first, so that what is added in the checkout wins.
    pub fn adopt_source_ignores(&self) -> Result {
        let rules = self.repository.folder.read(SOURCE_IGNORES_FILE, MAX_METADATA_BYTES)?;
        let Some(rules) = rules else { return Ok(()) };
        let list = self.git.read(EXCLUDE_FILE, MAX_METADATA_BYTES)?.unwrap_or_default();
        if list.starts_with(&rules) {
            return Ok(());
        }
        self.git.write(EXCLUDE_FILE, &[rules, list].concat())
    }

    pub fn ignore_untracked(&self) -> Result {
        let (index, untracked) = self.untracked()?;
        if untracked.is_empty() {
            return Ok(());
        }
        let mut list = self.git.read(EXCLUDE_FILE, MAX_METADATA_BYTES)?.unwrap_or_default();
        for path in with_full_folders_whole(&index, &untracked) {
            list.extend(b"\n/");
            // A pattern cannot hold a line feed, but can match one.
            list.extend(path.iter().flat_map(|byte| match byte {
                b'\n' => vec![b'?'],
                b'\\' | b'*' | b'?' | b'[' | b' ' => vec![b'\\', *byte],
                _ => vec![*byte],
            }));
        }
        list.push(b'\n');
        self.git.write(EXCLUDE_FILE, &list)
    }

    pub fn delete_untracked(&self) -> Result {
        let (index, untracked) = self.untracked()?;
        for path in &untracked {
            self.root.remove(path)?;
            // A submodule's folder stays, even empty.
            if paths::ancestors(path).all(|dir| index.leaf(dir).is_none()) {
                self.root.prune(path);
            }
        }
        Ok(())
    }

    fn untracked(&self) -> Result<(Index, Vec<BString>)> {
        let (index, mut found) = self.survey()?;
        found.suspects.retain(|path| !index.knows(path));
        Ok((index, [found.suspects, found.stranded].concat()))
    }
}

/// A full folder without a tracked file stands for all that is in it, now and later.
fn with_full_folders_whole<'a>(index: &Index, untracked: &'a [BString]) -> Vec<&'a [u8]> {
    let mut by_folder = BTreeMap::<&[u8], Vec<&[u8]>>::new();
    for path in untracked.iter().map(|path| path.as_slice()) {
        let is_new = |dir: &&[u8]| index.beneath(dir, index.everything()).is_empty();
        by_folder
            .entry(paths::ancestors(path).find(is_new).unwrap_or(path))
            .or_default()
            .push(path);
    }
    let chosen = by_folder.into_iter();
    chosen
        .flat_map(|(dir, files)| if files.len() > FEW_FILES { vec![dir] } else { files })
        .collect()
}
