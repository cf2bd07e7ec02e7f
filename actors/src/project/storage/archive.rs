//! Moving a finished run's files into one file, and back. Its records stay in the journal.

use std::{
    fs,
    io::{BufWriter, Write},
    path::{Path, PathBuf},
};

use sar_protocols::{
    Fault, OrFault, RunId,
    api::{
        RunSummary,
        storage::{ArchiveRun, Packed, Unarchived},
    },
};
use sar_runtime::{
    DataDir, blocking, files,
    funnel::Call,
    journal::Batch,
    tarball::{self, Manifest, Packer},
};

use super::{
    folders::{delete, relocate},
    remove::{discard, discard_key, discarding, unpacking_dir},
};
use crate::{
    Tree,
    project::{describe::describe, runs},
    services::Services,
};

const EVENTS_PAGE: usize = 4096;

pub async fn archive(tree: Tree, call: Call, input: ArchiveRun) -> Result<Packed, Fault> {
    let id = tree.resolve(&input.run)?;
    let named = input.file.map(|file| outside(&file, &tree.services.dir)).transpose()?;
    tree.clone()
        .housekeep(async move {
            let (_reserved, services) = (tree.reserve(id).await?, tree.services.clone());
            services.require_files(id)?;
            let manifest = manifest(&tree, id).await?;
            let packed = blocking(move || pack(&services, id, named, &manifest)).await?;

            let (mut batch, archive) = (discarding(id), Some(packed.file.clone()));
            runs::enlist(&mut batch, &RunSummary { archive, ..tree.services.summary(id)? }, false);
            call.receipt(&packed, &mut batch);
            tree.services.journal.commit(batch).await?;
            discard(&tree, id).await.map(|()| packed)
        })
        .await
}

pub async fn unarchive(tree: Tree, call: Call, input: ArchiveRun) -> Result<Unarchived, Fault> {
    let id = tree.resolve(&input.run)?;
    tree.clone()
        .housekeep(async move {
            let (Services { dir, journal, .. }, mut summary) =
                (&*tree.services, tree.services.summary(id)?);
            let recorded = summary.archive.take().ok_or_else(|| {
                Fault::conflict(format!("{id} is not archived"), "Its files are in place.")
            })?;
            let (_reserved, expected) = (tree.reserve(id).await?, manifest(&tree, id).await?);
            let (file, into) = (input.file.unwrap_or(recorded), dir.clone());
            journal.commit(discarding(id)).await?;
            if let Err(fault) = blocking(move || unpack(&file, &expected, id, &into)).await {
                return discard(&tree, id).await.and(Err(fault));
            }

            let (mut batch, unarchived) = (Batch::default(), Unarchived { id, dir: dir.run(id) });
            batch.remove(discard_key(id));
            runs::enlist(&mut batch, &summary, false);
            call.receipt(&unarchived, &mut batch);
            journal.commit(batch).await?;
            // A file of the user's stays. SAR's own would only take space.
            let _ = fs::remove_file(usual_place(dir, id));
            Ok(unarchived)
        })
        .await
}

/// The real path of a file that is to be written, which nothing in the data directory may be.
pub fn outside(file: &Path, dir: &DataDir) -> Result<PathBuf, Fault> {
    let refusal = |problem| {
        let hint = "Give the absolute path of a file outside the data directory.";
        Err(Fault::invalid(format!("{} {problem}", file.display()), hint))
    };
    let parts =
        file.parent().zip(file.file_name()).filter(|_| file.is_absolute() && !file.is_dir());
    let Some((parent, name)) = parts else { return refusal("is not the path of a file") };
    match parent.canonicalize().or_fault(format_args!("write {}", file.display()))? {
        parent if parent.starts_with(dir.path()) => refusal("lies in the data directory"),
        parent => Ok(parent.join(name)),
    }
}

fn usual_place(dir: &DataDir, id: RunId) -> PathBuf {
    dir.archives().join(format!("{id}.tar.zst"))
}

async fn manifest(tree: &Tree, id: RunId) -> Result<Manifest, Fault> {
    let turns = tree.inspect(id, |run, _| run.last_turn.0).await?;
    Ok(Manifest::new(format!("an archive of {id}"), turns, &tree.services.dir))
}

fn pack(
    Services { dir, journal, .. }: &Services,
    id: RunId,
    named: Option<PathBuf>,
    manifest: &Manifest,
) -> Result<Packed, Fault> {
    let writing = format!("archive {id}");
    if named.is_none() {
        let made = files::create_private_dir(&dir.archives());
        made.and_then(|()| files::sync(dir.path())).or_fault(&writing)?;
    }
    let mut packer = Packer::create(&named.unwrap_or(usual_place(dir, id)), manifest)?;
    let events = packer.scratch().or_fault(&writing)?;
    let (mut lines, mut after) = (BufWriter::new(&events), 0);
    while let page @ [.., last] = &journal.read(runs::stream(id), after, EVENTS_PAGE)?[..] {
        for record in page {
            writeln!(lines, "{}", serde_json::json!(describe(id, record))).or_fault(&writing)?;
        }
        after = last.seq;
    }
    lines.flush().or_fault(&writing)?;
    packer.add_file(Path::new("events.jsonl"), &events).or_fault(&writing)?;
    packer.add_tree(&dir.runs(), Path::new(&id.to_string()), &|_| true).or_fault(&writing)?;
    if !packer.skipped.is_empty() {
        let hint = "Make them readable or delete them. Nothing has changed.";
        let fault = Fault::conflict("some of the run's files cannot be read", hint);
        return Err(Fault { issues: packer.skipped, ..fault });
    }
    packer.finish()
}

fn unpack(file: &Path, expected: &Manifest, id: RunId, dir: &DataDir) -> Result<(), Fault> {
    let found = Manifest::read(file, &expected.content).map_err(|fault| Fault {
        hint: format!("If the archive has moved: sarctl unarchive {id} FILE"),
        ..fault
    })?;
    if found.revision != expected.revision {
        let message = format!("{} is from before the run's last turns", file.display());
        return Err(Fault::invalid(message, "Name its latest archive."));
    }
    tarball::verify(file)?;
    let (draft, folder, unpacking) =
        (unpacking_dir(dir, id), dir.run(id), format!("unarchive {id}"));
    delete(&draft).and_then(|()| delete(&folder)).or_fault(&unpacking)?;
    tarball::unpack(file, &draft)?;
    relocate(&draft, &found.data_dir, dir.path()).or_fault(&unpacking)?;
    // A run whose folder had been deleted by hand has none in its archive.
    let placed = files::unless_missing(files::rename_durably(&draft.join(id.to_string()), &folder));
    placed.and_then(|()| delete(&draft)).or_fault(&unpacking)
}
