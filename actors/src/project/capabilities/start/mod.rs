//! Starting a run: everything that can be refused is refused before the run exists.

mod binding;
mod documents;
mod equipment;
pub mod fork;
mod repository;
mod unbuilt;
mod workspace;

use std::{path::Path, sync::Arc};

use sar_protocols::{
    Fault, RunId, Timestamp,
    api::{Budget, RunStarted, StartRun},
    text::clip,
    workflow::{self, Checked, file::WorkflowFile},
};
use sar_runtime::{Durable, blocking, funnel::Call};

use self::{binding::Binder, equipment::Outfitter, fork::Estate, workspace::Files};
use crate::{
    Tree,
    lease::Input,
    project::{
        Run, RunSpec, begin,
        decide::{self, check_budget},
        dispatch, runs,
    },
    root::RootMessage,
    session::{Purpose, Seat},
};

const TITLE_CHARS: usize = 60;

pub async fn start(tree: Tree, call: Call, input: StartRun) -> Result<RunStarted, Fault> {
    launch(tree, call, input, None).await
}

async fn launch(
    tree: Tree,
    call: Call,
    mut input: StartRun,
    mut estate: Option<Estate>,
) -> Result<RunStarted, Fault> {
    let (services, request) = (tree.services.clone(), serde_json::json!(input).to_string());
    // From the key, so that a resent call finds the folders that an interrupted one made.
    let id = RunId::from_bits(u128::from_be_bytes(call.key()) as u64);
    let harnesses: Vec<_> = services.ports.harnesses.keys().map(String::as_str).collect();
    let Checked { file, mut workflow } = workflow::check(
        workflow::unless_text(input.workflow.take())?,
        input.preset.as_deref(),
        &harnesses,
    )?;
    let requirement = input.requirement.trim();
    if requirement.is_empty() {
        return Err(Fault::invalid("the requirement is blank", "Say what the run is to achieve."));
    }
    for path in
        input.inputs.iter().chain(&input.workspace).chain(&input.source).chain(&input.workflow_dir)
    {
        require_absolute(path)?;
    }

    binding::apply_overrides(&mut workflow, &input, &services.ports)?;
    let mut warnings = unbuilt::check(&file, &workflow, &services.ports)?;
    let new_documents = documents::check(&call, &file, &workflow).await?;
    warnings.extend(
        new_documents.iter().map(|it| format!("The document {} is new, and empty.", it.name)),
    );
    let settings = services.settings();
    let logins = binding::sign_in(&settings, &workflow, &input)?;
    let budget = budget(&file, &input);
    let binder = Binder {
        settings: &settings,
        ports: &services.ports,
        file: &file,
        input: &input,
        budget: &budget,
    };
    let gateways = binder.bind(&mut workflow, &logins, &mut warnings)?;
    let prices = binding::prices(&settings, &workflow, &gateways);
    let gateway =
        input.gateway.clone().or_else(|| Some(settings.gateways.first()?.gateway.name.clone()));
    let (missing_skills, shared_variables) = Default::default();
    let mut outfitter = Outfitter {
        run: id,
        file: &file,
        input: &input,
        services: &services,
        missing_skills,
        shared_variables,
    };
    let modelled = workflow
        .agents
        .iter()
        .filter(|(_, agent)| !services.ports.harnesses[&agent.harness].protocols().is_empty());
    let equipment = modelled
        .map(|(name, agent)| Ok((name.clone(), outfitter.equip(name, agent)?)))
        .collect::<Result<_, Fault>>()?;
    warnings.extend(outfitter.warnings());
    let listed = file.inputs.iter().map(|entry| {
        let source = input.workflow_dir.as_deref().unwrap_or(Path::new("")).join(entry.path());
        require_absolute(&source).map(|()| Input { source, name: entry.name().map(Into::into) })
    });
    let passed = input.inputs.iter().map(|source| Ok(Input { source: source.clone(), name: None }));
    let inputs = listed.chain(passed).collect::<Result<Vec<_>, Fault>>()?;

    let root = workspace::locate(input.workspace.as_deref(), id, &services.dir)?;
    let mut git = repository::plan(&file.git, &input, id, &settings, &mut warnings)?;
    let own_folder = input.workspace.as_ref().map(|_| root.clone()).filter(|_| git.is_some());
    let source =
        input.source.as_deref().map(|source| workspace::locate(Some(source), id, &services.dir));
    let source = source.transpose()?.or(own_folder.clone());
    git.iter_mut().for_each(|git| git.write_back.clone_from(&own_folder));
    if let Some(folder) = &input.workflow_dir {
        let of_git = git.iter_mut().flat_map(|git| [&mut git.setup, &mut git.check]);
        for command in workflow.agents.values_mut().map(|agent| &mut agent.command).chain(of_git) {
            workspace::locate_script(command, source.as_ref().unwrap_or(&root), folder);
        }
    }
    let first_line = requirement.lines().next().unwrap_or_default().trim_start_matches(['#', ' ']);
    let mut spec = Arc::new(RunSpec {
        id,
        title: input.title.unwrap_or_else(|| clip(first_line, TITLE_CHARS).into()),
        requirement: requirement.into(),
        workflow,
        workflow_dir: input.workflow_dir,
        workspace: root,
        stall_turns: file.stall_turns,
        has_checkpoints: git.is_none() && (file.checkpoints || input.checkpoints),
        git,
        inputs: Vec::new(),
        gateway,
        gateways,
        prices,
        logins,
        equipment,
        unconfined: input.unconfined,
        environment: input.environment,
    });
    if let Some(estate) = &mut estate {
        estate.refuse_to_share_documents()?;
        warnings.extend(estate.fit(Arc::make_mut(&mut spec), &services.dir));
        if !estate.keeps_workflow && !inputs.is_empty() {
            warnings.push("A fork has the inputs of its source, and not this workflow's.".into());
        }
    }
    for (name, agent) in &spec.workflow.agents {
        let seat = Seat {
            run: spec.clone(),
            name: name.clone(),
            data_dir: services.dir.clone(),
            purpose: Purpose::Turns,
        };
        services.ports.harnesses[&agent.harness].check(&seat)?;
    }
    repository::check_programs(&spec, &services)?;
    check_budget(&budget, &spec)?;
    warnings.extend(binding::unconfined_warning(&spec));

    if call.is_dry_run() {
        return Ok(RunStarted { id, workspace: spec.workspace.clone(), warnings });
    }
    documents::create(&call, new_documents).await?;
    let files = Files { inputs, source, selection: input.selection, estate: estate.clone() };
    let planned = spec.clone();
    let prepared = blocking(move || {
        let prepared = workspace::prepare(&planned, &files, &file, &services)?;
        fork::keep_request(&services, &planned, &request).map(|()| prepared)
    });
    let prepared = prepared.await?;
    let RunSpec { inputs, git, .. } = Arc::make_mut(&mut spec);
    *inputs = prepared.inputs;
    git.iter_mut().for_each(|git| git.base.clone_from(&prepared.base));
    warnings.extend(prepared.warnings);
    let mut started = RunStarted { id, workspace: spec.workspace.clone(), warnings };

    // The stream has no Project yet, so this handler is its only writer.
    let mut run = Durable::<Run>::load(&tree.services.journal, runs::stream(id))?;
    run.decide(Timestamp::now(), |run| {
        if run.seq > 0 {
            return Err(Fault::conflict(
                format!("a run with the id {id} exists"),
                "Send the call with another key.",
            ));
        }
        match estate {
            Some(Estate { heritage, .. }) => {
                started.warnings.extend(decide::fork::begin(run, spec, budget, heritage))
            }
            None => begin(run, spec, budget),
        }
        dispatch(run, |_| Vec::new());
        Ok(())
    })?;
    let summary = run.state().summary();
    runs::enlist(run.batch(), &summary, true);
    call.receipt(&started, run.batch());
    run.commit().await?;
    // The run exists now. A Root that is away finds it among the live ones when it returns.
    let _ = tree.ask(|reply| RootMessage::Summon(id, reply)).await;
    drop(prepared.lock);
    Ok(started)
}

fn budget(file: &WorkflowFile, input: &StartRun) -> Budget {
    let given = file.budget.clone().unwrap_or_default();
    let (tokens, usd) = (given.tokens.into(), given.usd.into());
    Budget { tokens, usd, turns: given.turns.into(), hours: given.hours.into() }.with(input.budget)
}

pub fn require_absolute(path: &Path) -> Result<(), Fault> {
    if path.is_absolute() {
        return Ok(());
    }
    let hint = "Give an absolute path, or `workflowDir` for the workflow's own inputs.";
    Err(Fault::invalid(format!("the daemon cannot tell where {} is", path.display()), hint))
}
