//! What lies where in a run's folder, and handling such folders without following a link.

use std::{
    collections::HashSet,
    fs::{self, Metadata, Permissions},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use sar_runtime::files::{relink, unless_missing};
use walkdir::WalkDir;

use super::state::relocated;

pub const HOMES: &str = "homes";
pub const TEMPORARY: &str = "tmp";
pub const SPOOLS: &str = "spools";

/// Of a path that is relative to a run's folder.
pub fn kind_of(path: &Path) -> &'static str {
    let names: Vec<_> = path.iter().take(3).map(|name| name.to_str().unwrap_or_default()).collect();
    match names[..] {
        ["workspace", ..] => "workspace",
        ["experiments", ..] => "experiments",
        ["traces", ..] => "traces",
        [name, ..] if name.ends_with(".git") => "repository",
        ["agents", _, part] | ["check", part, ..] => match part {
            "checkout" => "checkouts",
            "home" => HOMES,
            "tmp" => TEMPORARY,
            _ if part.ends_with("keepers") => SPOOLS,
            _ => "other",
        },
        _ => "other",
    }
}

/// Sorted. None if it cannot be read.
pub fn children(dir: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    let mut paths = Vec::from_iter(entries.map(|entry| entry.path()));
    paths.sort();
    paths
}

/// All from `root` down, with the bytes allocated to it. A file with several names counts once.
pub fn sizes(root: &Path) -> impl Iterator<Item = (PathBuf, u64)> {
    let mut seen = HashSet::new();
    walk(root)
        .filter(move |(_, it)| it.nlink() == 1 || seen.insert((it.dev(), it.ino())))
        .map(|(path, metadata)| (path, metadata.blocks() * 512))
}

pub fn size_of(root: &Path) -> u64 {
    sizes(root).map(|(_, bytes)| bytes).sum()
}

pub fn walk(root: &Path) -> impl Iterator<Item = (PathBuf, Metadata)> + use<> {
    let entries = WalkDir::new(root).follow_root_links(false).into_iter().flatten();
    entries.filter_map(|entry| Some((entry.path().into(), entry.path().symlink_metadata().ok()?)))
}

/// Also where an Agent has left read-only folders, as Go's module cache has.
pub fn delete(path: &Path) -> io::Result<()> {
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            let mut folders = vec![path.to_owned()];
            while let Some(folder) = folders.pop() {
                if folder.symlink_metadata()?.is_dir() {
                    fs::set_permissions(&folder, Permissions::from_mode(0o700))?;
                    folders.extend(children(&folder));
                }
            }
            fs::remove_dir_all(path)
        }
        Err(error) if error.kind() == io::ErrorKind::NotADirectory => fs::remove_file(path),
        removed => unless_missing(removed),
    }
}

/// Points the links and the checkouts beneath `root`, in which nothing runs, at another data directory.
pub fn relocate(root: &Path, from: &Path, to: &Path) -> io::Result<()> {
    let [old, new] = [from, to].map(|dir| format!("{}/", dir.display()));
    for (path, metadata) in walk(root).filter(|_| from != to) {
        let names_its_origin = path.ends_with(".git/objects/info/alternates")
            || path.ends_with("checkout/.git/config");
        // What is read-only or is no text was not made by SAR, and may stay as it is.
        if metadata.is_symlink() {
            let _ =
                relocated(&fs::read_link(&path)?, from, to).map(|target| relink(&path, &target));
        } else if metadata.is_file()
            && names_its_origin
            && !metadata.permissions().readonly()
            && let Ok(text) = fs::read_to_string(&path)
        {
            fs::write(&path, text.replace(&old, &new))?;
        }
    }
    Ok(rustix::fs::syncfs(fs::File::open(root)?)?)
}
