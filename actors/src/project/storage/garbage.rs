//! Deleting what nothing needs any more, and what is nobody's work.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use sar_protocols::{
    Fault, Issue, RunId, Timestamp,
    api::{
        RunSummary,
        storage::{CollectGarbage, Collected, Garbage},
    },
};
use sar_runtime::{
    blocking,
    funnel::Call,
    journal::{Batch, Journal, StreamId},
};
use serde::{Deserialize, de::IgnoredAny};

use super::folders::{HOMES, SPOOLS, TEMPORARY, children, delete, kind_of, size_of};
use crate::{Tree, project::runs, services::Services};

const AUDIT: StreamId = StreamId(0);
const OUTCOMES: &str = "call/";
const DAY: Duration = Duration::from_hours(24);
const USUAL_DAYS: u32 = 7;
const USUAL_AUDIT_DAYS: u32 = 90;
const PAGE: usize = 1000;

/// A folder, and what kind it is.
type Found = Vec<(PathBuf, &'static str)>;

#[derive(Deserialize)]
struct Outcome {
    #[serde(default)]
    at: Option<Timestamp>,
}

pub async fn collect(tree: Tree, call: Call, input: CollectGarbage) -> Result<Collected, Fault> {
    let age = input.older_than_seconds.map_or(USUAL_DAYS * DAY, Duration::from_secs);
    let audit_age =
        input.audit_older_than_seconds.map_or(USUAL_AUDIT_DAYS * DAY, Duration::from_secs);
    // A younger call may yet be resent, and a younger folder be that of a run which is being started.
    let (safe_age, preview) = (age.max(DAY), input.preview);
    tree.clone()
        .housekeep(async move {
            let (services, journal) = (tree.services.clone(), &tree.services.journal);
            let (folders, skipped) = Default::default();
            let mut done = Collected { folders, skipped, call_outcomes: 0, audit_records: 0 };
            done = blocking(move || clear(unowned(&services, safe_age), preview, done)).await;
            for RunSummary { id, status, .. } in tree.summaries("")? {
                let root = tree.services.dir.run(id);
                if status.is_finished()
                    && !leftovers(&root).is_empty()
                    && let Ok(_reserved) = tree.reserve(id).await
                    && is_older(tree.inspect(id, |run, _| run.updated_at).await?, age)
                {
                    done = blocking(move || clear(leftovers(&root), preview, done)).await;
                }
            }

            let read = journal.clone();
            let old = blocking(move || {
                let cutoff =
                    Timestamp(Timestamp::now().0.saturating_sub(safe_age.as_millis() as u64));
                let outcomes =
                    [old_outcomes(&read, safe_age)?, call.funnel().entries_settled_before(cutoff)?];
                Ok::<_, Fault>((outcomes.concat(), old_audit(&read, audit_age)?))
            });
            let (keys, (count, through)) = old.await?;
            if !preview {
                for keys in keys.chunks(PAGE) {
                    let mut batch = Batch::default();
                    keys.iter().for_each(|key| batch.remove(key.clone()));
                    journal.commit(batch).await?;
                }
                journal.trim(AUDIT, through).await?;
            }
            Ok(Collected { call_outcomes: keys.len() as u64, audit_records: count, ..done })
        })
        .await
}

fn clear(found: Found, preview: bool, mut done: Collected) -> Collected {
    for (path, kind) in found {
        let bytes = size_of(&path);
        match if preview { Ok(()) } else { delete(&path) } {
            Ok(()) => done.folders.push(Garbage { path, kind: kind.into(), bytes }),
            Err(error) => done.skipped.push(Issue::new(path.to_string_lossy(), error.to_string())),
        }
    }
    done
}

/// The homes, temporary files and spools of a run's Agents.
fn leftovers(root: &Path) -> Found {
    let is_folder = |path: &PathBuf| path.symlink_metadata().is_ok_and(|it| it.is_dir());
    let within = |paths: Vec<PathBuf>| {
        Vec::from_iter(paths.into_iter().filter(is_folder).flat_map(|path| children(&path)))
    };
    let parts = within(vec![root.into()]).into_iter();
    let (agents, mut seats): (Vec<_>, Vec<_>) = parts
        .filter(|part| part.ends_with("agents") || part.ends_with("check"))
        .partition(|part| part.ends_with("agents"));
    seats.extend(within(agents));
    let kinds = within(seats).into_iter().filter_map(|path| {
        let kind = kind_of(path.strip_prefix(root).ok()?);
        [HOMES, TEMPORARY, SPOOLS].contains(&kind).then_some((path, kind))
    });
    kinds.collect()
}

fn unowned(Services { dir, journal, ports, .. }: &Services, age: Duration) -> Found {
    let is_old = |path: &Path| {
        let changed = path.symlink_metadata().and_then(|it| it.modified());
        changed.is_ok_and(|at| at.elapsed().is_ok_and(|since| since >= age))
    };
    let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let orphans = children(&dir.runs()).into_iter().filter(|path| {
        RunId::try_from(name(path)).is_ok_and(|id| {
            matches!(journal.entry::<IgnoredAny>(&runs::summary_key(id)), Ok(None)) && is_old(path)
        })
    });
    // No archive is being written, since it is this operation's turn.
    let drafts = children(&dir.archives()).into_iter().filter(|it| name(it).ends_with(".partial"));
    let helpers = ports.processes.iter().flat_map(|processes| processes.unused_helpers());
    let orphans = orphans.map(|path| (path, "unknown run"));
    orphans
        .chain(drafts.map(|path| (path, "draft")))
        .chain(helpers.map(|path| (path, "helper")))
        .collect()
}

fn old_outcomes(journal: &Journal, age: Duration) -> Result<Vec<String>, Fault> {
    let mut keys = Vec::new();
    journal.view()?.scan(OUTCOMES, |key, Outcome { at }| {
        keys.extend(at.filter(|at| is_older(*at, age)).map(|_| key.to_owned()))
    })?;
    Ok(keys)
}

/// How many there are, and the `seq` of the last.
fn old_audit(journal: &Journal, age: Duration) -> Result<(u64, u64), Fault> {
    let (now, mut count, mut through) = (Timestamp::now(), 0, 0);
    loop {
        let page = journal.read::<IgnoredAny>(AUDIT, through, PAGE)?;
        let old = page.iter().take_while(|record| record.at + age < now).count();
        let Some(last) = page[..old].last() else { return Ok((count, through)) };
        (count, through) = (count + old as u64, last.seq);
    }
}

fn is_older(at: Timestamp, age: Duration) -> bool {
    Timestamp::now().since(at) >= age
}
