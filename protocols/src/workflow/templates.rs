//! What an Agent, or a whole graph, is when the file does not say.

use serde::Deserialize;
use serde_json::json;

use super::{
    Permission,
    file::{Orchestration, RosterEntry, words},
};

/// What comes before an Agent's own instructions.
pub fn role_prompt(is_main: bool, leads: bool, has_git: bool, has_experiments: bool) -> String {
    let files = if has_git {
        include_str!("prompts/files-git.md")
    } else {
        include_str!("prompts/files-shared.md")
    };
    let role = if is_main {
        include_str!("prompts/role-main.md")
    } else {
        include_str!("prompts/role-worker.md")
    };
    let leading = leads.then_some(include_str!("prompts/role-leader.md"));
    let experiments = has_experiments.then_some(include_str!("prompts/experiments.md"));
    Vec::from_iter(
        [include_str!("prompts/team.md"), files, role]
            .into_iter()
            .chain(leading)
            .chain(experiments),
    )
    .join("\n")
}

words!(Template { General, Main, Idea, Execution, Writing, Review });

pub(super) struct Defaults {
    pub permission: Permission,
    pub web_search: bool,
    pub skills: &'static [&'static str],
    pub prompt: &'static str,
}

impl Template {
    pub(super) fn defaults(self) -> Defaults {
        use Permission::{Compute, Workspace};
        let (permission, web_search, prompt, skills): (_, _, _, &[_]) = match self {
            Self::General => (Workspace, false, include_str!("prompts/general.md"), &[]),
            Self::Main => (
                Compute,
                false,
                include_str!("prompts/main.md"),
                &["awesome-ai-research-writing-director"],
            ),
            Self::Idea => (
                Workspace,
                true,
                include_str!("prompts/idea.md"),
                &[
                    "ccf-idea-optimizer",
                    "ccf-idea-reviewer",
                    "ccf-literature-monitor",
                    "ccf-literature-searcher",
                    "ccf-experiment-designer",
                ],
            ),
            Self::Execution => {
                (Compute, true, include_str!("prompts/execution.md"), &["nature-figure"])
            }
            Self::Writing => (
                Workspace,
                true,
                include_str!("prompts/writing.md"),
                &[
                    "ccf-paper-writer",
                    "ccf-visual-composer",
                    "ccf-paper-to-exemplar",
                    "nature-writing",
                    "nature-polishing",
                ],
            ),
            Self::Review => {
                (Workspace, true, include_str!("prompts/review.md"), &["ccf-paper-reviewer"])
            }
        };
        Defaults { permission, web_search, skills, prompt }
    }
}

pub(super) fn default_roster() -> Vec<RosterEntry> {
    let entry = |name: &str, template, description: &str| RosterEntry {
        name: name.into(),
        template,
        description: description.into(),
    };
    vec![
        entry("idea", Template::Idea, "Turns the requirement into a testable plan"),
        entry("execution", Template::Execution, "Builds and runs the experiments"),
        entry("writing", Template::Writing, "Writes up the results"),
        entry("review", Template::Review, "Checks the work against its evidence"),
    ]
}

pub(super) fn default_orchestration() -> Orchestration {
    let to_main = json!([{"target": "main", "kind": "strong"}]);
    Orchestration::deserialize(json!({
        "input": {"source": "input", "target": "idea"},
        "routes": {
            "idea": to_main,
            "execution": to_main,
            "writing": to_main,
            "review": [{"target": "main", "kind": "weak"}, {"target": "finish", "kind": "weak"}],
        },
        "termination": {
            "agent": "review",
            "condition": "The requirement is met, and the review found nothing that must be fixed.",
            "decisionBy": "main",
            "automatic": false,
        },
    }))
    .expect("the default graph has the file's shape")
}
