//! Writes many objects as one pack, which costs three syncs however many they are.

use std::{
    fs::File,
    io::{self, BufReader, BufWriter, Read, Seek, Write},
    sync::atomic::AtomicBool,
};

use gix::{
    objs::{Data, Kind, find::Never},
    progress::Discard,
    zlib::Compression,
};
use gix_pack::{Bundle, data};

use super::HASH;
use crate::{
    error::Result,
    folder::{Folder, unique_draft_name},
};

/// An object as a pack holds it. Compressing takes the time, so it is done outside any lock.
pub struct Entry(Vec<u8>);

impl Entry {
    pub fn new(kind: Kind, data: &[u8]) -> Result<Self> {
        let object = Data::new(data, kind, HASH);
        let entry = data::input::Entry::from_data_obj(&object, 0, Compression::BEST_SPEED)?;
        let mut bytes = Vec::new();
        entry.header.write_to(entry.decompressed_size, &mut bytes)?;
        bytes.extend(entry.compressed.unwrap_or_default());
        Ok(Self(bytes))
    }
}

/// A pack's entries, in a file without a name.
pub struct Spool {
    file: BufWriter<File>,
    count: u32,
}

impl Spool {
    pub fn new(objects: &Folder) -> Result<Self> {
        let name = unique_draft_name();
        let file = BufWriter::new(objects.new_file(&name, 0o600)?);
        objects.unlink(&name)?;
        Ok(Self { file, count: 0 })
    }

    pub fn push(&mut self, entry: &Entry) -> Result {
        self.count += 1;
        Ok(self.file.write_all(&entry.0)?)
    }

    /// Leaves a pack and its index in `drafts`, synced.
    pub fn finish(self, drafts: &Folder) -> Result {
        let mut file = self.file.into_inner().map_err(io::Error::from)?;
        let header = data::header::encode(data::Version::V2, self.count);
        let mut hashed = gix::hash::io::Write::new(io::sink(), HASH);
        file.rewind()?;
        io::copy(&mut header.chain(&file), &mut hashed)?;
        let trailer = hashed.hash.try_finalize()?;
        file.rewind()?;
        Bundle::write_to_directory(
            &mut BufReader::new(header.chain(&file).chain(trailer.as_bytes())),
            Some(drafts.path()),
            &mut Discard,
            &AtomicBool::new(false),
            None::<Never>,
            HASH,
            Default::default(),
        )?;
        for (name, _) in drafts.entries()? {
            drafts.file(&name)?.map_or(Ok(()), |(file, _)| file.sync_all())?;
        }
        Ok(())
    }
}

/// The index goes last, since it is what makes a pack visible.
pub fn install(drafts: &Folder, objects: &Folder) -> Result {
    let (packs, files) = (objects.make_dir(b"pack")?, drafts.entries()?);
    for suffix in [".pack", ".idx"] {
        for (name, _) in files.iter().filter(|(name, _)| name.ends_with(suffix.as_bytes())) {
            drafts.rename(name, &packs, name)?;
        }
    }
    packs.sync_dir(b"")
}
