//! A folder that cannot be left. Each step of a path is opened from the one before and follows no
//! link, so this holds even while somebody else rearranges it. Only regular files are read, so a
//! FIFO or a device counts as absent.

use std::{
    fs::File,
    io::{self, Read, Write},
    os::fd::OwnedFd,
    path::{Path, PathBuf},
    sync::Arc,
};

use gix::bstr::{BString, ByteSlice};
use rustix::{
    fs::{self, AtFlags, FileType, Mode, OFlags, Stat},
    io::Errno,
};

use crate::{
    error::{Error, Result},
    limits, paths,
};

/// Git takes no such name for a ref or an object.
pub const DRAFT_PREFIX: &str = ".sar-draft";
const DIRECTORY: OFlags = OFlags::DIRECTORY.union(OFlags::CLOEXEC);

pub fn unique_draft_name() -> BString {
    format!("{DRAFT_PREFIX}-{:016x}", fastrand::u64(..)).into()
}

pub fn kind_of(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

#[derive(Clone)]
pub struct Folder {
    fd: Arc<OwnedFd>,
    path: PathBuf,
}

impl Folder {
    /// `path` itself is trusted, and may lead through links.
    pub fn open(path: &Path) -> Result<Option<Self>> {
        let Some(fd) = found(fs::open(path, DIRECTORY, Mode::empty())).map_err(at(path))? else {
            return Ok(None);
        };
        Ok(Some(Self { fd: fd.into(), path: path.canonicalize()? }))
    }

    pub fn create(path: &Path) -> Result<Self> {
        std::fs::create_dir_all(path)?;
        Self::open(path)?.ok_or_else(|| at(path)(Errno::NOTDIR))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn dir(&self, path: &[u8]) -> Result<Option<Self>> {
        steps(path).try_fold(Some(self.clone()), |dir, name| match dir {
            Some(dir) => dir.child(name),
            None => Ok(None),
        })
    }

    /// Fails if a file or a link is in the way.
    pub fn make_dir(&self, path: &[u8]) -> Result<Self> {
        steps(path).try_fold(self.clone(), |dir, name| dir.make_child(name, false))
    }

    /// Deletes a file or a link that is in the way.
    pub fn force_dir(&self, path: &[u8]) -> Result<Self> {
        steps(path).try_fold(self.clone(), |dir, name| dir.make_child(name, true))
    }

    pub fn stat(&self, path: &[u8]) -> Result<Option<Stat>> {
        self.at_parent(path, |dir, name| fs::statat(dir, name, AtFlags::SYMLINK_NOFOLLOW))
    }

    pub fn kind(&self, path: &[u8]) -> Result<Option<FileType>> {
        Ok(self.stat(path)?.as_ref().map(kind_of))
    }

    pub fn file(&self, path: &[u8]) -> Result<Option<(File, Stat)>> {
        let regular = |stat| if kind_of(&stat).is_file() { Ok(stat) } else { Err(Errno::NOENT) };
        self.at_parent(path, |dir, name| {
            // Merely opening a device can have effects. The second look is for one swapped in.
            regular(fs::statat(dir, name, AtFlags::SYMLINK_NOFOLLOW)?)?;
            let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
            let fd = fs::openat(dir, name, flags, Mode::empty())?;
            let stat = regular(fs::fstat(&fd)?)?;
            Ok((File::from(fd), stat))
        })
    }

    /// Copied rather than mapped: a mapped file that is truncated kills its reader.
    pub fn read(&self, path: &[u8], max_bytes: u64) -> Result<Option<Vec<u8>>> {
        let Some((file, stat)) = self.file(path)? else { return Ok(None) };
        limits::check_size(stat.st_size as u64, max_bytes, self.full_path(path).display())?;
        Ok(Some(read_whole(file, &stat)?))
    }

    pub fn read_link(&self, path: &[u8]) -> Result<Option<Vec<u8>>> {
        self.at_parent(path, |dir, name| Ok(fs::readlinkat(dir, name, Vec::new())?.into_bytes()))
    }

    pub fn entries(&self) -> Result<Vec<(BString, FileType)>> {
        let mut entries = Vec::new();
        for entry in fs::Dir::read_from(&self.fd).map_err(at(&self.path))? {
            let entry = entry.map_err(at(&self.path))?;
            let name = entry.file_name().to_bytes();
            let kind = match (name, entry.file_type()) {
                (b"." | b"..", _) => None,
                (_, FileType::Unknown) => self.kind(name)?,
                (_, kind) => Some(kind),
            };
            entries.extend(kind.map(|kind| (name.into(), kind)));
        }
        Ok(entries)
    }

    /// Everything beneath `path` that is not a folder.
    pub fn leaves(&self, path: &[u8]) -> Result<Vec<BString>> {
        let (mut leaves, mut pending) = (Vec::new(), vec![BString::from(path)]);
        while let Some(path) = pending.pop() {
            limits::check_depth(paths::ancestors(&path).count(), &path)?;
            let Some(dir) = self.dir(&path)? else { continue };
            for (name, kind) in dir.entries()? {
                let list = if kind.is_dir() { &mut pending } else { &mut leaves };
                list.push(paths::join(&path, &name));
            }
        }
        Ok(leaves)
    }

    /// Always a new file, so nothing is ever written through a hard link.
    pub fn new_file(&self, name: &[u8], mode: u32) -> Result<File> {
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let fd = fs::openat(&self.fd, single(name)?, flags, Mode::from_raw_mode(mode));
        Ok(fd.map_err(self.blame(name))?.into())
    }

    pub fn new_link(&self, name: &[u8], target: &[u8]) -> Result {
        fs::symlinkat(target, &self.fd, single(name)?).map_err(self.blame(name))
    }

    /// Takes the place of whatever is there, even a folder.
    pub fn rename(&self, name: &[u8], to: &Self, new_name: &[u8]) -> Result {
        let (name, new_name) = (single(name)?, single(new_name)?);
        let rename = || fs::renameat(&self.fd, name, &to.fd, new_name);
        let mut outcome = rename();
        if outcome == Err(Errno::ISDIR) {
            to.remove(new_name)?;
            outcome = rename();
        }
        outcome.map_err(to.blame(new_name))
    }

    /// Replaces `name` at once with the draft that `make` creates. The caller is the only writer,
    /// so the draft has a fixed name, and a second attempt clears what a killed one left.
    pub fn replace_with(&self, name: &[u8], make: impl FnOnce(&[u8]) -> Result) -> Result {
        let draft = DRAFT_PREFIX.as_bytes();
        self.remove(draft)?;
        make(draft)?;
        self.rename(draft, self, name)
    }

    pub fn write(&self, path: &[u8], content: &[u8]) -> Result {
        let (dir, name) = paths::split(path);
        let dir = self.force_dir(dir)?;
        dir.replace_with(name, |draft| Ok(dir.new_file(draft, 0o666)?.write_all(content)?))
    }

    pub fn write_durably(&self, path: &[u8], content: &[u8]) -> Result {
        let (dir, name) = paths::split(path);
        let dir = self.make_dir(dir)?;
        dir.replace_with(name, |draft| {
            let mut file = dir.new_file(draft, 0o666)?;
            file.write_all(content)?;
            Ok(file.sync_all()?)
        })?;
        paths::root_and_ancestors(path).try_for_each(|dir| self.sync_dir(dir))
    }

    /// Deletes whatever is at `path`, with all that it holds.
    pub fn remove(&self, path: &[u8]) -> Result {
        self.remove_at_depth(path, 0)
    }

    /// Leaves a folder alone, and then returns false.
    pub fn unlink(&self, path: &[u8]) -> Result<bool> {
        let is_gone =
            self.at_parent(path, |dir, name| match fs::unlinkat(dir, name, AtFlags::empty()) {
                Err(Errno::ISDIR) => Ok(false),
                other => other.map(|()| true),
            })?;
        Ok(is_gone.unwrap_or(true))
    }

    /// Deletes `path` and the folders above it, as far as they are empty folders.
    pub fn prune(&self, mut path: &[u8]) {
        while !path.is_empty() && self.remove_empty_dir(path).is_ok() {
            path = paths::split(path).0;
        }
    }

    pub fn sync_dir(&self, path: &[u8]) -> Result {
        self.dir(path)?.map_or(Ok(()), |dir| fs::fsync(&dir.fd).map_err(self.blame(path)))
    }

    pub fn sync_filesystem(&self) -> Result {
        fs::syncfs(&self.fd).map_err(at(&self.path))
    }

    fn remove_at_depth(&self, path: &[u8], depth: usize) -> Result {
        if self.unlink(path)? {
            return Ok(());
        }
        if let Some(dir) = self.dir(path)? {
            limits::check_depth(depth, dir.path.display())?;
            // Some tools make their caches read-only. If this fails, the deletion says why.
            let _ = fs::fchmod(&dir.fd, Mode::RWXU);
            for (name, _) in dir.entries()? {
                dir.remove_at_depth(&name, depth + 1)?;
            }
        }
        self.remove_empty_dir(path)
    }

    fn remove_empty_dir(&self, path: &[u8]) -> Result {
        self.at_parent(path, |dir, name| fs::unlinkat(dir, name, AtFlags::REMOVEDIR)).map(drop)
    }

    fn child(&self, name: &[u8]) -> Result<Option<Self>> {
        let fd = fs::openat(&self.fd, single(name)?, DIRECTORY | OFlags::NOFOLLOW, Mode::empty());
        let fd = found(fd).map_err(self.blame(name))?;
        Ok(fd.map(|fd| Self { fd: fd.into(), path: self.full_path(name) }))
    }

    fn make_child(&self, name: &[u8], is_forced: bool) -> Result<Self> {
        if let Some(child) = self.child(name)? {
            return Ok(child);
        }
        if is_forced {
            self.unlink(name)?;
        }
        match fs::mkdirat(&self.fd, name, Mode::from_raw_mode(0o777)) {
            Ok(()) | Err(Errno::EXIST) => {
                self.child(name)?.ok_or_else(|| self.blame(name)(Errno::NOTDIR))
            }
            Err(errno) => Err(self.blame(name)(errno)),
        }
    }

    fn at_parent<T>(
        &self,
        path: &[u8],
        call: impl FnOnce(&OwnedFd, &[u8]) -> rustix::io::Result<T>,
    ) -> Result<Option<T>> {
        let outcome = match paths::split(path) {
            (b"", name) => call(&self.fd, single(name)?),
            (dir, name) => match self.dir(dir)? {
                Some(dir) => call(&dir.fd, single(name)?),
                None => return Ok(None),
            },
        };
        found(outcome).map_err(self.blame(path))
    }

    fn full_path(&self, path: &[u8]) -> PathBuf {
        self.path.join(paths::as_os_path(path))
    }

    fn blame(&self, path: &[u8]) -> impl FnOnce(Errno) -> Error {
        move |errno| at(&self.full_path(path))(errno)
    }
}

/// No further than `stat` says, however the file grows meanwhile.
pub fn read_whole(file: File, stat: &Stat) -> io::Result<Vec<u8>> {
    let mut content = Vec::with_capacity(stat.st_size as usize);
    file.take(stat.st_size as u64).read_to_end(&mut content)?;
    Ok(content)
}

fn steps(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.split(|&byte| byte == b'/').filter(|name| !name.is_empty())
}

fn single(name: &[u8]) -> Result<&[u8]> {
    if matches!(name, b"" | b"." | b"..") || name.contains(&b'/') {
        return Err(Error::Damaged(format!("{:?} is not a file name", name.as_bstr())));
    }
    Ok(name)
}

fn found<T>(outcome: rustix::io::Result<T>) -> rustix::io::Result<Option<T>> {
    match outcome {
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
        other => other.map(Some),
    }
}

fn at(path: &Path) -> impl FnOnce(Errno) -> Error {
    move |errno| io::Error::new(errno.kind(), format!("{}: {errno}", path.display())).into()
}
