//! Copies a workspace, which Agents may be changing meanwhile, without following any link in it.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
};

use sar_protocols::{Fault, Issue, OrFault};

use super::Workspace;

impl Workspace {
    /// Returns what cannot be copied, such as sockets.
    pub fn copy_to(&self, target: &Path) -> Result<Vec<Issue>, Fault> {
        let (mut folders, mut skipped) = (vec![PathBuf::new()], Vec::new());
        while let Some(folder) = folders.pop() {
            let entries = fs::create_dir(target.join(&folder))
                .and_then(|()| self.0.read_dir(Path::new(".").join(&folder)));
            let copying = |path: &Path| format!("copy {}", path.display());
            for entry in entries.or_fault(copying(&folder))? {
                let entry = entry.or_fault(copying(&folder))?;
                let (path, kind) =
                    (folder.join(entry.file_name()), entry.file_type().or_fault(copying(&folder))?);
                if kind.is_dir() {
                    folders.push(path);
                } else if kind.is_symlink() {
                    self.0
                        .read_link_contents(&path)
                        .and_then(|to| symlink(to, target.join(&path)))
                        .or_fault(copying(&path))?;
                } else if kind.is_file() {
                    copy(self.open_to_read(&path)?, &target.join(&path))
                        .or_fault(copying(&path))?;
                } else {
                    skipped.push(Issue::new(path.to_string_lossy(), "is no file, folder or link"));
                }
            }
        }
        Ok(skipped)
    }
}

fn copy(mut from: File, target: &Path) -> io::Result<()> {
    let mut to = File::create_new(target)?;
    io::copy(&mut from, &mut to)?;
    to.set_permissions(PermissionsExt::from_mode(from.metadata()?.permissions().mode() & 0o777))
}
