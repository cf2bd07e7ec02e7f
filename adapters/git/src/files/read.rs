//! Turns working files into blobs.

use std::{
    fs::File,
    io::Seek,
    sync::atomic::AtomicBool,
    time::{Duration, SystemTime},
};

use gix::{
    ObjectId,
    bstr::BString,
    index::entry::Stat,
    objs::{Kind, tree::EntryKind},
    progress::Discard,
};
use rayon::prelude::*;
use rustix::fs::FileType;

use super::{
    attributes::Attributes,
    index::{Index, Update, stat_of},
};
use crate::{
    error::{Result, unless_damaged},
    folder::{self, Folder},
    objects::{self, HASH, Objects, Sink, fsck},
    paths,
    tree::Leaf,
};

/// A larger file is streamed, and its line endings are left as they are.
pub const MAX_CONVERTED_BYTES: u64 = 128 << 20;
/// Each task loads the attributes for itself.
pub const FILES_PER_TASK: usize = 64;

pub struct Reader<'a> {
    pub root: &'a Folder,
    pub index: &'a Index,
    pub objects: &'a Objects,
    /// Without one, files are only hashed.
    pub sink: Option<&'a dyn Sink>,
}

impl Reader<'_> {
    /// What each path holds now, in the same order.
    pub fn read(&self, paths: &[BString]) -> Result<Vec<Update>> {
        let tasks = paths.par_chunks(FILES_PER_TASK).map(|paths| {
            let mut attributes = Attributes::new(self.root)?;
            paths.iter().map(|path| self.read_one(&mut attributes, path)).collect()
        });
        Ok(tasks.collect::<Result<Vec<Vec<_>>>>()?.into_iter().flatten().collect())
    }

    /// A file's content as Git would store it.
    pub fn clean(
        &self,
        attributes: &mut Attributes,
        path: &[u8],
        content: Vec<u8>,
    ) -> Result<Vec<u8>> {
        let staged = self.index.leaf(path).filter(Leaf::is_file).map(|leaf| leaf.id);
        let stored =
            || staged.map_or(Ok(None), |id| unless_damaged(self.objects.read(&id, Kind::Blob)));
        Ok(match attributes.clean(path, &content, stored)? {
            // What was committed against its own attributes is not changed by being checked out.
            Some(cleaned) if staged != Some(objects::hash(Kind::Blob, &content)?) => cleaned,
            _ => content,
        })
    }

    fn read_one(&self, attributes: &mut Attributes, path: &BString) -> Result<Update> {
        let now = SystemTime::now();
        let found = |kind, id, stat| Update {
            path: path.clone(),
            leaf: Some(Leaf { kind, id }),
            stat: if_settled(stat_of(&stat), now),
        };
        if let Some((file, stat)) = self.root.file(path)? {
            let id = match stat.st_size as u64 {
                bytes if bytes > MAX_CONVERTED_BYTES => self.put_large(file, bytes)?,
                _ => {
                    let content = self.clean(attributes, path, folder::read_whole(file, &stat)?)?;
                    self.put(&content, fsck::is_special_name(paths::split(path).1))?
                }
            };
            let is_executable = stat.st_mode & 0o100 != 0;
            let kind = if is_executable { EntryKind::BlobExecutable } else { EntryKind::Blob };
            return Ok(found(kind, id, stat));
        }
        let mut leaf = None;
        match self.root.stat(path)?.map(|stat| (folder::kind_of(&stat), stat)) {
            Some((FileType::Symlink, stat)) => {
                if let Some(target) = self.root.read_link(path)? {
                    return Ok(found(EntryKind::Link, self.put(&target, true)?, stat));
                }
            }
            Some((FileType::Directory, _)) => {
                leaf = self.index.leaf(path).filter(Leaf::is_submodule)
            }
            _ => {}
        }
        Ok(Update { path: path.clone(), leaf, stat: Stat::default() })
    }

    /// The check of a tree reads some blobs before the sink shows them, so those stay in memory too.
    fn put(&self, content: &[u8], is_checked: bool) -> Result<ObjectId> {
        let id = match is_checked {
            true => self.objects.add(Kind::Blob, content.into())?,
            false => objects::hash(Kind::Blob, content)?,
        };
        if let Some(sink) = self.sink_lacking(id)? {
            sink.put(Kind::Blob, id, content)?;
        }
        Ok(id)
    }

    fn put_large(&self, mut file: File, bytes: u64) -> Result<ObjectId> {
        let stop = AtomicBool::new(false);
        let id = gix::objs::compute_stream_hash(
            HASH,
            Kind::Blob,
            &mut file,
            bytes,
            &mut Discard,
            &stop,
        )?;
        let Some(sink) = self.sink_lacking(id)? else { return Ok(id) };
        file.rewind()?;
        sink.put_stream(bytes, &mut file)
    }

    fn sink_lacking(&self, id: ObjectId) -> Result<Option<&dyn Sink>> {
        match self.sink {
            Some(sink) if self.objects.header_in_repository(&id)?.is_none() => Ok(Some(sink)),
            _ => Ok(None),
        }
    }
}

/// A file that changed within the current tick of the filesystem's clock can change again unseen.
fn if_settled(stat: Stat, now: SystemTime) -> Stat {
    let counts_seconds = stat.ctime.nsecs == 0;
    let tick = Duration::from_millis(if counts_seconds { 2000 } else { 20 });
    if SystemTime::from(stat.ctime) + tick < now { stat } else { Stat::default() }
}
