//! What `git fsck --strict` asks of one object, and what Linux asks of a file to check it out.

use std::collections::HashSet;

use gix::{
    ObjectId,
    bstr::ByteSlice,
    objs::{
        CommitRef, Kind, TreeRef,
        tree::{EntryKind, EntryMode, EntryRef},
    },
    oid,
};

use super::{HASH, Objects};
use crate::{
    error::{Error, Result, unless_damaged},
    paths,
    tree::Leaf,
};

const MAX_ATTRIBUTES_LINE_BYTES: usize = 2047;
const MAX_NAME_BYTES: usize = 255;
const MAX_LINK_BYTES: usize = 4095;

/// Whether there are rules for what a file of this name holds.
pub fn is_special_name(name: &[u8]) -> bool {
    [".gitmodules", ".gitattributes"].iter().any(|it| name.eq_ignore_ascii_case(it.as_bytes()))
}

/// Whether this working file, or a folder above it, breaks those rules.
pub fn rejects(objects: &Objects, path: &[u8], leaf: Leaf) -> Result<bool> {
    let (dir, name) = paths::split(path);
    let entry = EntryRef { mode: leaf.kind.into(), filename: name.as_bstr(), oid: &leaf.id };
    Ok(dir.split_str("/").any(is_special_name)
        || (is_special_name(name) && !matches!(unless_damaged(flaw(objects, &entry))?, Some(None))))
}

/// Returns the objects that it names.
pub fn check(
    objects: &Objects,
    id: &oid,
    kind: Kind,
    data: &[u8],
) -> Result<Vec<(ObjectId, Kind)>> {
    let named = match kind {
        Kind::Commit => check_commit(data),
        Kind::Tree => check_tree(objects, data),
        Kind::Blob | Kind::Tag => Ok(Vec::new()),
    };
    named.map_err(|error| match error {
        Error::Damaged(flaw) => Error::Damaged(format!("the {kind} {id} is not valid: {flaw}")),
        other => other,
    })
}

fn check_commit(data: &[u8]) -> Result<Vec<(ObjectId, Kind)>> {
    let commit = CommitRef::from_bytes(data, HASH)?;
    if data.contains(&0) {
        return Err(Error::Damaged("it holds a NUL byte".into()));
    }
    if let Some(bad) = [commit.author, commit.committer].iter().find(|it| !is_identity(it)) {
        return Err(Error::Damaged(format!("{bad:?} is not a name, an address and a time")));
    }
    let parents = commit.parents().map(|parent| (parent, Kind::Commit));
    Ok([(commit.tree(), Kind::Tree)].into_iter().chain(parents).collect())
}

/// `Name <address> 1700000000 +0000`
fn is_identity(line: &[u8]) -> bool {
    let Some((name, rest)) = line.split_once_str(" <") else { return false };
    let Some((address, rest)) = rest.split_once_str("> ") else { return false };
    let Some((seconds, zone)) = rest.split_once_str(" ") else { return false };
    let is_number = |digits: &[u8]| digits.iter().all(u8::is_ascii_digit);
    [name, address].iter().all(|part| part.find_byteset("<>").is_none())
        && matches!(seconds, [b'0'] | [b'1'..=b'9', ..])
        && seconds.to_str().is_ok_and(|seconds| seconds.parse::<i64>().is_ok())
        && matches!(zone, [b'+' | b'-', digits @ ..] if digits.len() == 4 && is_number(digits))
}

fn check_tree(objects: &Objects, data: &[u8]) -> Result<Vec<(ObjectId, Kind)>> {
    let entries = TreeRef::from_bytes(data, HASH)?.entries;
    if !entries.is_sorted() {
        return Err(Error::Damaged("its entries are out of order".into()));
    }
    let (mut names, mut named) = (HashSet::new(), Vec::new());
    for entry in &entries {
        let flaw = if names.insert(entry.filename) {
            flaw(objects, entry)?
        } else {
            Some("is there twice")
        };
        if let Some(flaw) = flaw {
            return Err(Error::Damaged(format!("{:?} {flaw}", entry.filename)));
        }
        match entry.mode.kind() {
            EntryKind::Commit => {}
            EntryKind::Tree => named.push((entry.oid.into(), Kind::Tree)),
            _ => named.push((entry.oid.into(), Kind::Blob)),
        }
    }
    Ok(named)
}

fn flaw(objects: &Objects, entry: &EntryRef) -> Result<Option<&'static str>> {
    let (mut given, mut usual) = Default::default();
    let usual_mode = EntryMode::from(entry.mode.kind());
    let is_named = |name: &str| entry.filename.eq_ignore_ascii_case(name.as_bytes());
    let content = || objects.read(entry.oid, Kind::Blob);
    Ok(if !paths::is_fit_name(entry.filename, entry.mode.is_link()) {
        Some("is a name that Git forbids")
    } else if entry.mode.as_bytes(&mut given) != usual_mode.as_bytes(&mut usual) {
        Some("has a mode that Git forbids")
    } else if entry.oid.is_null() {
        Some("names no object")
    } else if entry.filename.len() > MAX_NAME_BYTES {
        Some("is too long for a file's name")
    } else if entry.mode.is_link() {
        let target = content()?;
        let is_path = (1..=MAX_LINK_BYTES).contains(&target.len()) && !target.contains(&0);
        (!is_path).then_some("is a link to something that is not a path")
    } else if is_named(".gitmodules") && !(entry.mode.is_blob() && are_safe_modules(&content()?)) {
        Some("has a name, path, address or command that Git forbids")
    } else if is_named(".gitattributes") {
        let is_readable = entry.mode.is_blob()
            && content()?.lines().all(|line| line.len() <= MAX_ATTRIBUTES_LINE_BYTES);
        (!is_readable).then_some("is not a file of lines that Git can read")
    } else {
        None
    })
}

/// These would run a program, or write elsewhere, for whoever fetches the submodules.
fn are_safe_modules(content: &[u8]) -> bool {
    let origin = gix::config::file::Metadata::api();
    let Ok(file) = gix::config::File::from_bytes_no_includes(content, origin, Default::default())
    else {
        // Git only warns of one that it cannot parse.
        return true;
    };
    file.sections_by_name("submodule").into_iter().flatten().all(|module| {
        let name = module.header().subsection_name();
        let any = |key, test: fn(&[u8]) -> bool| module.values(key).iter().any(|it| test(it));
        name.is_none_or(|name| gix::validate::submodule::name(name).is_ok())
            && !any("url", |url| {
                url.starts_with(b"-")
                    || url.contains(&b'\n')
                    || url.to_ascii_lowercase().contains_str("%0a")
            })
            && !any("path", |path| path.starts_with(b"-"))
            && !any("update", |update| update.starts_with(b"!"))
    })
}
