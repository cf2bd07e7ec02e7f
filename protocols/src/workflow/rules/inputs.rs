use super::{Report, numbered};
use crate::workflow::file::WorkflowFile;

pub fn check(file: &WorkflowFile, report: &mut Report) {
    for (at, input) in numbered("inputs", &file.inputs) {
        if input.path().is_empty() {
            report.add(&at, "needs a path");
        }
        if let Some(problem) = input.name().and_then(|name| name.split('/').find_map(unportable)) {
            report.add(&format!("{at}.name"), problem);
        }
    }
}

/// Why a path segment would not be the same file on every system.
fn unportable(segment: &str) -> Option<&'static str> {
    let stem = segment.split('.').next().unwrap_or_default().to_ascii_uppercase();
    let is_device = matches!(
        stem.as_bytes(),
        b"CON"
            | b"PRN"
            | b"AUX"
            | b"NUL"
            | [b'C', b'O', b'M', b'1'..=b'9']
            | [b'L', b'P', b'T', b'1'..=b'9']
    );
    if matches!(segment, "" | "." | "..") {
        Some("must be a relative path without `.` or `..`")
    } else if segment.len() > 255 {
        Some("has a part longer than 255 bytes")
    } else if segment.contains(|c: char| c.is_control() || r#"\<>:"?*|"#.contains(c)) {
        Some(r#"cannot hold a control character or any of \<>:"?*|"#)
    } else if segment.ends_with(['.', ' ']) {
        Some("has a part that ends in a dot or a space")
    } else {
        is_device.then_some("is a device name on Windows; choose another")
    }
}
