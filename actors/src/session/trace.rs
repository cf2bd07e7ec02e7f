//! What Agents say and do, in one file of JSON lines each. It never enters a mailbox or the journal.

use std::{
    collections::{BTreeMap, VecDeque},
    fs::{self, File},
    io::{self, BufRead, BufReader, Seek, SeekFrom, Write},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU32, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use sar_protocols::{
    Name, Timestamp, TurnId,
    api::{LogPage, TraceKind, TraceLine},
    text::clip,
};

use super::Seat;

const MAX_LINE_CHARS: usize = 8000;
/// Holds a whole line even when every character of it is escaped.
const TAIL_BYTES: u64 = 64 << 10;
const RECENT_LINES: usize = 80;
const PAGE_LINES: usize = 500;

/// When a turn last gave a sign of life, for the idle limits.
pub struct Activity {
    origin: tokio::time::Instant,
    last_ms: AtomicU64,
    tools: AtomicU32,
}

impl Default for Activity {
    fn default() -> Self {
        Self {
            origin: tokio::time::Instant::now(),
            last_ms: AtomicU64::new(0),
            tools: AtomicU32::new(0),
        }
    }
}

impl Activity {
    pub fn reset(&self) {
        self.tools.store(0, Relaxed);
        self.touch();
    }

    pub fn silence(&self) -> Duration {
        self.origin.elapsed().saturating_sub(Duration::from_millis(self.last_ms.load(Relaxed)))
    }

    pub fn is_in_tool(&self) -> bool {
        self.tools.load(Relaxed) > 0
    }

    fn touch(&self) {
        self.last_ms.store(self.origin.elapsed().as_millis() as u64, Relaxed);
    }
}

/// The trace of one turn. An adopted turn records everything again; what is already in the file is skipped.
pub struct Trace {
    seat: Arc<Seat>,
    turn: TurnId,
    activity: Arc<Activity>,
    recorded: u64,
    /// Opened on first use, with the number of this turn's lines that it held.
    file: Option<(File, u64)>,
    recent: VecDeque<String>,
}

impl Trace {
    pub(super) fn new(seat: Arc<Seat>, turn: TurnId, activity: Arc<Activity>) -> Self {
        activity.reset();
        Self { seat, turn, activity, recorded: 0, file: None, recent: VecDeque::new() }
    }

    /// A sign of life that is not worth a line, such as one token.
    pub fn touch(&self) {
        self.activity.touch();
    }

    pub fn record(&mut self, kind: TraceKind, text: &str) {
        self.touch();
        match kind {
            TraceKind::ToolStarted => _ = self.activity.tools.fetch_add(1, Relaxed),
            TraceKind::ToolEnded => {
                _ = self.activity.tools.fetch_update(Relaxed, Relaxed, |n| n.checked_sub(1))
            }
            _ => {}
        }
        if self.recent.len() == RECENT_LINES {
            self.recent.pop_front();
        }
        self.recent.push_back(format!("{kind}: {}", clip(text, 300)));
        self.recorded += 1;
        // A trace that cannot be written must not cost the turn.
        if let Err(error) = self.append(kind, text) {
            tracing::debug!(%error, "cannot write a trace");
        }
    }

    /// A notice of SAR's own. It takes no number, so a replay neither skips a line for it nor repeats it.
    pub fn aside(&mut self, text: &str) {
        self.touch();
        if last_line(&self.seat.run_dir(), &self.seat.name).is_none_or(|last| last.text != text) {
            // The same disk may be the cause.
            let _ = open_for(&self.seat, self.turn)
                .and_then(|(file, index)| self.write(&file, index, TraceKind::Notice, text));
        }
    }

    pub(super) fn into_recent(self) -> String {
        Vec::from(self.recent).join("\n")
    }

    fn append(&mut self, kind: TraceKind, text: &str) -> io::Result<()> {
        let (file, already) =
            self.file.take().map_or_else(|| open_for(&self.seat, self.turn), Ok)?;
        if self.recorded > already {
            self.write(&file, self.recorded, kind, text)?;
        }
        self.file = Some((file, already));
        Ok(())
    }

    fn write(&self, mut file: &File, index: u64, kind: TraceKind, text: &str) -> io::Result<()> {
        let (agent, text) = (self.seat.name.clone(), clip(text, MAX_LINE_CHARS).into());
        let mut bytes = serde_json::to_vec(&TraceLine {
            at: Timestamp::now(),
            agent,
            turn: self.turn,
            index,
            kind,
            text,
        })?;
        bytes.push(b'\n');
        file.write_all(&bytes)
    }
}

fn path(run_dir: &Path, agent: &str) -> PathBuf {
    run_dir.join("traces").join(format!("{agent}.jsonl"))
}

fn open_for(seat: &Seat, turn: TurnId) -> io::Result<(File, u64)> {
    fs::create_dir_all(seat.run_dir().join("traces"))?;
    let mut file = File::options()
        .read(true)
        .append(true)
        .create(true)
        .open(path(&seat.run_dir(), &seat.name))?;
    let tail = tail(&file)?;
    if tail.last().is_some_and(|byte| *byte != b'\n') {
        file.write_all(b"\n")?;
    }
    Ok((file, last_in(&tail).filter(|line| line.turn == turn).map_or(0, |line| line.index)))
}

fn tail(file: &File) -> io::Result<Vec<u8>> {
    let size = file.metadata()?.len();
    let mut bytes = vec![0; size.min(TAIL_BYTES) as usize];
    file.read_exact_at(&mut bytes, size.saturating_sub(TAIL_BYTES))?;
    Ok(bytes)
}

fn last_in(tail: &[u8]) -> Option<TraceLine> {
    tail.rsplit(|byte| *byte == b'\n').find_map(|line| serde_json::from_slice(line).ok())
}

pub fn last_line(run_dir: &Path, agent: &Name) -> Option<TraceLine> {
    last_in(&tail(&File::open(path(run_dir, agent)).ok()?).ok()?)
}

/// The next lines of these Agents, merged by time.
pub fn read_logs(
    run_dir: &Path,
    agents: &[Name],
    mut offsets: BTreeMap<Name, u64>,
) -> io::Result<LogPage> {
    let mut found = Vec::new();
    for agent in agents {
        let mut reader = match File::open(path(run_dir, agent)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            opened => BufReader::new(opened?),
        };
        let mut offset = reader.seek(SeekFrom::Start(offsets.get(agent).copied().unwrap_or(0)))?;
        let (mut bytes, enough) = (Vec::new(), found.len() + PAGE_LINES);
        // Kept rising, so that a clock set back cannot reorder one Agent's lines.
        let mut at = Timestamp::default();
        while found.len() < enough
            && reader.read_until(b'\n', &mut bytes)? > 0
            && bytes.ends_with(b"\n")
        {
            offset += bytes.len() as u64;
            if let Ok(line) = serde_json::from_slice::<TraceLine>(&bytes) {
                at = at.max(line.at);
                found.push((at, line, offset));
            }
            bytes.clear();
        }
    }
    found.sort_by_key(|(at, line, _)| (*at, line.turn));
    found.truncate(PAGE_LINES);
    offsets.extend(found.iter().map(|(_, line, offset)| (line.agent.clone(), *offset)));
    Ok(LogPage { lines: found.into_iter().map(|(_, line, _)| line).collect(), next: offsets })
}
