//! Examining the journal, in the same way with a daemon and without.

use sar_protocols::{
    Fault, RunId,
    api::{
        Nothing,
        storage::{DumpJournal, DumpPage, JournalReport},
    },
};
use sar_runtime::{
    blocking,
    funnel::Call,
    journal::{StreamId, View},
};

use crate::{
    Tree,
    project::{Event, runs},
    settings,
};

pub fn verify(view: &View) -> JournalReport {
    view.verify(|row| match run_of(row.stream) {
        Some(_) => row.records::<Event>().map(drop),
        None => settings::check_row(row),
    })
}

pub fn dump(view: &View, DumpJournal { run, position }: &DumpJournal) -> Result<DumpPage, Fault> {
    let only = run.as_deref().map(|prefix| resolve(view, prefix).map(runs::stream)).transpose()?;
    let mut page = view.dump(only, *position)?;
    for record in &mut page.records {
        record.run = u64::from_str_radix(&record.stream, 16).ok().map(StreamId).and_then(run_of);
    }
    Ok(page)
}

pub(super) async fn verify_live(tree: Tree, _: Call, _: Nothing) -> Result<JournalReport, Fault> {
    blocking(move || Ok(verify(&tree.services.journal.view()?))).await
}

pub(super) async fn dump_live(tree: Tree, _: Call, input: DumpJournal) -> Result<DumpPage, Fault> {
    blocking(move || dump(&tree.services.journal.view()?, &input)).await
}

fn run_of(stream: StreamId) -> Option<RunId> {
    Some(RunId::from_bits(stream.0)).filter(|run| runs::stream(*run) == stream)
}

fn resolve(view: &View, prefix: &str) -> Result<RunId, Fault> {
    runs::only_one(prefix, |prefix| {
        let mut found = Vec::new();
        view.scan(&format!("{}{prefix}", runs::SUMMARIES), |_, run| found.push(run))?;
        Ok(found)
    })
}
