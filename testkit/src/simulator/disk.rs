//! A disk in memory, which forgets some of what was never synced when it loses power.

use std::{io, path::Path, sync::Arc};

use parking_lot::Mutex;
use redb::{BackendError, StorageBackend};
use rustix::io::Errno;
use sar_runtime::journal::Disk;

use crate::DiskFault;

#[derive(Clone, Debug)]
pub struct MemoryDisk(Arc<Mutex<State>>);

#[derive(Debug)]
struct State {
    /// Both images end at their last write, and are zero from there to `len`.
    cached: Vec<u8>,
    synced: Vec<u8>,
    len: u64,
    unsynced: Vec<(u64, Vec<u8>)>,
    fault: Option<DiskFault>,
}

impl MemoryDisk {
    pub fn new(image: &[u8]) -> Self {
        let len = image.len() as u64;
        let used = &image[..image.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1)];
        let (cached, synced) = (used.into(), used.into());
        Self(Arc::new(Mutex::new(State { cached, synced, len, unsynced: Vec::new(), fault: None })))
    }

    pub fn fail(&self, fault: DiskFault) {
        self.0.lock().fault = Some(fault);
    }

    /// Heals it, with a commit that was under way torn: either its header is lost, or all but that.
    ///
    /// So that commit is never whole. Which pages it has depends on the journal's own timing, and
    /// must not decide what becomes of the schedule.
    pub fn lose_power(&self, seed: u64) {
        let (state, mut dice) = (&mut *self.0.lock(), fastrand::Rng::with_seed(seed));
        let keeps_header = dice.bool();
        for (offset, data) in state.unsynced.drain(..) {
            if if keeps_header { offset == 0 } else { offset > 0 && dice.bool() } {
                put(&mut state.synced, offset, &data);
            }
        }
        state.cached.clone_from(&state.synced);
        state.fault = None;
    }
}

fn put(image: &mut Vec<u8>, offset: u64, data: &[u8]) {
    let end = offset as usize + data.len();
    if let Some(missing) = end.checked_sub(image.len()) {
        image.extend_from_slice(&vec![0; missing]);
    }
    image[offset as usize..end].copy_from_slice(data);
}

impl Disk for MemoryDisk {
    fn open(&self, _: &Path) -> io::Result<Box<dyn StorageBackend>> {
        Ok(Box::new(self.clone()))
    }
}

impl State {
    fn admit_write(&self) -> io::Result<()> {
        if self.fault == Some(DiskFault::Full) { Err(Errno::NOSPC.into()) } else { Ok(()) }
    }
}

impl StorageBackend for MemoryDisk {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.0.lock().len)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        let state = self.0.lock();
        let stored = state.cached.get(offset as usize..).unwrap_or_default();
        let (known, beyond) = out.split_at_mut(stored.len().min(out.len()));
        known.copy_from_slice(&stored[..known.len()]);
        beyond.fill(0);
        Ok(())
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        let state = &mut *self.0.lock();
        state.admit_write()?;
        state.len = len;
        state.cached.truncate(len as usize);
        state.synced.truncate(len as usize);
        Ok(())
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        let state = &mut *self.0.lock();
        if state.fault.is_some() {
            return Err(io::Error::from(Errno::IO).into());
        }
        state.unsynced.drain(..).for_each(|(offset, data)| put(&mut state.synced, offset, &data));
        Ok(())
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        let state = &mut *self.0.lock();
        state.admit_write()?;
        put(&mut state.cached, offset, data);
        state.unsynced.push((offset, data.into()));
        Ok(())
    }
}
