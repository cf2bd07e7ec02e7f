//! All that is fixed when a run starts.

use std::{collections::BTreeMap, path::PathBuf};

use sar_protocols::{
    Name, RunId,
    api::{Prices, Protocol, ReasoningOption, Text},
    workflow::Workflow,
};
use sar_runtime::DataDir;
use serde::{Deserialize, Serialize};

use crate::repository::GitSpec;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RunSpec {
    pub id: RunId,
    pub title: String,
    pub requirement: Text,
    pub workflow: Workflow,
    pub workflow_dir: Option<PathBuf>,
    pub workspace: PathBuf,
    #[serde(default)]
    pub git: Option<GitSpec>,
    pub inputs: Vec<String>,
    /// The one that was chosen, or else the default. Scripts may take a token for it.
    #[serde(default)]
    pub gateway: Option<String>,
    /// For each Agent that reaches its model through SAR.
    pub gateways: BTreeMap<Name, Binding>,
    /// For each Agent that uses a subscription instead, its profile.
    pub logins: BTreeMap<Name, PathBuf>,
    /// For those of them whose model a gateway had prices for.
    #[serde(default)]
    pub prices: BTreeMap<Name, Prices>,
    /// For each model-backed Agent.
    pub equipment: BTreeMap<Name, Equipment>,
    pub unconfined: bool,
    pub environment: Option<BTreeMap<String, String>>,
    /// In place of the daemon's.
    #[serde(default)]
    pub stall_turns: Option<u32>,
    /// Never with Git.
    #[serde(default)]
    pub has_checkpoints: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Binding {
    pub gateway: String,
    /// What the harness speaks to the proxy.
    pub protocol: Protocol,
    #[serde(default)]
    pub context_tokens: Option<u64>,
    #[serde(default)]
    pub max_output_tokens: Option<u64>,
    #[serde(default)]
    pub reasoning: Option<ReasoningOption>,
}

impl RunSpec {
    pub fn dir_of(&self, agent: &Name, data: &DataDir) -> PathBuf {
        data.run(self.id).join("agents").join(&**agent)
    }

    /// Its own checkout, or without Git the run's workspace.
    pub fn workspace_of(&self, agent: &Name, data: &DataDir) -> PathBuf {
        match self.git {
            Some(_) => self.dir_of(agent, data).join("checkout"),
            None => self.workspace.clone(),
        }
    }

    /// Whether a model drives this Agent, and not a program of the user's.
    pub fn is_modelled(&self, agent: &Name) -> bool {
        self.equipment.contains_key(agent)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Equipment {
    pub skills: Vec<Skill>,
    pub servers: Vec<Server>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Skill {
    pub name: String,
    pub folder: PathBuf,
    /// Whether `text` is all of its SKILL.md, or only the description by which a model may choose it.
    pub is_loaded: bool,
    pub text: String,
}

/// An MCP server.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Server {
    /// Fit for a tool's name and a URL.
    pub name: String,
    pub kind: ServerKind,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ServerKind {
    Url(String),
    Program { argv: Vec<String>, sealed_env: BTreeMap<String, serde_bytes::ByteBuf> },
}

/// What the variables of a run's servers are sealed under.
pub fn secret_id(run: RunId) -> String {
    format!("run/{run}")
}
