//! A real file behind a redb backend that fails, or loses power, on demand.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;
use redb::{BackendError, StorageBackend};
use sar_runtime::journal::{Disk, RealDisk};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DiskFault {
    /// Writes fail with ENOSPC.
    Full,
    /// Writes succeed and syncs fail, so a commit that failed may still be there.
    SyncFails,
}

#[derive(Clone, Debug, Default)]
pub struct FaultyDisk(Arc<Mutex<State>>);

#[derive(Debug, Default)]
struct State {
    /// With the number of writes and syncs that still succeed before it.
    fault: Option<(DiskFault, u32)>,
    path: PathBuf,
    /// What each write since the last sync has overwritten.
    overwritten: Vec<(u64, Vec<u8>)>,
}

impl FaultyDisk {
    pub fn fail_after(&self, operations: u32, fault: DiskFault) {
        self.0.lock().fault = Some((fault, operations));
    }

    pub fn heal(&self) {
        self.0.lock().fault = None;
    }

    /// Every write and sync hangs until the result is dropped.
    pub fn stall(&self) -> impl Sized + '_ {
        self.0.lock()
    }

    /// Undoes a seeded share of the writes that were never synced. The journal must be closed.
    pub fn lose_power(&self, seed: u64) {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut state = self.0.lock();
        let file = RealDisk.open(&state.path).unwrap();
        for (offset, bytes) in state.overwritten.drain(..).rev().filter(|_| random.bool()) {
            file.write(offset, &bytes).unwrap();
        }
    }

    fn admit(&self, operation: DiskFault) -> io::Result<()> {
        match &mut self.0.lock().fault {
            Some((_, left @ 1..)) => *left -= 1,
            Some((DiskFault::Full, _)) if operation == DiskFault::Full => {
                return Err(rustix::io::Errno::NOSPC.into());
            }
            Some((DiskFault::SyncFails, _)) if operation == DiskFault::SyncFails => {
                return Err(rustix::io::Errno::IO.into());
            }
            _ => {}
        }
        Ok(())
    }
}

impl Disk for FaultyDisk {
    fn open(&self, path: &Path) -> io::Result<Box<dyn StorageBackend>> {
        self.0.lock().path = path.into();
        Ok(Box::new(FaultyFile { disk: self.clone(), file: RealDisk.open(path)? }))
    }
}

#[derive(Debug)]
struct FaultyFile {
    disk: FaultyDisk,
    file: Box<dyn StorageBackend>,
}

impl StorageBackend for FaultyFile {
    fn len(&self) -> Result<u64, BackendError> {
        self.file.len()
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        self.file.read(offset, out)
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        self.disk.admit(DiskFault::Full)?;
        self.file.set_len(len)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        self.disk.admit(DiskFault::SyncFails)?;
        self.disk.0.lock().overwritten.clear();
        self.file.sync_data()
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        self.disk.admit(DiskFault::Full)?;
        let mut before = vec![0; data.len()];
        self.file.read(offset, &mut before)?;
        self.disk.0.lock().overwritten.push((offset, before));
        self.file.write(offset, data)
    }

    fn close(&self) -> Result<(), BackendError> {
        self.file.close()
    }
}
