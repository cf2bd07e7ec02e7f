//! Measuring, freeing and copying what is on disk.

use std::{path::PathBuf, time::Duration};

use clap::Subcommand;
use sar_protocols::{
    Fault, Issue,
    api::storage::{
        ArchiveRun, CollectGarbage, Collected, DiskUse, MakeBackup, Packed, ReadDiskUse, RemoveRun,
        Removed, Restored, Unarchived,
    },
    text::{join, size},
};

use super::{
    Context, daemon,
    journal::{self, JournalAction},
    output::{Exit, Output, one_line, table},
    start::real_path,
};

#[derive(Subcommand)]
pub enum Storage {
    /// Shows the space that runs take, and what is free
    Disk { run: Option<String> },
    /// Moves a finished run's files into one .tar.zst; its status and events stay readable
    Archive {
        run: String,
        /// [default: archives/RUN.tar.zst in the data directory]
        file: Option<PathBuf>,
    },
    /// Brings an archived run's files back
    Unarchive {
        run: String,
        /// Its archive, if that has moved
        file: Option<PathBuf>,
    },
    /// Deletes finished runs with their files and records, but never a workspace of your own
    Rm {
        #[arg(required = true, value_name = "RUN")]
        runs: Vec<String>,
        /// Also those with work that exists nowhere else
        #[arg(long, short)]
        force: bool,
    },
    /// Deletes what finished runs no longer need
    Gc {
        /// For what finished runs have left, and the stored outcomes of calls [default: 7d]
        #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
        older_than: Option<Duration>,
        /// For audit records [default: 90d]
        #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
        audit_older_than: Option<Duration>,
        /// Only shows what would be deleted
        #[arg(long)]
        dry_run: bool,
    },
    /// Writes the whole data directory, keys included, to one .tar.zst while runs go on
    Backup { file: PathBuf },
    /// Makes a new or empty data directory of a backup; its unfinished runs are paused
    Restore { file: PathBuf },
    /// Checks or prints the journal, with or without a daemon
    #[command(subcommand)]
    Journal(JournalAction),
}

pub async fn execute(context: &Context, command: Storage) -> Result<Exit, Fault> {
    let (output, client) = (context.output, daemon::ensure(context));
    let archive = |run, file: Option<PathBuf>| {
        Ok::<_, Fault>(ArchiveRun { run, file: file.as_deref().map(real_path).transpose()? })
    };
    Ok(match command {
        Storage::Disk { run } => {
            output.show(&context.client()?.call("disk.use", ReadDiskUse { run }).await?, render_use)
        }
        Storage::Archive { run, file } => {
            packed(output, &client.await?.call("run.archive", archive(run, file)?).await?)
        }
        Storage::Unarchive { run, file } => {
            let done: Unarchived = client.await?.call("run.unarchive", archive(run, file)?).await?;
            output.show(&done, |it| format!("The run's files are back in {}", it.dir.display()))
        }
        Storage::Rm { runs, force } => {
            let (client, mut removed, mut faults) = (client.await?, Vec::new(), Vec::new());
            for run in runs {
                match client.call("run.remove", RemoveRun { run, force }).await {
                    Ok(one) => removed.push(one),
                    Err(fault) => faults.push(fault),
                }
            }
            // With --json, stdout holds one value: the list, or else the last error.
            let plain = Output { is_json: false };
            match faults.pop() {
                None => output.show(&removed, |all| {
                    Vec::from_iter(all.iter().map(render_removed)).join("\n")
                }),
                Some(last) => {
                    removed.iter().for_each(|one| plain.note(render_removed(one)));
                    faults.into_iter().for_each(|fault| _ = plain.fault(fault));
                    output.fault(last)
                }
            }
        }
        Storage::Gc { older_than, audit_older_than, dry_run: preview } => {
            let [older_than_seconds, audit_older_than_seconds] =
                [older_than, audit_older_than].map(|age| age.map(|age| age.as_secs()));
            let input = CollectGarbage { older_than_seconds, audit_older_than_seconds, preview };
            let client = if preview { context.client()? } else { client.await? };
            let collected: Collected = client.call("disk.collect", input).await?;
            warn(output, "could not delete", &collected.skipped);
            output.show(&collected, |it| render_collected(it, preview))
        }
        Storage::Backup { file } => {
            // A daemon that a mistyped directory got would back up nothing, and succeed.
            let input = MakeBackup { file: real_path(&file)? };
            let is_used = context.dir()?.journal().exists();
            let client = if is_used { client.await? } else { context.client()? };
            packed(output, &client.call("disk.backup", input).await?)
        }
        Storage::Restore { file } => {
            let into = real_path(context.dir()?.path())?;
            output
                .show(&sar_actors::project::storage::restore(&file, &into).await?, render_restored)
        }
        Storage::Journal(action) => journal::execute(context, action).await?,
    })
}

fn packed(output: Output, packed: &Packed) -> Exit {
    warn(output, "left out", &packed.skipped);
    output.show(packed, |it| format!("Wrote {} ({})", it.file.display(), size(it.bytes)))
}

fn warn(output: Output, what: &str, issues: &[Issue]) {
    issues.iter().for_each(|issue| output.note(format_args!("warning: {what} {issue}")));
}

fn render_use(DiskUse { runs, shared, free, floor }: &DiskUse) -> String {
    let listed = |kinds: &std::collections::BTreeMap<String, u64>| {
        let mut kinds = Vec::from_iter(kinds.iter().filter(|(_, bytes)| **bytes > 0));
        kinds.sort_by_key(|(_, bytes)| std::cmp::Reverse(**bytes));
        join(kinds.into_iter().map(|(kind, bytes)| format!("{kind} {}", size(*bytes))))
    };
    let rows = runs.iter().map(|run| {
        let archived = run.archive.as_ref().map(|file| format!("archived in {}", file.display()));
        let kinds = archived.unwrap_or_else(|| listed(&run.kinds));
        [run.id.to_string(), size(run.total), one_line(&run.title, 30), kinds]
    });
    let head = ["RUN", "SIZE", "TITLE", "OF WHICH"].map(String::from);
    let (runs, shared) = (table([head].into_iter().chain(rows)), listed(shared));
    format!(
        "{runs}\n\nBeside them: {shared}\nFree: {}; runs pause below {}",
        size(*free),
        size(*floor)
    )
}

fn render_removed(Removed { id, archive }: &Removed) -> String {
    let kept = archive.as_ref().map(|file| format!(" Its archive stays: {}", file.display()));
    format!("Removed {id}.{}", kept.unwrap_or_default())
}

fn render_collected(collected: &Collected, is_preview: bool) -> String {
    let Collected { folders, call_outcomes, audit_records, .. } = collected;
    let rows =
        folders.iter().map(|it| [size(it.bytes), it.kind.clone(), it.path.display().to_string()]);
    let sum = format!(
        "{} {} of files, {call_outcomes} stored outcomes and {audit_records} audit records.",
        if is_preview { "Would delete" } else { "Deleted" },
        size(folders.iter().map(|it| it.bytes).sum())
    );
    format!("{}\n{sum}", table(rows)).trim_start().into()
}

fn render_restored(Restored { data_dir, taken_at, runs, paused, outside }: &Restored) -> String {
    let mut lines =
        vec![format!("Restored {runs} runs as of {taken_at} into {}", data_dir.display())];
    lines
        .extend(paused.iter().map(|run| format!("{run} is paused. To go on: sarctl resume {run}")));
    lines.extend(outside.iter().map(|dir| {
        format!("No backup holds the workspace {}: put it in place first.", dir.display())
    }));
    lines.join("\n")
}
