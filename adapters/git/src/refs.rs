//! Reads the refs of a Git folder, loose and packed.

use std::collections::BTreeMap;

use gix::{
    ObjectId,
    bstr::{BString, ByteSlice},
    refs::{file::log, packed},
};
use sar_protocols::Fault;

use crate::{
    error::{Error, Result, unless_damaged},
    folder::Folder,
    limits::MAX_METADATA_BYTES,
    objects::HASH,
    paths,
};

pub const BRANCHES: &str = "refs/heads/";
const MAX_HOPS: usize = 5;

pub fn check_name(name: &str) -> Result {
    if is_full_name(name.as_bytes()) {
        return Ok(());
    }
    let hint = "Use a name that `git check-ref-format` accepts, under `refs/`.";
    Err(Fault::invalid(format!("{name:?} is not the name of a ref"), hint).into())
}

fn is_full_name(name: &[u8]) -> bool {
    name.starts_with(b"refs/") && gix::validate::reference::name(name.as_bstr()).is_ok()
}

/// A ref file's content.
pub fn line(id: ObjectId) -> Vec<u8> {
    format!("{id}\n").into_bytes()
}

pub struct Refs<'a>(pub &'a Folder);

impl Refs<'_> {
    pub fn get(&self, name: &[u8]) -> Result<Option<ObjectId>> {
        Ok(self.follow(name)?.1)
    }

    /// The ref that `name` leads to in the end, and its value.
    pub fn follow(&self, name: &[u8]) -> Result<(BString, Option<ObjectId>)> {
        let mut name = BString::from(name);
        for _ in 0..MAX_HOPS {
            let Some(content) = self.0.read(&name, MAX_METADATA_BYTES)? else {
                let id = self.packed()?.remove(&name);
                return Ok((name, id));
            };
            match content.strip_prefix(b"ref:").map(<[u8]>::trim_ascii) {
                Some(target) if is_full_name(target) => name = target.into(),
                _ => return parse_id(&name, &content).map(|id| (name, Some(id))),
            }
        }
        Err(Error::Damaged(format!("the ref {name} leads in a circle")))
    }

    /// All that can be read.
    pub fn all(&self) -> Result<BTreeMap<BString, ObjectId>> {
        let mut all = unless_damaged(self.packed())?.unwrap_or_default();
        for name in self.0.leaves(b"refs")?.into_iter().filter(|name| is_full_name(name)) {
            all.extend(unless_damaged(self.get(&name))?.flatten().map(|id| (name, id)));
        }
        Ok(all)
    }

    /// The commits in a file such as `MERGE_HEAD`.
    pub fn list(&self, name: &[u8]) -> Result<Vec<ObjectId>> {
        let content = self.0.read(name, MAX_METADATA_BYTES)?.unwrap_or_default();
        content.lines().map(|line| parse_id(name, line)).collect()
    }

    /// The values that a ref has had, newest first.
    pub fn log(&self, name: &[u8]) -> Result<Vec<ObjectId>> {
        let content = self.0.read(&paths::join(b"logs", name), MAX_METADATA_BYTES)?;
        let content = content.unwrap_or_default();
        let mut ids: Vec<_> =
            log::iter::forward(&content).flatten().map(|line| line.new_oid()).collect();
        ids.reverse();
        Ok(ids)
    }

    fn packed(&self) -> Result<BTreeMap<BString, ObjectId>> {
        let content = self.0.read(b"packed-refs", MAX_METADATA_BYTES)?.unwrap_or_default();
        let readable = packed::Iter::new(&content, HASH)?.flatten();
        Ok(readable.map(|entry| (entry.name.as_bstr().into(), entry.target())).collect())
    }
}

fn parse_id(name: &[u8], content: &[u8]) -> Result<ObjectId> {
    let id = content.get(..HASH.len_in_hex()).and_then(|hex| ObjectId::from_hex(hex).ok());
    id.ok_or_else(|| Error::Damaged(format!("{} names no commit", name.as_bstr())))
}
