//! Deleting a run. The journal first forgets it and notes that its folder is to go, so a crash leaves
//! either the whole run or a folder that the next start deletes.

use std::path::{Path, PathBuf};

use sar_protocols::{
    Fault, Issue, OrFault, RunId,
    api::{
        RunSummary,
        storage::{RemoveRun, Removed},
    },
};
use sar_runtime::{DataDir, blocking, files, funnel::Call, journal::Batch};
use serde::{Deserialize, Serialize};

use super::folders::{children, delete, walk};
use crate::{
    Tree,
    lease::MEMORY_FILE,
    project::{Run, Stage, runs},
};

const DISCARDED: &str = "discarded/";

#[derive(Serialize, Deserialize)]
struct Export {
    dir: PathBuf,
    /// The run's last turn by then.
    turns: u64,
}

pub async fn remove(tree: Tree, call: Call, input: RemoveRun) -> Result<Removed, Fault> {
    let id = tree.resolve(&input.run)?;
    tree.clone()
        .housekeep(async move {
            let (_reserved, journal) = (tree.reserve(id).await?, &tree.services.journal);
            let removed = Removed { id, archive: tree.services.summary(id)?.archive };
            match &removed.archive {
                _ if input.force => {}
                None => refuse_to_lose_work(&tree, id).await?,
                Some(file) if file.exists() => {}
                Some(file) => {
                    let message = format!("the archive of {id} is no longer at {}", file.display());
                    return Err(Fault::conflict(
                        message,
                        "If you have it elsewhere, pass --force.",
                    ));
                }
            }
            let mut batch = discarding(id);
            batch.remove(runs::summary_key(id));
            batch.remove(export_key(id));
            call.receipt(&removed, &mut batch);
            journal.forget(runs::stream(id), batch).await?;
            discard(&tree, id).await.map(|()| removed)
        })
        .await
}

/// To be asked before the export begins, and committed after it.
pub async fn note_export(tree: &Tree, id: RunId, dir: &Path) -> Result<Batch, Fault> {
    let is_over = |run: &Run| run.stage != Stage::Open && run.open_turns.is_empty();
    let mut batch = Batch::default();
    if let Some(turns) =
        tree.inspect(id, move |run, _| is_over(run).then_some(run.last_turn.0)).await?
    {
        batch.put(export_key(id), &Export { dir: dir.into(), turns });
    }
    Ok(batch)
}

/// Notes that the run's folder is to go.
pub fn discarding(id: RunId) -> Batch {
    let mut batch = Batch::default();
    batch.put(discard_key(id), &id);
    batch
}

pub fn discard_key(id: RunId) -> String {
    format!("{DISCARDED}{id}")
}

/// Where an archive is unpacked before it becomes the run's folder.
pub fn unpacking_dir(dir: &DataDir, id: RunId) -> PathBuf {
    dir.run(id).with_added_extension("unpacking")
}

pub async fn discard(tree: &Tree, id: RunId) -> Result<(), Fault> {
    let (dir, journal) = (tree.services.dir.clone(), &tree.services.journal);
    let summary = journal.entry::<RunSummary>(&runs::summary_key(id))?;
    if summary.is_none_or(|summary| summary.archive.is_some()) {
        let deleted = blocking(move || {
            [dir.run(id), unpacking_dir(&dir, id)].iter().try_for_each(|path| delete(path))?;
            files::unless_missing(files::sync(&dir.runs()))
        });
        deleted.await.or_fault(format_args!("delete the folder of {id}"))?;
    }
    let mut batch = Batch::default();
    batch.remove(discard_key(id));
    journal.commit(batch).await
}

/// Goes on with what a crash has cut off.
pub async fn finish_discarding(tree: Tree) {
    let finished = tree.clone().housekeep(async move {
        for id in tree.services.journal.entries(DISCARDED)? {
            // One that cannot be deleted must not keep the others.
            let _ = discard(&tree, id).await.inspect_err(|fault| tracing::warn!("{fault}"));
        }
        Ok(())
    });
    // The next start tries again.
    let _ = finished.await;
}

fn export_key(id: RunId) -> String {
    format!("exported/{id}")
}

async fn refuse_to_lose_work(tree: &Tree, id: RunId) -> Result<(), Fault> {
    let export = tree.services.journal.entry(&export_key(id))?;
    let (run, dir) = (tree.inspect(id, |run, _| run.clone()).await?, tree.services.dir.clone());
    let issues = blocking(move || only_here(&run, export, &dir)).await;
    if issues.is_empty() {
        return Ok(());
    }
    let hint =
        format!("Keep it with `sarctl archive {id}` or `export`, or delete it with --force.");
    Err(Fault {
        issues,
        ..Fault::conflict(format!("{id} has work that exists nowhere else"), hint)
    })
}

fn only_here(run: &Run, export: Option<Export>, dir: &DataDir) -> Vec<Issue> {
    let (spec, repository) = (&run.spec, &run.repository);
    let is_exported =
        export.is_some_and(|it| it.turns == run.last_turn.0 && !children(&it.dir).is_empty());
    // Beyond what SAR has put there itself, or has in its records.
    let has_files = |dir: &Path, but: &str| {
        walk(dir).any(|(path, it)| it.is_file() && it.len() > 0 && path != dir.join(but))
    };
    let refs = repository.undelivered_refs().into_iter();
    let mut issues = Vec::from_iter(refs.map(|name| Issue::new(name, "was never merged")));
    match &spec.git {
        _ if is_exported => {}
        Some(git) => {
            let is_written = git.write_back.as_ref().is_some_and(|folder| folder.exists())
                && repository.written == repository.main;
            // What a fork began with may have outlived its source.
            let has_work = repository.main.is_some() || run.is_fork;
            if has_work && !is_written && repository.remote.is_none() {
                issues.push(Issue::new("main", "what was merged has not been exported"));
            }
        }
        None if spec.workspace.starts_with(dir.path())
            && has_files(&spec.workspace, MEMORY_FILE) =>
        {
            issues.push(Issue::new(spec.workspace.to_string_lossy(), "has not been exported"));
        }
        None => {}
    }
    let outputs = children(&dir.experiments(spec.id)).into_iter().map(|job| job.join("out"));
    let outputs = outputs.filter(|out| has_files(out, "metrics.json"));
    issues
        .extend(outputs.map(|out| Issue::new(out.to_string_lossy(), "is an experiment's output")));
    issues
}
