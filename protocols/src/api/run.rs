//! The operator's side of a run.

use std::{collections::BTreeMap, path::PathBuf};

use serde_json::Value;

use super::{
    Budget, BudgetChange, LoopCounters, ModelChoice, Text, Usage, choice, control::Display,
    delivery::RepositoryStatus, groups::ActiveGroup, input, output,
};
use crate::{Name, RunId, Timestamp, TurnId};

input! {
    pub struct StartRun {
        /// The workflow document or a library of them, or the text of its JSON or YAML file.
        pub workflow: Value,
        pub preset: Option<String>,
        /// The absolute folder that the workflow's relative paths start from.
        pub workflow_dir: Option<PathBuf>,
        #[schemars(length(min = 1, max = 100_000))]
        pub requirement: String,
        #[schemars(length(min = 1, max = 160))]
        pub title: Option<String>,
        /// Absolute paths to copy to `user_inputs/`.
        #[serde(default)]
        #[schemars(length(max = 1000))]
        pub inputs: Vec<PathBuf>,
        /// An absolute folder to work in. With Git it is the source, and gets the result.
        pub workspace: Option<PathBuf>,
        /// An absolute folder whose tracked files the run starts from. It is only read.
        pub source: Option<PathBuf>,
        /// The files and folders of the source to take instead, tracked or not.
        #[serde(default)]
        #[schemars(length(max = 100_000))]
        pub selection: Vec<String>,
        /// Has the repository created at this account's forge too.
        pub account: Option<String>,
        /// Its name there, instead of the workflow's.
        #[schemars(length(max = 100), pattern(r"^[A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?$"))]
        pub repository: Option<String>,
        /// Overrides the harness of every model-backed Agent.
        pub harness: Option<String>,
        /// Overrides the model of every model-backed Agent.
        #[schemars(length(min = 1, max = 200))]
        pub model: Option<String>,
        pub gateway: Option<String>,
        /// By Agent, what overrides those two.
        #[serde(default)]
        pub bindings: BTreeMap<Name, ModelChoice>,
        /// Overrides the workflow's, limit by limit.
        #[serde(default)]
        pub budget: BudgetChange,
        #[serde(default)]
        pub unconfined: bool,
        /// Without Git, commits the workspace after each turn, so that the run can be forked.
        #[serde(default)]
        pub checkpoints: bool,
        /// The caller's `PATH`, locale and toolchain variables, for the Agents instead of the daemon's.
        pub environment: Option<BTreeMap<String, String>>,
        /// The values of the variables that `envFrom` names. They are sealed.
        #[serde(default)]
        #[schemars(extend("writeOnly" = true))]
        pub server_variables: BTreeMap<String, String>,
    }

    pub struct RunRef {
        /// A run's id, or a unique prefix of it.
        pub run: String,
    }

    pub struct WaitForRun {
        pub run: String,
        /// Answers after this long even if the run is still working.
        #[schemars(range(max = 3_600_000))]
        pub timeout_ms: u64,
    }

    pub struct ReadEvents {
        pub run: String,
        #[serde(default)]
        pub after: u64,
        /// When there is no event yet, waits this long for one.
        #[serde(default)]
        #[schemars(range(max = 3_600_000))]
        pub wait_ms: u64,
    }

    pub struct SendMessage {
        pub run: String,
        #[schemars(length(min = 1, max = 100_000))]
        pub message: String,
        #[serde(default)]
        pub mode: SendMode,
    }

    pub struct Answer {
        pub run: String,
        #[schemars(length(min = 1, max = 100_000))]
        pub message: String,
    }

    pub struct Pause {
        pub run: String,
        /// Cuts the running turn off instead of letting it finish.
        #[serde(default)]
        pub now: bool,
    }

    pub struct Cancel {
        pub run: String,
        #[serde(default)]
        pub actor: CancelActor,
        #[serde(default)]
        pub reason: CancelReason,
        /// Lets its experiments run to their end.
        #[serde(default)]
        pub keep_jobs: bool,
    }

    pub struct ReadRunArtifact {
        pub run: String,
        /// `agent:path`.
        pub artifact_id: String,
        #[serde(default)]
        pub offset: u64,
        #[schemars(range(min = 4, max = 65_536))]
        pub limit: Option<usize>,
    }
}

choice! {
    #[derive(Default)]
    pub enum SendMode { #[default] Wait, Interrupt }

    #[derive(Default)]
    pub enum CancelActor { #[default] User, DeadlineMonitor, System, Admin }

    #[derive(Default)]
    pub enum Status {
        #[default]
        Queued,
        Running,
        Retrying,
        Pausing,
        Paused,
        Interrupting,
        Interrupted,
        Cancelling,
        Cancelled,
        Completed,
    }

    pub enum Level { Info, Warning, Error }
}

impl Status {
    pub fn is_finished(self) -> bool {
        matches!(self, Self::Completed | Self::Cancelled)
    }
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    serde::Serialize,
    serde::Deserialize,
    schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum CancelReason {
    #[default]
    UserCancelled,
    ArmTimeout,
    BudgetExhausted,
    DependencyFailure,
    Shutdown,
}

output! {
    pub struct RunStarted {
        pub id: RunId,
        pub workspace: PathBuf,
        /// What the run goes without, and which Agents are not confined.
        pub warnings: Vec<String>,
    }

    pub struct RunSummary {
        pub id: RunId,
        pub title: String,
        pub status: Status,
        pub needs_user: Option<Need>,
        pub created_at: Timestamp,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub finished: Option<Finish>,
        /// Where its files have gone, if it is archived.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub archive: Option<PathBuf>,
    }

    /// When a run was completed or cancelled, and what it had used.
    #[derive(Copy)]
    pub struct Finish {
        pub at: Timestamp,
        pub usage: Usage,
    }

    pub struct Runs {
        /// Newest first.
        pub runs: Vec<RunSummary>,
    }

    pub struct RunStatus {
        #[serde(flatten)]
        pub summary: RunSummary,
        pub phase: String,
        pub usage: Usage,
        pub turns: u64,
        /// The time in which it was neither finished nor waiting for its user.
        pub hours: f64,
        pub budget: Budget,
        /// How often the run has been opened: 1, and 1 more for each reopening.
        pub cycle: u32,
        /// The `seq` of the latest event.
        pub seq: u64,
        pub updated_at: Timestamp,
        pub workspace: PathBuf,
        pub active: Vec<ActiveTask>,
        pub loops: BTreeMap<Name, LoopCounters>,
        pub groups: Vec<ActiveGroup>,
        pub git: Option<RepositoryStatus>,
        pub pending_messages: usize,
        pub artifacts: Vec<Artifact>,
        pub display: Option<Display>,
        /// Why the run was completed.
        pub rationale: Option<Text>,
        /// The run has finished, its processes are gone and its workspace is free.
        pub settled: bool,
    }

    /// What a run waits for from its user, and the command that provides it.
    pub struct Need {
        pub reason: String,
        pub hint: String,
    }

    pub struct ActiveTask {
        pub agent: Name,
        pub assignment: String,
        /// Absent while the task waits.
        pub turn: Option<TurnId>,
        pub attempts: u32,
        /// It has failed, and waits for its Leader or for Main.
        pub blocked: bool,
        pub since: Timestamp,
        pub retry_at: Option<Timestamp>,
        /// The rate limit, the quota or the experiments that it waits for.
        pub waits_because: Option<Text>,
        pub last_failure: Option<Text>,
        /// The last thing that the Agent said or did.
        pub activity: Option<String>,
    }

    pub struct Artifact {
        /// `agent:path`.
        pub id: String,
        pub agent: Name,
        pub turn: TurnId,
        pub path: String,
        pub title: String,
        pub kind: String,
        pub description: String,
        pub size: u64,
        pub media_type: String,
        pub modified_at: Timestamp,
        pub sha256: String,
        /// With Git, the commit that it is read from.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub commit: Option<String>,
    }

    pub struct Event {
        pub id: String,
        /// Rises by one in each run; the cursor for reading on.
        pub seq: u64,
        pub project_id: RunId,
        /// RFC 3339.
        pub ts: String,
        #[serde(rename = "type")]
        pub kind: String,
        pub level: Level,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub agent: Option<Name>,
        pub message: String,
        pub data: Value,
    }

    pub struct EventPage {
        pub events: Vec<Event>,
    }

    /// A run's state just after a command.
    pub struct Acknowledged {
        pub id: RunId,
        pub status: Status,
        pub needs_user: Option<Need>,
    }
}

impl RunStatus {
    /// Nothing more will happen until somebody acts.
    pub fn is_at_rest(&self) -> bool {
        self.settled || self.summary.needs_user.is_some()
    }
}

impl Need {
    pub fn to_resume(reason: String, run: RunId) -> Self {
        Self { reason, hint: format!("Remove the cause, then: sarctl resume {run}") }
    }
}
