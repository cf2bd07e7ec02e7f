//! A process's one file. Its lock says that the keeper lives, its header that the process was
//! started, and its frames all that happened since.
//!
//! The header is six little-endian `u64`: the version, the tree's marker, its [`Fate`], and the
//! three of its [`Gap`]. Frames are encoded like the keeper's requests.

use std::{
    fs::{File, TryLockError},
    io::{self, BufReader, Seek, SeekFrom},
    os::unix::fs::FileExt,
    path::Path,
    time::{Duration, UNIX_EPOCH},
};

use sar_actors::session::process::{Exit, Frame, Presence};
use sar_protocols::Timestamp;
use sar_runtime::bounded::punch;

use crate::{
    protocol::{self, Spec},
    tree::Marker,
    window::{Gap, Window},
};

const FILE: &str = "spool";
const VERSION: u64 = 1;
const HEADER_BYTES: u64 = 48;
const FATE_OFFSET: u64 = 16;
const GAP_OFFSET: u64 = 24;
const WAIT_FOR_SPACE: Duration = Duration::from_millis(200);

pub struct Header {
    pub marker: Marker,
    pub has_succeeded: bool,
    pub has_ended: bool,
}

impl Header {
    pub fn unrecorded_exit(self) -> Exit {
        if self.has_succeeded { Exit::Code(0) } else { Exit::Lost }
    }
}

#[derive(Clone, Copy)]
pub enum Fate {
    /// The process has exited with 0, though something that it started may live.
    Succeeded = 1,
    /// The whole tree is dead, and the last frame says how.
    Ended = 2,
}

pub struct SpoolWriter {
    file: File,
    end: u64,
    /// Another machine reads it, which sees only what has been synced.
    is_shared: bool,
    window: Window,
}

impl SpoolWriter {
    /// `None` if another keeper has, or has had, this directory.
    pub fn claim(dir: &Path, spec: &Spec) -> io::Result<Option<Self>> {
        let file = File::options().write(true).create(true).truncate(false).open(dir.join(FILE))?;
        let is_first = took_lock(file.try_lock())? && file.metadata()?.len() < HEADER_BYTES;
        let (is_shared, window) = (spec.is_job, Window::new(spec.max_output_bytes));
        Ok(is_first.then_some(Self { file, end: HEADER_BYTES, is_shared, window }))
    }

    /// Synced, so that not even a power loss lets a started process pass for a new one.
    pub fn record_start(&self, dir: &Path, marker: Marker) -> io::Result<()> {
        self.file.write_all_at(
            [VERSION, marker.0, 0, 0, 0, 0].map(u64::to_le_bytes).as_flattened(),
            0,
        )?;
        let synced = self
            .file
            .sync_all()
            .and_then(|()| dir.ancestors().take(2).try_for_each(sar_runtime::files::sync));
        synced.or_else(|error| self.file.set_len(0).and(Err(error)))
    }

    /// Waits out a full disk. Meanwhile the process blocks on its pipe, and loses nothing.
    pub fn append(&mut self, frame: &Frame) {
        let bytes = protocol::encode(frame);
        while self.file.write_all_at(&bytes, self.end).is_err() {
            std::thread::sleep(WAIT_FOR_SPACE);
        }
        self.end += bytes.len() as u64;
        let gap = self.window.grow(self.end, matches!(frame, Frame::Stdout(_)));
        // A reader must be able to know of the gap before it can meet it.
        let gap = gap.filter(|Gap { bytes, last_stdout }| {
            let fields = [bytes.start, bytes.end, *last_stdout].map(u64::to_le_bytes);
            self.file.write_all_at(fields.as_flattened(), GAP_OFFSET).is_ok()
        });
        if self.is_shared {
            // If it fails, the reader sees the frame later.
            let _ = self.file.sync_data();
        }
        gap.into_iter().for_each(|gap| punch(&self.file, gap.bytes));
    }

    /// The turns that ended before `offset` are in the journal.
    pub fn drop_before(&mut self, offset: u64) {
        if offset > HEADER_BYTES {
            self.window.begin_at(offset);
            punch(&self.file, HEADER_BYTES..offset);
        }
    }

    pub fn record_fate(&self, fate: Fate) {
        // Without it the daemon assumes the worst, and sweeps for the tree itself.
        let _ = self.file.write_all_at(&(fate as u64).to_le_bytes(), FATE_OFFSET);
    }
}

pub struct SpoolReader {
    file: BufReader<File>,
    offset: u64,
}

impl SpoolReader {
    /// `None` if no keeper has got this far.
    pub fn open(dir: &Path, offset: u64) -> io::Result<Option<Self>> {
        let mut file = match File::open(dir.join(FILE)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => BufReader::new(opened?),
        };
        let offset = file.seek(SeekFrom::Start(offset.max(HEADER_BYTES)))?;
        Ok(Some(Self { file, offset }))
    }

    /// How the process of a keeper that is gone has ended. `None` if it was never started.
    pub fn exit(dir: &Path) -> io::Result<Option<Exit>> {
        Self::open(dir, 0)?.map_or(Ok(None), Self::read_to_exit)
    }

    pub fn presence(dir: &Path, offset: u64) -> io::Result<Presence> {
        let Some(spool) = Self::open(dir, offset)? else { return Ok(Presence::Absent) };
        if spool.has_keeper()? && !spool.header()?.is_some_and(|header| header.has_ended) {
            return Ok(Presence::Running);
        }
        Ok(match spool.read_to_exit()? {
            None => Presence::Absent,
            Some(Exit::Lost | Exit::Abandoned | Exit::Evicted) => Presence::Gone,
            Some(_) => Presence::Ended,
        })
    }

    fn read_to_exit(mut self) -> io::Result<Option<Exit>> {
        while let Some(frame) = self.next()? {
            if let Frame::Exit(exit) = frame {
                return Ok(Some(exit));
            }
        }
        Ok(self.header()?.map(Header::unrecorded_exit))
    }

    /// The file is made just before the process starts, and last written when it has ended.
    pub fn span(dir: &Path) -> Option<[Timestamp; 2]> {
        let spool = Self::open(dir, 0).ok()??;
        let file = spool
            .header()
            .ok()?
            .filter(|it| it.has_ended)
            .and(spool.file.get_ref().metadata().ok())?;
        let [start, end] = [file.created(), file.modified()]
            .map(|time| time.ok()?.duration_since(UNIX_EPOCH).ok());
        Some([start?, end?].map(|age| Timestamp(0) + age))
    }

    /// When there is none, this reader keeps any late one out for as long as it is open.
    pub fn has_keeper(&self) -> io::Result<bool> {
        took_lock(self.file.get_ref().try_lock_shared()).map(|took| !took)
    }

    /// `None` if the process was never started.
    pub fn header(&self) -> io::Result<Option<Header>> {
        let mut fields = [[0; 8]; 3];
        match self.file.get_ref().read_exact_at(fields.as_flattened_mut(), 0) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(None),
            read => read?,
        }
        match fields.map(u64::from_le_bytes) {
            [VERSION, marker, fate] => Ok(Some(Header {
                marker: Marker(marker),
                has_succeeded: fate == Fate::Succeeded as u64,
                has_ended: fate == Fate::Ended as u64,
            })),
            [other, ..] => {
                Err(io::Error::other(format!("its spool has the unknown version {other}")))
            }
        }
    }

    /// `None` at the end of what is whole. A power loss can leave anything there.
    pub fn next(&mut self) -> io::Result<Option<Frame>> {
        let read = protocol::read(&mut self.file);
        // Asked afterwards, since the frame may have been dropped while it was being read.
        let Gap { bytes, last_stdout } = self.gap()?;
        if bytes.contains(&self.offset) {
            let had_stdout = last_stdout > self.offset;
            let dropped = Frame::Dropped { bytes: bytes.end - self.offset, had_stdout };
            self.offset = self.file.seek(SeekFrom::Start(bytes.end))?;
            return Ok(Some(dropped));
        }
        match read {
            Ok(frame) => {
                self.offset = self.file.stream_position()?;
                Ok(Some(frame))
            }
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::UnexpectedEof | io::ErrorKind::InvalidData
                ) =>
            {
                self.file.seek(SeekFrom::Start(self.offset)).map(|_| None)
            }
            Err(error) => Err(error),
        }
    }

    pub fn offset(&self) -> u64 {
        self.offset
    }

    fn gap(&self) -> io::Result<Gap> {
        let mut fields = [[0; 8]; 3];
        // A header that is not there yet has no gap.
        self.file.get_ref().read_at(fields.as_flattened_mut(), GAP_OFFSET)?;
        let [start, end, last_stdout] = fields.map(u64::from_le_bytes);
        Ok(Gap { bytes: start..end, last_stdout })
    }
}

fn took_lock(attempt: Result<(), TryLockError>) -> io::Result<bool> {
    match attempt {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}
