//! Giving a fork its own copy of all that it takes from its source, which is only read.

use std::{
    fs::{self, File},
    path::Path,
    sync::Arc,
};

use sar_protocols::{
    Fault, OrFault,
    api::control::{ObjectKind, ObjectRef},
};
use sar_runtime::{
    DataDir,
    files::{create_private_dir, unless_missing},
};

use super::super::workspace::Prepared;
use crate::{
    lease::Workspace,
    project::{RunSpec, decide::fork::Heritage, runs, storage::relocate_files},
    services::Services,
};

#[derive(Clone)]
pub struct Estate {
    pub source: Arc<RunSpec>,
    pub heritage: Heritage,
    pub keeps_workflow: bool,
}

impl Estate {
    /// A document is not copied, so the fork would change its source's result.
    pub fn refuse_to_share_documents(&self) -> Result<(), Fault> {
        let accesses = self.source.workflow.agents.values().flat_map(|agent| &agent.accesses);
        match accesses
            .filter(|it| self.keeps_workflow && !it.read_only)
            .flat_map(|it| &it.documents)
            .next()
        {
            Some(name) => Err(Fault::invalid(
                format!("the fork would write to its source's document `{name}`, as that is now"),
                "Pass --workflow, with another document's name, or with the same one to share it.",
            )),
            None => Ok(()),
        }
    }

    /// Makes the new run and what it inherits agree. Returns what the user should know.
    pub fn fit(&mut self, spec: &mut RunSpec, data: &DataDir) -> Option<String> {
        let (source, Heritage { handover, experiments, .. }) = (&self.source, &mut self.heritage);
        if self.keeps_workflow {
            // Where each script lies was settled against the files that the source began with.
            for (agent, was) in
                spec.workflow.agents.values_mut().zip(source.workflow.agents.values())
            {
                agent.command.clone_from(&was.command);
            }
            if let Some((git, was)) = spec.git.as_mut().zip(source.git.as_ref()) {
                (git.setup, git.check) = (was.setup.clone(), was.check.clone());
            }
        }
        for artifact in &mut handover.artifacts {
            let commit = artifact.commit.take().unwrap_or_else(|| handover.commit.clone());
            artifact.commit = spec.git.as_ref().map(|_| commit);
        }
        for (id, entry) in experiments {
            entry.view.dir = data.experiments(spec.id).join(id.to_string());
        }
        // The other objects are named by a `seq` of the source.
        let key = |kind, id: &str| ObjectRef { kind, id: id.into() }.to_string();
        let project = handover.notes.remove(&key(ObjectKind::Project, &source.id.to_string()));
        let lasting = [ObjectKind::Agent, ObjectKind::Node, ObjectKind::Group];
        handover
            .notes
            .retain(|object, _| lasting.iter().any(|it| object.starts_with(&key(*it, ""))));
        handover
            .notes
            .extend(project.map(|it| (key(ObjectKind::Project, &spec.id.to_string()), it)));

        let remote = source.git.as_ref().and_then(|git| git.remote.as_ref());
        remote.map(|it| format!("The fork's repository is local: nothing goes to {}.", it.name))
    }

    /// Whatever an interrupted try has left is replaced.
    pub fn fill(&self, spec: &RunSpec, services: &Services) -> Result<Prepared, Fault> {
        let Heritage { handover, experiments, .. } = &self.heritage;
        let (data, git, source) = (&services.dir, &services.ports.git, self.source.id);
        let (repository, results) = (data.repository(spec.id), data.experiments(spec.id));
        let copying = format!("copy the files of run {source}");
        if runs::exists(&services.journal, spec.id)? {
            let message = format!("a run with the id {} exists", spec.id);
            return Err(Fault::conflict(message, "Send the call with another key."));
        }
        for folder in [&spec.workspace, &repository, &results] {
            unless_missing(fs::remove_dir_all(folder)).or_fault(&copying)?;
        }
        create_private_dir(&results).and(fs::create_dir(&spec.workspace)).or_fault(&copying)?;
        let from = match self.source.git {
            Some(_) => data.repository(source),
            None => data.checkpoints(source),
        };
        if spec.git.is_some() {
            let others =
                Vec::from_iter(handover.artifacts.iter().filter_map(|it| it.commit.clone()));
            git.copy(&from, &repository, &handover.commit, &others)?;
        } else {
            git.open(&from)?.export(&handover.commit, &spec.workspace)?;
        }
        for id in experiments.keys().map(ToString::to_string) {
            let theirs = data.experiments(source).join(&id);
            if theirs.exists() {
                Workspace::open(&theirs)?.copy_to(&results.join(id))?;
            }
        }
        let places =
            [(&self.source.workspace, &spec.workspace), (&data.experiments(source), &results)];
        for (from, to) in places {
            [&spec.workspace, &results]
                .iter()
                .try_for_each(|root| relocate_files(root, from, to))
                .or_fault(&copying)?;
        }
        sync_filesystem(&results).or_fault(&copying)?;
        let is_lost = |input: &&String| {
            spec.git.is_none() && spec.workspace.join(input).symlink_metadata().is_err()
        };
        let lost = self.source.inputs.iter().filter(is_lost);
        let warnings = lost
            .map(|input| format!("The fork lacks {input}, which was ignored or deleted by then."))
            .collect();
        let lock = services.ports.locks.try_lock(&spec.workspace, spec.id)?;
        Ok(Prepared {
            inputs: self.source.inputs.clone(),
            base: handover.commit.clone(),
            warnings,
            lock: lock.ok_or_else(|| Fault::unavailable("the fork's workspace is busy"))?,
        })
    }
}

fn sync_filesystem(of: &Path) -> std::io::Result<()> {
    Ok(rustix::fs::syncfs(File::open(of)?)?)
}
