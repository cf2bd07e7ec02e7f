//! The port through which Agents run.

use std::{
    ffi::{OsStr, OsString},
    path::PathBuf,
    sync::Arc,
};

use async_trait::async_trait;
use sar_protocols::{
    Fault, Name, Timestamp, TurnId,
    api::{Inbox, Protocol, Text, Usage, experiments::Resources},
    workflow::{Agent, Permission, role_prompt},
};
use sar_runtime::DataDir;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::{Checkpoint, Trace};
use crate::{
    experiment::ExperimentId,
    project::{Binding, Equipment, RunSpec, Skill},
};

pub const MAX_HANDOFF_CHARS: usize = 1_000_000;

#[async_trait]
pub trait Harness: Send + Sync {
    /// The model protocols that it speaks; none if it needs no gateway.
    fn protocols(&self) -> &[Protocol] {
        &[]
    }

    /// Whether it can do without a gateway, though it takes one.
    fn brings_its_own_model(&self) -> bool {
        false
    }

    fn has_web_search(&self) -> bool {
        false
    }

    /// The executable that it would run, if that is the same for all its Agents.
    fn program(&self, _search_path: &OsStr) -> Option<PathBuf> {
        None
    }

    /// Refuses, before a run exists, an Agent that could never take a turn.
    fn check(&self, _seat: &Seat) -> Result<(), Fault> {
        Ok(())
    }

    /// Performs a turn, or takes up one that is already under way or over. The same turn can be
    /// handed over any number of times, and the future dropped at any point: look for the turn's
    /// id in the world before acting.
    ///
    /// An error means that the turn's state cannot be told. It stays open and is handed over again.
    async fn run(&self, attempt: Attempt<'_>) -> Result<TurnReport, Fault>;

    /// Ends, and proves ended, every process of this Agent but those that `keep` launched.
    /// The results of all their turns are in the journal by now.
    async fn release(&self, _seat: &Seat, _keep: &[TurnId]) -> Result<(), Fault> {
        Ok(())
    }
}

/// One Agent in one run.
pub struct Seat {
    pub run: Arc<RunSpec>,
    pub name: Name,
    pub data_dir: DataDir,
    pub purpose: Purpose,
}

/// What runs in a seat.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Turns,
    /// `git.setup`, in the Agent's checkout.
    Setup,
    /// `git.check` on the Agent's work, in a checkout and a home that are no Agent's.
    Check,
    /// In the Agent's workspace and home, with its rights.
    Experiment(ExperimentId),
}

impl Seat {
    pub fn settings(&self) -> &Agent {
        &self.run.workflow.agents[&self.name]
    }

    pub fn equipment(&self) -> Option<&Equipment> {
        self.run.equipment.get(&self.name)
    }

    pub fn binding(&self) -> Option<&Binding> {
        self.run.gateways.get(&self.name)
    }

    pub fn login(&self) -> Option<&PathBuf> {
        self.run.logins.get(&self.name).filter(|_| self.purpose == Purpose::Turns)
    }

    pub fn run_dir(&self) -> PathBuf {
        self.data_dir.run(self.run.id)
    }

    /// Holds the Agent's home, its temporary files and its keepers.
    pub fn dir(&self) -> PathBuf {
        match self.purpose {
            Purpose::Check => self.run_dir().join("check"),
            _ => self.run.dir_of(&self.name, &self.data_dir),
        }
    }

    pub fn keepers_dir(&self) -> PathBuf {
        match self.purpose {
            Purpose::Turns | Purpose::Check => self.dir().join("keepers"),
            Purpose::Setup => self.dir().join("setup-keepers"),
            Purpose::Experiment(id) => self.dir().join("job-keepers").join(id.to_string()),
        }
    }

    /// What its process asks of a cluster, if it runs on one.
    pub fn placement(&self) -> Option<&Resources> {
        self.settings().placement.as_ref().filter(|_| self.purpose == Purpose::Turns)
    }

    pub fn workspace(&self) -> PathBuf {
        match self.purpose {
            Purpose::Check => self.dir().join("checkout"),
            _ => self.run.workspace_of(&self.name, &self.data_dir),
        }
    }

    /// Setup and checks run what any Agent may have written, so no Agent's own rights carry over.
    pub fn permission(&self) -> Permission {
        match self.purpose {
            Purpose::Turns | Purpose::Experiment(_) => self.settings().permission,
            Purpose::Setup | Purpose::Check => Permission::Compute,
        }
    }

    pub fn home(&self) -> PathBuf {
        self.dir().join("home")
    }

    pub fn temporary_dir(&self) -> PathBuf {
        self.dir().join("tmp")
    }

    /// The `PATH` of whoever started the run.
    pub fn search_path(&self) -> OsString {
        let own = || std::env::var_os("PATH").unwrap_or("/usr/local/bin:/usr/bin:/bin".into());
        self.run
            .environment
            .as_ref()
            .and_then(|variables| variables.get("PATH"))
            .map_or_else(own, Into::into)
    }

    /// A path may lead to something that an Agent builds, but a bare name can be looked up now.
    pub fn require_on_path(&self, what: &str, command: &[String]) -> Result<(), Fault> {
        let program =
            command.first().filter(|program| !program.contains('/') && *program != "sarctl");
        match program.filter(|it| which::which_in(it, Some(self.search_path()), "/").is_err()) {
            Some(program) => Err(Fault::invalid(
                format!("{what} starts with `{program}`, which is not on the PATH"),
                r#"Install it, or give its path. Each word is an item of its own: ["python3", "score.py"]."#,
            )),
            None => Ok(()),
        }
    }

    pub fn is_confined(&self) -> bool {
        !self.run.unconfined && self.permission() != Permission::Yolo
    }

    /// SAR's fixed prompt for the role, then the Agent's own instructions and skills.
    pub fn system_prompt(&self) -> String {
        let role = role_prompt(
            self.name.is_main(),
            self.run.workflow.leads(&self.name),
            self.run.git.is_some(),
            self.settings().has_experiments,
        );
        let skills = self.equipment().into_iter().flat_map(|equipment| &equipment.skills);
        let skills = skills.map(|Skill { name, folder, is_loaded, text }| match is_loaded {
            true => format!(
                "\n\nFollow the skill `{name}`, whose files are in {}:\n\n{text}",
                folder.display()
            ),
            false => format!(
                "\n\nThe skill `{name}` is available; read {}/SKILL.md when it applies: {text}",
                folder.display()
            ),
        });
        let (name, instructions) = (&self.name, &self.settings().instructions);
        format!(
            "{role}\nYour name is {name}. Your instructions:\n\n{instructions}{}",
            skills.collect::<String>()
        )
    }
}

pub struct Turn {
    pub inbox: Inbox,
    /// Where the last turn left the conversation.
    pub checkpoint: Checkpoint,
    /// Authorises control calls and model requests.
    pub token: String,
}

pub struct Attempt<'a> {
    pub seat: &'a Seat,
    pub turn: &'a Turn,
    /// The turn may have been handed over before. A harness that cannot look for it reports
    /// [`FailureKind::CutOff`] instead of running it blindly.
    pub is_adopted: bool,
    /// On cancellation, end the turn soon and report [`Ending::Stopped`].
    pub stop: CancellationToken,
    pub trace: &'a mut Trace,
    /// Takes the turn's usage so far, whenever that has grown, so that a budget can stop it.
    pub meter: &'a (dyn Fn(Usage) + Sync),
}

#[derive(Clone, Debug)]
pub struct TurnReport {
    pub ending: Ending,
    pub usage: Usage,
    pub checkpoint: Checkpoint,
    /// Why the old conversation could not go on, if a new one was started.
    pub resume_failure: Option<String>,
}

#[derive(Clone, Debug)]
pub enum Ending {
    Completed {
        handoff: Text,
    },
    /// With the last that was seen of it.
    Stopped {
        last_trace: String,
    },
    Failed(Failure),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
    /// When a limit will be lifted, if the provider has said.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FailureKind {
    /// The Agent's own failure, which uses up an attempt.
    Failed,
    /// The provider's or the network's.
    Transient,
    /// Its process was lost.
    CutOff,
    /// No retry can help until the user has acted.
    Fatal,
    RateLimit,
    Quota,
}

impl FailureKind {
    /// Nothing has gone wrong, so it uses up no attempt, however often it comes.
    pub fn is_a_wait(self) -> bool {
        matches!(self, Self::RateLimit | Self::Quota)
    }
}

impl Failure {
    pub fn new(kind: FailureKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), until: None }
    }
}

impl Ending {
    pub fn failed(kind: FailureKind, message: impl Into<String>) -> Self {
        Self::Failed(Failure::new(kind, message))
    }

    pub fn stopped() -> Self {
        Self::Stopped { last_trace: String::new() }
    }
}

impl From<Ending> for TurnReport {
    fn from(ending: Ending) -> Self {
        Self {
            ending,
            usage: Usage::default(),
            checkpoint: Checkpoint::default(),
            resume_failure: None,
        }
    }
}
