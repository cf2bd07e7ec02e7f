use std::collections::HashSet;

use super::{Report, numbered};
use crate::workflow::{
    HARNESSES, Template, Workflow,
    file::{AgentSettings, Orchestration, WorkflowFile},
};

const MAX_SKILLS: usize = 32;
const RESERVED_SERVERS: [&str; 3] = ["sar", "scienceevolve-sleep", "scienceevolve-sii"];
const TEMPLATES: [&str; 6] = ["general", "main", "idea", "execution", "writing", "review"];

pub fn check_roster(graph: &Orchestration, report: &mut Report) {
    let roster = graph.agents.as_deref().unwrap_or_default();
    for (list, entries) in [("agents", roster), ("agentTemplates", &graph.agent_templates)] {
        let mut seen = HashSet::new();
        for (at, entry) in numbered(&format!("orchestration.{list}"), entries) {
            report.require_name(&format!("{at}.name"), &entry.name);
            report.require_new(&format!("{at}.name"), &entry.name, &mut seen);
        }
    }
    for (at, entry) in numbered("orchestration.agentTemplates", &graph.agent_templates) {
        if TEMPLATES.contains(&&*entry.name) {
            report.add(&format!("{at}.name"), "is a built-in template's name; choose another");
        }
        if entry.template == Template::Main {
            report.add(&format!("{at}.template"), "only the Agent `main` has this template");
        }
    }
}

pub fn check_settings(
    file: &WorkflowFile,
    workflow: &Workflow,
    own_harnesses: &[&str],
    report: &mut Report,
) {
    for (name, given) in &file.agents {
        let at = format!("agents.{name}");
        report.require_agent(&at, name, workflow);
        check_harness(&at, given, own_harnesses, report);
        check_skills(&at, given, file, report);
        check_servers(&at, given, file, report);
        let mut documents = HashSet::new();
        for (at, grant) in numbered(&format!("{at}.documents"), &given.documents) {
            if !documents.insert(&grant.name) {
                report.add(&format!("{at}.name"), "is granted twice; join the two");
            }
        }
        let agent = workflow.agents.get(name);
        if agent.is_some_and(|agent| agent.skills.len() + agent.auto_skills.len() > MAX_SKILLS) {
            report.add(&at, format!("has more than {MAX_SKILLS} skills and autoSkills together"));
        }
    }
}

fn check_harness(at: &str, given: &AgentSettings, own_harnesses: &[&str], report: &mut Report) {
    let command_at = format!("{at}.command");
    match (given.harness.as_deref(), &given.command) {
        (Some(own), _) if own_harnesses.contains(&own) && !HARNESSES.contains(&own) => {}
        (Some(typed), _) if !HARNESSES.contains(&typed) => {
            let known = HARNESSES.iter().chain(own_harnesses).copied();
            report.unknown(&format!("{at}.harness"), "a harness", typed, known);
        }
        (Some("command" | "acp"), None) => {
            report.add(
                &command_at,
                r#"is required by this harness, such as ["python3", "score.py"]"#,
            );
        }
        (None | Some("command" | "acp"), Some(command)) => {
            if command.first().is_some_and(|program| program.trim().is_empty()) {
                report.add(&command_at, "must start with a program");
            }
            if command.iter().any(|word| word.contains('\0')) {
                report.add(&command_at, "cannot hold a NUL character");
            }
        }
        (Some(other), Some(_)) => {
            report.add(&command_at, format!(r#"is not used by {other}; set "harness": "command""#));
        }
        (_, None) => {}
    }
}

fn check_skills(at: &str, given: &AgentSettings, file: &WorkflowFile, report: &mut Report) {
    let skills = given.skills.as_deref().unwrap_or_default();
    for (list, skills) in [("skills", skills), ("autoSkills", &given.auto_skills)] {
        for (at, skill) in numbered(&format!("{at}.{list}"), skills) {
            if let Some(name) = skill.strip_prefix("project:")
                && !file.skill_definitions.contains_key(name)
            {
                report.unknown(
                    &at,
                    "in skillDefinitions",
                    name,
                    file.skill_definitions.keys().map(|k| &**k),
                );
            }
        }
    }
}

fn check_servers(at: &str, given: &AgentSettings, file: &WorkflowFile, report: &mut Report) {
    let mut seen = HashSet::new();
    for (at, server) in numbered(&format!("{at}.mcpServers"), &given.mcp_servers) {
        let name = server.name.to_lowercase();
        report.require_new(&format!("{at}.name"), &name, &mut seen);
        if RESERVED_SERVERS.contains(&&*name) {
            report.add(&format!("{at}.name"), format!("`{name}` is reserved; choose another name"));
        }
        match (&server.url, &server.project) {
            (Some(url), None) => {
                if !url::Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "http" | "https")) {
                    report.add(&format!("{at}.url"), "must be an http:// or https:// URL");
                }
            }
            (None, Some(project)) if file.mcp_definitions.contains_key(project) => {}
            (None, Some(project)) => {
                let defined = file.mcp_definitions.keys().map(|name| &**name);
                report.unknown(&format!("{at}.project"), "in mcpDefinitions", project, defined);
            }
            _ => report.add(&at, "needs exactly one of `url` and `project`"),
        }
    }
}
