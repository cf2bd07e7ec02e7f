//! A new repository with part of another's history, which borrows nothing from it.

use std::path::Path;

use sar_actors::repository::git::MAIN_BRANCH;
use sar_protocols::api::git::CommitId;

use super::{Bare, SOURCE_IGNORES_FILE};
use crate::{error::Result, history, limits::MAX_METADATA_BYTES, objects::Batch, refs::BRANCHES};

pub fn copy(from: &Path, dir: &Path, main: &CommitId, others: &[CommitId]) -> Result {
    let (source, new) = (Bare::open(from)?, Bare::init(dir)?);
    let (objects, batch) = (source.objects()?, Batch::new(&new.folder)?);
    for commit in others.iter().chain([main]) {
        objects.copy_to_new_repository(history::find(&objects, commit)?, &batch)?;
    }
    batch.commit()?;
    if let Some(rules) = source.folder.read(SOURCE_IGNORES_FILE, MAX_METADATA_BYTES)? {
        new.folder.write_durably(SOURCE_IGNORES_FILE, &rules)?;
    }
    new.swap_ref(&format!("{BRANCHES}{MAIN_BRANCH}"), None, history::find(&objects, main)?)
}
