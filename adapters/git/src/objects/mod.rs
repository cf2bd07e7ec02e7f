//! The objects that one operation sees: the repository's, a checkout's, and its own.
//!
//! What an operation makes stays in memory until what is needed of it is copied to a [`Sink`].

mod batch;
mod copy;
pub mod fsck;
mod local;
mod loose;
mod pack;

use std::{collections::HashMap, io::Read, path::Path, sync::Arc};

use gix::{
    ObjectId,
    hash::Prefix,
    objs::{Data, Find, FindHeader, Header, Kind},
    odb::{HandleArc, Store},
    oid,
};
use parking_lot::Mutex;

use self::local::Local;
pub use self::{batch::Batch, loose::Loose};
use crate::{
    error::{Error, Result},
    folder::Folder,
    limits::{self, MAX_FILE_BYTES},
};

pub const HASH: gix::hash::Kind = gix::hash::Kind::Sha1;

pub fn hash(kind: Kind, data: &[u8]) -> Result<ObjectId> {
    Ok(gix::objs::compute_hash(HASH, kind, data)?)
}

/// Where new objects go.
pub trait Sink: Sync {
    fn put(&self, kind: Kind, id: ObjectId, data: &[u8]) -> Result;

    /// For a file too large to hold in memory.
    fn put_stream(&self, bytes: u64, blob: &mut dyn Read) -> Result<ObjectId>;
}

pub struct Objects {
    repository: Arc<Store>,
    /// A handle serves one thread at a time.
    idle_handles: Mutex<Vec<HandleArc>>,
    local: Option<Local>,
    pending: Mutex<HashMap<ObjectId, (Kind, Vec<u8>)>>,
}

impl Objects {
    pub fn open(repository: &Path) -> Result<Self> {
        Ok(Self {
            repository: gix::odb::at(repository.join("objects"), HASH)?.store(),
            idle_handles: Mutex::default(),
            local: None,
            pending: Mutex::default(),
        })
    }

    /// Adds what a checkout's own `objects` folder holds. Its alternates are not followed.
    pub fn with_local(self, objects: Folder) -> Self {
        Self { local: Some(Local::new(objects)), ..self }
    }

    pub fn add(&self, kind: Kind, data: Vec<u8>) -> Result<ObjectId> {
        let id = hash(kind, &data)?;
        self.pending.lock().insert(id, (kind, data));
        Ok(id)
    }

    pub fn read(&self, id: &oid, expected: Kind) -> Result<Vec<u8>> {
        let mut data = Vec::new();
        let kind = self.read_into(id, &mut data)?;
        let kind = kind.ok_or_else(|| Error::Damaged(format!("the {expected} {id} is missing")))?;
        check_kind(id, kind, expected)?;
        Ok(data)
    }

    pub fn header(&self, id: &oid) -> Result<Option<Header>> {
        if let Some(header) = self.header_in_repository(id)? {
            return Ok(Some(header));
        }
        let mut data = Vec::new();
        let kind = self.read_into(id, &mut data)?;
        Ok(kind.map(|kind| Header { kind, size: data.len() as u64 }))
    }

    pub fn header_in_repository(&self, id: &oid) -> Result<Option<Header>> {
        self.with_handle(|handle| handle.try_header(id))
    }

    /// The one object whose id starts with `prefix`.
    pub fn complete(&self, prefix: Prefix) -> Result<Option<ObjectId>> {
        let mut found = std::collections::HashSet::new();
        self.with_handle(|handle| handle.lookup_prefix(prefix, Some(&mut found)))?;
        if let Some(local) = &self.local {
            found.extend(local.starting_with(prefix)?);
        }
        Ok(found.iter().next().copied().filter(|_| found.len() == 1))
    }

    fn read_into(&self, id: &oid, data: &mut Vec<u8>) -> Result<Option<Kind>> {
        data.clear();
        if id == HASH.empty_tree() {
            return Ok(Some(Kind::Tree));
        }
        if let Some((kind, pending)) = self.pending.lock().get(id) {
            data.extend_from_slice(pending);
            return Ok(Some(*kind));
        }
        if let Some(header) = self.header_in_repository(id)? {
            limits::check_size(header.size, MAX_FILE_BYTES, format_args!("the object {id}"))?;
            return self.with_handle(|handle| Ok(handle.try_find(id, data)?.map(|it| it.kind)));
        }
        self.local.as_ref().map_or(Ok(None), |local| local.read_into(id, data))
    }

    fn with_handle<T>(&self, work: impl FnOnce(&HandleArc) -> gix::Result<T>) -> Result<T> {
        let idle = self.idle_handles.lock().pop();
        let handle = idle.unwrap_or_else(|| self.repository.to_cache_arc());
        let outcome = work(&handle);
        self.idle_handles.lock().push(handle);
        Ok(outcome?)
    }
}

fn check_kind(id: &oid, kind: Kind, expected: Kind) -> Result {
    if kind == expected {
        return Ok(());
    }
    Err(Error::Damaged(format!("{id} is a {kind} where a {expected} belongs")))
}

impl Find for Objects {
    fn try_find<'a>(&self, id: &oid, buffer: &'a mut Vec<u8>) -> gix::Result<Option<Data<'a>>> {
        let kind = self.read_into(id, buffer)?;
        Ok(kind.map(|kind| Data::new(buffer, kind, HASH)))
    }
}

impl FindHeader for Objects {
    fn try_header(&self, id: &oid) -> gix::Result<Option<Header>> {
        Ok(self.header(id)?)
    }
}

impl gix::objs::Write for Objects {
    fn write_stream(&self, kind: Kind, _: u64, from: &mut dyn Read) -> gix::Result<ObjectId> {
        let mut data = Vec::new();
        from.read_to_end(&mut data).map_err(Error::Io)?;
        Ok(self.add(kind, data)?)
    }

    fn write_buf_with_known_id(
        &self,
        kind: Kind,
        from: &[u8],
        _: ObjectId,
    ) -> gix::Result<ObjectId> {
        self.write_buf(kind, from)
    }

    fn write_stream_with_known_id(
        &self,
        kind: Kind,
        size: u64,
        from: &mut dyn Read,
        _: ObjectId,
    ) -> gix::Result<ObjectId> {
        self.write_stream(kind, size, from)
    }
}
