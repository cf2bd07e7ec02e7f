//! Where the journal's bytes go.

use std::{
    fs::File,
    io,
    ops::Bound,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use parking_lot::Mutex;
use redb::{BackendError, StorageBackend, backends::FileBackend};

pub trait Disk: Send + Sync {
    /// Opens a file that exists.
    fn open(&self, path: &Path) -> io::Result<Box<dyn StorageBackend>>;
}

pub struct RealDisk;

impl Disk for RealDisk {
    fn open(&self, path: &Path) -> io::Result<Box<dyn StorageBackend>> {
        Ok(Box::new(FileBackend::new(File::options().read(true).write(true).open(path)?)))
    }
}

/// Keeps writes in memory until [`Self::release`]. redb writes to a file in order to open it,
/// and a file that turns out damaged or too new must be left as it was.
#[derive(Clone, Debug)]
pub(super) struct HeldBack(Arc<Held>);

#[derive(Debug)]
struct Held {
    file: Box<dyn StorageBackend>,
    changes: Mutex<Vec<Change>>,
    released: AtomicBool,
    /// The file is open only for reading, which allows only shared locks.
    is_for_good: bool,
}

#[derive(Debug)]
enum Change {
    Write(u64, Vec<u8>),
    Resize(u64),
    Sync,
}

impl HeldBack {
    pub fn new(file: Box<dyn StorageBackend>) -> Self {
        Self::holding(file, false)
    }

    /// One that is never released.
    pub fn for_good(file: Box<dyn StorageBackend>) -> Self {
        Self::holding(file, true)
    }

    fn holding(file: Box<dyn StorageBackend>, is_for_good: bool) -> Self {
        let (changes, released) = Default::default();
        Self(Arc::new(Held { file, changes, released, is_for_good }))
    }

    /// Performs the held changes in their order, syncs included, so a crash amid them is one
    /// that redb could have met anyway.
    pub fn release(&self) -> Result<(), BackendError> {
        let mut changes = self.0.changes.lock();
        for change in changes.iter() {
            match change {
                Change::Write(offset, data) => self.0.file.write(*offset, data)?,
                Change::Resize(len) => self.0.file.set_len(*len)?,
                Change::Sync => self.0.file.sync_data()?,
            }
        }
        *changes = Vec::new();
        self.0.released.store(true, Ordering::Release);
        Ok(())
    }

    fn is_released(&self) -> bool {
        self.0.released.load(Ordering::Acquire)
    }

    fn hold(&self, change: Change) -> Result<(), BackendError> {
        self.0.changes.lock().push(change);
        Ok(())
    }
}

macro_rules! forward_locks {
    ($($method:ident $(or $shared:ident)? -> $result:ty),*) => {
        $(fn $method(&self, start: Bound<u64>, end: Bound<u64>) -> Result<$result, BackendError> {
            $(if self.0.is_for_good {
                return self.0.file.$shared(start, end);
            })?
            self.0.file.$method(start, end)
        })*
    };
}

impl StorageBackend for HeldBack {
    fn len(&self) -> Result<u64, BackendError> {
        let resized = self.0.changes.lock().iter().rev().find_map(|change| match change {
            Change::Resize(len) => Some(*len),
            _ => None,
        });
        resized.map_or_else(|| self.0.file.len(), Ok)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        if self.is_released() {
            return self.0.file.read(offset, out);
        }
        let end = offset + out.len() as u64;
        if end > self.len()? {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
        }
        let within = |position: u64| (position.clamp(offset, end) - offset) as usize;
        let (stored, beyond) = out.split_at_mut(within(self.0.file.len()?));
        if !stored.is_empty() {
            self.0.file.read(offset, stored)?;
        }
        beyond.fill(0);
        for change in self.0.changes.lock().iter() {
            match change {
                Change::Write(at, data) => {
                    let overlap = &mut out[within(*at)..within(at + data.len() as u64)];
                    if !overlap.is_empty() {
                        overlap.copy_from_slice(
                            &data[offset.saturating_sub(*at) as usize..][..overlap.len()],
                        );
                    }
                }
                Change::Resize(len) => out[within(*len)..].fill(0),
                Change::Sync => {}
            }
        }
        Ok(())
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        if self.is_released() { self.0.file.set_len(len) } else { self.hold(Change::Resize(len)) }
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        if self.is_released() { self.0.file.sync_data() } else { self.hold(Change::Sync) }
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        if self.is_released() {
            self.0.file.write(offset, data)
        } else {
            self.hold(Change::Write(offset, data.into()))
        }
    }

    fn close(&self) -> Result<(), BackendError> {
        self.0.file.close()
    }

    forward_locks! {
        try_lock_range or try_lock_shared_range -> bool, try_lock_shared_range -> bool,
        query_lock_range -> bool, lock_range or lock_shared_range -> (),
        lock_shared_range -> (), unlock_range -> ()
    }
}
