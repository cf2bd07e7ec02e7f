//! The workflow as a run keeps it: every default filled in, so no later default can change it.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use super::file::{DecisionBy, EdgeKind, Permission, ReasoningEffort};
use crate::{
    Name,
    api::{experiments::Resources, governance::Access},
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Workflow {
    pub agents: BTreeMap<Name, Agent>,
    pub root: Scope,
    pub groups: BTreeMap<Name, Scope>,
    pub termination: Termination,
    pub allow_user_intervention: bool,
    pub result_format: ResultFormat,
    pub input_description: String,
}

impl Workflow {
    /// A group's graph, or the root's.
    pub fn scope(&self, group: Option<&Name>) -> &Scope {
        group.map_or(&self.root, |group| &self.groups[group])
    }

    /// The Agents that work in a group, and then those of the groups within it.
    pub fn members(&self, group: &Name) -> Vec<Name> {
        let (mut groups, mut members) = (VecDeque::from([group]), Vec::new());
        while let Some(group) = groups.pop_front() {
            for node in self.groups[group].nodes.values() {
                match &node.performer {
                    Performer::Agent(agent) if !members.contains(agent) => {
                        members.push(agent.clone())
                    }
                    Performer::Group(inner) => groups.push_back(inner),
                    _ => {}
                }
            }
        }
        members
    }

    pub fn leads(&self, agent: &Name) -> bool {
        self.groups.values().any(|group| group.leader == *agent)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Agent {
    pub description: String,
    pub harness: String,
    pub command: Vec<String>,
    pub model: Option<String>,
    pub instructions: String,
    pub skills: Vec<String>,
    pub auto_skills: Vec<String>,
    pub permission: Permission,
    pub web_search: bool,
    pub session_persistence: bool,
    pub decision_by: DecisionBy,
    pub reasoning_effort: Option<ReasoningEffort>,
    pub model_idle_seconds: u64,
    pub tool_idle_seconds: Option<u64>,
    #[serde(default)]
    pub has_experiments: bool,
    #[serde(default)]
    pub placement: Option<Resources>,
    /// One for each of its documents.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub accesses: Vec<Arc<Access>>,
}

/// One graph: the root's or a group's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Scope {
    /// The Agent that settles what the edges leave open.
    pub leader: Name,
    /// One path starts at each of these nodes.
    pub entry: Vec<Name>,
    /// With `agent`, a group's own Leader picks the edge that leaves the group.
    #[serde(default)]
    pub decision_by: DecisionBy,
    pub nodes: BTreeMap<Name, Node>,
    pub loops: Vec<Loop>,
}

impl Scope {
    /// The nodes that the leader can send work to.
    pub fn workers(&self) -> impl Iterator<Item = &Name> {
        self.nodes.keys().filter(|id| !id.is_main())
    }

    /// Node ids are unique over all scopes.
    pub fn is_root(&self) -> bool {
        self.nodes.contains_key(Name::MAIN)
    }

    /// In a group, even a lone weak edge is somebody's choice.
    pub fn leaves_a_choice(&self, node: &Node) -> bool {
        node.edges.len() > 1
            || !self.is_root() && node.edges.iter().any(|edge| edge.kind == EdgeKind::Weak)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Node {
    pub performer: Performer,
    pub edges: Vec<Edge>,
    pub decision_plan: Option<String>,
}

impl Node {
    pub fn agent(&self) -> Option<&Name> {
        match &self.performer {
            Performer::Agent(agent) => Some(agent),
            Performer::Group(_) | Performer::Gate(_) => None,
        }
    }

    pub fn targets(&self) -> impl Iterator<Item = &Name> {
        self.edges.iter().map(|edge| &edge.target)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Performer {
    Agent(Name),
    Group(Name),
    Gate(Name),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Edge {
    pub target: Name,
    pub kind: EdgeKind,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Loop {
    pub id: Name,
    pub from: Name,
    pub to: Name,
    pub max_iterations: u32,
    pub exit_to: Name,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Termination {
    pub agent: Name,
    pub condition: String,
    pub automatic: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ResultFormat {
    pub presets: Vec<String>,
    pub custom: String,
    pub none: bool,
}
