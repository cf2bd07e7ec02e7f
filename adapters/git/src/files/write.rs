//! Turns blobs into working files. Each appears whole, so a kill leaves it either old or new.

use std::io::Write;

use gix::objs::{Kind, tree::EntryKind};
use rayon::prelude::*;

use super::{
    attributes::{self, Attributes},
    index::{Update, stat_of},
    read::{FILES_PER_TASK, MAX_CONVERTED_BYTES},
};
use crate::{
    error::{Error, Result},
    folder::{Folder, unique_draft_name},
    objects::Objects,
    paths,
    tree::{Edit, Leaf},
};

pub struct Writer<'a> {
    pub root: &'a Folder,
    /// Where a file is until it is whole.
    pub drafts: &'a Folder,
    pub objects: &'a Objects,
}

impl Writer<'_> {
    /// Gives each path its new side, whatever is there or in the way.
    pub fn write(&self, edits: &[Edit]) -> Result<Vec<Update>> {
        if let Some(edit) = edits.iter().find(|edit| !paths::is_fit(&edit.path)) {
            return Err(Error::Damaged(format!("{:?} is a path that Git forbids", edit.path)));
        }
        let (mut updates, mut rules, mut others) = (Vec::new(), Vec::new(), Vec::new());
        for edit in edits {
            match edit.new {
                Some(leaf) if paths::split(&edit.path).1 == attributes::FILE => {
                    rules.push((edit, leaf))
                }
                Some(leaf) => others.push((edit, leaf)),
                None => {
                    self.root.unlink(&edit.path)?;
                    self.root.prune(&edit.path);
                    updates.push(edit.clone().into());
                }
            }
        }
        // The attributes go first, since they say how the others are written.
        for files in [rules, others] {
            let tasks = files.par_chunks(FILES_PER_TASK).map(|files| self.write_some(files));
            updates.extend(tasks.collect::<Result<Vec<_>>>()?.into_iter().flatten());
        }
        Ok(updates)
    }

    fn write_some(&self, files: &[(&Edit, Leaf)]) -> Result<Vec<Update>> {
        let (mut attributes, mut updates) = (Attributes::new(self.root)?, Vec::new());
        let dir_of = |file: &(&Edit, Leaf)| paths::split(&file.0.path).0.to_vec();
        for siblings in files.chunk_by(|one, other| dir_of(one) == dir_of(other)) {
            let dir = self.root.force_dir(&dir_of(&siblings[0]))?;
            for &(edit, leaf) in siblings {
                let name = paths::split(&edit.path).1;
                if leaf.is_submodule() {
                    dir.force_dir(name)?;
                } else {
                    let draft = unique_draft_name();
                    self.draft(&mut attributes, &draft, &edit.path, leaf)?;
                    self.drafts.rename(&draft, &dir, name)?;
                }
                let stat = dir.stat(name)?.as_ref().map(stat_of).unwrap_or_default();
                updates.push(Update { path: edit.path.clone(), leaf: Some(leaf), stat });
            }
        }
        Ok(updates)
    }

    fn draft(&self, attributes: &mut Attributes, draft: &[u8], path: &[u8], leaf: Leaf) -> Result {
        let mut content = self.objects.read(&leaf.id, Kind::Blob)?;
        if leaf.kind == EntryKind::Link {
            return self.drafts.new_link(draft, &content);
        }
        if content.len() as u64 <= MAX_CONVERTED_BYTES {
            content = attributes.smudge(path, content)?;
        }
        let mode = if leaf.is_executable() { 0o777 } else { 0o666 };
        Ok(self.drafts.new_file(draft, mode)?.write_all(&content)?)
    }
}
