//! Workflows from edges such as `a => b` (strong) and `b -> a finish` (weak).

use std::collections::BTreeSet;

use serde_json::{Value, json};

/// A node is an Agent or a group of its name, or else `NODE@AGENT`.
pub struct Group<'a> {
    pub id: &'a str,
    pub leader: &'a str,
    /// The nodes at which its parallel paths start, with spaces between them.
    pub entry: &'a str,
    pub edges: &'a [&'a str],
}

/// It starts at the first node, and `last` is the termination node.
pub fn graph(edges: &[&str], last: &str) -> Value {
    let roster: Vec<_> = nodes(edges).map(|(node, _)| json!({"name": node})).collect();
    json!({"orchestration": {
        "input": {"source": "input", "target": nodes(edges).next().map_or("main", |(node, _)| node)},
        "agents": roster,
        "routes": routes(edges),
        "termination": {"agent": last, "condition": "Done.", "decisionBy": "main", "automatic": false},
    }})
}

pub fn looping(mut document: Value, from: &str, to: &str, rounds: u32, exit: &str) -> Value {
    document["orchestration"]["loops"] =
        json!([{"id": "l", "from": from, "to": to, "maxIterations": rounds, "exitTo": exit}]);
    document
}

pub fn grouped(root: &[&str], last: &str, groups: &[Group]) -> Value {
    let is_group = |name: &str| groups.iter().any(|group| group.id == name);
    let performers = groups.iter().flat_map(|group| nodes(group.edges)).chain(nodes(root));
    let agents: BTreeSet<_> = performers
        .map(|(_, performer)| performer)
        .chain(groups.iter().map(|group| group.leader))
        .chain(["main"])
        .filter(|name| !is_group(name))
        .collect();
    let at_root = nodes(root).map(|(node, _)| node).filter(|it| !is_group(it) && *it != "main");
    let entries = groups.iter().map(|group| {
        let listed = nodes(group.edges).map(|(node, performer)| match is_group(performer) {
            true => json!({"kind": "collaboration", "nodeId": node, "groupId": performer}),
            false => json!({"kind": "agent", "nodeId": node, "agentId": performer}),
        });
        let parent = groups.iter().find(|outer| nodes(outer.edges).any(|(_, it)| it == group.id));
        let edges = group.entry.split(' ').map(|node| json!({"kind": "parallel", "target": node}));
        let mut entry = json!({
            "id": group.id, "leaderAgentId": group.leader, "allowLeaderReconfiguration": false,
            "workflow": {
                "nodes": Vec::from_iter(listed),
                "input": {"source": "input", "edges": Vec::from_iter(edges)},
                "routes": routes(group.edges),
            },
        });
        parent.inspect(|parent| entry["parentGroupId"] = json!(parent.id));
        entry
    });
    let declared = groups.iter().map(|Group { id, .. }| {
        json!({"id": id, "displayName": id, "memberAgentIds": [], "renamePolicy": "editable"})
    });
    let mut document = graph(root, last);
    let orchestration = &mut document["orchestration"];
    orchestration["schemaVersion"] = json!(3);
    orchestration["agents"] = agents.iter().map(|name| json!({"name": name})).collect();
    orchestration["collaborations"] = declared.collect();
    orchestration["scopedWorkflow"] = json!({
        "schemaVersion": 1,
        "rootAgentIds": Vec::from_iter(["main"].into_iter().chain(at_root)),
        "groups": Vec::from_iter(entries),
    });
    document
}

/// Each node with its performer.
fn nodes<'a>(edges: &[&'a str]) -> impl Iterator<Item = (&'a str, &'a str)> {
    let heads = edges.iter().map(|line| line.split(' ').next().unwrap());
    heads.map(|head| head.split_once('@').unwrap_or((head, head)))
}

fn routes(edges: &[&str]) -> Value {
    let routes = nodes(edges).zip(edges).map(|((node, _), line)| {
        let kind = if line.contains("=>") { "strong" } else { "weak" };
        let targets = line.split(' ').skip(2).map(|target| json!({"target": target, "kind": kind}));
        (node.to_owned(), Value::from_iter(targets))
    });
    Value::Object(routes.collect())
}
