//! A private copy of SAR's executable. Keepers and the Agents' `sarctl` run from it, so they go on
//! working when the installed one is replaced or removed.

use std::{
    fs::{self, File},
    hash::{DefaultHasher, Hash, Hasher},
    io,
    os::unix::fs::{MetadataExt, symlink},
    path::{Path, PathBuf},
};

use sar_protocols::{Fault, OrFault};
use sar_runtime::{DataDir, files};

/// The executable's name decides its mode.
pub const KEEPER_NAME: &str = "sar-keeper";
pub const CLIENT_NAME: &str = "sarctl";

pub struct Helper {
    dir: PathBuf,
}

impl Helper {
    /// `executable` must call `sar::helper_main` first.
    pub fn install(executable: &Path, data: &DataDir) -> Result<Self, Fault> {
        install(executable, &data.helpers())
            .or_fault(format_args!("copy SAR's helper into {}", data.helpers().display()))
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn unused_others(&self) -> Vec<PathBuf> {
        unused_beside(&self.dir)
    }
}

fn install(executable: &Path, all: &Path) -> io::Result<Helper> {
    let (source, mut identity) = (fs::metadata(executable)?, DefaultHasher::new());
    // With the boot id, a copy that a power loss cut short is never used, and so needs no sync.
    let boot = fs::read("/proc/sys/kernel/random/boot_id")?;
    (source.dev(), source.ino(), source.len(), source.modified()?, boot).hash(&mut identity);
    let dir = all.join(format!("{:016x}", identity.finish()));

    files::create_private_dir(all)?;
    unused_beside(&dir).iter().try_for_each(fs::remove_dir_all)?;
    if !dir.exists() {
        let draft = dir.with_extension("new");
        files::create_private_dir(&draft)?;
        fs::copy(executable, draft.join(CLIENT_NAME))?;
        symlink(CLIENT_NAME, draft.join(KEEPER_NAME))?;
        fs::rename(draft, &dir)?;
    }
    Ok(Helper { dir })
}

fn unused_beside(dir: &Path) -> Vec<PathBuf> {
    let all = dir.parent().into_iter().flat_map(fs::read_dir).flatten().flatten();
    // Each keeper holds a shared lock on its executable.
    let is_unused = |other: &Path| {
        File::open(other.join(CLIENT_NAME)).ok().is_none_or(|it| it.try_lock().is_ok())
    };
    all.map(|entry| entry.path()).filter(|other| other != dir && is_unused(other)).collect()
}
