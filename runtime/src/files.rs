//! File operations that SAR's durability rests on.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::{
        fd::AsRawFd,
        unix::fs::{DirBuilderExt, OpenOptionsExt},
    },
    path::{Path, PathBuf},
};

use rustix::fs::{Mode, OFlags};

/// Creates a file that only its owner can read: whole and on disk, or not at all.
pub fn write_durably(path: &Path, content: &[u8]) -> io::Result<()> {
    let draft = path.with_added_extension("new");
    let mut file =
        File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    file.write_all(content)?;
    file.sync_all()?;
    rename_durably(&draft, path)
}

pub fn rename_durably(from: &Path, to: &Path) -> io::Result<()> {
    fs::rename(from, to)?;
    to.parent().map_or(Ok(()), sync)
}

/// Syncs a file, or the names in a directory.
pub fn sync(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

pub fn create_private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Makes `link` lead to `target`, in place of whatever file it was.
pub fn relink(link: &Path, target: &Path) -> io::Result<()> {
    link.parent().map_or(Ok(()), fs::create_dir_all)?;
    unless_missing(fs::remove_file(link))?;
    std::os::unix::fs::symlink(target, link)
}

/// Reads a missing file as success, for clean-ups that may run twice.
pub fn unless_missing(result: io::Result<()>) -> io::Result<()> {
    result
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// A name for a socket in `dir` that fits the kernel's 108 bytes, however deep `dir` lies.
pub struct SocketPath {
    path: PathBuf,
    _dir: std::os::fd::OwnedFd,
}

impl SocketPath {
    pub fn new(dir: &Path, name: &str) -> io::Result<Self> {
        let dir = rustix::fs::open(dir, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        Ok(Self { path: format!("/proc/self/fd/{}/{name}", dir.as_raw_fd()).into(), _dir: dir })
    }

    /// Valid only while `self` lives.
    pub fn path(&self) -> &Path {
        &self.path
    }
}
