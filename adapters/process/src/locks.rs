//! Locks on workspaces, across daemons, that leave no file behind.
//!
//! A run holds a read lock on one byte of the directory itself, chosen by its id, and on another of
//! each directory above. Its daemon and its keepers hold the same bytes, so the lock outlives a
//! restart and never stands in its own way. Any other locked byte belongs to another run.

use std::{fs::File, io, ops::Range, path::Path};

use nix::{
    fcntl::{FcntlArg, fcntl},
    libc,
};
use sar_actors::lease::{DirectoryLock, DirectoryLocks};
use sar_protocols::{Fault, OrFault, RunId};

const SPAN: i64 = 1 << RunId::BITS;
/// Bytes that say "a run works in this directory".
const HERE: Range<i64> = 0..SPAN;
/// Bytes that say "a run works beneath this directory".
const BENEATH: Range<i64> = SPAN..2 * SPAN;

pub struct KernelLocks;

impl DirectoryLocks for KernelLocks {
    fn try_lock(&self, directory: &Path, run: RunId) -> Result<Option<DirectoryLock>, Fault> {
        // Holding first and looking second: two runs that race may both back off, but never both win.
        let attempt = || {
            let held = hold(directory, run)?;
            for (index, file) in held.iter().enumerate() {
                if is_held_by_another(file, HERE, run)?
                    || (index == 0 && is_held_by_another(file, BENEATH, run)?)
                {
                    return Ok(None);
                }
            }
            io::Result::Ok(Some(Box::new(held) as DirectoryLock))
        };
        attempt().or_fault(format_args!("lock the workspace {}", directory.display()))
    }
}

/// The directory, then those above it. One that may not be listed cannot be another's workspace.
pub fn hold(directory: &Path, run: RunId) -> io::Result<Vec<File>> {
    let lock = |path, bytes: Range<i64>| {
        let (file, byte) = (File::open(path)?, bytes.start + run.bits() as i64);
        fcntl(&file, FcntlArg::F_OFD_SETLK(&request(libc::F_RDLCK, byte..byte + 1)))?;
        io::Result::Ok(file)
    };
    let above = directory.ancestors().skip(1).filter_map(|path| lock(path, BENEATH).ok());
    Ok([lock(directory, HERE)?].into_iter().chain(above).collect())
}

fn is_held_by_another(file: &File, bytes: Range<i64>, run: RunId) -> io::Result<bool> {
    let own = bytes.start + run.bits() as i64;
    for others in
        [bytes.start..own, own + 1..bytes.end].into_iter().filter(|others| !others.is_empty())
    {
        let mut found = request(libc::F_WRLCK, others);
        fcntl(file, FcntlArg::F_OFD_GETLK(&mut found))?;
        if i32::from(found.l_type) != libc::F_UNLCK {
            return Ok(true);
        }
    }
    Ok(false)
}

fn request(kind: i32, bytes: Range<i64>) -> libc::flock {
    libc::flock {
        l_type: kind as i16,
        l_whence: libc::SEEK_SET as i16,
        l_start: bytes.start,
        l_len: bytes.end - bytes.start,
        l_pid: 0,
    }
}
