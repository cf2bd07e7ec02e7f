use std::collections::{BTreeSet, HashSet};

use super::{Report, groups::enclosing, numbered};
use crate::{
    Name,
    text::join,
    workflow::{
        Scope, Workflow,
        file::{Gate, Orchestration, Verifier, VerifierKind},
    },
};

pub fn check(graph: &Orchestration, workflow: &Workflow, report: &mut Report) {
    let mut names: HashSet<_> =
        workflow.agents.keys().chain(workflow.groups.keys()).map(Name::to_string).collect();
    for (at, gate) in numbered("orchestration.gates", &graph.gates) {
        report.require_name(&format!("{at}.id"), &gate.id);
        report.require_new(&format!("{at}.id"), &gate.id, &mut names);
        check_verifier(&format!("{at}.verifier"), &gate.verifier, report);
        check_agents(&at, gate, graph, workflow, report);
        match &gate.group_id {
            Some(group) if !workflow.groups.contains_key(group) => {
                report.unknown(
                    &format!("{at}.groupId"),
                    "a group",
                    group,
                    workflow.groups.keys().map(|id| &**id),
                );
            }
            group => check_edges(&at, gate, graph, workflow.scope(group.as_ref()), report),
        }
    }
}

fn check_verifier(at: &str, verifier: &Verifier, report: &mut Report) {
    let of_code =
        [verifier.interpreter.is_some(), verifier.code.is_some(), verifier.output.is_some()];
    let of_agent = [verifier.agent_id.is_some(), verifier.instructions.is_some()];
    let (needed, foreign, keys) = match verifier.kind {
        VerifierKind::Code => (&of_code[..], &of_agent[..], "interpreter, code and output"),
        VerifierKind::Agent => (&of_agent[..], &of_code[..], "agentId and instructions"),
    };
    if needed.contains(&false) || foreign.contains(&true) {
        report.add(at, format!("this kind of verifier has exactly {keys}"));
    }
}

fn check_agents(
    at: &str,
    gate: &Gate,
    graph: &Orchestration,
    workflow: &Workflow,
    report: &mut Report,
) {
    let groups = graph.scoped_workflow.as_ref().map_or(&[][..], |scoped| &scoped.groups);
    for (key, agent) in [
        ("verifier.agentId", &gate.verifier.agent_id),
        ("decisionAgentId", &gate.decision_agent_id),
    ] {
        let Some(agent) = agent else { continue };
        let at = format!("{at}.{key}");
        report.require_agent(&at, agent, workflow);
        if let Some(group) = &gate.group_id
            && (agent.is_main()
                || enclosing(group, groups).any(|outer| outer.leader_agent_id == *agent))
        {
            report.add(&at, "inside a group this cannot be `main` or an enclosing Leader");
        }
    }
}

fn check_edges(at: &str, gate: &Gate, graph: &Orchestration, scope: &Scope, report: &mut Report) {
    let Some(node) = scope.nodes.get(&gate.id) else {
        return report.add(at, "its group needs a gate node with this id");
    };
    if gate.verifier.kind == VerifierKind::Code {
        if scope.entry.contains(&gate.id) {
            report.add(at, "a code Gate cannot follow the input");
        }
        let code_gates =
            graph.gates.iter().filter(|other| other.verifier.kind == VerifierKind::Code);
        for next in code_gates.filter(|other| node.targets().any(|target| *target == other.id)) {
            report.add(at, format!("the code Gate `{}` cannot follow another code Gate", next.id));
        }
    }
    let targets: BTreeSet<_> = node.targets().collect();
    if gate
        .rules
        .as_ref()
        .is_some_and(|rules| rules.iter().map(|r| &r.target).collect::<BTreeSet<_>>() != targets)
    {
        report.add(
            &format!("{at}.rules"),
            format!("must cover exactly the Gate's edges: {}", join(targets)),
        );
    }
}
