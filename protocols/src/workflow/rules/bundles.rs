use std::collections::BTreeMap;

use super::Report;
use crate::workflow::file::WorkflowFile;

const MAX_FILE_CHARS: usize = 500_000;
const MAX_TOTAL_BYTES: usize = 1 << 20;

type Files = BTreeMap<String, String>;

pub fn check(file: &WorkflowFile, report: &mut Report) {
    let has_text =
        |files: &Files, path: &str| files.get(path).is_some_and(|text| !text.trim().is_empty());

    let skills = file.skill_definitions.iter().map(|(name, bundle)| (name, &bundle.files));
    check_definitions("skillDefinitions", skills, report);
    for (name, bundle) in &file.skill_definitions {
        if !has_text(&bundle.files, "SKILL.md") {
            report.add(
                &format!("skillDefinitions.{name}.files"),
                "needs a SKILL.md that is not blank",
            );
        }
    }

    let servers = file.mcp_definitions.iter().map(|(name, bundle)| (name, &bundle.files));
    check_definitions("mcpDefinitions", servers, report);
    for (name, bundle) in &file.mcp_definitions {
        if !has_text(&bundle.files, &bundle.entrypoint) {
            let at = format!("mcpDefinitions.{name}.entrypoint");
            let candidates =
                bundle.files.keys().map(|p| &**p).filter(|p| has_text(&bundle.files, p));
            report.unknown(&at, "one of `files` with text in it", &bundle.entrypoint, candidates);
        }
        for (child, host) in &bundle.env_from {
            if !is_variable(child) || !is_variable(host) {
                let at = format!("mcpDefinitions.{name}.envFrom.{child}");
                report
                    .add(&at, "both sides must be names of environment variables, such as API_KEY");
            }
        }
    }
}

fn check_definitions<'a>(
    list: &str,
    bundles: impl Iterator<Item = (&'a String, &'a Files)>,
    report: &mut Report,
) {
    let mut total_bytes = 0;
    for (name, files) in bundles {
        let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        if !name.starts_with(plain)
            || name.len() > 64
            || !name.chars().all(|c| plain(c) || "_-".contains(c))
        {
            report.add(
                &format!("{list}.{name}"),
                "the name does not match ^[a-z0-9][a-z0-9_-]{0,63}$",
            );
        }
        for (path, text) in files {
            total_bytes += path.len() + text.len();
            let at = format!("{list}.{name}.files.{path}");
            if path.chars().count() > 240
                || path.contains(|c: char| c.is_control() || c == '\\' || c == ':')
                || path.split('/').any(|segment| matches!(segment, "" | "." | ".."))
            {
                report.add(
                    &at,
                    "must be a relative path of at most 240 characters, such as lib/a.js",
                );
            } else if let Some((end, _)) =
                path.match_indices('/').find(|(end, _)| files.contains_key(&path[..*end]))
            {
                report.add(&at, format!("`{}` cannot be both a file and a folder", &path[..end]));
            }
            if text.chars().count() > MAX_FILE_CHARS {
                report.add(&at, format!("is longer than {MAX_FILE_CHARS} characters"));
            }
        }
    }
    if total_bytes > MAX_TOTAL_BYTES {
        report.add(list, "holds more than 1 MiB in all");
    }
}

fn is_variable(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}
