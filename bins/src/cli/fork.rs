//! `sarctl fork`.

use std::path::PathBuf;

use clap::Args;
use sar_protocols::{
    Fault,
    api::{ForkPoints, ForkRun, RunRef},
    workflow::Workflow,
};

use super::{
    Context,
    arguments::WorkflowArguments,
    output::{Exit, one_line, table},
    source::Source,
    start,
};

#[derive(Args)]
pub struct ForkArguments {
    run: String,
    /// The fork point, as --list or `sarctl events` numbers it
    #[arg(long, value_name = "SEQ", required_unless_present = "list")]
    at: Option<u64>,
    /// Lists the fork points instead
    #[arg(long, conflicts_with_all = ["at", "model", "workflow", "title", "detach"])]
    list: bool,
    /// Overrides the model of every Agent that has one
    #[arg(long)]
    model: Option<String>,
    /// Goes on with this workflow instead
    #[arg(long, value_name = "FILE")]
    workflow: Option<PathBuf>,
    /// Picks one workflow from that library
    #[arg(long, value_name = "ID", requires = "workflow")]
    preset: Option<String>,
    #[arg(long)]
    title: Option<String>,
    /// Prints the new run's id and returns
    #[arg(long)]
    detach: bool,
}

pub async fn execute(context: &Context, arguments: ForkArguments) -> Result<Exit, Fault> {
    let ForkArguments { run, at, list, model, workflow, preset, title, detach } = arguments;
    let Some(at) = at.filter(|_| !list) else { return list_points(context, run).await };
    let mut fork = ForkRun { run, at, model, preset: preset.clone(), title, ..ForkRun::default() };
    let mut described = Workflow::default();
    if let Some(workflow) = workflow {
        let Source { folder, document, checked, .. } =
            Source::read(&WorkflowArguments { workflow, preset })?;
        (fork.workflow, fork.workflow_dir) = (Some(document), Some(start::real_path(&folder)?));
        (fork.server_variables, described) =
            (start::server_variables(&checked.file), checked.workflow);
    }
    start::launch(context, "run.fork", fork, detach, &described).await
}

async fn list_points(context: &Context, run: String) -> Result<Exit, Fault> {
    let ForkPoints { points } = context.client()?.call("run.fork_points", RunRef { run }).await?;
    Ok(context.output.show(&points, |points| {
        let rows = points.iter().map(|it| {
            [
                it.seq.to_string(),
                format!("{:.19}", it.at.to_string()),
                format!("{}#{}", it.agent, it.turn),
                format!("{:.12}", it.commit),
                one_line(&it.summary, 80),
            ]
        });
        let heading = ["SEQ", "TIME", "AFTER", "COMMIT", "HANDOFF"].map(String::from);
        table([heading].into_iter().chain(rows))
    }))
}
