use std::{
    fs::{self, File},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use sar_protocols::{Fault, OrFault, RunId, api::git::CommitId, workflow::file::WorkflowFile};
use sar_runtime::{DataDir, files};

use super::{equipment::unpack_bundles, fork::Estate, repository};
use crate::{
    lease::{DirectoryLock, Input, MEMORY_FILE, copy_inputs},
    project::RunSpec,
    services::Services,
};

/// What a run starts from.
pub struct Files {
    pub inputs: Vec<Input>,
    pub source: Option<PathBuf>,
    pub selection: Vec<String>,
    /// A fork has that instead.
    pub estate: Option<Estate>,
}

pub struct Prepared {
    pub inputs: Vec<String>,
    /// With Git, the first commit.
    pub base: CommitId,
    pub warnings: Vec<String>,
    /// Keeps other runs out until the run's own lease has the directory.
    pub lock: DirectoryLock,
}

/// The real path of the user's folder, or else a new one in the data directory.
pub fn locate(chosen: Option<&Path>, run: RunId, data: &DataDir) -> Result<PathBuf, Fault> {
    let Some(chosen) = chosen else { return Ok(data.run(run).join("workspace")) };
    // The folder itself may be new, but a missing parent is more likely a typing mistake.
    let real = match (chosen.parent(), chosen.file_name()) {
        (Some(parent), Some(name)) if !chosen.exists() => {
            parent.canonicalize().map(|parent| parent.join(name))
        }
        _ => chosen.canonicalize(),
    };
    let real = real.or_fault(format_args!("use the folder {}", chosen.display()))?;
    if real.starts_with(data.path()) || data.path().starts_with(&real) {
        return Err(Fault::invalid(
            format!(
                "the folder {} overlaps the data directory {}",
                real.display(),
                data.path().display()
            ),
            "Pick a folder outside it, or pass the files with --input.",
        ));
    } else if real.to_str().is_none() {
        return Err(Fault::invalid(
            format!("the path {} is not UTF-8", real.display()),
            "Pick another folder.",
        ));
    }
    Ok(real)
}

/// Points a command at its script beside the workflow, unless the workspace starts with one of that
/// name. It is settled now, so that no Agent can later put its own in another's way.
pub fn locate_script(command: &mut [String], workspace: &Path, folder: &Path) {
    let script = command.iter_mut().enumerate().find(|(index, word)| {
        // A bare program name means the one on the PATH, unless a program of that name is here.
        let is_usable =
            |file: fs::Metadata| file.is_file() && (*index > 0 || file.mode() & 0o111 != 0);
        Path::new(word).is_relative() && folder.join(word).metadata().is_ok_and(is_usable)
    });
    if let Some((_, word)) = script.filter(|(_, word)| !workspace.join(word).exists()) {
        *word = folder.join(&word).to_string_lossy().into();
    }
}

pub fn prepare(
    spec: &RunSpec,
    files: &Files,
    file: &WorkflowFile,
    services: &Services,
) -> Result<Prepared, Fault> {
    let run_dir = services.dir.run(spec.id);
    let is_new = !run_dir.exists();
    let unpacked = unpack_bundles(file, &services.dir.bundles(spec.id))
        .or_fault("unpack the workflow's bundles");
    let prepared = unpacked.and_then(|()| match &files.estate {
        Some(estate) => estate.fill(spec, services),
        None => fill(spec, files, services),
    });
    if prepared.is_err() && is_new {
        // No record names this folder, and it holds nothing but copies.
        let _ = fs::remove_dir_all(run_dir);
    }
    prepared
}

fn fill(
    spec: &RunSpec,
    Files { inputs, source, selection, .. }: &Files,
    services: &Services,
) -> Result<Prepared, Fault> {
    let (run, root, run_dir) = (spec.id, &spec.workspace, services.dir.run(spec.id));
    let creating = format!("create the workspace {}", root.display());
    let (source, mut warnings) = ((source.as_deref(), &selection[..]), Vec::new());
    files::create_private_dir(&run_dir).or_fault(&creating)?;
    if spec.git.is_none() && source.0.is_some() {
        let snapshot = repository::create(services, run, source, None, &mut warnings)?;
        repository::unpack(services, run, &snapshot, root)?;
    }
    // It may be a misspelling of the folder with the user's work.
    if !root.exists() && !root.starts_with(services.dir.path()) {
        warnings.push(format!(
            "The workspace {} did not exist, so the run starts in an empty one.",
            root.display()
        ));
    }
    fs::create_dir_all(root).or_fault(&creating)?;
    let lock = services.ports.locks.try_lock(root, run)?.ok_or_else(|| {
        Fault::conflict(
            format!(
                "another run is working in {}, or in a folder above or beneath it",
                root.display()
            ),
            "Wait for that run or cancel it (see `sarctl list`), or pick another --workspace.",
        )
    })?;
    let (inputs, base) = if spec.git.is_some() {
        let overlay = run_dir.join("inputs");
        fs::create_dir_all(&overlay).or_fault(&creating)?;
        let inputs = copy_inputs(inputs, &overlay, &services.dir)?;
        let base = repository::create(services, run, source, Some(&overlay), &mut warnings)?;
        fs::remove_dir_all(overlay).map(|()| (inputs, base)).or_fault(&creating)?
    } else {
        if root.starts_with(&run_dir) && root.join(MEMORY_FILE).symlink_metadata().is_err() {
            File::create(root.join(MEMORY_FILE)).or_fault(&creating)?;
        }
        (copy_inputs(inputs, root, &services.dir)?, CommitId::new())
    };
    let mut holders = root.parent().into_iter().chain(run_dir.ancestors().take(3));
    holders.try_for_each(files::sync).or_fault(&creating)?;
    Ok(Prepared { inputs, base, warnings, lock })
}
