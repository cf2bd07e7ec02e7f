//! Writes a tree into a folder of its own.

use std::path::Path;

use gix::ObjectId;
use sar_protocols::Fault;

use crate::{
    error::Result,
    exclusive::Exclusive,
    files::write::Writer,
    folder::{DRAFT_PREFIX, Folder},
    objects::{HASH, Objects},
    tree,
};

pub fn export(objects: &Objects, tree: ObjectId, dir: &Path) -> Result {
    let root = Folder::create(dir)?;
    let _turn = Exclusive::wait_for(root.path());
    // The drafts' folder goes last, so it marks an export of this tree that was cut short.
    let unfinished = format!("{DRAFT_PREFIX}-{tree}").into_bytes();
    if root.dir(&unfinished)?.is_none() && !root.entries()?.is_empty() {
        let message = format!("{} is not empty", dir.display());
        return Err(Fault::conflict(message, "Name a folder that is new or empty.").into());
    }
    let drafts = root.make_dir(&unfinished)?;
    Writer { root: &root, drafts: &drafts, objects }.write(&tree::diff(
        objects,
        HASH.empty_tree(),
        tree,
    )?)?;
    root.sync_filesystem()?;
    root.remove(&unfinished)?;
    root.sync_dir(b"")
}
