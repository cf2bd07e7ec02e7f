//! Paths as Git has them: bytes, relative, and joined by slashes. The root is the empty path.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt, path::Path};

use gix::{
    bstr::{BString, ByteSlice},
    validate::path::component::{Mode, Options},
};
use sar_protocols::Fault;

use crate::error::Result;

/// What `git fsck` asks of a name on every system.
pub const NAME_RULES: Options =
    Options { protect_windows: false, protect_hfs: true, protect_ntfs: true };

pub fn join(dir: &[u8], name: &[u8]) -> BString {
    let slash: &[u8] = if dir.is_empty() || name.is_empty() { b"" } else { b"/" };
    [dir, slash, name].concat().into()
}

/// The folder and the name.
pub fn split(path: &[u8]) -> (&[u8], &[u8]) {
    path.rsplit_once_str("/").unwrap_or((b"", path))
}

/// The folders above `path`, outermost first, without the root.
pub fn ancestors(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    (0..path.len()).filter(|&at| path[at] == b'/').map(|at| &path[..at])
}

pub fn root_and_ancestors(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::once(&path[..0]).chain(ancestors(path))
}

/// Whether `path` is `dir` or lies beneath it.
pub fn is_within(path: &[u8], dir: &[u8]) -> bool {
    dir.is_empty() || path.strip_prefix(dir).is_some_and(|rest| matches!(rest, [] | [b'/', ..]))
}

pub fn as_os_path(path: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(path))
}

/// Whether a tree may hold this name: not `..`, nor anything that some system reads as `.git`.
pub fn is_fit_name(name: &[u8], is_link: bool) -> bool {
    let is_fit = |part: &[u8]| {
        let mode = is_link.then_some(Mode::Symlink);
        gix::validate::path::component(part.as_bstr(), mode, NAME_RULES).is_ok()
    };
    let mut windows_parts =
        name.split_str("\\").filter(|part| !matches!(*part, b"" | b"." | b".."));
    is_fit(name) && (!name.contains(&b'\\') || windows_parts.all(is_fit))
}

pub fn is_fit(path: &[u8]) -> bool {
    path.split_str("/").all(|name| is_fit_name(name, false))
}

/// A path that a person or an Agent typed. `.` is the root.
pub fn parse(typed: &str) -> Result<BString> {
    let names: Vec<_> = typed.split('/').filter(|name| !matches!(*name, "" | ".")).collect();
    let path = BString::from(names.join("/"));
    if typed.starts_with('/') || typed.contains('\0') || !(path.is_empty() || is_fit(&path)) {
        let hint = "Give it relative to the top folder, without `..` or `.git`.";
        return Err(Fault::invalid(format!("{typed:?} is not a path in the project"), hint).into());
    }
    Ok(path)
}

pub fn parse_all(typed: &[impl AsRef<str>]) -> Result<Vec<BString>> {
    typed.iter().map(|path| parse(path.as_ref())).collect()
}
