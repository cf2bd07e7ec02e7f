//! Server-sent events. The libraries for this hide an event's bytes, which passing it through
//! needs, and put no limit on its size.

use std::ops::Range;

use memchr::memchr2;
use serde_json::Value;

#[derive(Default)]
pub struct Events {
    buffer: Vec<u8>,
    /// Where the event that is being read starts, where its current line does, and how far the
    /// search for that line's end has come.
    event: usize,
    line: usize,
    searched: usize,
    data: Vec<u8>,
    /// The last line ended in a carriage return, which a line feed may still complete.
    awaits_feed: bool,
}

pub struct Event<'a> {
    /// As it came, with the blank line that ends it.
    pub bytes: &'a [u8],
    pub data: &'a [u8],
}

impl Events {
    pub fn push(&mut self, chunk: &[u8]) {
        self.buffer.drain(..self.event);
        (self.line, self.searched) = (self.line - self.event, self.searched - self.event);
        self.event = 0;
        self.buffer.extend_from_slice(chunk);
    }

    /// The size of what has come and is no whole event yet.
    pub fn pending_bytes(&self) -> usize {
        self.buffer.len() - self.event
    }

    /// Whether what is pending lacks only its line ends.
    pub fn lacks_only_its_end(&self) -> bool {
        let pending = self.buffer[self.event..].trim_ascii_end();
        let data =
            pending.rsplit(|byte| *byte == b'\n').next().and_then(|it| it.strip_prefix(b"data:"));
        data.is_some_and(|data| {
            data.trim_ascii() == b"[DONE]" || serde_json::from_slice::<Value>(data).is_ok()
        })
    }

    pub fn next(&mut self) -> Option<Event<'_>> {
        if self.line == self.event {
            self.data.clear();
        }
        loop {
            let line = &self.next_line().map(|line| &self.buffer[line])?;
            if line.is_empty() {
                let start = std::mem::replace(&mut self.event, self.line);
                let (bytes, data) = (&self.buffer[start..self.line], self.data.trim_ascii());
                return Some(Event { bytes, data });
            }
            let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
            if let Some(value) = line.strip_prefix(b"data:") {
                self.data.extend_from_slice(value);
                self.data.push(b'\n');
            }
        }
    }

    fn next_line(&mut self) -> Option<Range<usize>> {
        if self.awaits_feed {
            self.line += usize::from(*self.buffer.get(self.line)? == b'\n');
            (self.searched, self.awaits_feed) = (self.line, false);
        }
        let Some(length) = memchr2(b'\n', b'\r', &self.buffer[self.searched..]) else {
            self.searched = self.buffer.len();
            return None;
        };
        let (start, end) = (self.line, self.searched + length);
        self.line = end + 1;
        if self.buffer[end] == b'\r' {
            self.awaits_feed = self.line == self.buffer.len();
            self.line += usize::from(self.buffer.get(self.line) == Some(&b'\n'));
        }
        self.searched = self.line;
        Some(start..end)
    }
}

/// Writes an event under the name that its `type` gives, if it has one.
pub fn write(out: &mut Vec<u8>, event: &Value) {
    if let Some(name) = event["type"].as_str() {
        out.extend(["event: ", name, "\n"].concat().bytes());
    }
    out.extend(format!("data: {event}\n\n").bytes());
}

/// Writes the event that a stream mostly consists of, whose one variable part is a string.
pub fn write_around(out: &mut Vec<u8>, before: &str, text: &str, after: &str) {
    out.extend_from_slice(before.as_bytes());
    serde_json::to_writer(&mut *out, text).expect("a string can be written to memory");
    out.extend_from_slice(after.as_bytes());
    out.extend_from_slice(b"\n\n");
}
