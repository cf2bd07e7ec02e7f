//! Fills in a file's defaults. It also accepts a faulty file, so that the rules can inspect it.

use std::{
    borrow::Cow,
    collections::{BTreeMap, HashSet},
};

use sha2::{Digest, Sha256};

use super::{
    Agent, DecisionBy, Edge, EdgeKind, Loop, Node, Performer, ResultFormat, Scope, Template,
    Termination, Workflow,
    file::{
        AgentSettings, Collaboration, DocumentGrant, GroupEntry, LoopEntry, NodeKind,
        Orchestration, Placement, RosterEntry, Routes, WorkflowFile,
    },
    templates::{default_orchestration, default_roster},
};
use crate::{
    Name,
    api::{experiments::Resources, governance::Access},
};

const MODEL_IDLE_SECONDS: u64 = 20 * 60;
const TOOL_IDLE_SECONDS: u64 = 2 * 60 * 60;

pub fn orchestration(file: &WorkflowFile) -> Cow<'_, Orchestration> {
    file.orchestration.as_ref().map_or_else(|| Cow::Owned(default_orchestration()), Cow::Borrowed)
}

pub fn workflow(file: &WorkflowFile) -> Workflow {
    let graph = orchestration(file);
    let main = RosterEntry { name: Name::main(), ..RosterEntry::default() };
    let roster = [main].into_iter().chain(graph.agents.clone().unwrap_or_else(default_roster));
    let unset = AgentSettings::default();
    let mut agents: BTreeMap<_, _> = roster
        .map(|entry| {
            (entry.name.clone(), agent(&entry, file.agents.get(&entry.name).unwrap_or(&unset)))
        })
        .collect();
    let groups: BTreeMap<_, _> = match &graph.scoped_workflow {
        Some(scoped) => scoped.groups.iter().map(|it| (it.id.clone(), group_scope(it))).collect(),
        None => {
            graph.collaborations.iter().flatten().map(|it| (it.id.clone(), upgraded(it))).collect()
        }
    };
    // Whoever has a checkout or a place in a group is asked about earlier work, so it must remember.
    let in_groups: HashSet<_> = groups
        .values()
        .flat_map(|it| it.nodes.values().filter_map(Node::agent).chain([&it.leader]))
        .collect();
    for (name, agent) in &mut agents {
        agent.session_persistence |= file.git.enabled || in_groups.contains(name);
    }
    let format = graph.result_format.clone().unwrap_or_default();

    Workflow {
        root: root_scope(&graph, &agents),
        groups,
        agents,
        termination: Termination {
            agent: graph.termination.agent.clone(),
            condition: graph.termination.condition.clone(),
            automatic: graph.termination.automatic,
        },
        allow_user_intervention: graph.allow_user_intervention.unwrap_or(true),
        result_format: ResultFormat {
            presets: unseen(format.presets, &mut HashSet::new()),
            custom: format.custom,
            none: format.none,
        },
        input_description: file.input_description.clone(),
    }
}

fn agent(entry: &RosterEntry, given: &AgentSettings) -> Agent {
    let is_main = entry.name.is_main();
    let template = if is_main { Template::Main } else { entry.template }.defaults();
    let implied_harness = if given.command.is_some() { "command" } else { "codex" };
    let harness = given.harness.as_deref().unwrap_or(implied_harness);
    let is_program = harness == "command";
    let template_skills = || template.skills.iter().map(|name| format!("builtin:{name}")).collect();
    let mut seen_skills = HashSet::new();

    Agent {
        description: entry.description.clone(),
        harness: harness.into(),
        command: given.command.clone().unwrap_or_default(),
        model: given.model.clone(),
        instructions: match given.instructions.as_str() {
            "" if !is_program => template.prompt.trim().into(),
            written => written.into(),
        },
        skills: unseen(given.skills.clone().unwrap_or_else(template_skills), &mut seen_skills),
        auto_skills: unseen(given.auto_skills.clone(), &mut seen_skills),
        permission: given.permission.unwrap_or(template.permission),
        web_search: given.web_search.unwrap_or(template.web_search),
        session_persistence: is_main || given.session_persistence,
        decision_by: if is_main { DecisionBy::Main } else { given.decision_by },
        reasoning_effort: given.reasoning_effort,
        model_idle_seconds: given.idle_limits.model_seconds.unwrap_or(MODEL_IDLE_SECONDS),
        // A program that trains in silence for a day is working, not stalled.
        tool_idle_seconds: given
            .idle_limits
            .tool_seconds
            .or((!is_program).then_some(TOOL_IDLE_SECONDS)),
        accesses: given.documents.iter().map(|grant| access(grant.clone()).into()).collect(),
        has_experiments: given.experiment_mcp && !is_main,
        placement: given.placement.clone().map(
            |Placement { cpus, gpus, memory_gb, timeout_seconds, partition, project, .. }| {
                Resources {
                    cpus,
                    gpus,
                    memory_gb,
                    timeout_seconds,
                    partition,
                    project,
                    image: None,
                }
            },
        ),
    }
}

fn access(
    DocumentGrant { name, allow, read_only, approval, guardrails, .. }: DocumentGrant,
) -> Access {
    Access { documents: vec![name], allow, read_only, approval, guardrails }
}

fn root_scope(graph: &Orchestration, agents: &BTreeMap<Name, Agent>) -> Scope {
    let collaborations = || graph.collaborations.iter().flatten();
    let (outer_agents, outer_groups): (Vec<_>, Vec<_>) = match &graph.scoped_workflow {
        Some(scoped) => (
            scoped.root_agent_ids.iter().collect(),
            scoped.groups.iter().filter(|g| g.parent_group_id.is_none()).map(|g| &g.id).collect(),
        ),
        None => {
            let members: HashSet<_> = collaborations().flat_map(|c| &c.member_agent_ids).collect();
            (
                agents.keys().filter(|name| !members.contains(name)).collect(),
                collaborations().map(|group| &group.id).collect(),
            )
        }
    };
    let outer_gates = graph.gates.iter().filter(|gate| gate.group_id.is_none());
    let performers = (outer_agents.into_iter().map(|id| (id, Performer::Agent(id.clone()))))
        .chain(outer_groups.into_iter().map(|id| (id, Performer::Group(id.clone()))))
        .chain(outer_gates.map(|gate| (&gate.id, Performer::Gate(gate.id.clone()))));

    let entry = vec![graph.input.target.clone()];
    let mut root = scope(Name::main(), entry, performers, &graph.routes, &graph.loops);
    let edges =
        root.workers().map(|id| Edge { target: id.clone(), kind: EdgeKind::Weak }).collect();
    let main = Node { performer: Performer::Agent(Name::main()), edges, decision_plan: None };
    root.nodes.insert(Name::main(), main);
    for (id, node) in &mut root.nodes {
        node.decision_plan = graph.decision_plans.get(id).filter(|plan| !plan.is_empty()).cloned();
    }
    root
}

fn group_scope(group: &GroupEntry) -> Scope {
    let graph = &group.workflow;
    let performers = graph.nodes.iter().map(|node| {
        let performer = match node.kind {
            NodeKind::Agent => Performer::Agent(node.agent_id.clone().unwrap_or_default()),
            NodeKind::Collaboration => Performer::Group(node.group_id.clone().unwrap_or_default()),
            NodeKind::Gate => Performer::Gate(node.gate_id.clone().unwrap_or_default()),
        };
        (&node.node_id, performer)
    });
    let entry = graph.input.edges.iter().map(|edge| edge.target.clone()).collect();
    let scope =
        scope(group.leader_agent_id.clone(), entry, performers, &graph.routes, &graph.loops);
    Scope { decision_by: group.decision_by, ..scope }
}

/// A version 2 group: Main leads it, and its members work side by side.
fn upgraded(group: &Collaboration) -> Scope {
    let nodes = group.member_agent_ids.iter().map(|agent| {
        let hash = hex::encode(&Sha256::digest(format!("{}\0{agent}", group.id))[..16]);
        let edges = vec![Edge { target: Name::FINISH.into(), kind: EdgeKind::Strong }];
        (
            Name::from(&*format!("scope_{hash}")),
            Node { performer: Performer::Agent(agent.clone()), edges, decision_plan: None },
        )
    });
    let entry = nodes.clone().map(|(id, _)| id).collect();
    Scope { leader: Name::main(), entry, nodes: nodes.collect(), ..Scope::default() }
}

fn scope<'a>(
    leader: Name,
    entry: Vec<Name>,
    performers: impl Iterator<Item = (&'a Name, Performer)>,
    routes: &Routes,
    loops: &[LoopEntry],
) -> Scope {
    let nodes = performers.map(|(id, performer)| {
        let routes = routes.get(id).into_iter().flatten();
        let edges = routes.map(|route| Edge { target: route.target.clone(), kind: route.kind });
        (id.clone(), Node { performer, edges: edges.collect(), decision_plan: None })
    });
    let loops = loops.iter().cloned().map(|LoopEntry { id, from, to, max_iterations, exit_to }| {
        Loop { id, from, to, max_iterations, exit_to }
    });
    Scope { leader, entry, nodes: nodes.collect(), loops: loops.collect(), ..Scope::default() }
}

fn unseen(mut items: Vec<String>, seen: &mut HashSet<String>) -> Vec<String> {
    items.retain(|item| seen.insert(item.clone()));
    items
}
