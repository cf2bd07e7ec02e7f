//! How far a create has got. The platform has no idempotency key, and its lists may lag, so a
//! missing name proves nothing until some time has passed.

use std::{
    fs, io,
    path::PathBuf,
    time::{Duration, SystemTime},
};

use sar_actors::experiment::backend::Job;
use serde::{Deserialize, Serialize};

use crate::shared_files::{replace, replace_now};

/// How long after the end of a create its workload may still turn up.
pub const LAG: Duration = Duration::from_secs(30);

/// A stored format.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Submission {
    InDoubt { until: SystemTime },
    Confirmed { listed_by: SystemTime },
    Listed,
}

impl Submission {
    /// Blocks.
    pub fn read(job: &Job) -> Result<Option<Self>, String> {
        match fs::read(path(job)).and_then(|note| Ok(serde_json::from_slice(&note)?)) {
            Ok(submission) => Ok(Some(submission)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(format!("cannot read {}: {error}", path(job).display())),
        }
    }

    pub async fn write(self, job: &Job) -> Result<(), String> {
        replace(path(job), self.encode()?).await
    }

    /// Blocks.
    pub fn write_now(self, job: &Job) -> Result<(), String> {
        replace_now(&path(job), &self.encode()?)
    }

    fn encode(self) -> Result<Vec<u8>, String> {
        serde_json::to_vec(&self).map_err(|error| format!("the clock is wrong: {error}"))
    }
}

fn path(job: &Job) -> PathBuf {
    job.dir.join("submission")
}
