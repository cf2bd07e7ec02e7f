//! Bounds on what a source or an Agent can make the daemon hold.

use std::fmt::Display;

use sar_protocols::Fault;

use crate::error::{Error, Result};

pub const MAX_FILES: usize = 1_000_000;
pub const MAX_DEPTH: usize = 256;
/// An object is read whole, to check it or to write it out.
pub const MAX_FILE_BYTES: u64 = 2 << 30;
/// For a ref, a reflog, or a list of patterns.
pub const MAX_METADATA_BYTES: u64 = 64 << 20;

pub fn too_many_files(place: impl Display) -> Error {
    Fault::invalid(
        format!("{place} holds more than {MAX_FILES} files"),
        "List data and build output in `.gitignore`, or select only the folders that are needed.",
    )
    .into()
}

pub fn check_depth(depth: usize, path: impl Display) -> Result {
    if depth <= MAX_DEPTH {
        return Ok(());
    }
    let message = format!("{path} lies more than {MAX_DEPTH} folders deep");
    Err(Fault::invalid(message, "Move or delete it.").into())
}

pub fn check_size(bytes: u64, max_bytes: u64, what: impl Display) -> Result {
    if bytes <= max_bytes {
        return Ok(());
    }
    let message = format!("{what} has {bytes} bytes, and the limit is {max_bytes}");
    Err(Fault::invalid(message, "Make it smaller, or keep it out of Git.").into())
}
