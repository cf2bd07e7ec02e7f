//! What a job leaves behind: its log and its metrics.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    path::Path,
};

use sar_protocols::{Code, Fault, OrFault, Timestamp, api::experiments::Excerpt};
use sar_runtime::bounded::{dropped_notice, kept_from};
use serde_json::{Map, Value};

use crate::lease::Workspace;

const METRICS_FILE: &str = "metrics.json";
const MAX_METRICS_BYTES: u64 = 64 << 10;

/// Without an offset, its end. A job that has not begun has an empty one.
pub fn read_log(log: &Path, offset: Option<u64>, max_bytes: u64) -> Result<Excerpt, Fault> {
    let read = || {
        let mut file = match File::open(log) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Excerpt::default()),
            opened => opened?,
        };
        let (size, mut bytes) = (file.metadata()?.len(), Vec::new());
        let wanted = offset.unwrap_or(size.saturating_sub(max_bytes)).min(size);
        let offset = file.seek(SeekFrom::Start(kept_from(&file, wanted)))?;
        file.take(max_bytes).read_to_end(&mut bytes)?;
        // More may have been dropped since the look.
        let zeros = bytes.iter().take_while(|byte| **byte == 0).count();
        let notice = match offset - wanted + zeros as u64 {
            0 => String::new(),
            dropped => dropped_notice(dropped) + "\n",
        };
        io::Result::Ok(Excerpt {
            text: notice + &String::from_utf8_lossy(&bytes[zeros..]),
            offset,
            size,
        })
    };
    read().or_fault(format_args!("read {}", log.display()))
}

/// `None` unless the folder has a file that was written `since` then.
pub fn read_metrics(dir: &Path, since: Timestamp) -> Result<Option<Map<String, Value>>, Fault> {
    let (modified_at, content) =
        match Workspace::open(dir)?.read_small(METRICS_FILE, MAX_METRICS_BYTES) {
            Err(fault) if fault.code == Code::NotFound => return Ok(None),
            read => read?,
        };
    // YAML takes the NaN and Infinity that Python writes into JSON.
    let parse = || {
        serde_json::from_slice(&content)
            .or_else(|error| serde_saphyr::from_slice(&content).map_err(|_| error))
    };
    (modified_at >= since).then(parse).transpose().map_err(|error| {
        Fault::invalid(
            format!("{METRICS_FILE} is not a JSON object: {error}"),
            "Write one with json.dump.",
        )
    })
}
