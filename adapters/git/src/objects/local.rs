//! The objects that only a checkout has. None is believed until its hash is checked.

use std::{cell::Cell, path::PathBuf, sync::Arc};

use gix::{ObjectId, bstr::BString, hash::Prefix, objs::Kind, oid};
use gix_pack::{cache, data, data::decode::entry::ResolvedBase, index};
use parking_lot::Mutex;

use super::{HASH, Loose, hash, loose};
use crate::{
    error::{Error, Result, unless_damaged},
    folder::Folder,
    limits::MAX_FILE_BYTES,
};

const MAX_PACK_BYTES: u64 = 2 * MAX_FILE_BYTES;
/// Above the longest chain that Git makes. A longer one is a circle.
const MAX_DELTAS: usize = 5000;

pub struct Local {
    loose: Loose,
    packs: Mutex<Vec<Arc<Pack>>>,
}

struct Pack {
    path: BString,
    index: index::File<Vec<u8>>,
    /// Read when it is first needed.
    data: Mutex<Option<data::File<Vec<u8>>>>,
}

impl Local {
    pub fn new(objects: Folder) -> Self {
        Self { loose: Loose(objects), packs: Mutex::default() }
    }

    pub fn read_into(&self, id: &oid, data: &mut Vec<u8>) -> Result<Option<Kind>> {
        let mut kind = self.loose.read_into(id, data)?;
        if kind.is_none() {
            for pack in self.packs()? {
                kind = pack.read_into(&self.loose.0, id, data)?;
                if kind.is_some() {
                    break;
                }
            }
        }
        match kind {
            Some(kind) if hash(kind, data)? != id => {
                Err(Error::Damaged(format!("the object {id} does not match its hash")))
            }
            _ => Ok(kind),
        }
    }

    pub fn starting_with(&self, prefix: Prefix) -> Result<Vec<ObjectId>> {
        let (dir, _) = loose::place(prefix.as_oid());
        let mut ids = Vec::new();
        for path in self.loose.0.leaves(dir.as_bytes())? {
            ids.extend(ObjectId::from_hex(&[dir.as_bytes(), &path[dir.len() + 1..]].concat()));
        }
        for pack in self.packs()? {
            ids.extend(pack.index.iter().map(|entry| entry.oid));
        }
        ids.retain(|id| prefix.cmp_oid(id).is_eq());
        Ok(ids)
    }

    /// Listed each time, since the Agent's `git gc` may be moving loose objects into a new one.
    fn packs(&self) -> Result<Vec<Arc<Pack>>> {
        let (mut known, mut present) = (self.packs.lock(), Vec::new());
        for index_path in self.loose.0.leaves(b"pack")? {
            let Some(stem) = index_path.strip_suffix(b".idx") else { continue };
            let path = BString::from([stem, b".pack"].concat());
            if let Some(pack) = known.iter().find(|pack| pack.path == path) {
                present.push(pack.clone());
            } else if let Some(bytes) = self.loose.0.read(&index_path, MAX_FILE_BYTES)? {
                let index = index::File::from_data(bytes, PathBuf::new(), HASH);
                let index = unless_damaged(index.map_err(Error::from))?;
                present.extend(index.map(|index| Pack { path, index, data: None.into() }.into()));
            }
        }
        known.clone_from(&present);
        Ok(present)
    }
}

impl Pack {
    fn read_into(&self, objects: &Folder, id: &oid, out: &mut Vec<u8>) -> Result<Option<Kind>> {
        let offset_of =
            |id: &oid| self.index.lookup(id).map(|at| self.index.pack_offset_at_index(at));
        let Some(offset) = offset_of(id) else { return Ok(None) };
        let mut data = self.data.lock();
        if data.is_none()
            && let Some(bytes) = objects.read(&self.path, MAX_PACK_BYTES)?
        {
            let file = data::File::from_data(bytes, PathBuf::new(), HASH)?;
            *data = Some(file.with_alloc_limit_bytes(Some(MAX_FILE_BYTES as usize)));
        }
        let Some(data) = &*data else { return Ok(None) };
        let deltas = Cell::new(0);
        let find_base = |base: &oid, _: &mut Vec<u8>| {
            deltas.update(|count| count + 1);
            let offset = offset_of(base).filter(|_| deltas.get() <= MAX_DELTAS);
            offset.map(|offset| data.entry(offset).map(ResolvedBase::InPack)).transpose()
        };
        let (entry, mut inflate) = (data.entry(offset)?, Default::default());
        Ok(Some(data.decode_entry(entry, out, &mut inflate, &find_base, &mut cache::Never)?.kind))
    }
}
