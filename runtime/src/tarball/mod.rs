//! Backups and archives: a `.tar.zst` whose first file says what it is.

mod pack;

use std::{
    fs::File,
    io::{self, BufReader, Read},
    path::{Path, PathBuf},
};

use sar_protocols::{FORMAT_VERSION, Fault, OrFault, Timestamp};
use serde::{Deserialize, Serialize};

pub use self::pack::Packer;
use crate::{DataDir, data_dir::newer_format};

const MANIFEST: &str = "sar-manifest.json";
const MAX_MANIFEST_BYTES: u64 = 64 << 10;

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    pub format: u64,
    /// Such as `a backup`.
    pub content: String,
    /// Tells apart those of the same content.
    pub revision: u64,
    pub data_dir: PathBuf,
    pub at: Timestamp,
}

impl Manifest {
    pub fn new(content: impl Into<String>, revision: u64, dir: &DataDir) -> Self {
        let (content, data_dir) = (content.into(), dir.path().into());
        Self { format: FORMAT_VERSION, content, revision, data_dir, at: Timestamp::now() }
    }

    /// Refuses a file that holds anything but `content`.
    pub fn read(file: &Path, content: &str) -> Result<Self, Fault> {
        let mut archive = open(file).or_fault(format_args!("read {}", file.display()))?;
        let mut first = || {
            let entry = archive.entries().ok()?.next()?.ok()?;
            let entry = Some(entry).filter(|it| *it.path_bytes() == *MANIFEST.as_bytes())?;
            serde_json::from_reader::<_, Self>(entry.take(MAX_MANIFEST_BYTES)).ok()
        };
        let problem = match first() {
            Some(it) if it.format > FORMAT_VERSION => return Err(newer_format(file, it.format)),
            Some(it) if it.content == content => return Ok(it),
            Some(other) => format!("is {}, not {content}", other.content),
            None => format!("is not {content} that SAR has written, or is cut short"),
        };
        Err(Fault::invalid(format!("{} {problem}", file.display()), "Name another file."))
    }
}

/// Reads all of it against its checksum, and returns how many items it holds.
pub fn verify(file: &Path) -> Result<u64, Fault> {
    let read = || {
        let mut archive = open(file)?;
        let count = archive.entries()?.try_fold(0, |count, entry| entry.map(|_| count + 1))?;
        io::copy(&mut archive.into_inner(), &mut io::sink()).map(|_| count)
    };
    read().map_err(|error| {
        let message = format!("{} is cut short or damaged: {error}", file.display());
        Fault::invalid(message, "Use another copy of it.")
    })
}

/// Writes nothing outside `dir`, and returns when all is on disk.
pub fn unpack(file: &Path, dir: &Path) -> Result<(), Fault> {
    let unpack = || {
        crate::files::create_private_dir(dir)?;
        open(file)?.unpack(dir)?;
        std::fs::remove_file(dir.join(MANIFEST))?;
        io::Result::Ok(rustix::fs::syncfs(File::open(dir)?)?)
    };
    unpack().or_fault(format_args!("unpack {} into {}", file.display(), dir.display()))
}

fn open(file: &Path) -> io::Result<tar::Archive<zstd::Decoder<'static, BufReader<File>>>> {
    if !file.metadata()?.is_file() {
        return Err(io::Error::new(io::ErrorKind::IsADirectory, "it is not a regular file"));
    }
    Ok(tar::Archive::new(zstd::Decoder::new(File::open(file)?)?))
}
