//! A fork is started by the request that started its source, with the source's files and state.

mod estate;
mod points;

use std::{fs, sync::Arc};

use sar_protocols::{
    Code, Fault, OrFault, RunId,
    api::{BudgetChange, ForkPoint, ForkPoints, ForkRun, RunRef, RunStarted, StartRun},
    text::{clip, join},
    workflow,
};
use sar_runtime::{files, funnel::Call};
use secrecy::ExposeSecret;

pub use self::estate::Estate;
use self::points::Search;
use crate::{
    Tree,
    project::{RunSpec, spec::secret_id},
    services::Services,
};

const REQUEST_FILE: &str = "request.sealed";

pub async fn points(tree: Tree, _: Call, RunRef { run }: RunRef) -> Result<ForkPoints, Fault> {
    let mut search = search(&tree, &run, None).await?;
    search.conclude();
    Ok(ForkPoints { points: search.points })
}

pub async fn fork(tree: Tree, call: Call, input: ForkRun) -> Result<RunStarted, Fault> {
    let mut search = search(&tree, &input.run, Some(input.at)).await?;
    let (source, budget) = (search.run.spec.clone(), search.run.spending.budget);
    let heritage =
        search.conclude().ok_or_else(|| no_point(source.id, input.at, &search.points))?;

    let mut request = recall(&tree.services, source.id)?;
    let title = || format!("Fork of {}", clip(&source.title, 150));
    request.title = Some(input.title.unwrap_or_else(title));
    (request.workspace, request.source, request.account, request.repository) = Default::default();
    (request.inputs, request.selection, request.checkpoints) = (Vec::new(), Vec::new(), true);
    // The default may have changed since.
    if request.gateway.is_none() && source.logins.is_empty() {
        let settings = tree.services.settings();
        request.gateway = source.gateway.clone().filter(|name| settings.gateway(name).is_ok());
    }
    if input.model.is_some() {
        request.bindings.values_mut().for_each(|choice| choice.model.clone_from(&input.model));
        request.model = input.model;
    }
    let (keeps_workflow, mut keeps_budget) = (input.workflow.is_none(), true);
    if let Some(document) = input.workflow {
        let harnesses = Vec::from_iter(tree.services.ports.harnesses.keys().map(String::as_str));
        let new = workflow::check(document.clone(), input.preset.as_deref(), &harnesses)?;
        request.bindings.retain(|agent, _| new.workflow.agents.contains_key(agent));
        request.server_variables.extend(input.server_variables);
        (request.workflow, request.preset) = (document, input.preset);
        (request.workflow_dir, keeps_budget) = (input.workflow_dir, new.file.budget.is_none());
    }
    request.budget = BudgetChange {
        tokens: keeps_budget.then_some(budget.tokens),
        usd: keeps_budget.then_some(budget.usd),
        turns: keeps_budget.then_some(budget.turns),
        hours: keeps_budget.then_some(budget.hours),
    };
    super::launch(tree, call, request, Some(Estate { source, heritage, keeps_workflow })).await
}

/// It is sealed, because it may hold the variables of MCP servers.
pub fn keep_request(services: &Services, spec: &RunSpec, request: &str) -> Result<(), Fault> {
    if spec.git.is_none() && !spec.has_checkpoints {
        return Ok(());
    }
    let sealed = services.secrets.seal(&secret_id(spec.id), request);
    files::write_durably(&services.dir.run(spec.id).join(REQUEST_FILE), &sealed)
        .or_fault("keep the run's request")
}

fn recall(services: &Services, run: RunId) -> Result<StartRun, Fault> {
    let sealed = fs::read(services.dir.run(run).join(REQUEST_FILE)).ok();
    let text = sealed.and_then(|sealed| services.secrets.unseal(&secret_id(run), &sealed));
    text.and_then(|text| serde_json::from_str(text.expose_secret()).ok()).ok_or_else(|| {
        let message = format!("runs/{run}/{REQUEST_FILE} is missing or damaged");
        Fault::new(Code::NotFound, message, "Restore the run's folder from a backup or archive.")
    })
}

async fn search(tree: &Tree, run: &str, at: Option<u64>) -> Result<Search, Fault> {
    let id = tree.resolve_with_files(run)?;
    let spec: Arc<RunSpec> = tree.inspect(id, |run, _| run.spec.clone()).await?;
    if spec.git.is_none() && !spec.has_checkpoints {
        return Err(Fault::new(
            Code::Unsupported,
            format!("run {id} has neither Git nor checkpoints, so its earlier files are gone"),
            "Start runs with --checkpoints, or set `checkpoints` or `git.enabled` in the workflow.",
        ));
    }
    tree.fold(id, Search::for_seq(at), Search::read).await
}

fn no_point(run: RunId, seq: u64, points: &[ForkPoint]) -> Fault {
    let later = points.partition_point(|point| point.seq < seq);
    let nearest = points.iter().take(later + 1).skip(later.saturating_sub(1));
    let nearest = nearest.map(|it| format!("{} (turn {} of {})", it.seq, it.turn, it.agent));
    let hint = match points {
        [] => "The run has none yet.".into(),
        _ => format!("Nearest: {}. All of them: sarctl fork {run} --list", join(nearest)),
    };
    let message = format!(
        "{seq} is no fork point: one is the end of a task, while no group or other task is under way"
    );
    Fault::invalid(message, hint)
}
