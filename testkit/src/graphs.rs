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

/// Up to five Workers with any edges, and perhaps a Loop of two more.
pub fn any_graph(seed: u64) -> Value {
    let mut dice = fastrand::Rng::with_seed(seed);
    let free = &["w4", "w3", "w2", "w1", "w0", "main"][dice.usize(..5)..];
    let looped: &[_] = if dice.bool() { &["x", "y"] } else { &[] };
    let (all, last) = ([free, looped].concat(), *dice.choice(free).unwrap());
    let (mut lines, mut settings) = (Vec::new(), json!({}));
    for &name in free.iter().filter(|name| **name != "main") {
        let others = Vec::from_iter(all.iter().copied().filter(|other| *other != name));
        let picks = (0..dice.usize(1..4)).map(|_| *dice.choice(&others).unwrap());
        let targets: BTreeSet<_> = picks.chain((name == last).then_some("finish")).collect();
        let arrow = if dice.bool() && targets.len() == 1 { "=>" } else { "->" };
        lines.push(format!("{name} {arrow} {}", Vec::from_iter(targets).join(" ")));
        let decider = if dice.bool() { "agent" } else { "main" };
        settings[name] = json!({"decisionBy": decider, "sessionPersistence": dice.bool()});
    }
    lines.extend(["x => y", "y => x"].into_iter().take(looped.len()).map(String::from));
    let mut document = graph(&Vec::from_iter(lines.iter().map(String::as_str)), last);
    document["agents"] = settings;
    document["orchestration"]["input"]["target"] = json!(dice.choice(&all));
    document["orchestration"]["termination"]["automatic"] = json!(dice.bool());
    match looped {
        [] => document,
        _ => looping(document, "y", "x", dice.u32(1..4), dice.choice(free).unwrap()),
    }
}

/// Nested groups whose nodes share their Agents, and whose Leaders may work elsewhere.
pub fn any_teams(seed: u64) -> Value {
    let mut dice = fastrand::Rng::with_seed(seed);
    let mut line = |node: &str, agents: &[&str], next: &str| {
        let arrow = if dice.bool() { "=>" } else { "->" };
        format!("{node}@{} {arrow} {next}", dice.choice(agents).unwrap())
    };
    let outer = [
        line("o1", &["a", "b", "lead"], "sub"),
        line("o2", &["a", "b"], "finish"),
        line("sub", &["inner"], "o2"),
    ];
    let inner = [line("i1", &["a", "b"], "i2"), line("i2", &["a", "b"], "finish")];
    let (outer, inner) = (outer.each_ref().map(|it| &**it), inner.each_ref().map(|it| &**it));
    let leaders = [&["main", "chief"][..], &["main", "chief", "lead"]];
    let [above, below] = leaders.map(|names| *dice.choice(names).unwrap());
    let groups = [
        Group { id: "outer", leader: above, entry: "o1 sub", edges: &outer },
        Group { id: "inner", leader: below, entry: "i1 i2", edges: &inner },
    ];
    let mut document = grouped(&["outer -> solo main", "solo => main"], "main", &groups);
    if document["orchestration"]["agents"].as_array().unwrap().contains(&json!({"name": "a"})) {
        document["agents"] = json!({"a": {"decisionBy": "agent"}});
    }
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
