//! Reading and cancelling experiments.

use std::{collections::BTreeMap, time::Duration};

use sar_protocols::{
    Code, Fault, RunId,
    api::experiments::{
        Excerpt, Experiment, ExperimentRef, Experiments, InspireCommand, ListExperiments,
        ReadExperimentLog, ReadKnowledge, ReadRunExperimentLog, ReadTaskContext, RunExperimentRef,
    },
    text::clip,
};
use sar_runtime::{blocking, funnel::Call};

use super::INSPIRE;
use crate::{
    Tree,
    experiment::{Entry, ExperimentId, job_of, read_log, remember, rules::Wish},
    identity::ActingTurn,
    project::Command,
};

const LOG_BYTES: u64 = 16 << 10;
const RUNNING_TAIL_BYTES: u64 = 2 << 10;
const CONTEXT_CHARS: usize = 20_000;
/// How long a cancelling call waits for the job to end.
const PATIENCE: Duration = Duration::from_secs(40);

pub async fn list(
    tree: Tree,
    _: Call,
    ListExperiments { run }: ListExperiments,
) -> Result<Experiments, Fault> {
    let all = history(&tree, tree.resolve(&run)?).await?;
    Ok(Experiments { experiments: all.into_values().map(|entry| entry.view).collect() })
}

pub async fn get(tree: Tree, call: Call, input: ExperimentRef) -> Result<Experiment, Fault> {
    let ActingTurn { run, turn, fence, .. } = ActingTurn::of(call.caller())?;
    let (id, Entry { mut view, .. }) = find(&tree, run, &input.experiment_id).await?;
    if view.state.is_final() {
        tree.intend(run, Command::Experiment { turn, fence, wish: Wish::Read(id) }).await?;
    } else {
        let tail = ReadExperimentLog {
            experiment_id: input.experiment_id,
            offset: None,
            max_bytes: Some(RUNNING_TAIL_BYTES),
        };
        let tail = excerpt(&tree, run, tail).await;
        view.log_tail = tail.map_or_else(|fault| format!("[No log: {fault}]"), |it| it.text).into();
    }
    Ok(view)
}

pub async fn cancel(tree: Tree, call: Call, input: ExperimentRef) -> Result<Experiment, Fault> {
    let ActingTurn { run, turn, fence, .. } = ActingTurn::of(call.caller())?;
    let (id, _) = find(&tree, run, &input.experiment_id).await?;
    tree.intend(run, Command::Experiment { turn, fence, wish: Wish::Cancel(id) }).await?;
    await_end(&tree, run, id).await?;
    get(tree, call, input).await
}

pub async fn cancel_of_run(
    tree: Tree,
    _: Call,
    input: RunExperimentRef,
) -> Result<Experiment, Fault> {
    let run = tree.resolve(&input.run)?;
    let (id, _) = find(&tree, run, &input.experiment_id).await?;
    tree.intend(run, Command::CancelExperiment(id)).await?;
    await_end(&tree, run, id).await?;
    Ok(find(&tree, run, &input.experiment_id).await?.1.view)
}

pub async fn log(tree: Tree, call: Call, input: ReadExperimentLog) -> Result<Excerpt, Fault> {
    excerpt(&tree, ActingTurn::of(call.caller())?.run, input).await
}

pub async fn log_of_run(
    tree: Tree,
    _: Call,
    input: ReadRunExperimentLog,
) -> Result<Excerpt, Fault> {
    let ReadRunExperimentLog { run, experiment_id, offset, max_bytes } = input;
    excerpt(
        &tree,
        tree.resolve_with_files(&run)?,
        ReadExperimentLog { experiment_id, offset, max_bytes },
    )
    .await
}

pub async fn task_context(
    tree: Tree,
    call: Call,
    input: ReadTaskContext,
) -> Result<Excerpt, Fault> {
    let ActingTurn { run, agent, .. } = ActingTurn::of(call.caller())?;
    let both = tree.inspect(run, move |run, _| {
        let agent = &run.agents[&agent];
        let handoff = agent.task().and_then(|task| run.paths[&task.path].handoff.clone());
        (agent.progress.context.clone(), handoff.map(|(_, text)| text))
    });
    let text = match (input.field.as_deref(), both.await?) {
        (None | Some("context"), (text, _)) | (Some("handoff"), (_, text)) => {
            text.unwrap_or_default()
        }
        _ => return Err(Fault::invalid("there is no such field", "Choose context or handoff.")),
    };
    let part = text.chars().skip(input.offset).take(input.max_chars.unwrap_or(CONTEXT_CHARS));
    Ok(Excerpt {
        text: part.collect(),
        offset: input.offset as u64,
        size: text.chars().count() as u64,
    })
}

pub async fn ask_inspire(tree: Tree, _: Call, input: InspireCommand) -> Result<Excerpt, Fault> {
    tree.services.ports.backend(Some(INSPIRE))?.1.query(&input.args).await.map(whole)
}

pub async fn knowledge(tree: Tree, _: Call, input: ReadKnowledge) -> Result<Excerpt, Fault> {
    tree.services.ports.backend(Some(INSPIRE))?.1.knowledge(input.path.as_deref()).await.map(whole)
}

fn whole(text: String) -> Excerpt {
    Excerpt { size: text.len() as u64, text, offset: 0 }
}

async fn excerpt(tree: &Tree, run: RunId, input: ReadExperimentLog) -> Result<Excerpt, Fault> {
    let (id, entry) = find(tree, run, &input.experiment_id).await?;
    let job =
        job_of(&tree.services, &tree.inspect(run, |run, _| run.spec.clone()).await?, id, &entry);
    if entry.view.started_at.is_some() && !entry.view.state.is_final() {
        tree.services.ports.backend(Some(&entry.view.backend))?.1.fetch_log(&job).await?;
    }
    blocking(move || read_log(&job.log(), input.offset, input.max_bytes.unwrap_or(LOG_BYTES))).await
}

async fn await_end(tree: &Tree, run: RunId, id: ExperimentId) -> Result<(), Fault> {
    let ended = tree.until(run, move |run| {
        run.experiments.live.get(&id).is_none_or(|it| it.view.state.is_final()).then_some(())
    });
    tokio::time::timeout(PATIENCE, ended).await.unwrap_or(Ok(()))
}

async fn find(tree: &Tree, run: RunId, text: &str) -> Result<(ExperimentId, Entry), Fault> {
    let unknown = || {
        let message = format!("the run has no experiment `{}`", clip(text, 80));
        Fault::new(Code::NotFound, message, "Give an experiment_id, such as exp-1.")
    };
    let id = ExperimentId::parse(text).ok_or_else(unknown)?;
    match tree.inspect(run, move |run, _| run.experiments.live.get(&id).cloned()).await? {
        Some(entry) => Ok((id, entry)),
        None => history(tree, run).await?.remove_entry(&id).ok_or_else(unknown),
    }
}

async fn history(tree: &Tree, run: RunId) -> Result<BTreeMap<ExperimentId, Entry>, Fault> {
    tree.fold(run, BTreeMap::new(), remember).await
}
