//! Getting a run's work out.

use std::{fs, io, path::Path};

use sar_protocols::{
    Fault, OrFault,
    api::{
        RunRef,
        delivery::{Export, Exported, PullRequests, ReadRunDiff, RunDiff, SyncRun, Synced},
    },
};
use sar_runtime::{blocking, funnel::Call};

use super::{git::all_pulls, start::require_absolute};
use crate::{
    Tree,
    lease::Workspace,
    project::{Command, storage::note_export},
    repository::{Store, git::MAIN_BRANCH, tip},
};

/// It is made beside its place and then renamed, so a folder of that name is always whole.
pub async fn export(tree: Tree, _: Call, Export { run, dir }: Export) -> Result<Exported, Fault> {
    require_absolute(&dir)?;
    let store = store_of(&tree, &run).await?;
    let creating = format!("create {}", dir.display());
    let is_free = fs::read_dir(&dir)
        .map_or_else(|error| error.kind() == io::ErrorKind::NotFound, |mut it| it.next().is_none());
    let parent = dir.parent().unwrap_or(&dir).canonicalize().or_fault(&creating)?;
    if !is_free {
        return Err(Fault::invalid(
            format!("{} exists already", dir.display()),
            "Name a new folder.",
        ));
    } else if parent.starts_with(tree.services.dir.path()) {
        let message = "the export would lie in the data directory";
        return Err(Fault::invalid(message, "Name a folder outside it."));
    } else if parent.starts_with(&store.spec.workspace) && store.spec.git.is_none() {
        return Err(Fault::invalid(
            "the export would lie in the workspace that it copies",
            "Name a folder outside it.",
        ));
    }
    let noted = note_export(&tree, store.spec.id, &dir).await?;
    let draft = parent.join(format!(".sar-export-{}", sar_runtime::random_hex()));
    let (into, workspace) = (draft.clone(), store.spec.workspace.clone());
    let made = match store.spec.git {
        Some(_) => {
            store
                .with(move |repository| {
                    let main = tip(repository, MAIN_BRANCH)?;
                    repository.export(&main, &into).map(|()| (Some(main), Vec::new()))
                })
                .await
        }
        None => {
            blocking(move || {
                Workspace::open(&workspace)?.copy_to(&into).map(|skipped| (None, skipped))
            })
            .await
        }
    };
    // Its folder is deleted only after the journal says so, which makes this copy a whole one.
    let made = tree.services.require_files(store.spec.id).and(made);
    let placed = made.and_then(|made| fs::rename(&draft, &dir).map(|()| made).or_fault(&creating));
    let (commit, skipped) = placed.inspect_err(|_| drop(fs::remove_dir_all(&draft)))?;
    if skipped.is_empty() {
        tree.services.journal.commit(noted).await?;
    }
    Ok(Exported { dir, commit, skipped })
}

pub async fn diff(
    tree: Tree,
    _: Call,
    ReadRunDiff { run, names_only }: ReadRunDiff,
) -> Result<RunDiff, Fault> {
    let store = store_of(&tree, &run).await?;
    let (base, own) = (store.git()?.base.clone(), store.own_files());
    store
        .with(move |repository| {
            let main = tip(repository, MAIN_BRANCH)?;
            let own: Vec<_> = own.iter().map(String::as_str).collect();
            let mut changes = repository.changes(&base, &main)?;
            changes
                .retain(|change| !own.iter().any(|own| Path::new(&change.path).starts_with(own)));
            let patch =
                if names_only { String::new() } else { repository.diff(&base, &main, &own)? };
            Ok(RunDiff { changes, patch })
        })
        .await
}

pub async fn pulls(tree: Tree, _: Call, RunRef { run }: RunRef) -> Result<PullRequests, Fault> {
    let spec = tree.inspect(tree.resolve(&run)?, |run, _| run.spec.clone()).await?;
    let store = Store::new(tree.services.clone(), spec);
    store.git()?;
    Ok(PullRequests { pulls: all_pulls(&tree, store.spec.id).await? })
}

pub async fn sync(tree: Tree, call: Call, SyncRun { run, keep }: SyncRun) -> Result<Synced, Fault> {
    let store = store_of(&tree, &run).await?;
    let (id, dir) = (store.spec.id, store.spec.workspace.clone());
    let written = tree.inspect(id, |run, _| run.repository.written.clone()).await?;
    let (commit, changes) = store.write_back(written, keep).await?;
    tree.command(id, call, Command::WrittenBack(commit), |_| Synced { dir, changes }).await
}

async fn store_of(tree: &Tree, run: &str) -> Result<Store, Fault> {
    let spec = tree.inspect(tree.resolve_with_files(run)?, |run, _| run.spec.clone()).await?;
    Ok(Store::new(tree.services.clone(), spec))
}
