//! The repository's folder: making it, opening it, and clearing up after a kill.

use std::{fs::File, path::Path};

use gix::bstr::BString;
use sar_actors::repository::git::MAIN_BRANCH;

use super::Bare;
use crate::{
    error::{Result, not_found},
    folder::{DRAFT_PREFIX, Folder},
    paths,
    refs::BRANCHES,
};

/// The ignore rules of the source that none of its own files holds, for each checkout.
pub const SOURCE_IGNORES_FILE: &[u8] = b"sar-ignores";

/// Checkouts borrow its objects, so nothing may ever prune them.
const CONFIG: &str = "[core]\n\trepositoryformatversion = 0\n\tbare = true\n\
    [gc]\n\tauto = 0\n\tpruneExpire = never\n[maintenance]\n\tauto = false\n";

impl Bare {
    pub fn init(dir: &Path) -> Result<Self> {
        let folder = Folder::create(dir)?;
        for dir in ["objects/info", "objects/pack", BRANCHES] {
            folder.make_dir(dir.as_bytes())?;
        }
        folder.write_durably(b"config", CONFIG.as_bytes())?;
        folder.write_durably(b"HEAD", format!("ref: {BRANCHES}{MAIN_BRANCH}\n").as_bytes())?;
        // A folder above that cannot be opened or synced is not one that was just made.
        for above in folder.path().ancestors().skip(1).flat_map(File::open) {
            let _ = above.sync_all();
        }
        Ok(Self { folder })
    }

    pub fn open(dir: &Path) -> Result<Self> {
        match Folder::open(dir)? {
            Some(folder)
                if folder.file(b"HEAD")?.is_some() && folder.dir(b"objects")?.is_some() =>
            {
                Ok(Self { folder })
            }
            _ => Err(not_found(
                format!("there is no repository at {}", dir.display()),
                "Restore it, or start a new run.",
            )),
        }
    }
}

/// Also syncs every folder, since a killed call may have renamed a file and no more.
pub fn recover(dir: &Path) -> Result {
    let Some(root) = Folder::open(dir)? else { return Ok(()) };
    let mut pending = vec![BString::default()];
    while let Some(path) = pending.pop() {
        let Some(dir) = root.dir(&path)? else { continue };
        for (name, kind) in dir.entries()? {
            if name.ends_with(b".lock") || name.starts_with(DRAFT_PREFIX.as_bytes()) {
                dir.remove(&name)?;
            } else if kind.is_dir() {
                pending.push(paths::join(&path, &name));
            }
        }
        dir.sync_dir(b"")?;
    }
    Ok(())
}
