use std::{
    fs::{self, File},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use sar_protocols::{Fault, OrFault, RunId, workflow::file::WorkflowFile};
use sar_runtime::{DataDir, files};

use super::equipment::unpack_bundles;
use crate::{
    lease::{DirectoryLock, Input, MEMORY_FILE, copy_inputs},
    services::Services,
};

pub struct Prepared {
    pub inputs: Vec<String>,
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
    let real = real.or_fault(format_args!("use {} as the workspace", chosen.display()))?;
    if real.starts_with(data.path()) || data.path().starts_with(&real) {
        return Err(Fault::invalid(
            format!(
                "the workspace {} overlaps the data directory {}",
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
    root: &Path,
    run: RunId,
    inputs: &[Input],
    file: &WorkflowFile,
    services: &Services,
) -> Result<Prepared, Fault> {
    let run_dir = services.dir.run(run);
    let is_new = !run_dir.exists();
    let unpacked =
        unpack_bundles(file, &services.dir.bundles(run)).or_fault("unpack the workflow's bundles");
    let prepared = unpacked.and_then(|()| fill(root, run, inputs, services));
    if prepared.is_err() && is_new {
        // No record names this folder, and it holds nothing but copies.
        let _ = fs::remove_dir_all(run_dir);
    }
    prepared
}

fn fill(root: &Path, run: RunId, inputs: &[Input], services: &Services) -> Result<Prepared, Fault> {
    let creating = format!("create the workspace {}", root.display());
    let run_dir = services.dir.run(run);
    files::create_private_dir(&run_dir)
        .and_then(|()| fs::create_dir_all(root))
        .or_fault(&creating)?;
    let lock = services.ports.locks.try_lock(root, run)?.ok_or_else(|| {
        Fault::conflict(
            format!(
                "another run is working in {}, or in a folder above or beneath it",
                root.display()
            ),
            "Wait for that run or cancel it (see `sarctl list`), or pick another --workspace.",
        )
    })?;
    if root.starts_with(&run_dir) {
        File::create(root.join(MEMORY_FILE)).or_fault(&creating)?;
    }
    let inputs = copy_inputs(inputs, root, &services.dir)?;
    root.ancestors()
        .skip(1)
        .take(if root.starts_with(&run_dir) { 3 } else { 1 })
        .try_for_each(files::sync)
        .or_fault(&creating)?;
    Ok(Prepared { inputs, lock })
}
