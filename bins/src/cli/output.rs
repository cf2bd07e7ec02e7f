//! What `sarctl` prints, and how it exits.

use std::{
    fmt::Display,
    io::{self, IsTerminal, Write},
    time::Duration,
};

use console::style;
use sar_protocols::{Code, Fault, api::RunStatus, api::Status, text::clip};
use serde::Serialize;
use serde_json::json;

#[derive(Clone, Copy, PartialEq)]
pub enum Exit {
    Done = 0,
    Error = 1,
    BadInput = 2,
    NeedsUser = 3,
    Cancelled = 4,
    TimedOut = 124,
    Detached = 130,
}

impl Exit {
    pub fn of_fault(fault: &Fault) -> Self {
        use Code::*;
        match fault.code {
            ValidationFailed | NotFound | CapabilityNotFound | KeyReused | Unsupported => {
                Self::BadInput
            }
            EngineRejected | TxGroupNotFound => Self::BadInput,
            ApprovalRequired => Self::NeedsUser,
            _ => Self::Error,
        }
    }

    pub fn of_run(run: &RunStatus) -> Self {
        match run.summary.status {
            _ if run.summary.needs_user.is_some() => Self::NeedsUser,
            _ if !run.settled => Self::TimedOut,
            Status::Cancelled => Self::Cancelled,
            _ => Self::Done,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Output {
    pub is_json: bool,
}

impl Output {
    /// Prints `value` as one line of JSON, or else the text that `render` makes of it.
    pub fn show<T: Serialize, R: Display>(self, value: &T, render: impl FnOnce(&T) -> R) -> Exit {
        if self.is_json {
            print(json!(value))
        } else {
            print(printable(&render(value).to_string()))
        }
        Exit::Done
    }

    pub fn show_each<'a, T: Serialize + 'a>(
        self,
        values: impl IntoIterator<Item = &'a T>,
        render: fn(&T) -> String,
    ) {
        for value in values {
            self.show(value, render);
        }
    }

    /// Byte for byte, unless a terminal would read it.
    pub fn verbatim(self, text: &str) -> Exit {
        if io::stdout().is_terminal() {
            write(printable(text))
        } else {
            write(text)
        }
        Exit::Done
    }

    pub fn document(self, value: &impl Serialize) -> Exit {
        self.show(value, |value| format!("{:#}", json!(value)))
    }

    /// For people, on stderr.
    pub fn note(self, text: impl Display) {
        // With stderr closed there is nobody to tell.
        let _ = writeln!(io::stderr(), "{}", printable(&text.to_string()));
    }

    pub fn fault(self, mut fault: Fault) -> Exit {
        let issues: String = fault.issues.iter().map(|issue| format!("\n  {issue}")).collect();
        let (error, hint) =
            (style("error:").red().bold().for_stderr(), style("hint:").cyan().for_stderr());
        let (message, cure) = (printable(&format!("{fault}{issues}")), printable(&fault.hint));
        let _ = writeln!(io::stderr(), "{error} {message}\n{hint} {cure}");
        if self.is_json {
            let issues = std::mem::take(&mut fault.issues);
            print(json!({"ok": false, "error": fault, "issues": issues}));
        }
        Exit::of_fault(&fault)
    }
}

fn print(line: impl Display) {
    write(format_args!("{line}\n"))
}

fn write(text: impl Display) {
    if let Err(error) = write!(io::stdout(), "{text}").and_then(|()| io::stdout().flush()) {
        // A reader that has seen enough, such as `head`, is no error.
        std::process::exit(i32::from(error.kind() != io::ErrorKind::BrokenPipe));
    }
}

/// Agents write much of what is printed, and must not be able to steer the terminal.
pub fn printable(text: &str) -> String {
    let text = console::strip_ansi_codes(text);
    text.chars().map(|c| if c.is_control() && c != '\n' && c != '\t' { ' ' } else { c }).collect()
}

pub fn one_line(text: &str, limit: usize) -> String {
    clip(&clip(text, 4 * limit).split_whitespace().collect::<Vec<_>>().join(" "), limit).into()
}

/// Such as `2h 5m`.
pub fn roughly(duration: Duration) -> String {
    let exact = humantime::format_duration(Duration::from_secs(duration.as_secs())).to_string();
    exact.split(' ').take(2).collect::<Vec<_>>().join(" ")
}

/// The time of day in an RFC 3339 timestamp.
pub fn clock(timestamp: &str) -> &str {
    timestamp.get(11..19).unwrap_or(timestamp)
}

pub fn table<const COLUMNS: usize>(rows: impl IntoIterator<Item = [String; COLUMNS]>) -> String {
    let rows: Vec<_> = rows.into_iter().collect();
    let width = |column: usize| {
        rows.iter().map(|row| console::measure_text_width(&row[column])).max().unwrap_or(0)
    };
    let widths: [_; COLUMNS] = std::array::from_fn(width);
    let lines = rows.iter().map(|row| {
        let cells = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| console::pad_str(cell, width, console::Alignment::Left, None));
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    });
    lines.collect::<Vec<_>>().join("\n")
}
