//! Finds each Agent's skills and MCP servers. They are given to every harness in the same way.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use sar_protocols::{
    Fault, Name, OrFault, RunId,
    api::StartRun,
    text::{self, clip, join},
    workflow::{
        Agent,
        file::{McpServer, WorkflowFile},
    },
};
use sar_runtime::files;
use serde::Deserialize;

use crate::{
    project::{Equipment, Server, ServerKind, Skill, spec::secret_id},
    services::Services,
};

const SKILL_FILE: &str = "SKILL.md";
const MAX_SKILL_BYTES: u64 = 2 << 20;

pub struct Outfitter<'a> {
    pub run: RunId,
    pub file: &'a WorkflowFile,
    pub input: &'a StartRun,
    pub services: &'a Services,
    pub missing_skills: BTreeSet<String>,
    pub shared_variables: BTreeSet<String>,
}

impl Outfitter<'_> {
    pub fn equip(&mut self, name: &Name, agent: &Agent) -> Result<Equipment, Fault> {
        let mut equipment = Equipment::default();
        for (references, is_loaded) in [(&agent.skills, true), (&agent.auto_skills, false)] {
            for reference in references {
                equipment.skills.extend(self.skill(reference, is_loaded)?);
            }
        }
        for (index, server) in
            self.file.agents.get(name).into_iter().flat_map(|given| &given.mcp_servers).enumerate()
        {
            let mut name: String = server
                .name
                .chars()
                .take(24)
                .map(|c| if c.is_ascii_alphanumeric() { c } else { '_' })
                .collect();
            if !name.starts_with(|c: char| c.is_ascii_alphabetic())
                || equipment.servers.iter().any(|other| other.name == name)
            {
                name.insert_str(0, &format!("s{index}"));
            }
            equipment.servers.push(Server { name, kind: self.server(server)? });
        }
        Ok(equipment)
    }

    pub fn warnings(self) -> impl Iterator<Item = String> {
        let lists = [
            ("Going without these skills, which are in no skill root", self.missing_skills),
            (
                "MCP servers, and so their Agents, get these variables of yours",
                self.shared_variables,
            ),
        ];
        lists
            .into_iter()
            .filter(|(_, names)| !names.is_empty())
            .map(|(what, names)| format!("{what}: {}.", join(names)))
    }

    fn skill(&mut self, reference: &str, is_loaded: bool) -> Result<Option<Skill>, Fault> {
        let (folder, content) = if let Some(name) = reference.strip_prefix("project:") {
            (
                self.bundle_folder("skills", name),
                self.file.skill_definitions[name].files[SKILL_FILE].clone(),
            )
        } else if let Some(folder) = self.find_skill(reference) {
            let content = read_skill(&folder.join(SKILL_FILE), self.services)?;
            (folder, content)
        } else if reference.starts_with("builtin:") {
            self.missing_skills.insert(reference.into());
            return Ok(None);
        } else {
            let hint = "Give a folder that holds one, relative to the workflow or in a skill root.";
            return Err(Fault::invalid(format!("the skill {reference} has no {SKILL_FILE}"), hint));
        };
        let name = folder.file_name().unwrap_or_default().to_string_lossy().into();
        Ok(Some(Skill {
            name,
            folder,
            is_loaded,
            text: if is_loaded { content } else { description(&content) },
        }))
    }

    fn find_skill(&self, reference: &str) -> Option<PathBuf> {
        let (beside, roots) =
            (self.input.workflow_dir.iter(), self.services.policy.skill_roots.iter());
        let places: Vec<_> = match reference.strip_prefix("builtin:") {
            Some(name) => roots.map(|root| root.join(name)).collect(),
            None if reference.starts_with('/') => vec![reference.into()],
            None if reference.starts_with('.') => {
                beside.map(|folder| folder.join(reference)).collect()
            }
            None => beside.chain(roots).map(|folder| folder.join(reference)).collect(),
        };
        places.into_iter().find(|folder| folder.join(SKILL_FILE).is_file())?.canonicalize().ok()
    }

    fn server(&mut self, server: &McpServer) -> Result<ServerKind, Fault> {
        let Some(project) = &server.project else {
            return Ok(ServerKind::Url(server.url.clone().unwrap_or_default()));
        };
        let bundle = &self.file.mcp_definitions[project];
        let entrypoint = self
            .bundle_folder("servers", project)
            .join(&bundle.entrypoint)
            .to_string_lossy()
            .into();
        let argv = [bundle.command.clone().unwrap_or("node".into()), entrypoint]
            .into_iter()
            .chain(bundle.args.clone());
        let mut sealed_env = BTreeMap::new();
        for (own, host) in &bundle.env_from {
            let value = self.input.server_variables.get(host).ok_or_else(|| {
                Fault::invalid(
                    format!("the MCP server {project} needs the variable {host}"),
                    "Export it where you start the run.",
                )
            })?;
            sealed_env.insert(
                own.clone(),
                self.services.secrets.seal(&secret_id(self.run), value).into(),
            );
            self.shared_variables.insert(host.clone());
        }
        Ok(ServerKind::Program { argv: argv.collect(), sealed_env })
    }

    fn bundle_folder(&self, kind: &str, name: &str) -> PathBuf {
        self.services.dir.bundles(self.run).join(kind).join(name)
    }
}

/// Writes out the files that the workflow carries. Agents can read them, and not change them.
pub fn unpack_bundles(file: &WorkflowFile, folder: &Path) -> std::io::Result<()> {
    let skills = file
        .skill_definitions
        .iter()
        .map(|(name, bundle)| (folder.join("skills").join(name), &bundle.files));
    let servers = file
        .mcp_definitions
        .iter()
        .map(|(name, bundle)| (folder.join("servers").join(name), &bundle.files));
    for (path, content) in skills
        .chain(servers)
        .flat_map(|(root, all)| all.iter().map(move |(path, text)| (root.join(path), text)))
    {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::write(&path, content)?;
        path.ancestors().take_while(|part| part.starts_with(folder)).try_for_each(files::sync)?;
    }
    Ok(())
}

fn read_skill(path: &Path, services: &Services) -> Result<String, Fault> {
    let reading = format!("read {}", path.display());
    let real = path.canonicalize().or_fault(&reading)?;
    if real.starts_with(services.dir.path())
        || real.metadata().or_fault(&reading)?.len() > MAX_SKILL_BYTES
    {
        let message = format!(
            "{} is in the data directory, or larger than {} MiB",
            path.display(),
            MAX_SKILL_BYTES >> 20
        );
        return Err(Fault::invalid(
            message,
            "Keep skills outside it, and long material in files beside SKILL.md.",
        ));
    }
    text::decode(&fs::read(real).or_fault(&reading)?)
        .map_err(|fault| Fault { message: format!("{}: {fault}", path.display()), ..fault })
}

/// From the front matter, or else how the text begins.
fn description(skill: &str) -> String {
    #[derive(Deserialize)]
    struct FrontMatter {
        description: String,
    }
    let front = skill.strip_prefix("---").and_then(|rest| rest.split_once("\n---"));
    let front = front.and_then(|(yaml, _)| serde_saphyr::from_str::<FrontMatter>(yaml).ok());
    clip(front.as_ref().map_or(skill, |front| &front.description).trim(), 1024).into()
}
