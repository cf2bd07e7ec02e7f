//! Getting a run's work out.

use std::path::PathBuf;

use clap::Subcommand;
use sar_protocols::{
    Fault,
    api::{
        RunRef,
        delivery::{
            Export, Exported, PullRequest, PullRequests, ReadRunDiff, RunDiff, SyncRun, Synced,
        },
        git::Change,
    },
};

use super::{
    Context, daemon,
    output::{Exit, one_line, table},
    start::real_path,
};

#[derive(Subcommand)]
pub enum Results {
    /// Copies a run's files to a new folder: with Git those of main, and else the workspace
    Export { run: String, new_dir: PathBuf },
    /// Prints what a run has merged into main, as a patch
    Diff {
        run: String,
        /// Lists only the files
        #[arg(long, alias = "stat")]
        name_only: bool,
    },
    /// Lists a run's pull requests
    Prs { run: String },
    /// Writes main back to the run's workspace, as its completion does
    Sync {
        run: String,
        /// Leaves this path of the workspace as it is, such as one merged by hand; may be repeated
        #[arg(long, value_name = "PATH")]
        keep: Vec<String>,
    },
}

pub async fn execute(context: &Context, command: Results) -> Result<Exit, Fault> {
    let output = context.output;
    Ok(match command {
        Results::Export { run, new_dir } => {
            let export = Export { run, dir: real_path(&new_dir)? };
            let exported: Exported =
                daemon::ensure(context).await?.call("run.export", export).await?;
            exported
                .skipped
                .iter()
                .for_each(|issue| output.note(format_args!("warning: left out {issue}")));
            output.show(&exported, |it| format!("Exported to {}", it.dir.display()))
        }
        Results::Diff { run, name_only } => {
            let diff: RunDiff = context
                .client()?
                .call("run.diff", ReadRunDiff { run, names_only: name_only })
                .await?;
            if name_only || output.is_json {
                output.show(&diff, |it| listed(&it.changes))
            } else {
                output.verbatim(&diff.patch)
            }
        }
        Results::Prs { run } => {
            let PullRequests { pulls } =
                context.client()?.call("run.pulls", RunRef { run }).await?;
            output.show(&pulls, |pulls| {
                let head = ["PR", "STATUS", "AGENT", "INTO", "TITLE"].map(String::from);
                table([head].into_iter().chain(pulls.iter().map(row)))
            })
        }
        Results::Sync { run, keep } => {
            let synced: Synced =
                daemon::ensure(context).await?.call("run.sync", SyncRun { run, keep }).await?;
            output.show(&synced, |it| {
                format!("{}\n{} is up to date.", listed(&it.changes), it.dir.display())
                    .trim()
                    .to_owned()
            })
        }
    })
}

pub fn row(pull: &PullRequest) -> [String; 5] {
    let title = [one_line(&pull.title, 80)]
        .into_iter()
        .chain(pull.url.clone())
        .collect::<Vec<_>>()
        .join("  ");
    [
        format!("#{}", pull.provider_number),
        pull.status.to_string(),
        pull.agent.to_string(),
        pull.base.clone(),
        title,
    ]
}

fn listed(changes: &[Change]) -> String {
    table(changes.iter().map(|change| [change.kind.to_string(), change.path.clone()]))
}
