//! The only way into the repository. An object appears there after its content is on disk and
//! after all that it names, so whoever finds one need not look behind it.

use std::{
    collections::{BTreeSet, HashMap},
    io::Read,
};

use gix::{ObjectId, objs::Kind, oid};
use parking_lot::Mutex;
use rayon::prelude::*;

use super::{
    Loose, Sink,
    loose::Draft,
    pack::{self, Entry, Spool},
};
use crate::{
    error::Result,
    exclusive::Exclusive,
    folder::{Folder, unique_draft_name},
};

/// The objects after these go into a pack. A pack for every small change would slow all lookups.
const MAX_LOOSE: usize = 64;

pub struct Batch {
    objects: Loose,
    kinds: Mutex<HashMap<ObjectId, Kind>>,
    drafts: Mutex<Vec<Draft>>,
    spool: Mutex<Option<Spool>>,
}

impl Batch {
    pub fn new(repository: &Folder) -> Result<Self> {
        Ok(Self {
            objects: Loose(repository.make_dir(b"objects")?),
            kinds: Mutex::default(),
            drafts: Mutex::default(),
            spool: Mutex::default(),
        })
    }

    pub fn kind_of(&self, id: &oid) -> Option<Kind> {
        self.kinds.lock().get(id).copied()
    }

    pub fn commit(self) -> Result {
        let (objects, drafts) = (&self.objects.0, self.drafts.into_inner());
        drafts.par_iter().try_for_each(|draft| draft.file.sync_all())?;
        let Some(spool) = self.spool.into_inner() else { return install(objects, &drafts, None) };
        let name = unique_draft_name();
        let pack = objects.make_dir(&name)?;
        let outcome = spool.finish(&pack).and_then(|()| install(objects, &drafts, Some(&pack)));
        outcome.and(objects.remove(&name))
    }
}

fn install(objects: &Folder, drafts: &[Draft], pack: Option<&Folder>) -> Result {
    // Even an empty batch waits here, until what it found in the repository has been synced.
    let _turn = Exclusive::wait_for(objects.path());
    let mut dirs = drafts.iter().map(Draft::install).collect::<Result<BTreeSet<_>>>()?;
    dirs.insert(String::new());
    dirs.iter().try_for_each(|dir| objects.sync_dir(dir.as_bytes()))?;
    pack.map_or(Ok(()), |pack| pack::install(pack, objects))
}

impl Sink for Batch {
    fn put(&self, kind: Kind, id: ObjectId, mut data: &[u8]) -> Result {
        let mut kinds = self.kinds.lock();
        if kinds.insert(id, kind).is_some() {
            return Ok(());
        }
        let is_loose = kinds.len() <= MAX_LOOSE;
        drop(kinds);
        if is_loose {
            let draft = self.objects.draft(kind, data.len() as u64, &mut data)?;
            self.drafts.lock().push(draft);
            return Ok(());
        }
        let entry = Entry::new(kind, data)?;
        match &mut *self.spool.lock() {
            Some(spool) => spool.push(&entry),
            none => none.insert(Spool::new(&self.objects.0)?).push(&entry),
        }
    }

    fn put_stream(&self, bytes: u64, blob: &mut dyn Read) -> Result<ObjectId> {
        let draft = self.objects.draft(Kind::Blob, bytes, blob)?;
        let id = draft.id;
        self.kinds.lock().insert(id, Kind::Blob);
        self.drafts.lock().push(draft);
        Ok(id)
    }
}
