//! Which part of a spool is kept: the start of the current turn, and the latest frames.

use std::{collections::VecDeque, ops::Range};

/// The latest frames are dropped in this many parts.
const PARTS: u64 = 8;

pub struct Window {
    part_bytes: u64,
    /// Where parts end, oldest first. The first part is never dropped: a harness is adopted by
    /// reading its greeting and its prompt again.
    marks: VecDeque<Mark>,
    last_mark: u64,
    last_stdout: u64,
    dropped_to: u64,
}

#[derive(Clone, Copy)]
struct Mark {
    offset: u64,
    last_stdout: u64,
}

/// Whole frames that are no longer there.
pub struct Gap {
    pub bytes: Range<u64>,
    /// Where the last frame of stdout before its end has ended.
    pub last_stdout: u64,
}

impl Window {
    pub fn new(limit: u64) -> Self {
        let part_bytes = limit / PARTS;
        Self { part_bytes, marks: VecDeque::new(), last_mark: 0, last_stdout: 0, dropped_to: 0 }
    }

    /// Takes note of a frame that ends at `end`, and tells what is to be dropped by now.
    pub fn grow(&mut self, end: u64, is_stdout: bool) -> Option<Gap> {
        if is_stdout {
            self.last_stdout = end;
        }
        if end.saturating_sub(self.last_mark) < self.part_bytes {
            return None;
        }
        self.last_mark = end;
        self.marks.push_back(Mark { offset: end, last_stdout: self.last_stdout });
        if self.marks.len() as u64 <= PARTS + 1 {
            return None;
        }
        let Mark { offset, last_stdout } = self.marks.remove(1)?;
        self.dropped_to = offset;
        Some(Gap { bytes: self.marks[0].offset..offset, last_stdout })
    }

    /// A turn begins at `start`, and nothing before will be read again.
    pub fn begin_at(&mut self, start: u64) {
        // A reader that starts inside the gap must still find it.
        if start >= self.dropped_to {
            self.marks.retain(|mark| mark.offset >= start.saturating_add(self.part_bytes));
            self.last_mark = self.last_mark.max(start);
        }
    }
}
