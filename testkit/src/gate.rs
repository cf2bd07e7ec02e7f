use std::{
    fs::File,
    io::Write,
    path::{Path, PathBuf},
};

use rustix::fs::{CWD, Mode, mkfifoat};

use crate::in_time;

/// Holds a script at `read _ < NAME` until the test lets it pass.
pub struct Gate(PathBuf);

/// A script that stands at the gate. It passes when this is dropped.
pub struct Arrival(File);

impl Gate {
    pub fn new(path: &Path) -> Self {
        mkfifoat(CWD, path, Mode::RUSR | Mode::WUSR).unwrap();
        Self(path.into())
    }

    pub fn arrival(&self) -> Arrival {
        let path = self.0.clone();
        let file = in_time("a script to reach its gate", move || {
            File::options().write(true).open(path).unwrap()
        });
        // A new pipe for the next script, so that this one is not mistaken for it on its way out.
        std::fs::remove_file(&self.0).unwrap();
        Self::new(&self.0);
        Arrival(file)
    }
}

impl Drop for Arrival {
    fn drop(&mut self) {
        // The script may have been killed at the gate.
        let _ = self.0.write_all(b"pass\n");
    }
}
