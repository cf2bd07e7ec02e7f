use std::time::Duration;

use sar_protocols::{
    Code, Fault, OrFault, RunId, Timestamp,
    api::{
        EventPage, LogPage, Nothing, ReadEvents, ReadLogs, ReadRunArtifact, RunRef, RunStatus,
        Runs, Status, WaitForRun,
        control::{ArtifactSlice, ReadArtifact},
    },
    text::{clip, suggest},
};
use sar_runtime::{blocking, funnel::Call};
use tokio::time::{Instant, timeout, timeout_at};

use crate::{
    Tree,
    lease::{MAX_ARTIFACT_BYTES, Workspace, slice},
    project::{HaltKind, describe::describe, runs},
    repository::Store,
    session::{last_line, read_logs},
};

const EVENTS_PAGE: usize = 1000;

pub async fn list(tree: Tree, _: Call, Nothing {}: Nothing) -> Result<Runs, Fault> {
    let mut runs = tree.summaries("")?;
    runs.sort_by_key(|run| std::cmp::Reverse(run.created_at));
    Ok(Runs { runs })
}

pub async fn status(tree: Tree, _: Call, RunRef { run }: RunRef) -> Result<RunStatus, Fault> {
    status_of(&tree, tree.resolve(&run)?).await
}

pub async fn wait(
    tree: Tree,
    _: Call,
    WaitForRun { run, timeout_ms }: WaitForRun,
) -> Result<RunStatus, Fault> {
    let (id, deadline) = (tree.resolve(&run)?, Instant::now() + Duration::from_millis(timeout_ms));
    let mut summary = tree.services.journal.watch_entry(runs::summary_key(id));
    loop {
        let status = status_of(&tree, id).await?;
        if status.is_at_rest() || Instant::now() >= deadline {
            return Ok(status);
        }
        // Either way, the next round answers.
        let _ = timeout_at(deadline, summary.changed()).await;
    }
}

pub async fn events(
    tree: Tree,
    _: Call,
    ReadEvents { run, after, wait_ms }: ReadEvents,
) -> Result<EventPage, Fault> {
    let id = tree.resolve(&run)?;
    let mut cursor = tree.services.journal.cursor(runs::stream(id), after);
    let records = timeout(Duration::from_millis(wait_ms), cursor.next(EVENTS_PAGE))
        .await
        .unwrap_or(Ok(Vec::new()))?;
    Ok(EventPage { events: records.iter().map(|record| describe(id, record)).collect() })
}

pub async fn logs(
    tree: Tree,
    _: Call,
    ReadLogs { run, agent, after }: ReadLogs,
) -> Result<LogPage, Fault> {
    let id = tree.resolve_with_files(&run)?;
    let mut agents: Vec<_> =
        tree.inspect(id, |run, _| run.spec.workflow.agents.keys().cloned().collect()).await?;
    if let Some(agent) = agent {
        if !agents.contains(&agent) {
            let advice = suggest(&agent, agents.iter().map(|name| &**name));
            return Err(Fault::new(
                Code::NotFound,
                format!("the run has no Agent `{agent}`"),
                advice,
            ));
        }
        agents = vec![agent];
    }
    let dir = tree.services.dir.run(id);
    blocking(move || read_logs(&dir, &agents, after)).await.or_fault("read the traces")
}

pub async fn artifact(tree: Tree, _: Call, input: ReadRunArtifact) -> Result<ArtifactSlice, Fault> {
    let ReadRunArtifact { run, artifact_id, offset, limit } = input;
    read_artifact(
        &tree,
        tree.resolve_with_files(&run)?,
        ReadArtifact { artifact_id, offset, limit },
    )
    .await
}

pub async fn read_artifact(
    tree: &Tree,
    run: RunId,
    input: ReadArtifact,
) -> Result<ArtifactSlice, Fault> {
    let ReadArtifact { artifact_id: id, offset, limit } = input;
    let (artifacts, spec) =
        tree.inspect(run, |run, _| (run.artifacts.clone(), run.spec.clone())).await?;
    let artifact = artifacts.iter().find(|artifact| artifact.id == id).ok_or_else(|| {
        let advice = suggest(&id, artifacts.iter().map(|artifact| &*artifact.id));
        Fault::new(
            Code::NotFound,
            format!("no finished turn has published `{}`", clip(&id, 200)),
            advice,
        )
    })?;
    let wanted = artifact.clone();
    let content = match artifact.commit.clone() {
        Some(commit) => {
            let store = Store::new(tree.services.clone(), spec);
            store
                .with(move |repository| repository.read(&commit, &wanted.path, MAX_ARTIFACT_BYTES))
                .await?
                .unwrap_or_default()
        }
        None => blocking(move || Workspace::open(&spec.workspace)?.verified(&wanted)).await?,
    };
    slice(content, artifact, offset, limit)
}

async fn status_of(tree: &Tree, id: RunId) -> Result<RunStatus, Fault> {
    let is_live = runs::is_live(&tree.services.journal, id)?;
    let repository = tree.services.dir.repository(id);
    let inspected = tree.inspect(id, move |run, circumstances| {
        let git = run.repository_status(repository.clone());
        (RunStatus { git, ..run.full_status(Timestamp::now()) }, circumstances)
    });
    let (mut status, circumstances) = inspected.await?;
    if !is_live {
        status.summary.archive = tree.services.summary(id)?.archive;
    }
    // A cancelled run stays live for the experiments that it was told to keep.
    status.settled = !is_live && status.summary.status.is_finished()
        || status.summary.status == Status::Cancelled;
    if circumstances.waits_for_workspace {
        status.phase = "workspace-busy".into();
    }
    if let Some(cause) = circumstances.given_up {
        runs::mark_given_up(&mut status.summary, &cause);
        status.phase = HaltKind::ActorRecovery.phase().into();
    }
    for task in status.active.iter_mut().filter(|task| task.turn.is_some()) {
        let line = last_line(&tree.services.dir.run(id), &task.agent)
            .filter(|line| Some(line.turn) == task.turn);
        task.activity = line.map(|line| clip(&line.text, 300).into());
    }
    Ok(status)
}
