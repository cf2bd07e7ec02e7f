//! A finished run's checkouts, and bringing its result to the workspace.

use std::fs;

use sar_protocols::{
    Fault, Name, OrFault,
    api::git::{Change, CommitId},
    text::join,
};
use sar_runtime::files::unless_missing;

use super::{
    RepositoryEvent, Store,
    access::{notes_of, rescue, tip},
    git::MAIN_BRANCH,
    perform::{Done, Hand},
};
use crate::session::Purpose;

impl Hand {
    /// A cancelled run keeps its checkouts, ignored files and all, and leaves the user's folder alone.
    pub(super) async fn wrap_up(&self, is_completed: bool) -> Done {
        let mut rescued = Vec::new();
        self.end_processes(&Name::main(), Purpose::Check).await?;
        for agent in self.store.spec.workflow.agents.keys() {
            self.end_processes(agent, Purpose::Setup).await?;
            let (held, to) = (self.store.hold_checkout(agent).await, rescue(agent));
            let saved = self.store.in_checkout(held, move |checkout, repository| {
                if is_completed { checkout.remove(&to) } else { checkout.save(&to) }?;
                repository.head(&to.name)
            });
            match saved.await {
                Ok(saved) => rescued.extend(saved.map(|_| agent.clone())),
                Err(fault) if fault.is_passing() => return Err(fault.into()),
                // Its files stay, which loses nothing.
                Err(fault) => tracing::warn!(%agent, "a checkout is kept: {fault}"),
            }
        }
        let checks = self.seat(&Name::main(), Purpose::Check).dir();
        // It holds nobody's work.
        let _ = sar_runtime::blocking(move || fs::remove_dir_all(checks)).await;

        if is_completed || self.store.git()?.write_back.is_none() {
            let written = self.store.write_back(self.written.clone(), Vec::new()).await;
            self.report(RepositoryEvent::WrittenBack(
                written.map(|(commit, _)| commit).map_err(|fault| problem(&fault)),
            ));
        }
        let refs = self
            .store
            .with(|repository| repository.unmerged(&tip(repository, MAIN_BRANCH)?))
            .await?;
        if !refs.is_empty() {
            self.report(RepositoryEvent::LeftUnmerged { refs });
        }
        Ok(RepositoryEvent::WrappedUp { rescued })
    }
}

impl Store {
    /// The Agents' notes and the copies of the inputs, which have no place in the user's folder.
    pub fn own_files(&self) -> Vec<String> {
        self.spec.workflow.agents.keys().map(notes_of).chain(self.spec.inputs.clone()).collect()
    }

    /// Brings the workspace from the commit that it was last given to `main`, but for `kept`.
    pub async fn write_back(
        &self,
        written: Option<CommitId>,
        mut kept: Vec<String>,
    ) -> Result<(CommitId, Vec<Change>), Fault> {
        let (git, dir) = (self.git()?.clone(), self.spec.workspace.clone());
        let locked = self.services.ports.locks.try_lock(&dir, self.spec.id)?;
        let locked = locked.ok_or_else(|| {
            Fault::conflict(format!("another run is working in {}", dir.display()), "Wait for it.")
        })?;
        if git.write_back.is_some() {
            kept.extend(self.own_files());
        }
        let hint = format!(
            "Nothing is written. Undo or move your changes and sync again, or merge them by hand and \
             run `sarctl sync {} --keep PATH`, which leaves PATH as it is.",
            self.spec.id
        );
        let held = self.hold(&dir).await;
        self.with(move |repository| {
            let (_held, main) = ((locked, held), tip(repository, MAIN_BRANCH)?);
            if git.write_back.is_none() && written.is_none() {
                // SAR's own folder, which holds at most a part of an earlier try.
                unless_missing(fs::remove_dir_all(&dir))
                    .or_fault(format_args!("clear {}", dir.display()))?;
                repository.export(&main, &dir)?;
                return repository.changes(&git.base, &main).map(|changes| (main, changes));
            }
            let skipped: Vec<_> = kept.iter().map(String::as_str).collect();
            match repository.write_back(&written.unwrap_or(git.base), &main, &skipped, &dir)? {
                Ok(changes) => Ok((main, changes)),
                Err(issues) => {
                    let message =
                        format!("the result conflicts with your own changes in {}", dir.display());
                    Err(Fault { issues, ..Fault::conflict(message, hint) })
                }
            }
        })
        .await
    }
}

fn problem(fault: &Fault) -> String {
    match &fault.issues[..] {
        [] => fault.message.clone(),
        issues => format!("{fault}: {}", join(issues.iter().take(20))),
    }
}
