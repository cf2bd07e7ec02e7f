//! A process's output as lines, and its end as a turn's.

use std::collections::VecDeque;

use sar_actors::session::{Ending, FailureKind, Trace, process::Exit};
use sar_protocols::{api::TraceKind, text::clip};

pub const PENDING: &str = "Waiting for the cluster to start its job";
const STDERR_LINES: usize = 8;
/// A progress bar that never ends its line is still traced, in pieces of this size.
const TRACED_LINE_BYTES: usize = 8 << 10;

/// Splits a stream into lines, wherever its chunks happen to break.
pub struct Lines {
    partial: Vec<u8>,
    longest: usize,
}

impl Lines {
    /// A line is cut once it is longer than `longest` bytes.
    pub fn new(longest: usize) -> Self {
        Self { partial: Vec::new(), longest }
    }

    pub fn for_tracing() -> Self {
        Self::new(TRACED_LINE_BYTES)
    }

    pub fn push(&mut self, bytes: &[u8]) -> Vec<String> {
        let pieces = bytes.split_inclusive(|byte| *byte == b'\n');
        let lines = pieces.filter_map(|piece| {
            self.partial.extend(piece);
            (piece.ends_with(b"\n") || self.partial.len() > self.longest)
                .then(|| self.rest())
                .flatten()
        });
        lines.collect()
    }

    /// What has come since the last line, unless it is blank.
    pub fn rest(&mut self) -> Option<String> {
        let line =
            String::from_utf8_lossy(&std::mem::take(&mut self.partial)).trim_end().to_owned();
        (!line.is_empty()).then_some(line)
    }
}

/// Traces stderr, and keeps its last lines to explain a failure.
pub struct Stderr {
    lines: Lines,
    last: VecDeque<String>,
}

impl Stderr {
    pub fn new() -> Self {
        Self { lines: Lines::for_tracing(), last: VecDeque::new() }
    }

    pub fn push(&mut self, bytes: &[u8], trace: &mut Trace) {
        trace.touch();
        for line in self.lines.push(bytes) {
            trace.record(TraceKind::Stderr, &line);
            self.last.push_back(clip(&line, 240).into());
            self.last.drain(..self.last.len().saturating_sub(STDERR_LINES));
        }
    }

    /// What it means for the turn that `program` ended this way before it had finished.
    pub fn ending(mut self, program: &str, exit: Exit, trace: &mut Trace) -> Ending {
        self.push(b"\n", trace);
        let said: String = self.last.iter().map(|line| format!("\n{line}")).collect();
        match exit {
            Exit::Code(code) => Ending::failed(
                FailureKind::Failed,
                format!("{program} exited with status {code}{said}"),
            ),
            Exit::Signal(signal) => Ending::failed(
                FailureKind::Failed,
                format!("{program} was killed by signal {signal}{said}"),
            ),
            Exit::Stopped | Exit::Overdue => Ending::stopped(),
            Exit::Abandoned => {
                Ending::failed(FailureKind::CutOff, "it was ended because sard stayed away")
            }
            Exit::Lost => Ending::failed(FailureKind::CutOff, "its keeper died"),
            Exit::Evicted => Ending::failed(FailureKind::CutOff, "the cluster ended its job"),
            Exit::NeverStarted(reason) => Ending::failed(FailureKind::Fatal, reason),
        }
    }
}
