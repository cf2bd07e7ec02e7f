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
use sar_runtime::DataDir;

const SPAN: i64 = 1 << RunId::BITS;
/// Bytes that say "a run works in this directory".
const HERE: Range<i64> = 0..SPAN;
/// Bytes that say "a run works beneath this directory".
const BENEATH: Range<i64> = SPAN..2 * SPAN;

pub struct KernelLocks(pub DataDir);

impl DirectoryLocks for KernelLocks {
    fn try_lock(&self, directory: &Path, run: RunId) -> Result<Option<DirectoryLock>, Fault> {
        let held = try_lock(directory, run, self.0.path());
        Ok(held
            .or_fault(format_args!("lock the workspace {}", directory.display()))?
            .map(|held| Box::new(held) as _))
    }
}

/// Holds first and looks second: two runs that race may both back off, but never both win.
pub fn try_lock(directory: &Path, run: RunId, data_dir: &Path) -> io::Result<Option<Vec<File>>> {
    let lock = |path, bytes: Range<i64>| {
        let (file, byte) = (File::open(path)?, bytes.start + run.bits() as i64);
        fcntl(&file, FcntlArg::F_OFD_SETLK(&request(libc::F_RDLCK, byte..byte + 1)))?;
        io::Result::Ok(file)
    };
    // No workspace can hold the data directory, nor a folder that may not be listed.
    let above = directory.ancestors().skip(1).filter(|_| !directory.starts_with(data_dir));
    let mut held = vec![lock(directory, HERE)?];
    held.extend(above.filter_map(|path| lock(path, BENEATH).ok()));
    for (file, bytes) in held.iter().map(|file| (file, HERE)).chain([(&held[0], BENEATH)]) {
        if is_held_by_another(file, bytes, run)? {
            return Ok(None);
        }
    }
    Ok(Some(held))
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
