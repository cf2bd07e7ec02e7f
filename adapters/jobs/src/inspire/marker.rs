//! The file in the workspace by which a workload says that its work is done.

use std::{
    io::Read,
    path::{Component, Path},
};

use cap_std::fs::{Dir, MetadataExt, OpenOptions, OpenOptionsExt};
use rustix::fs::OFlags;
use sar_actors::experiment::backend::Job;
use sar_protocols::Fault;
use serde::Deserialize;

const MAX_BYTES: u64 = 64 << 10;

#[derive(Deserialize)]
struct Marker {
    run_id: String,
    exit_code: i32,
}

pub fn relative_path(workspace: &Path, path: &str) -> Result<String, Fault> {
    let relative = Path::new(path).strip_prefix(workspace).unwrap_or(Path::new(path));
    let leads_down = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    if relative.file_name().is_none() || !relative.components().all(leads_down) {
        let message = format!("{path} does not name a file inside the workspace");
        return Err(Fault::invalid(message, "Give a relative path without `..`."));
    }
    Ok(relative.display().to_string())
}

/// Blocks. Anything but a small, plain file in the workspace with this job's id is ignored.
pub fn exit_code(job: &Job) -> Option<i32> {
    let path = job.plan.completion_file.as_ref()?;
    let workspace =
        Dir::open_ambient_dir(job.seat.workspace(), cap_std::ambient_authority()).ok()?;
    if !workspace.symlink_metadata(path).ok()?.is_file() {
        return None;
    }
    // It may have been swapped for a FIFO since, whose opening would wait for ever.
    let without_waiting = OFlags::NONBLOCK.bits() as i32;
    let file = workspace
        .open_with(path, OpenOptions::new().read(true).custom_flags(without_waiting))
        .ok()?;
    let facts = file.metadata().ok()?;
    if !facts.is_file() || facts.nlink() != 1 || facts.len() > MAX_BYTES {
        return None;
    }
    let mut content = Vec::new();
    file.take(MAX_BYTES).read_to_end(&mut content).ok()?;
    let marker: Marker = serde_json::from_slice(&content).ok()?;
    (marker.run_id == job.plan.request_id).then_some(marker.exit_code)
}
