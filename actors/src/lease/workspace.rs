//! SAR's own reads and writes in a directory that Agents control. The daemon is not confined, so
//! no path or link may lead it outside.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom, Write},
    path::{Component, Path},
    time::UNIX_EPOCH,
};

use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt};
use sar_protocols::{
    Code, Fault, OrFault, Timestamp,
    api::{Artifact, control::ArtifactSlice},
};
use sha2::{Digest, Sha256};

pub const MEMORY_FILE: &str = "Memory.md";
pub const MAX_ARTIFACT_BYTES: u64 = 50 << 20;
const DEFAULT_SLICE_BYTES: usize = 16 << 10;

pub struct Workspace(pub(super) Dir);

pub struct FileFacts {
    pub size: u64,
    pub modified_at: Timestamp,
    pub sha256: String,
}

/// The plain relative form of a path in the workspace at `root`.
pub fn normalise(root: &Path, path: &str) -> Result<String, Fault> {
    let relative = Path::new(path).strip_prefix(root).unwrap_or(Path::new(path));
    let parts =
        relative.components().filter(|part| *part != Component::CurDir).map(|part| match part {
            Component::Normal(name) => name.to_str(),
            _ => None,
        });
    match parts.collect::<Option<Vec<_>>>() {
        Some(parts) if !parts.is_empty() => Ok(parts.join("/")),
        _ => Err(outside(path)),
    }
}

impl Workspace {
    pub fn open(root: &Path) -> Result<Self, Fault> {
        let opened = Dir::open_ambient_dir(root, cap_std::ambient_authority());
        Ok(Self(opened.or_fault(format_args!("open the workspace {}", root.display()))?))
    }

    /// Hashes a file and syncs it, since a record is about to name it.
    pub fn secure(&self, path: &str) -> Result<FileFacts, Fault> {
        let (file, content) = self.read_whole(path)?;
        let modified = file
            .sync_all()
            .and_then(|()| self.sync_folders(path))
            .and_then(|()| file.metadata()?.modified());
        let age = modified
            .or_fault(format_args!("sync {path}"))?
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default();
        Ok(FileFacts {
            size: content.len() as u64,
            modified_at: Timestamp(0) + age,
            sha256: sha256(&content),
        })
    }

    /// The artifact's bytes, if they are still those that were published.
    pub fn verified(&self, artifact: &Artifact) -> Result<Vec<u8>, Fault> {
        let problem = match self.read_whole(&artifact.path) {
            Ok((_, content))
                if content.len() as u64 == artifact.size && sha256(&content) == artifact.sha256 =>
            {
                return Ok(content);
            }
            Ok(_) => "has changed since it was published".into(),
            Err(fault) => format!("is gone ({fault})"),
        };
        Err(Fault::new(
            Code::IntegrityFailed,
            format!("{} {problem}", artifact.id),
            "Publish the file again.",
        ))
    }

    /// When it was written, and its content.
    pub fn read_small(&self, path: &str, max_bytes: u64) -> Result<(Timestamp, Vec<u8>), Fault> {
        let (file, mut content) = (self.open_to_read(path.as_ref())?, Vec::new());
        let modified = (&file)
            .take(max_bytes + 1)
            .read_to_end(&mut content)
            .and_then(|_| file.metadata()?.modified());
        let age = modified.or_fault(format_args!("read {path}"))?.duration_since(UNIX_EPOCH);
        if content.len() as u64 > max_bytes {
            return Err(Fault::invalid(
                format!("{path} is larger than {} KiB", max_bytes >> 10),
                "Shorten it.",
            ));
        }
        Ok((Timestamp(0) + age.unwrap_or_default(), content))
    }

    /// Where an append would start.
    pub fn end_of(&self, path: &str) -> Result<u64, Fault> {
        match self.open_file(path, OpenOptions::new().read(true)) {
            Ok(file) => Ok(file.metadata().or_fault(format_args!("read {path}"))?.len()),
            Err(fault) if fault.code == Code::NotFound => Ok(0),
            Err(fault) => Err(fault),
        }
    }

    /// Appends `content`, less whatever an interrupted try has already put there since `offset`.
    pub fn append_once(&self, path: &str, offset: u64, content: &str) -> Result<(), Fault> {
        let appending = format!("append to {path}");
        self.create_folders(Path::new(path)).or_fault(&appending)?;
        let mut file =
            self.open_file(path, OpenOptions::new().read(true).append(true).create(true))?;
        let mut append = || {
            let mut since = Vec::new();
            file.seek(SeekFrom::Start(offset))?;
            (&file).take(MAX_ARTIFACT_BYTES).read_to_end(&mut since)?;
            if !String::from_utf8_lossy(&since).contains(content) {
                let content = content.as_bytes();
                file.write_all(content.strip_prefix(&*since).unwrap_or(content))?;
            }
            file.sync_all()?;
            self.sync_folders(path)
        };
        append().or_fault(&appending)
    }

    pub(super) fn create_folders(&self, file: &Path) -> io::Result<()> {
        file.parent()
            .filter(|folder| !folder.as_os_str().is_empty())
            .map_or(Ok(()), |folder| self.0.create_dir_all(folder))
    }

    pub(super) fn sync_folders(&self, file: impl AsRef<Path>) -> io::Result<()> {
        file.as_ref()
            .ancestors()
            .skip(1)
            .try_for_each(|folder| self.0.open(Path::new(".").join(folder))?.sync_all())
    }

    fn read_whole(&self, path: &str) -> Result<(File, Vec<u8>), Fault> {
        let file = self.open_file(path, OpenOptions::new().read(true))?;
        let mut content = Vec::new();
        (&file)
            .take(MAX_ARTIFACT_BYTES + 1)
            .read_to_end(&mut content)
            .or_fault(format_args!("read {path}"))?;
        if content.len() as u64 > MAX_ARTIFACT_BYTES {
            let message = format!("{path} is larger than {} MiB", MAX_ARTIFACT_BYTES >> 20);
            return Err(Fault::invalid(
                message,
                "Leave it in the workspace, and publish a summary that names it.",
            ));
        }
        Ok((file, content))
    }

    pub(super) fn open_to_read(&self, path: &Path) -> Result<File, Fault> {
        self.open_file(path, OpenOptions::new().read(true))
    }

    fn open_file(&self, path: impl AsRef<Path>, options: &mut OpenOptions) -> Result<File, Fault> {
        // Without this flag, opening a FIFO would wait for ever.
        let opened = self
            .0
            .open_with(&path, options.custom_flags(rustix::fs::OFlags::NONBLOCK.bits() as i32));
        let path = &*path.as_ref().to_string_lossy();
        match opened {
            Ok(file) if file.metadata().is_ok_and(|metadata| metadata.is_file()) => {
                Ok(file.into_std())
            }
            Ok(_) => Err(Fault::invalid(
                format!("{path} is not a regular file"),
                "Name a file, not a folder or a device.",
            )),
            // cap-std's own refusal is the only one that has no error number.
            Err(error) if error.raw_os_error().is_none() => Err(outside(path)),
            Err(error) => Err(error).or_fault(format_args!("open {path}")),
        }
    }
}

pub fn slice(
    content: Vec<u8>,
    artifact: &Artifact,
    offset: u64,
    limit: Option<usize>,
) -> Result<ArtifactSlice, Fault> {
    let Ok(text) = String::from_utf8(content) else {
        let hint = format!(
            "Open {} in the workspace with a tool for {}.",
            artifact.path, artifact.media_type
        );
        return Err(Fault::invalid(format!("{} is not UTF-8 text", artifact.id), hint));
    };
    let start = text.floor_char_boundary(offset.min(artifact.size) as usize);
    let end = text.floor_char_boundary(start + limit.unwrap_or(DEFAULT_SLICE_BYTES));
    Ok(ArtifactSlice {
        artifact_id: artifact.id.clone(),
        content: text[start..end].into(),
        size: artifact.size,
        next_offset: (end < text.len()).then_some(end as u64),
    })
}

fn sha256(content: &[u8]) -> String {
    hex::encode(Sha256::digest(content))
}

fn outside(path: &str) -> Fault {
    Fault::invalid(
        format!("{path} does not name a file inside the workspace"),
        "Give a relative path without `..` and without links that are absolute or lead outside.",
    )
}
