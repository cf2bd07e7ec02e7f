use std::collections::{HashMap, HashSet};

use super::{Report, graph, numbered};
use crate::{
    Name,
    workflow::{
        Performer, Scope, Workflow,
        file::{GroupEntry, GroupNode, NodeKind, Orchestration, ScopedWorkflow},
    },
};

const SCOPED: &str = "orchestration.scopedWorkflow";

pub fn check(graph: &Orchestration, workflow: &Workflow, report: &mut Report) {
    let collaborations = graph.collaborations.as_deref().unwrap_or_default();
    match (graph.schema_version, &graph.collaborations) {
        (Some(_), None) => report
            .add("orchestration.collaborations", "is required beside schemaVersion, if only as []"),
        (None, _) if !collaborations.is_empty() => {
            report.add("orchestration.schemaVersion", "is required when there are groups")
        }
        _ => {}
    }
    let mut names = workflow.agents.keys().map(Name::to_string).collect();
    for (at, group) in numbered("orchestration.collaborations", collaborations) {
        report.require_name(&format!("{at}.id"), &group.id);
        report.require_new(&format!("{at}.id"), &group.id, &mut names);
    }
    match (graph.schema_version, &graph.scoped_workflow) {
        (Some(3), Some(scoped)) => check_scoped(graph, scoped, workflow, report),
        (Some(3), None) => report.add(SCOPED, "is required in version 3"),
        (_, Some(_)) => report.add(SCOPED, "needs orchestration.schemaVersion 3"),
        (_, None) => check_flat(graph, workflow, report),
    }
}

fn check_flat(graph: &Orchestration, workflow: &Workflow, report: &mut Report) {
    let mut grouped = HashSet::new();
    for (at, group) in numbered(
        "orchestration.collaborations",
        graph.collaborations.as_deref().unwrap_or_default(),
    ) {
        let at = format!("{at}.memberAgentIds");
        if group.member_agent_ids.len() < 2 {
            report.add(&at, "a group needs two or more members");
        }
        for (at, member) in numbered(&at, &group.member_agent_ids) {
            require_worker(&at, member, workflow, report);
            report.require_new(&at, member, &mut grouped);
        }
    }
}

fn check_scoped(
    graph: &Orchestration,
    scoped: &ScopedWorkflow,
    workflow: &Workflow,
    report: &mut Report,
) {
    let at = format!("{SCOPED}.rootAgentIds");
    if !scoped.root_agent_ids.first().is_some_and(Name::is_main) {
        report.add(&at, "must start with `main`");
    }
    let mut seen = HashSet::new();
    for (at, agent) in numbered(&at, &scoped.root_agent_ids) {
        report.require_agent(&at, agent, workflow);
        report.require_new(&at, agent, &mut seen);
    }

    let declared = || graph.collaborations.iter().flatten().map(|group| &*group.id);
    for id in declared().filter(|id| !workflow.groups.contains_key(*id)) {
        report.add(&format!("{SCOPED}.groups"), format!("needs an entry for the group `{id}`"));
    }
    let mut group_ids = HashSet::new();
    let mut node_ids = workflow.root.nodes.keys().map(Name::to_string).collect();
    for (at, group) in numbered(&format!("{SCOPED}.groups"), &scoped.groups) {
        report.require_new(&format!("{at}.id"), &group.id, &mut group_ids);
        if !declared().any(|id| *id == *group.id) {
            report.unknown(
                &format!("{at}.id"),
                "in orchestration.collaborations",
                &group.id,
                declared(),
            );
        }
        check_placing(&at, group, scoped, workflow, report);

        let at = format!("{at}.workflow");
        for (at, node) in numbered(&format!("{at}.nodes"), &group.workflow.nodes) {
            report.require_name(&format!("{at}.nodeId"), &node.node_id);
            report.require_new(&format!("{at}.nodeId"), &node.node_id, &mut node_ids);
            check_node(&at, node, &group.id, graph, workflow, report);
        }
        let scope = &workflow.groups[&group.id];
        let mut entered = HashSet::new();
        for (at, target) in numbered(&format!("{at}.input.edges"), &scope.entry) {
            graph::require_node(&format!("{at}.target"), target, scope, report);
            report.require_new(&format!("{at}.target"), target, &mut entered);
        }
        graph::check_scope(&at, scope, &group.workflow.routes, report);
        check_reachability(&at, scope, report);
    }
}

/// A group, its parent, and so on outwards. A containment cycle is cut off after one round.
pub fn enclosing<'a>(
    id: &'a Name,
    groups: &'a [GroupEntry],
) -> impl Iterator<Item = &'a GroupEntry> {
    let find = |id: &Name| groups.iter().find(|group| group.id == *id);
    std::iter::successors(find(id), move |group| find(group.parent_group_id.as_ref()?))
        .take(groups.len() + 1)
}

fn check_placing(
    at: &str,
    group: &GroupEntry,
    scoped: &ScopedWorkflow,
    workflow: &Workflow,
    report: &mut Report,
) {
    let leader = &group.leader_agent_id;
    report.require_agent(&format!("{at}.leaderAgentId"), leader, workflow);
    let works_inside = workflow.groups.iter().any(|(id, scope)| {
        scope.nodes.values().any(|node| node.agent() == Some(leader))
            && enclosing(id, &scoped.groups).any(|outer| outer.id == group.id)
    });
    if works_inside {
        report.add(
            &format!("{at}.leaderAgentId"),
            format!("`{leader}` cannot lead a group that it works in"),
        );
    }

    let Some(parent_id) = &group.parent_group_id else { return };
    let at = format!("{at}.parentGroupId");
    let Some(parent) = workflow.groups.get(parent_id) else {
        return report.unknown(&at, "a group", parent_id, workflow.groups.keys().map(|id| &**id));
    };
    let performer = Performer::Group(group.id.clone());
    if enclosing(parent_id, &scoped.groups).any(|outer| outer.id == group.id) {
        report.add(&at, "makes the group contain itself");
    } else if parent.nodes.values().filter(|node| node.performer == performer).count() != 1 {
        report.add(&at, format!("`{parent_id}` needs exactly one node for this group"));
    }
}

fn check_node(
    at: &str,
    node: &GroupNode,
    group: &Name,
    graph: &Orchestration,
    workflow: &Workflow,
    report: &mut Report,
) {
    match (node.kind, &node.agent_id, &node.group_id, &node.gate_id) {
        (NodeKind::Agent, Some(agent), None, None) => {
            require_worker(&format!("{at}.agentId"), agent, workflow, report)
        }
        (NodeKind::Collaboration, None, Some(child), None) => {
            let groups = graph.scoped_workflow.iter().flat_map(|scoped| &scoped.groups);
            let children =
                groups.filter(|g| g.parent_group_id.as_ref() == Some(group)).map(|g| &*g.id);
            if !children.clone().any(|id| *id == **child) {
                report.unknown(&format!("{at}.groupId"), "a child of this group", child, children);
            }
        }
        (NodeKind::Gate, None, None, Some(gate)) => {
            let gates =
                graph.gates.iter().filter(|g| g.group_id.as_ref() == Some(group)).map(|g| &*g.id);
            if !gates.clone().any(|id| *id == **gate) {
                report.unknown(&format!("{at}.gateId"), "a Gate of this group", gate, gates);
            } else if *gate != node.node_id {
                report.add(&format!("{at}.nodeId"), "must equal gateId");
            }
        }
        (NodeKind::Agent, ..) => {
            report.add(at, "an agent node has agentId, and no groupId or gateId")
        }
        (NodeKind::Collaboration, ..) => {
            report.add(at, "a collaboration node has groupId, and no agentId or gateId")
        }
        (NodeKind::Gate, ..) => report.add(at, "a gate node has gateId, and no agentId or groupId"),
    }
}

fn require_worker(at: &str, agent: &Name, workflow: &Workflow, report: &mut Report) {
    report.require_agent(at, agent, workflow);
    if agent.is_main() {
        report.add(at, "`main` cannot work inside a group");
    }
}

fn check_reachability(at: &str, scope: &Scope, report: &mut Report) {
    let edges =
        scope.nodes.iter().flat_map(|(id, node)| node.targets().map(move |to| (&**id, &**to)));
    let edges: Vec<_> =
        edges.chain(scope.loops.iter().map(|cycle| (&*cycle.from, &*cycle.exit_to))).collect();
    let entry = scope.entry.iter().map(|id| &**id);
    let is_known = |id: &str| id == Name::FINISH || scope.nodes.contains_key(id);
    if !entry.clone().chain(edges.iter().map(|(_, to)| *to)).all(is_known) {
        return;
    }
    let reached = reach(entry.collect(), edges.iter().copied());
    let finishing = reach(vec![Name::FINISH], edges.iter().map(|(from, to)| (*to, *from)));
    for id in scope.nodes.keys() {
        if !reached.contains(&**id) {
            report.add(
                &format!("{at}.nodes"),
                format!("`{id}` cannot be reached from the group's input"),
            );
        } else if !finishing.contains(&**id) {
            report.add(&format!("{at}.nodes"), format!("`{id}` has no way to `finish`"));
        }
    }
}

fn reach<'a>(
    mut frontier: Vec<&'a str>,
    edges: impl Iterator<Item = (&'a str, &'a str)>,
) -> HashSet<&'a str> {
    let mut onward: HashMap<_, Vec<_>> = HashMap::new();
    edges.for_each(|(from, to)| onward.entry(from).or_default().push(to));
    let mut reached = HashSet::new();
    while let Some(id) = frontier.pop() {
        reached.insert(id);
        frontier.extend(onward.remove(id).into_iter().flatten());
    }
    reached
}
