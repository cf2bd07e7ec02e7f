//! Edges and Loops, whose rules are the same at the root and in a group.

use std::collections::HashSet;

use super::{Report, numbered};
use crate::{
    Name,
    workflow::{
        Edge, EdgeKind, Loop, Scope, Workflow,
        file::{Orchestration, Routes},
    },
};

const MAX_PLAN_CHARS: usize = 4000;

pub fn check_root(graph: &Orchestration, workflow: &Workflow, report: &mut Report) {
    let root = &workflow.root;
    let last = &workflow.termination.agent;
    check_scope("orchestration", root, &graph.routes, report);
    require_node("orchestration.input.target", &graph.input.target, root, report);
    let last_is_known = require_node("orchestration.termination.agent", last, root, report);

    for (id, plan) in &graph.decision_plans {
        let at = format!("orchestration.decisionPlans.{id}");
        require_node(&at, id, root, report);
        if plan.chars().count() > MAX_PLAN_CHARS {
            report.add(&at, format!("is longer than {MAX_PLAN_CHARS} characters"));
        }
    }
    for (id, node) in root.nodes.iter().filter(|(id, _)| last_is_known && !id.is_main()) {
        let at = format!("orchestration.routes.{id}");
        let is_mistyped = |target: &Name| !root.nodes.contains_key(target);
        match node.targets().position(Name::is_finish) {
            Some(index) if id != last => report.add(
                &format!("{at}[{index}].target"),
                format!("only the termination node, `{last}`, may lead to `finish`"),
            ),
            None if id == last && !node.edges.is_empty() && !node.targets().any(is_mistyped) => {
                report.add(&at, "the termination node needs an edge to `finish`");
            }
            _ => {}
        }
    }
}

pub fn check_scope(at: &str, scope: &Scope, routes: &Routes, report: &mut Report) {
    for id in routes.keys() {
        require_node(&format!("{at}.routes.{id}"), id, scope, report);
    }
    for (id, node) in scope.nodes.iter().filter(|(id, _)| !id.is_main()) {
        check_edges(&format!("{at}.routes.{id}"), id, &node.edges, scope, report);
    }
    let (mut ids, mut members) = (HashSet::new(), HashSet::new());
    for (at, cycle) in numbered(&format!("{at}.loops"), &scope.loops) {
        report.require_new(&format!("{at}.id"), &cycle.id, &mut ids);
        for member in check_loop(&at, cycle, scope, report) {
            if !members.insert(member) {
                report.add(&at, format!("`{member}` is already in another Loop"));
            }
        }
    }
}

pub fn require_node(at: &str, id: &Name, scope: &Scope, report: &mut Report) -> bool {
    let known = scope.nodes.contains_key(id);
    if !known {
        report.unknown(at, "a node of this graph", id, scope.nodes.keys().map(|id| &**id));
    }
    known
}

fn check_edges(at: &str, id: &Name, edges: &[Edge], scope: &Scope, report: &mut Report) {
    if edges.is_empty() {
        report
            .add(at, r#"needs at least one edge, such as [{"target": "main", "kind": "strong"}]"#);
    }
    if edges.len() > 1 && edges.iter().any(|edge| edge.kind == EdgeKind::Strong) {
        report.add(at, "a strong edge must be its node's only edge; make them all weak");
    }
    let mut seen = HashSet::new();
    for (at, Edge { target, .. }) in numbered(at, edges) {
        let at = format!("{at}.target");
        report.require_new(&at, target, &mut seen);
        if target == id {
            report.add(&at, "a node cannot lead to itself");
        } else if !target.is_finish() && !scope.nodes.contains_key(target) {
            let targets = scope.nodes.keys().map(|id| &**id).chain([Name::FINISH]);
            report.unknown(&at, "a node of this graph", target, targets);
        }
    }
}

/// Returns the Loop's members, where they can be told.
fn check_loop<'a>(
    at: &str,
    cycle: &'a Loop,
    scope: &'a Scope,
    report: &mut Report,
) -> HashSet<&'a Name> {
    let mut ends_are_sound = true;
    for (key, id) in [("from", &cycle.from), ("to", &cycle.to), ("exitTo", &cycle.exit_to)] {
        let (at, is_exit) = (format!("{at}.{key}"), key == "exitTo");
        if !require_node(&at, id, scope, report) {
            ends_are_sound &= is_exit;
        } else if !is_exit && id.is_main() {
            report.add(&at, "`main` cannot be in a Loop; it can be its exitTo");
            ends_are_sound = false;
        } else if scope.nodes[id].agent().is_none()
            && (!is_exit || scope.nodes.contains_key(Name::MAIN))
        {
            report.add(&at, format!("`{id}` is not an Agent"));
        }
    }
    let mut members = HashSet::new();
    if !ends_are_sound {
        return members;
    }

    let mut member = &cycle.to;
    while members.insert(member) {
        let next = match scope.nodes[member].edges.as_slice() {
            [Edge { target, kind: EdgeKind::Strong }]
                if !target.is_main() && !target.is_finish() =>
            {
                target
            }
            _ => {
                report.add(
                    at,
                    format!(
                        "`{member}` needs a single strong edge, to the next Agent of the round"
                    ),
                );
                return members;
            }
        };
        if !scope.nodes.contains_key(next) {
            return members;
        }
        if *member == cycle.from {
            if *next != cycle.to {
                report.add(
                    at,
                    format!("`{member}` ends a round, so its edge must lead to `{}`", cycle.to),
                );
            }
            break;
        }
        member = next;
    }
    if !members.contains(&cycle.from) {
        report.add(at, format!("strong edges must lead from `{}` to `{}`", cycle.to, cycle.from));
    }
    if members.contains(&cycle.exit_to) {
        report.add(&format!("{at}.exitTo"), "must be outside the Loop");
    }
    members
}
