//! Packing files that Agents may be changing at that moment. No link is followed.

use std::{
    ffi::{OsStr, OsString},
    fs::{self, File},
    io::{self, Read},
    ops::Range,
    os::unix::{
        ffi::{OsStrExt, OsStringExt},
        fs::{FileExt, MetadataExt, OpenOptionsExt},
    },
    path::{Path, PathBuf},
};

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, SeekFrom, seek};
use sar_protocols::{Fault, Issue, OrFault, api::storage::Packed};
use tar::{EntryType, Header};

use super::{MANIFEST, Manifest, verify};
use crate::files::{rename_durably, unless_missing};

const LEVEL: i32 = 3;
const MAX_DEPTH: usize = 200;
/// As many as one header holds.
const MAX_EXTENTS: usize = 4;

/// Writes under a hidden name, which it removes unless it is finished.
pub struct Packer {
    tar: tar::Builder<zstd::Encoder<'static, File>>,
    file: PathBuf,
    draft: Draft,
    count: u64,
    /// What could not be read.
    pub skipped: Vec<Issue>,
}

struct Draft(PathBuf);

enum Item {
    Folder(File, Vec<OsString>),
    File(File),
    Link(OsString),
    /// A socket, a pipe or a device.
    Other,
}

impl Packer {
    /// It replaces only a file of the same content.
    pub fn create(file: &Path, manifest: &Manifest) -> Result<Self, Fault> {
        if file.symlink_metadata().is_ok() && Manifest::read(file, &manifest.content).is_err() {
            let message = format!("{} exists, and is not {}", file.display(), manifest.content);
            return Err(Fault::invalid(message, "Name a new file."));
        }
        let name = file.file_name().unwrap_or_default().display();
        let draft = file.with_file_name(format!(".{name}.partial"));
        let create = || {
            let (opened, draft) = (create_private(&draft)?, Draft(draft));
            let mut encoder = zstd::Encoder::new(opened, LEVEL)?;
            encoder.include_checksum(true)?;
            let (tar, skipped) = (tar::Builder::new(encoder), Vec::new());
            let mut packer = Self { tar, file: file.into(), draft, count: 0, skipped };
            packer.add_bytes(Path::new(MANIFEST), &serde_json::to_vec(manifest)?)?;
            io::Result::Ok(packer)
        };
        create().or_fault(format_args!("write {}", file.display()))
    }

    /// A file without a name on the same disk, for what must be made before it can be added.
    pub fn scratch(&self) -> io::Result<File> {
        let path = Draft(self.draft.0.with_added_extension("scratch"));
        create_private(&path.0)
    }

    pub fn add_bytes(&mut self, name: &Path, bytes: &[u8]) -> io::Result<()> {
        let mut header = Header::new_gnu();
        header.set_size(bytes.len() as u64);
        header.set_mode(0o600);
        self.count += 1;
        self.tar.append_data(&mut header, name, bytes)
    }

    /// With the size that it has now, whatever becomes of it meanwhile, and with its holes.
    pub fn add_file(&mut self, name: &Path, file: &File) -> io::Result<()> {
        let (metadata, mut header) = (file.metadata()?, Header::new_gnu());
        header.set_metadata(&metadata);
        let size = metadata.len();
        let may_have_holes = metadata.blocks() * 512 < size;
        let extents = extents(file, if may_have_holes { MAX_EXTENTS } else { 1 }, size);
        let stored = extents.iter().map(|it| it.end - it.start).sum();
        if let Some(gnu) = header.as_gnu_mut().filter(|_| stored < size) {
            gnu.set_real_size(size);
            for (slot, extent) in gnu.sparse.iter_mut().zip(&extents) {
                slot.set_offset(extent.start);
                slot.set_length(extent.end - extent.start);
            }
            header.set_entry_type(EntryType::GNUSparse);
            header.set_size(stored);
        }
        self.count += 1;
        self.tar.append_data(&mut header, name, Content { file, extents })
    }

    /// Adds `base/path` as `path`, with all beneath it that is `wanted`.
    pub fn add_tree(
        &mut self,
        base: &Path,
        path: &Path,
        wanted: &dyn Fn(&Path) -> bool,
    ) -> io::Result<()> {
        match File::open(base.join(path.parent().unwrap_or(path))) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            parent => self.add_item(&parent?, path, wanted),
        }
    }

    /// Gives it its name once it is on disk and has been read back.
    pub fn finish(self) -> Result<Packed, Fault> {
        let Self { tar, file, draft, count, skipped } = self;
        let writing = format!("write {}", file.display());
        let written = tar.into_inner().and_then(zstd::Encoder::finish).or_fault(&writing)?;
        written.sync_all().or_fault(&writing)?;
        if verify(&draft.0)? != count {
            return Err(io::Error::other("it reads back with files missing")).or_fault(&writing);
        }
        let bytes = written.metadata().or_fault(&writing)?.len();
        rename_durably(&draft.0, &file).or_fault(&writing)?;
        Ok(Packed { file, bytes, skipped })
    }

    fn add_item(
        &mut self,
        parent: &File,
        path: &Path,
        wanted: &dyn Fn(&Path) -> bool,
    ) -> io::Result<()> {
        if !wanted(path) {
            return Ok(());
        }
        let mut header = Header::new_gnu();
        match Item::open(parent, path) {
            Ok(Item::Folder(folder, names)) => {
                header.set_metadata(&folder.metadata()?);
                self.count += 1;
                self.tar.append_data(&mut header, path, io::empty())?;
                for name in names {
                    self.add_item(&folder, &path.join(name), wanted)?;
                }
            }
            Ok(Item::File(file)) => self.add_file(path, &file)?,
            Ok(Item::Link(target)) => {
                header.set_entry_type(EntryType::Symlink);
                header.set_size(0);
                header.set_mode(0o777);
                self.count += 1;
                self.tar.append_link(&mut header, path, target)?;
            }
            Ok(Item::Other) => {}
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => self.skipped.push(Issue::new(path.to_string_lossy(), error.to_string())),
        }
        Ok(())
    }
}

impl Item {
    fn open(parent: &File, path: &Path) -> io::Result<Self> {
        let name = path.file_name().unwrap_or_default();
        let mode = rustix::fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW)?.st_mode;
        let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let open = || rustix::fs::openat(parent, name, flags, Mode::empty()).map(File::from);
        Ok(match FileType::from_raw_mode(mode) {
            FileType::Directory if path.components().count() > MAX_DEPTH => {
                return Err(io::Error::other(format!("it is over {MAX_DEPTH} folders deep")));
            }
            FileType::Directory => {
                let (folder, mut names) = (open()?, Vec::new());
                for entry in Dir::read_from(&folder)? {
                    names.push(OsStr::from_bytes(entry?.file_name().to_bytes()).to_owned());
                }
                names.retain(|name| name != "." && name != "..");
                // Git writes an object before the ref that names it, so they are read the other way.
                names.sort_by_cached_key(|name| (name == "objects", name.clone()));
                Self::Folder(folder, names)
            }
            FileType::RegularFile => match open()? {
                file if file.metadata()?.is_file() => Self::File(file),
                _ => Self::Other,
            },
            FileType::Symlink => {
                let target = rustix::fs::readlinkat(parent, name, Vec::new())?;
                Self::Link(OsString::from_vec(target.into_bytes()))
            }
            _ => Self::Other,
        })
    }
}

/// At most `most` ranges that hold all its data. The last ends at `size`, and may be empty.
fn extents(file: &File, most: usize, size: u64) -> Vec<Range<u64>> {
    let (mut extents, mut end) = (Vec::new(), 0);
    while end < size && extents.len() + 1 < most {
        let start = match seek(file, SeekFrom::Data(end)) {
            Err(rustix::io::Errno::NXIO) => size,
            found => found.unwrap_or(end).min(size),
        };
        end = seek(file, SeekFrom::Hole(start)).unwrap_or(size).clamp(start, size);
        extents.push(start..end);
    }
    extents.extend((end < size).then_some(end..size));
    extents
}

/// What a file has lost since it was measured reads as zeros.
struct Content<'a> {
    file: &'a File,
    extents: Vec<Range<u64>>,
}

impl Read for Content<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(extent) = self.extents.iter_mut().find(|it| !it.is_empty()) else { return Ok(0) };
        let most = (extent.end - extent.start).min(buffer.len() as u64) as usize;
        let count = match self.file.read_at(&mut buffer[..most], extent.start)? {
            0 => io::repeat(0).read(&mut buffer[..most])?,
            count => count,
        };
        extent.start += count as u64;
        Ok(count)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        // If it stays, the next attempt replaces it.
        let _ = fs::remove_file(&self.0);
    }
}

fn create_private(path: &Path) -> io::Result<File> {
    unless_missing(fs::remove_file(path))?;
    File::options().read(true).write(true).create_new(true).mode(0o600).open(path)
}
