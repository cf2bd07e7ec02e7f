//! Finding runs, and reaching their Projects.

use std::sync::Arc;

use sar_protocols::{
    Code, Fault, RunId, Timestamp,
    api::{Need, RunSummary, Status},
    text::{clip, join},
};
use sar_runtime::{
    Durable, blocking,
    funnel::Call,
    journal::{Batch, Journal, Record, StreamId},
    supervisor::Reply,
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::{Command, Event, ProjectMessage, Run, RunSpec};
use crate::{
    Tree, notify,
    root::{RootMessage, Whereabouts},
    services::Services,
};

const HISTORY_PAGE: usize = 4096;
pub const SUMMARIES: &str = "run/";
/// Only these runs have actors, so a finished one costs nothing at start-up.
const LIVE: &str = "live/";

pub fn stream(run: RunId) -> StreamId {
    StreamId(1 << RunId::BITS | run.bits())
}

pub fn summary_key(run: RunId) -> String {
    format!("{SUMMARIES}{run}")
}

pub fn live_runs(journal: &Journal) -> Result<Vec<RunId>, Fault> {
    journal.entries(LIVE)
}

pub fn exists(journal: &Journal, run: RunId) -> Result<bool, Fault> {
    Ok(journal.entry::<RunSummary>(&summary_key(run))?.is_some())
}

pub fn is_live(journal: &Journal, run: RunId) -> Result<bool, Fault> {
    Ok(journal.entry::<RunId>(&format!("{LIVE}{run}"))?.is_some())
}

/// Brings the run's entries up to date, in the batch that changes its status.
pub fn enlist(batch: &mut Batch, summary: &RunSummary, is_live: bool) {
    let id = summary.id;
    batch.put(summary_key(id), summary);
    if is_live {
        batch.put(format!("{LIVE}{id}"), &id);
    } else {
        batch.remove(format!("{LIVE}{id}"));
    }
}

/// How a run shows whose Project has failed too often to record that itself.
pub fn mark_given_up(summary: &mut RunSummary, cause: &str) {
    summary.status = Status::Interrupted;
    summary.needs_user =
        Some(Need::to_resume(format!("the run's Project keeps failing: {cause}"), summary.id));
}

/// Tells the run list, and whoever waits. The run's next Project puts the entry right again.
pub async fn announce_given_up(services: &Services, run: RunId, cause: &str) -> Result<(), Fault> {
    let (journal, mut batch) = (&services.journal, Batch::default());
    if let Some(mut summary) = journal.entry(&summary_key(run))? {
        mark_given_up(&mut summary, cause);
        batch.put(summary_key(run), &summary);
        if !services.ports.notifiers.is_empty() {
            // Loading the run may be just what fails, or panics.
            let journal = journal.clone();
            let load = move || Durable::<Run>::load(&journal, stream(run)).ok();
            let loaded = tokio::task::spawn_blocking(load).await.ok().flatten();
            let usage = loaded.map(|run| run.state().spending.total);
            let id = format!("{run}:given-up:{}", Timestamp::now().0);
            notify::post(&mut batch, &services.ports, &notify::about(id, summary, "", usage));
        }
    }
    journal.commit(batch).await
}

/// What only the tree knows of a run.
#[derive(Default)]
pub struct Circumstances {
    pub waits_for_workspace: bool,
    /// Its Project has failed too often, with this.
    pub given_up: Option<String>,
}

/// A caller that waits for a command to be on disk.
pub struct Request {
    pub call: Call,
    /// The output, read from the state that the command led to.
    pub output: Box<dyn FnOnce(&Run) -> Value + Send>,
    pub reply: Reply<Value>,
}

impl Tree {
    pub(crate) fn summaries(&self, prefix: &str) -> Result<Vec<RunSummary>, Fault> {
        self.services.journal.entries(&format!("{SUMMARIES}{prefix}"))
    }

    /// The one run whose id starts with `prefix`.
    pub(crate) fn resolve(&self, prefix: &str) -> Result<RunId, Fault> {
        only_one(prefix, |prefix| self.summaries(prefix))
    }

    /// The same, for what needs the run's files.
    pub(crate) fn resolve_with_files(&self, prefix: &str) -> Result<RunId, Fault> {
        self.resolve(prefix).and_then(|run| self.services.require_files(run).map(|()| run))
    }

    /// Reads a run's committed state: its Project's if it has one, or else the journal's.
    pub(crate) async fn inspect<T: Send + 'static>(
        &self,
        run: RunId,
        read: impl Fn(&Run, Circumstances) -> T + Send + Sync + 'static,
    ) -> Result<T, Fault> {
        let read = Arc::new(read);
        let mut circumstances = Circumstances::default();
        match self.ask(|reply| RootMessage::Locate(run, reply)).await {
            Ok(Whereabouts::Running(project)) => {
                let ((reply, seen), read) = (oneshot::channel(), read.clone());
                project.tell(ProjectMessage::Inspect(Box::new(move |run, now| {
                    drop(reply.send(read(run, now)))
                })));
                if let Ok(seen) = seen.await {
                    return Ok(seen);
                }
            }
            Ok(Whereabouts::GivenUp(cause)) => circumstances.given_up = Some(cause),
            Ok(Whereabouts::Absent) | Err(_) => {}
        }
        Ok(read(Durable::<Run>::load(&self.services.journal, stream(run))?.state(), circumstances))
    }

    /// Waits until `read` finds something in the run's state.
    pub(crate) async fn until<T: Send + 'static>(
        &self,
        run: RunId,
        read: impl Fn(&Run) -> Option<T> + Clone + Send + Sync + 'static,
    ) -> Result<T, Fault> {
        loop {
            let read = read.clone();
            match self.inspect(run, move |run, _| read(run).ok_or(run.seq)).await? {
                Ok(found) => return Ok(found),
                Err(seq) => self.services.journal.cursor(stream(run), seq).next::<Event>(1).await?,
            };
        }
    }

    /// Goes through a run's whole history.
    pub(crate) async fn fold<T: Send + 'static>(
        &self,
        run: RunId,
        mut sum: T,
        add: fn(&mut T, &Record<Event>),
    ) -> Result<T, Fault> {
        let journal = self.services.journal.clone();
        blocking(move || {
            let mut after = 0;
            while let page @ [.., last] = &journal.read(stream(run), after, HISTORY_PAGE)?[..] {
                page.iter().for_each(|record| add(&mut sum, record));
                after = last.seq;
            }
            Ok(sum)
        })
        .await
    }

    pub(crate) async fn live_runs_where(
        &self,
        applies: impl Fn(&RunSpec) -> bool + Clone + Send + Sync + 'static,
    ) -> Result<Vec<RunId>, Fault> {
        let mut found = Vec::new();
        for run in live_runs(&self.services.journal)? {
            let applies = applies.clone();
            found.extend(self.inspect(run, move |run, _| applies(&run.spec)).await?.then_some(run));
        }
        Ok(found)
    }

    /// Commits a command that has no receipt of its own.
    pub(crate) async fn intend(&self, run: RunId, command: Command) -> Result<(), Fault> {
        let project = self.ask(|reply| RootMessage::Summon(run, reply)).await?;
        project.ask(|reply| ProjectMessage::Intend(Box::new(command), reply)).await
    }

    pub(crate) async fn command<T: Serialize + DeserializeOwned>(
        &self,
        run: RunId,
        call: Call,
        command: Command,
        output: impl FnOnce(&Run) -> T + Send + 'static,
    ) -> Result<T, Fault> {
        self.request(run, call, output, |request| {
            ProjectMessage::Command(Box::new(command), request)
        })
        .await
    }

    pub(crate) async fn request<T: Serialize + DeserializeOwned>(
        &self,
        run: RunId,
        call: Call,
        output: impl FnOnce(&Run) -> T + Send + 'static,
        message: impl FnOnce(Request) -> ProjectMessage,
    ) -> Result<T, Fault> {
        let project = self.ask(|reply| RootMessage::Summon(run, reply)).await?;
        let output = Box::new(|run: &Run| json!(output(run)));
        let output = project.ask(|reply| message(Request { call, output, reply })).await?;
        Ok(serde_json::from_value(output)
            .expect("an output reads back as the type it was written from"))
    }
}

/// The one run among those that `find` gives for a prefix.
pub fn only_one(
    prefix: &str,
    find: impl FnOnce(&str) -> Result<Vec<RunSummary>, Fault>,
) -> Result<RunId, Fault> {
    let found =
        if prefix.trim().is_empty() { Vec::new() } else { find(&prefix.trim().to_lowercase())? };
    match found.as_slice() {
        [only] => Ok(only.id),
        [] => Err(Fault::new(
            Code::NotFound,
            format!("no run's id starts with `{}`", clip(prefix, 40)),
            "`sarctl list` shows the runs.",
        )),
        several => Err(Fault::invalid(
            format!("{} runs start with `{prefix}`", several.len()),
            format!("Give more of the id: {}", join(several.iter().take(10).map(|run| run.id))),
        )),
    }
}
