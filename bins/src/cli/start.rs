use std::path::{Path, PathBuf};

use sar_protocols::{
    Fault,
    api::{RunStarted, StartRun},
    workflow::{Workflow, file::WorkflowFile},
};
use serde::Serialize;

use super::{
    Context, absolute,
    arguments::RunArguments,
    daemon, follow,
    output::Exit,
    source::{Source, read_text},
};

const REQUIREMENT_FILE: &str = "requirement.md";

pub async fn run(context: &Context, arguments: RunArguments) -> Result<Exit, Fault> {
    let Source { folder, document, checked, .. } = Source::read(&arguments.flow)?;
    let budget = arguments.budget();
    let beside = Some(folder.join(REQUIREMENT_FILE)).filter(|file| file.exists());
    let requirement = match (arguments.requirement, arguments.requirement_file.or(beside)) {
        (Some(text), _) => text,
        (None, Some(file)) => read_text(&file)?,
        (None, None) => {
            let hint = format!(
                "Pass -r TEXT or --requirement-file FILE, or put {REQUIREMENT_FILE} beside the workflow."
            );
            return Err(Fault::invalid("the run has no requirement", hint));
        }
    };
    let start = StartRun {
        workflow: document,
        preset: arguments.flow.preset,
        workflow_dir: Some(real_path(&folder)?),
        requirement,
        title: arguments.title,
        inputs: arguments.inputs.iter().map(|input| real_path(input)).collect::<Result<_, _>>()?,
        workspace: arguments.workspace.as_deref().map(real_path).transpose()?,
        source: arguments.source.as_deref().map(real_path).transpose()?,
        selection: arguments.selection,
        account: arguments.account,
        repository: arguments.repository,
        harness: arguments.harness,
        model: arguments.model,
        gateway: arguments.gateway,
        bindings: arguments.bindings.into_iter().collect(),
        budget,
        unconfined: arguments.unconfined,
        checkpoints: arguments.checkpoints,
        environment: Some(environment()),
        server_variables: server_variables(&checked.file),
    };
    launch(context, "run.start", start, arguments.detach, &checked.workflow).await
}

/// Calls a capability that starts a run, and follows that unless told to detach.
pub async fn launch(
    context: &Context,
    capability: &str,
    input: impl Serialize,
    detach: bool,
    workflow: &Workflow,
) -> Result<Exit, Fault> {
    let client = daemon::ensure(context).await?;
    let started: RunStarted = client.call(capability, input).await?;
    started
        .warnings
        .iter()
        .for_each(|warning| context.output.note(format_args!("warning: {warning}")));
    if detach {
        return Ok(context.output.show(&started, |started| started.id));
    }
    follow::attached(context, client, &started, workflow).await
}

pub fn server_variables(file: &WorkflowFile) -> std::collections::BTreeMap<String, String> {
    let wanted = file.mcp_definitions.values().flat_map(|bundle| bundle.env_from.values());
    wanted.filter_map(|name| Some((name.clone(), std::env::var(name).ok()?))).collect()
}

/// As the daemon must be told it.
pub fn real_path(path: &Path) -> Result<PathBuf, Fault> {
    let path = absolute(path)?;
    match path.to_str() {
        Some(_) => Ok(path),
        None => {
            Err(Fault::invalid(format!("the path {} is not UTF-8", path.display()), "Rename it."))
        }
    }
}

pub fn environment() -> std::collections::BTreeMap<String, String> {
    let all = std::env::vars_os()
        .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    all.filter(|(name, _)| sar_protocols::env::belongs_to_a_run(name)).collect()
}
