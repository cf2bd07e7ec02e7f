//! Reading a workflow, and what goes with it, from the user's files.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use sar_protocols::{
    Fault, OrFault,
    text::{self, join},
    workflow::{self, Checked, MAX_FILE_BYTES, Syntax},
};
use serde_json::{Value, json};

use super::{Context, absolute, arguments::WorkflowArguments, output::Exit};

const FILE_NAMES: [&str; 3] = ["workflow.json", "workflow.yaml", "workflow.yml"];

pub struct Source {
    pub file: PathBuf,
    pub folder: PathBuf,
    pub document: Value,
    pub checked: Checked,
}

impl Source {
    pub fn read(
        WorkflowArguments { workflow: path, preset }: &WorkflowArguments,
    ) -> Result<Self, Fault> {
        let file = if path.is_dir() { file_in(path)? } else { path.clone() };
        let document = workflow::parse(&read(&file)?, Syntax::of(&file))
            .map_err(|fault| in_file(&file, fault))?;
        let checked = workflow::check(document.clone(), preset.as_deref(), &[])
            .map_err(|fault| in_file(&file, fault))?;
        let folder = absolute(&file)?.parent().map(Path::to_owned).unwrap_or_default();
        Ok(Self { file, folder, document, checked })
    }
}

pub fn validate(context: &Context, arguments: &WorkflowArguments) -> Result<Exit, Fault> {
    let Source { file, folder, checked: Checked { file: written, workflow }, .. } =
        Source::read(arguments)?;
    let absent = written.inputs.iter().filter(|input| !folder.join(input.path()).exists());
    let warnings: Vec<_> =
        absent.map(|input| format!("The input {} does not exist yet.", input.path())).collect();
    warnings.iter().for_each(|warning| context.output.note(format_args!("warning: {warning}")));
    let report = json!({"ok": true, "file": file.to_string_lossy(), "warnings": warnings, "workflow": workflow});
    Ok(context.output.show(&report, |_| {
        format!("{} is valid. Agents: {}.", file.display(), join(workflow.agents.keys()))
    }))
}

pub fn read_text(file: &Path) -> Result<String, Fault> {
    let bytes = read(file)?;
    if bytes.len() > MAX_FILE_BYTES {
        return Err(Fault::invalid(
            format!("{} is too large", file.display()),
            "Pass large files with --input.",
        ));
    }
    text::decode(&bytes).map_err(|fault| in_file(file, fault))
}

/// One byte past the limit at most, which is enough to refuse it.
fn read(file: &Path) -> Result<Vec<u8>, Fault> {
    let mut bytes = Vec::new();
    let read = File::open(file)
        .and_then(|opened| opened.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes));
    read.map(|_| bytes).or_fault(format_args!("read {}", file.display()))
}

fn file_in(folder: &Path) -> Result<PathBuf, Fault> {
    match FILE_NAMES.into_iter().filter(|name| folder.join(name).exists()).collect::<Vec<_>>()[..] {
        [only] => Ok(folder.join(only)),
        [] => Err(Fault::invalid(
            format!("{} holds no workflow.json or workflow.yaml", folder.display()),
            "Name the file itself.",
        )),
        ref several => Err(Fault::invalid(
            format!("{} holds {}", folder.display(), join(several)),
            "Name the one that you mean.",
        )),
    }
}

pub fn in_file(file: &Path, fault: Fault) -> Fault {
    Fault { message: format!("{}: {fault}", file.display()), ..fault }
}
