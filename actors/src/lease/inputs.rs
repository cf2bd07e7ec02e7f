//! Copies the user's files into a workspace before its run exists.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, BufRead, BufReader},
    path::{Path, PathBuf},
};

use sar_protocols::{Fault, OrFault};
use sar_runtime::DataDir;
use walkdir::WalkDir;

use super::Workspace;

const FEW_FILES: usize = 32;
const FOLDER: &str = "user_inputs";

pub struct Input {
    pub source: PathBuf,
    /// Its path beneath `user_inputs/`, if not its own name.
    pub name: Option<String>,
}

/// Returns each input's path in the workspace. Nothing is copied unless all can be, and nothing
/// is overwritten, so it is safe to repeat.
pub fn copy_inputs(inputs: &[Input], root: &Path, data: &DataDir) -> Result<Vec<String>, Fault> {
    let workspace = Workspace::open(root)?;
    let (mut files, mut names) = (BTreeMap::new(), Vec::new());
    for input in inputs {
        let source = input
            .source
            .canonicalize()
            .or_fault(format_args!("read the input {}", input.source.display()))?;
        let own_name =
            input.source.file_name().or(source.file_name()).unwrap_or_default().to_string_lossy();
        let name = format!("{FOLDER}/{}", input.name.as_deref().unwrap_or(&own_name));
        list_files(
            &source,
            Path::new(&name),
            &[&root.join(FOLDER), data.path()],
            data,
            &mut files,
        )?;
        names.push(name);
    }

    let mut missing = Vec::new();
    for (target, source) in &files {
        match workspace
            .0
            .open(target)
            .and_then(|there| has_same_bytes(there.into_std(), File::open(source)?))
        {
            Err(error) if error.kind() == io::ErrorKind::NotFound => missing.push((source, target)),
            Ok(true) => {}
            Ok(false) | Err(_) => {
                let message = format!("the workspace already has a different {}", target.display());
                return Err(Fault::conflict(
                    message,
                    "Move it away, or give the input another name.",
                ));
            }
        }
    }
    for (source, target) in &missing {
        copy(source, target, &workspace).or_fault(format_args!("copy {}", source.display()))?;
    }
    sync(files.keys(), &workspace).or_fault("sync the inputs")?;
    Ok(names)
}

fn list_files(
    source: &Path,
    name: &Path,
    skipped: &[&Path],
    data: &DataDir,
    files: &mut BTreeMap<PathBuf, PathBuf>,
) -> Result<(), Fault> {
    let reading = format!("read the input {}", source.display());
    let walk = WalkDir::new(source).follow_links(true).into_iter();
    for entry in walk.filter_entry(|entry| entry.depth() == 0 || !skipped.contains(&entry.path())) {
        let entry = entry.or_fault(&reading)?;
        let real = entry.path().canonicalize().or_fault(&reading)?;
        if real.starts_with(data.private()) {
            return Err(Fault::invalid(
                format!("{} is one of SAR's private files", entry.path().display()),
                "Leave it out of the inputs.",
            ));
        } else if entry.file_type().is_dir() {
            continue;
        } else if !entry.file_type().is_file() {
            return Err(Fault::invalid(
                format!("{} is not a regular file", entry.path().display()),
                "Leave it out of the inputs.",
            ));
        }
        let target: PathBuf =
            name.iter().chain(entry.path().iter().skip(source.iter().count())).collect();
        if files.insert(target.clone(), real.clone()).is_some_and(|other| other != real) {
            let hint = r#"Give one of them another name: {"path": …, "name": …} under `inputs`."#;
            return Err(Fault::invalid(
                format!("two inputs would both become {}", target.display()),
                hint,
            ));
        }
    }
    Ok(())
}

fn copy(source: &Path, target: &Path, workspace: &Workspace) -> io::Result<()> {
    workspace.create_folders(target)?;
    let draft = target.with_file_name(".sar-copying");
    let (mut from, mut to) = (File::open(source)?, workspace.0.create(&draft)?.into_std());
    io::copy(&mut from, &mut to)?;
    to.set_permissions(from.metadata()?.permissions())?;
    workspace.0.rename(draft, &workspace.0, target)
}

/// A few files are synced one by one, which waits for nobody else's writes. Many are synced at once.
fn sync<'a>(
    mut targets: impl ExactSizeIterator<Item = &'a PathBuf>,
    workspace: &Workspace,
) -> io::Result<()> {
    if targets.len() > FEW_FILES {
        return Ok(rustix::fs::syncfs(workspace.0.open(FOLDER)?)?);
    }
    targets.try_for_each(|target| {
        workspace.0.open(target)?.sync_all().and_then(|()| workspace.sync_folders(target))
    })
}

fn has_same_bytes(one: File, other: File) -> io::Result<bool> {
    let (mut one, mut other) = (BufReader::new(one), BufReader::new(other));
    loop {
        let (left, right) = (one.fill_buf()?, other.fill_buf()?);
        let shared = left.len().min(right.len());
        if shared == 0 || left[..shared] != right[..shared] {
            return Ok(left.is_empty() && right.is_empty());
        }
        one.consume(shared);
        other.consume(shared);
    }
}
