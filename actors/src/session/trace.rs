//! What Agents say and do, in one file of JSON lines each. It never enters a mailbox or the journal.

use std::{
    collections::{BTreeMap, VecDeque},
    fs::{self, File},
    io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write},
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
use sar_runtime::bounded::{Bounded, dropped_notice, kept_from};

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
    file: Option<(Bounded, u64)>,
    max_bytes: u64,
    recent: VecDeque<String>,
}

impl Trace {
    pub(super) fn new(
        seat: Arc<Seat>,
        turn: TurnId,
        activity: Arc<Activity>,
        max_bytes: u64,
    ) -> Self {
        activity.reset();
        Self { seat, turn, activity, recorded: 0, file: None, max_bytes, recent: VecDeque::new() }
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
            let _ =
                open_for(&self.seat, self.turn, self.max_bytes).and_then(|(mut file, index)| {
                    self.write(&mut file, index, TraceKind::Notice, text)
                });
        }
    }

    /// Some output was dropped unread. Lines can no longer be counted off against those in the file,
    /// so all that follow are written, even if they are there already.
    pub fn skip(&mut self, bytes: u64) {
        let last = last_line(&self.seat.run_dir(), &self.seat.name);
        let already = last.filter(|line| line.turn == self.turn).map_or(0, |line| line.index);
        self.recorded = self.recorded.max(already);
        self.record(TraceKind::Notice, &dropped_notice(bytes));
    }

    pub(super) fn into_recent(self) -> String {
        Vec::from(self.recent).join("\n")
    }

    fn append(&mut self, kind: TraceKind, text: &str) -> io::Result<()> {
        let (mut file, already) =
            self.file.take().map_or_else(|| open_for(&self.seat, self.turn, self.max_bytes), Ok)?;
        if self.recorded > already {
            self.write(&mut file, self.recorded, kind, text)?;
        }
        self.file = Some((file, already));
        Ok(())
    }

    fn write(&self, file: &mut Bounded, index: u64, kind: TraceKind, text: &str) -> io::Result<()> {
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
        file.append(&bytes)
    }
}

fn path(run_dir: &Path, agent: &str) -> PathBuf {
    run_dir.join("traces").join(format!("{agent}.jsonl"))
}

fn open_for(seat: &Seat, turn: TurnId, max_bytes: u64) -> io::Result<(Bounded, u64)> {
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
    Ok((
        Bounded::new(file, max_bytes)?,
        last_in(&tail).filter(|line| line.turn == turn).map_or(0, |line| line.index),
    ))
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
        let mut dropped_from = None;
        while found.len() < enough
            && (&mut reader).take(TAIL_BYTES).read_until(b'\n', &mut bytes)? > 0
        {
            let start = offset;
            offset += bytes.len() as u64;
            if bytes.contains(&0) {
                dropped_from.get_or_insert(start);
                offset = reader.seek(SeekFrom::Start(kept_from(reader.get_ref(), offset)))?;
            } else if !bytes.ends_with(b"\n") && (bytes.len() as u64) < TAIL_BYTES {
                break;
            } else if let Ok(line) = serde_json::from_slice::<TraceLine>(&bytes) {
                at = at.max(line.at);
                if let Some(from) = dropped_from.take() {
                    let (kind, text) = (TraceKind::Notice, dropped_notice(start - from));
                    found.push((at, TraceLine { kind, text, index: 0, ..line.clone() }, start));
                }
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
