//! Making a data directory of a backup. No daemon can use it before it is whole.

use std::{
    fs::{self, File, Permissions},
    os::unix::fs::PermissionsExt,
    path::Path,
    sync::Arc,
};

use sar_protocols::{
    Fault, OrFault, Timestamp,
    api::{RunSummary, storage::Restored},
};
use sar_runtime::{
    DataDir, Durable, Secrets, files,
    journal::{Journal, RealDisk},
    tarball::{self, Manifest},
};

use super::{
    StorageEvent,
    backup::CONTENT,
    folders::{children, delete, relocate},
    state::relocated,
};
use crate::{
    Policy,
    project::{Command, Run, decide, dispatch, runs},
    settings,
};

/// Inside the directory, which may be a disk of its own.
const DRAFT: &str = ".restoring";

/// It blocks, and is for a process that has nothing else to do.
pub async fn restore(file: &Path, into: &Path) -> Result<Restored, Fault> {
    let manifest = Manifest::read(file, CONTENT)?;
    let restoring = format!("restore into {}", into.display());
    require_empty(into)?;
    tarball::verify(file)?;

    let made = Vec::from_iter(into.ancestors().take_while(|it| it.symlink_metadata().is_err()));
    files::create_private_dir(into).or_fault(&restoring)?;
    let lock = File::open(into).or_fault(&restoring)?;
    lock.try_lock().map_err(|_| {
        Fault::conflict(format!("{} is being restored into", into.display()), "Wait for that.")
    })?;
    let to = require_empty(into).and(into.canonicalize().or_fault(&restoring))?;
    let draft = to.join(DRAFT);
    delete(&draft).or_fault(&restoring)?;
    let restored = prepare(file, &manifest, &draft, &to).await.inspect_err(|_| {
        // Whatever stays is replaced by the next attempt.
        let _ = delete(&draft).and_then(|()| made.iter().try_for_each(fs::remove_dir));
    })?;
    put_in_place(&draft, &to).or_fault(&restoring).map(|()| restored)
}

fn require_empty(dir: &Path) -> Result<(), Fault> {
    if children(dir).iter().all(|path| path.ends_with(DRAFT) || path.ends_with("lost+found")) {
        return Ok(());
    }
    Err(Fault::invalid(
        format!("the data directory {} is not empty", dir.display()),
        "Name a new one with --data-dir, or stop its daemon and move it aside.",
    ))
}

async fn prepare(
    file: &Path,
    Manifest { data_dir: from, at, .. }: &Manifest,
    draft: &Path,
    to: &Path,
) -> Result<Restored, Fault> {
    tarball::unpack(file, draft)?;
    relocate(draft, from, to).or_fault("point the files at their new place")?;
    let (dir, _lock) = DataDir::claim(draft, true)?;
    Secrets::open(&dir)?;
    let journal = Journal::open(&dir.journal(), Arc::new(RealDisk))?;
    settings::relocate(&journal, |path| relocated(path, from, to)).await?;
    sar_runtime::funnel::call_off_later_calls(&journal).await?;

    let all: Vec<RunSummary> = journal.entries(runs::SUMMARIES)?;
    let (data_dir, paused, outside) = (to.into(), Vec::new(), Vec::new());
    let mut restored = Restored { data_dir, taken_at: *at, runs: all.len(), paused, outside };
    for RunSummary { id, archive, .. } in all {
        let (mut run, is_live) =
            (Durable::<Run>::load(&journal, runs::stream(id))?, runs::is_live(&journal, id)?);
        run.decide(Timestamp::now(), |run| {
            if from != to {
                run.emit(StorageEvent::Relocated { from: from.clone(), to: to.into() });
            }
            if is_live {
                decide(run, Command::Restore, &Policy::default())?;
                dispatch(run, |_| Vec::new());
            }
            Ok(())
        })?;
        let archive = archive.map(|file| relocated(&file, from, to).unwrap_or(file));
        let summary = RunSummary { archive, ..run.state().summary() };
        runs::enlist(run.batch(), &summary, is_live);
        run.commit().await?;
        if is_live {
            let workspace = &run.state().spec.workspace;
            restored.paused.push(id);
            restored.outside.extend((!workspace.starts_with(to)).then(|| workspace.clone()));
        }
    }
    journal.close();
    Ok(restored)
}

fn put_in_place(draft: &Path, to: &Path) -> std::io::Result<()> {
    fs::set_permissions(to, Permissions::from_mode(0o700))?;
    for path in children(draft).iter().filter(|path| !path.ends_with(DataDir::MARKER)) {
        files::rename_durably(path, &to.join(path.file_name().unwrap_or_default()))?;
    }
    files::rename_durably(&draft.join(DataDir::MARKER), &to.join(DataDir::MARKER))?;
    fs::remove_dir(draft)
}
