//! Jobs that outlast a turn. Doc comments here are shown to models. Keys are in snake case, as
//! ScienceEvolve's experiment tools have them.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Text, choice, git::CommitId};
use crate::{Fault, Name, TaskId, Timestamp};

macro_rules! snake_input {
    ($($item:item)*) => {$(
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        $item
    )*};
}

macro_rules! snake_output {
    ($($item:item)*) => {$(
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
        $item
    )*};
}

snake_input! {
    pub struct SubmitExperiment {
        /// Your name for it. In one task, the same one gives the same experiment again.
        #[schemars(length(min = 1, max = 200))]
        pub request_id: String,
        /// A program and its arguments, without a shell. It starts in your workspace.
        #[schemars(length(min = 1, max = 1000), inner(length(max = 100_000)))]
        pub command: Vec<String>,
        /// local, slurm, ray or inspire; by default the operator's choice.
        pub backend: Option<String>,
        #[serde(default)]
        pub resources: Resources,
        /// True by default. If not, your task may end before it does, and it ends with the run.
        pub required_for_task: Option<bool>,
    }

    pub struct Resources {
        /// 1 by default.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        #[schemars(range(min = 1, max = 100_000))]
        pub cpus: Option<u32>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        #[schemars(range(max = 100_000))]
        pub gpus: Option<u32>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        #[schemars(range(min = 1, max = 1_000_000))]
        pub memory_gb: Option<u32>,
        /// It is stopped when it has run for so long.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        #[schemars(range(min = 1, max = 31_536_000))]
        pub timeout_seconds: Option<u64>,
        /// Slurm's partition, or Inspire's compute group.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        #[schemars(length(min = 1, max = 200))]
        pub partition: Option<String>,
        /// Who is billed: Slurm's account, or Inspire's project.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        #[schemars(length(min = 1, max = 200))]
        pub project: Option<String>,
        /// For Inspire.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        #[schemars(length(min = 1, max = 1000))]
        pub image: Option<String>,
    }

    pub struct SubmitExperiments {
        #[schemars(length(min = 1, max = 100))]
        pub experiments: Vec<SubmitExperiment>,
    }

    pub struct RegisterExperiment {
        #[schemars(length(min = 1, max = 200))]
        pub request_id: String,
        pub backend: Option<String>,
        /// Slurm's job id, Ray's submission id, or the name at Inspire.
        #[schemars(length(min = 1, max = 200))]
        pub name: String,
        /// For Inspire: job, hpc, ray, notebook or serving.
        pub kind: Option<String>,
        /// For Inspire.
        pub workspace: Option<String>,
        /// For Inspire: a file in your workspace, to which it renames {"run_id": request_id, "exit_code": N}.
        pub completion_file: Option<String>,
        pub required_for_task: Option<bool>,
        /// Accepted and ignored: ask for check-ins when you defer.
        pub check_interval_minutes: Option<u64>,
    }

    pub struct SubmitToInspire {
        #[schemars(length(min = 1, max = 200))]
        pub request_id: String,
        /// The arguments of `inspire`, from KIND create on.
        #[schemars(length(min = 2, max = 1000), inner(length(max = 100_000)))]
        pub args: Vec<String>,
        /// A file in your workspace, to which it renames {"run_id": request_id, "exit_code": N}.
        pub completion_file: Option<String>,
        pub required_for_task: Option<bool>,
        /// Accepted and ignored: ask for check-ins when you defer.
        pub check_interval_minutes: Option<u64>,
    }

    pub struct SubmitBatchToInspire {
        #[schemars(length(min = 1, max = 100))]
        pub experiments: Vec<SubmitToInspire>,
    }

    pub struct ExperimentRef {
        pub experiment_id: String,
    }

    pub struct ReadExperimentLog {
        pub experiment_id: String,
        /// In bytes. By default the end of the log is read.
        pub offset: Option<u64>,
        /// 16384 by default.
        #[schemars(range(min = 1, max = 1_048_576))]
        pub max_bytes: Option<u64>,
    }

    pub struct Defer {
        /// You are woken once, when all of them have ended.
        #[schemars(length(min = 1, max = 1000))]
        pub experiment_ids: Vec<String>,
        /// What you will need to know then.
        #[serde(default)]
        #[schemars(length(max = 20_000))]
        pub context: String,
        /// Wakes you after so long, even if they have not ended.
        #[schemars(range(min = 1, max = 10_080))]
        pub check_interval_minutes: Option<u64>,
    }

    pub struct ReadTaskContext {
        /// `context` (the default) or `handoff`.
        pub field: Option<String>,
        #[serde(default)]
        pub offset: usize,
        #[serde(rename = "maxChars")]
        #[schemars(range(min = 1, max = 100_000))]
        pub max_chars: Option<usize>,
    }

    pub struct InspireCommand {
        #[schemars(length(min = 1, max = 100), inner(length(max = 4096)))]
        pub args: Vec<String>,
    }

    pub struct ReadKnowledge {
        /// By default the index.
        #[schemars(length(max = 4096))]
        pub path: Option<String>,
    }

    pub struct ListExperiments {
        pub run: String,
    }

    pub struct ReadRunExperimentLog {
        pub run: String,
        pub experiment_id: String,
        pub offset: Option<u64>,
        #[schemars(range(min = 1, max = 1_048_576))]
        pub max_bytes: Option<u64>,
    }

    pub struct RunExperimentRef {
        pub run: String,
        pub experiment_id: String,
    }
}

choice! {
    #[derive(Default)]
    pub enum ExperimentState {
        #[default]
        Queued,
        Running,
        Succeeded,
        /// It exited with another code than 0, or could not start.
        Failed,
        /// By a signal, for lack of memory, or by the cluster.
        Killed,
        #[serde(rename = "timed_out")]
        TimedOut,
        Cancelled,
        /// Nobody saw how it ended.
        Lost,
        /// A notebook or a service that no task waits for has come up.
        #[serde(rename = "resource_ready")]
        ResourceReady,
    }
}

impl ExperimentState {
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Queued | Self::Running)
    }
}

snake_output! {
    pub struct Experiment {
        pub experiment_id: String,
        pub request_id: String,
        pub agent: Name,
        pub task: TaskId,
        pub required_for_task: bool,
        pub backend: String,
        /// What the backend calls it.
        pub native_id: Option<String>,
        pub command: Vec<String>,
        pub resources: Resources,
        /// The checkout's HEAD when it was submitted, and whether that had uncommitted changes.
        pub commit: Option<CommitId>,
        pub has_uncommitted_changes: bool,
        pub state: ExperimentState,
        pub exit_code: Option<i32>,
        /// Why it ended as it did.
        pub detail: Option<String>,
        /// Why its backend cannot be asked at present. That says nothing about the job.
        pub outage: Option<String>,
        pub submitted_at: Timestamp,
        pub started_at: Option<Timestamp>,
        pub ended_at: Option<Timestamp>,
        pub metrics: Map<String, Value>,
        pub log_tail: Text,
        /// Holds `log`, and `out/`, which is the job's `$SAR_EXPERIMENT_DIR`.
        pub dir: PathBuf,
    }

    pub struct Experiments {
        /// Oldest first.
        pub experiments: Vec<Experiment>,
    }

    pub struct Submitted {
        pub experiment_id: String,
    }

    pub struct BatchOutcomes {
        /// One for each, in their order.
        pub experiments: Vec<BatchOutcome>,
    }

    pub struct BatchOutcome {
        pub request_id: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub experiment_id: Option<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub error: Option<Fault>,
    }

    /// A part of a longer text.
    pub struct Excerpt {
        pub text: String,
        pub offset: u64,
        pub size: u64,
    }
}
