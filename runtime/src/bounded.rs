//! Files that grow for ever and yet stay small: their oldest part becomes a hole, so that every
//! offset keeps its meaning.

use std::{
    fs::File,
    io::{self, Write},
    ops::Range,
    path::Path,
};

use rustix::fs::{FallocateFlags, Mode, OFlags, SeekFrom, fallocate, seek};

pub const DEFAULT_OUTPUT_BYTES: u64 = 64 << 20;
/// A multiple of any filesystem's block.
const STEP_BYTES: u64 = 128 << 10;

/// Keeps the last `limit` bytes of a file that is open for appending.
pub struct Bounded {
    file: File,
    end: u64,
    limit: u64,
}

impl Bounded {
    pub fn new(file: File, limit: u64) -> io::Result<Self> {
        Ok(Self { end: file.metadata()?.len(), file, limit })
    }

    pub fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        let start = |end| start_of(end, self.limit);
        self.file.write_all(bytes)?;
        let end = self.end + bytes.len() as u64;
        if start(end) > start(self.end) {
            punch(&self.file, 0..start(end));
        }
        self.end = end;
        Ok(())
    }
}

/// The same for a file that somebody else appends to, if it is there.
pub fn trim(path: &Path, limit: u64) {
    let flags = OFlags::WRONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    if let Ok(start @ 1..) = path.metadata().map(|it| start_of(it.len(), limit))
        && let Ok(file) = rustix::fs::open(path, flags, Mode::empty())
    {
        punch(&file.into(), 0..start);
    }
}

fn start_of(end: u64, limit: u64) -> u64 {
    end.saturating_sub(limit) / STEP_BYTES * STEP_BYTES
}

/// On a filesystem without holes, the bytes stay.
pub fn punch(file: &File, bytes: Range<u64>) {
    let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
    let _ = fallocate(file, hole, bytes.start, bytes.end.saturating_sub(bytes.start));
}

/// The first offset from `offset` on that has not been dropped. It moves the file's position.
pub fn kept_from(file: &File, offset: u64) -> u64 {
    seek(file, SeekFrom::Data(offset)).unwrap_or(offset)
}

pub fn dropped_notice(bytes: u64) -> String {
    format!("[{} of output were dropped here, to save space.]", sar_protocols::text::size(bytes))
}
