//! The port to whatever runs experiments.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use async_trait::async_trait;
use sar_protocols::{
    Code, Fault, TurnId,
    api::experiments::{ExperimentState, Resources},
};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use crate::session::Seat;

#[async_trait]
pub trait Backend: Send + Sync {
    /// Refuses what the operator does not allow or could never run. What must stay the same for the
    /// job's life, such as a default or an account, it writes into the plan.
    async fn admit(&self, seat: &Seat, plan: &mut Plan) -> Result<(), Fault>;

    /// Called at a start for each job that has been granted resources, before any job is followed.
    fn reserve(&self, _job: &Job) {}

    /// Starts the job or takes it up, and returns when it has ended. The same job can be handed over
    /// any number of times, and the future dropped at any point: look for its name before acting.
    ///
    /// An error means that its state cannot be told. It is then handed over again.
    async fn follow(
        &self,
        job: Arc<Job>,
        cancel: CancellationToken,
        journal: &dyn Record,
    ) -> Result<Outcome, Fault>;

    /// Brings [`Job::log`] up to date, unless the job writes there itself.
    async fn fetch_log(&self, _job: &Job) -> Result<(), Fault> {
        Ok(())
    }

    /// Clears away what is kept of a job whose outcome is in the journal.
    async fn forget(&self, _job: &Job) {}

    /// Runs the backend's own program for an Agent, if these arguments only read.
    async fn query(&self, _arguments: &[String]) -> Result<String, Fault> {
        Err(no_such_tool())
    }

    /// A page of its guide for Agents; by default the index.
    async fn knowledge(&self, _path: Option<&str>) -> Result<String, Fault> {
        Err(no_such_tool())
    }
}

/// Returns when the fact is on disk.
#[async_trait]
pub trait Record: Send + Sync {
    async fn record(&self, progress: Progress) -> Result<(), Fault>;
}

/// A stored format, like all that it holds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub request_id: String,
    pub work: Work,
    pub resources: Resources,
    /// Relative to the workspace.
    pub completion_file: Option<String>,
    pub is_required: bool,
    /// The backend's own notes.
    pub bound: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Work {
    Command(Vec<String>),
    /// The arguments of the backend's own program.
    Native(Vec<String>),
    /// Somebody else has started it.
    Existing {
        name: String,
        kind: Option<String>,
        workspace: Option<String>,
    },
}

impl Default for Work {
    fn default() -> Self {
        Self::Command(Vec::new())
    }
}

pub struct Job {
    pub id: String,
    /// `sar-` and 16 hexadecimal digits, which no other job has.
    pub name: String,
    pub plan: Plan,
    /// Its workspace is where the job starts.
    pub seat: Seat,
    /// It exists, and so does `out/` in it.
    pub dir: PathBuf,
    /// As they were when the job was handed over.
    pub milestones: Milestones,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Milestones {
    /// The backend has been seen to have it, so it must never be submitted again.
    pub native_id: Option<String>,
    pub granted_gpus: Option<Vec<String>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Progress {
    Accepted {
        native_id: String,
    },
    /// It has its share of this machine.
    Granted {
        gpus: Vec<String>,
    },
    Running,
    /// Without a cause, the outage is over.
    Outage(Option<String>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub state: ExperimentState,
    pub exit_code: Option<i32>,
    pub detail: Option<String>,
}

impl Outcome {
    pub fn exited(code: i32) -> Self {
        let state = if code == 0 { ExperimentState::Succeeded } else { ExperimentState::Failed };
        Self { state, exit_code: Some(code), detail: None }
    }

    pub fn because(state: ExperimentState, detail: impl Into<String>) -> Self {
        Self { state, exit_code: None, detail: Some(detail.into()) }
    }
}

impl Job {
    /// The id of its process, if a keeper runs it.
    pub const PROCESS: TurnId = TurnId(0);

    /// Its stdout and stderr. The job can write there only through those.
    pub fn log(&self) -> PathBuf {
        self.dir.join("log")
    }

    pub fn output_dir(&self) -> PathBuf {
        self.dir.join("out")
    }

    pub fn variables(&self) -> Vec<(String, String)> {
        vec![
            ("SAR_EXPERIMENT_ID".into(), self.id.clone()),
            ("SAR_EXPERIMENT_DIR".into(), self.output_dir().display().to_string()),
            // Or its log would stay empty for hours, and lose its end if it is killed.
            ("PYTHONUNBUFFERED".into(), "1".into()),
        ]
    }
}

pub fn no_such_tool() -> Fault {
    Fault::new(Code::Unsupported, "this backend has no such tool", "Use the experiment_* tools.")
}
