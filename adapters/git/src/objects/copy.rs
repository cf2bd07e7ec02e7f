//! Copies a commit or a tree with all that the destination lacks of it, checking each object.

use std::collections::HashSet;

use gix::{ObjectId, objs::Kind, oid};

use super::{Batch, Loose, Objects, Sink, check_kind, fsck};
use crate::error::Result;

enum Step {
    Visit(ObjectId, Kind),
    /// All that it names has been copied.
    Put(ObjectId, Kind, Vec<u8>),
}

impl Objects {
    pub fn copy_to_repository(&self, commit: ObjectId, batch: &Batch) -> Result {
        self.copy(commit, Kind::Commit, batch, |id, expected| {
            let kind = match batch.kind_of(id) {
                None => self.header_in_repository(id)?.map(|header| header.kind),
                kind => kind,
            };
            kind.map_or(Ok(false), |kind| check_kind(id, kind, expected).map(|()| true))
        })
    }

    /// For a repository that has nothing but what is in `batch`.
    pub fn copy_to_new_repository(&self, commit: ObjectId, batch: &Batch) -> Result {
        self.copy(commit, Kind::Commit, batch, |id, _| Ok(batch.kind_of(id).is_some()))
    }

    /// Copies what only this operation has.
    pub fn copy_to_checkout(&self, id: ObjectId, kind: Kind, checkout: &Loose) -> Result {
        self.copy(id, kind, checkout, |id, _| {
            let is_pending = self.pending.lock().contains_key(id);
            Ok(!is_pending || self.header_in_repository(id)?.is_some())
        })
    }

    fn copy(
        &self,
        id: ObjectId,
        kind: Kind,
        sink: &dyn Sink,
        is_there: impl Fn(&oid, Kind) -> Result<bool>,
    ) -> Result {
        let (mut steps, mut copied) = (vec![Step::Visit(id, kind)], HashSet::new());
        while let Some(step) = steps.pop() {
            match step {
                Step::Visit(id, kind) if copied.contains(&(id, kind)) || is_there(&id, kind)? => {}
                Step::Visit(id, kind) => {
                    let data = self.read(&id, kind)?;
                    let named = fsck::check(self, &id, kind, &data)?;
                    steps.push(Step::Put(id, kind, data));
                    steps.extend(named.into_iter().map(|(id, kind)| Step::Visit(id, kind)));
                }
                Step::Put(id, kind, data) => {
                    sink.put(kind, id, &data)?;
                    copied.insert((id, kind));
                }
            }
        }
        Ok(())
    }
}
