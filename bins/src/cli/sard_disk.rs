//! The options of `sard` for its use of the disk, and keeping its own log small.

use std::{
    fs::{self, File},
    io,
    path::PathBuf,
    sync::Mutex,
};

use clap::Args;
use sar_protocols::text::parse_size;

use crate::Config;

const LEAST_OUTPUT_BYTES: u64 = 1 << 20;
const LOG_BYTES: u64 = 8 << 20;

/// The file that stdout and stderr lead to, if they do.
static LOG: Mutex<Option<PathBuf>> = Mutex::new(None);

#[derive(Args)]
#[command(next_help_heading = "Disk")]
pub struct DiskArguments {
    /// With less than this free, no turn starts [default: 1G, or 5% of a smaller disk]
    #[arg(long, value_name = "SIZE", env = "SAR_MIN_FREE", value_parser = parse_size)]
    min_free: Option<u64>,
    /// How much is kept of each trace, job log and process's output [default: 64M]
    #[arg(long, value_name = "SIZE", env = "SAR_MAX_OUTPUT", value_parser = output_size)]
    max_output: Option<u64>,
}

impl DiskArguments {
    pub fn apply_to(self, Config { policy, keepers, .. }: &mut Config) {
        policy.min_free_bytes = self.min_free;
        if let Some(bytes) = self.max_output {
            (policy.max_log_bytes, keepers.max_output_bytes) = (bytes, bytes);
        }
    }
}

fn output_size(text: &str) -> Result<u64, String> {
    Some(parse_size(text)?).filter(|it| *it >= LEAST_OUTPUT_BYTES).ok_or("give at least 1M".into())
}

/// Sends stdout and stderr to a file from now on.
pub fn log_to(path: PathBuf) -> io::Result<()> {
    redirect(&path)?;
    LOG.lock().iter_mut().for_each(|log| **log = Some(path.clone()));
    Ok(())
}

/// Stderr, for one line. A log file that is full first becomes `sard.log.1`.
pub fn log() -> io::Stderr {
    if let Ok(Some(path)) = LOG.lock().as_deref()
        && fs::metadata(path).map_or(true, |it| it.len() > LOG_BYTES)
    {
        // There is nowhere else to complain.
        let _ = (fs::rename(path, path.with_added_extension("1")), redirect(path));
    }
    io::stderr()
}

fn redirect(path: &std::path::Path) -> io::Result<()> {
    let log = File::options().append(true).create(true).open(path)?;
    rustix::stdio::dup2_stderr(&log)?;
    Ok(rustix::stdio::dup2_stdout(&log)?)
}
