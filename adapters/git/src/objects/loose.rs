//! Objects that have a file each.

use std::{
    fs::File,
    io::{self, BufReader, Read, Write},
};

use gix::{
    ObjectId,
    bstr::BString,
    objs::{Kind, decode, encode},
    oid,
    zlib::{
        Compression, Decompress,
        stream::{deflate, inflate},
    },
};
use sar_protocols::Fault;

use super::{HASH, Sink};
use crate::{
    error::{Error, Result},
    folder::{Folder, unique_draft_name},
    limits::{self, MAX_FILE_BYTES},
};

const MAX_HEADER_BYTES: u64 = 32;

/// An `objects` folder. As a sink it syncs nothing, which is enough for a checkout.
#[derive(Clone)]
pub struct Loose(pub Folder);

/// A whole object that nobody can find yet. It is deleted unless it is installed.
pub struct Draft {
    pub id: ObjectId,
    pub file: File,
    name: BString,
    folder: Folder,
}

impl Loose {
    pub fn read_into(&self, id: &oid, data: &mut Vec<u8>) -> Result<Option<Kind>> {
        let (dir, name) = place(id);
        let Some((file, _)) = self.0.file(format!("{dir}/{name}").as_bytes())? else {
            return Ok(None);
        };
        let mut content = Inflating(BufReader::new(file), Decompress::new());
        let mut read =
            |bytes, data: &mut Vec<u8>| match (&mut content).take(bytes).read_to_end(data) {
                Err(error) if error.raw_os_error().is_none() => {
                    Err(Error::Damaged(format!("the object {id} is corrupt: {error}")))
                }
                other => Ok(other?),
            };
        read(MAX_HEADER_BYTES, data)?;
        let (kind, bytes, header_bytes) = decode::loose_header(data)?;
        limits::check_size(bytes, MAX_FILE_BYTES, format_args!("the object {id}"))?;
        data.drain(..header_bytes);
        read(bytes.saturating_sub(data.len() as u64), data)?;
        Ok(Some(kind))
    }

    pub fn draft(&self, kind: Kind, bytes: u64, content: &mut dyn Read) -> Result<Draft> {
        let name = unique_draft_name();
        let file = self.0.new_file(&name, 0o444)?;
        let mut draft = Draft { id: HASH.null(), file, name, folder: self.0.clone() };
        let compressed = deflate::Write::new(&draft.file, Compression::BEST_SPEED);
        let mut out = gix::hash::io::Write::new(compressed, HASH);
        out.write_all(&encode::loose_header(kind, bytes))?;
        if io::copy(&mut content.take(bytes), &mut out)? != bytes {
            return Err(Fault::unavailable("a file shrank while it was being read").into());
        }
        out.flush()?;
        let gix::hash::io::Write { hash, .. } = out;
        draft.id = hash.try_finalize()?;
        Ok(draft)
    }
}

impl Sink for Loose {
    fn put(&self, kind: Kind, _: ObjectId, mut data: &[u8]) -> Result {
        self.draft(kind, data.len() as u64, &mut data)?.install().map(drop)
    }

    fn put_stream(&self, bytes: u64, blob: &mut dyn Read) -> Result<ObjectId> {
        let draft = self.draft(Kind::Blob, bytes, blob)?;
        draft.install()?;
        Ok(draft.id)
    }
}

impl Draft {
    /// Returns the name of the folder that it went into.
    pub fn install(&self) -> Result<String> {
        let (dir, name) = place(&self.id);
        self.folder.rename(&self.name, &self.folder.force_dir(dir.as_bytes())?, name.as_bytes())?;
        Ok(dir)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        // What stays is cleared by the next recovery.
        let _ = self.folder.unlink(&self.name);
    }
}

/// The folder and the file name.
pub fn place(id: &oid) -> (String, String) {
    let mut dir = id.to_string();
    let name = dir.split_off(2);
    (dir, name)
}

struct Inflating(BufReader<File>, Decompress);

impl Read for Inflating {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        inflate::read(&mut self.0, &mut self.1, out)
    }
}
