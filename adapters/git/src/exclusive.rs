//! Locks inside the daemon. A lock file would outlive a kill, and an Agent could hold an OS lock.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use parking_lot::{Condvar, Mutex};

static HELD: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());
static RELEASED: Condvar = Condvar::new();

pub struct Exclusive(PathBuf);

impl Exclusive {
    pub fn wait_for(path: &Path) -> Self {
        let mut held = HELD.lock();
        while !held.insert(path.to_owned()) {
            RELEASED.wait(&mut held);
        }
        Self(path.to_owned())
    }
}

impl Drop for Exclusive {
    fn drop(&mut self) {
        HELD.lock().remove(&self.0);
        RELEASED.notify_all();
    }
}
