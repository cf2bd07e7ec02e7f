//! Examining the journal: through the daemon if one answers, and else in its file.

use clap::Subcommand;
use sar_actors::project::storage::{dump, verify};
use sar_client::{Client, Patience};
use sar_protocols::{
    Fault,
    api::{
        DaemonStatus, Nothing,
        storage::{DumpJournal, DumpPage, JournalReport},
    },
};
use sar_runtime::journal::View;

use super::{
    Context,
    output::{Exit, Output},
    session_token,
};

#[derive(Subcommand)]
pub enum JournalAction {
    /// Checks every checksum, and that all records are in order without gaps
    Verify,
    /// Prints the records of one run, or all, as JSON lines without secrets
    Dump { run: Option<String> },
}

enum Source {
    Daemon(Client),
    File(Box<View>),
}

pub async fn execute(context: &Context, action: JournalAction) -> Result<Exit, Fault> {
    let source = source(context).await?;
    let is_sound = match action {
        JournalAction::Verify => {
            let report = match source {
                Source::Daemon(client) => client.call("journal.verify", Nothing {}).await?,
                Source::File(view) => verify(&view),
            };
            context.output.show(&report, render);
            report.problems.is_empty()
        }
        JournalAction::Dump { run } => print_all(&source, DumpJournal { run, position: 0 }).await?,
    };
    Ok(if is_sound { Exit::Done } else { Exit::Error })
}

async fn source(context: &Context) -> Result<Source, Fault> {
    let probe = context.client()?.with_patience(Patience::None);
    let is_away = session_token().is_none()
        && !probe.call("daemon.status", Nothing {}).await.is_ok_and(|it: DaemonStatus| it.ready);
    Ok(match is_away {
        true => Source::File(Box::new(View::of_file(&context.dir()?.journal())?)),
        false => Source::Daemon(context.client()?),
    })
}

/// Returns whether every row could be read.
async fn print_all(source: &Source, mut request: DumpJournal) -> Result<bool, Fault> {
    let (output, mut is_sound) = (Output { is_json: true }, true);
    loop {
        let DumpPage { records, problems, next } = match source {
            Source::Daemon(client) => client.call("journal.dump", &request).await?,
            Source::File(view) => dump(view, &request)?,
        };
        output.show_each(&records, |_| String::new());
        problems.iter().for_each(|problem| output.note(format_args!("warning: {problem}")));
        is_sound &= problems.is_empty();
        let Some(next) = next else { return Ok(is_sound) };
        request.position = next;
    }
}

fn render(JournalReport { streams, records, entries, problems }: &JournalReport) -> String {
    let read = format!("{records} records in {streams} streams, and {entries} entries");
    match problems.is_empty() {
        true => format!("The journal is sound: {read}."),
        false => format!(
            "{}\nThe journal is damaged; {read} were read. `sarctl journal dump` prints what is \
             left, and `sarctl restore` makes a data directory of a backup.",
            problems.join("\n")
        ),
    }
}
