//! Starting a run: everything that can be refused is refused before the run exists.

mod binding;
mod equipment;
mod unbuilt;
mod workspace;

use std::{path::Path, sync::Arc};

use sar_protocols::{
    Fault, RunId, Timestamp,
    api::{RunStarted, StartRun},
    text::clip,
    workflow::{self, Checked},
};
use sar_runtime::{Durable, blocking, funnel::Call};

use self::equipment::Outfitter;
use crate::{
    Tree,
    lease::Input,
    project::{Run, RunSpec, begin, dispatch, runs},
    root::RootMessage,
    session::Seat,
};

const TITLE_CHARS: usize = 60;

pub async fn start(tree: Tree, call: Call, mut input: StartRun) -> Result<RunStarted, Fault> {
    let services = tree.services.clone();
    // From the key, so that a resent call finds the folders that an interrupted one made.
    let id = RunId::from_bits(u128::from_be_bytes(call.key()) as u64);
    let harnesses: Vec<_> = services.ports.harnesses.keys().map(String::as_str).collect();
    let Checked { file, mut workflow } =
        workflow::check(input.workflow.take(), input.preset.as_deref(), &harnesses)?;
    let requirement = input.requirement.trim();
    if requirement.is_empty() {
        return Err(Fault::invalid("the requirement is blank", "Say what the run is to achieve."));
    }
    for path in input.inputs.iter().chain(&input.workspace).chain(&input.workflow_dir) {
        require_absolute(path)?;
    }

    binding::apply_overrides(&mut workflow, &input, &services.ports)?;
    let mut warnings = unbuilt::check(&file, &workflow, &services.ports)?;
    let logins = binding::sign_in(&tree, &workflow, &input).await?;
    let gateways =
        binding::bind(&tree, &file, &mut workflow, &input, &logins, &mut warnings).await?;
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
    if let Some(folder) = &input.workflow_dir {
        workflow
            .agents
            .values_mut()
            .for_each(|agent| workspace::locate_script(&mut agent.command, &root, folder));
    }
    let first_line = requirement.lines().next().unwrap_or_default().trim_start_matches(['#', ' ']);
    let mut spec = Arc::new(RunSpec {
        id,
        title: input.title.unwrap_or_else(|| clip(first_line, TITLE_CHARS).into()),
        requirement: requirement.into(),
        workflow,
        workflow_dir: input.workflow_dir,
        workspace: root.clone(),
        inputs: Vec::new(),
        gateways,
        logins,
        equipment,
        unconfined: input.unconfined,
        environment: input.environment,
    });
    for (name, agent) in &spec.workflow.agents {
        let seat = Seat { run: spec.clone(), name: name.clone(), data_dir: services.dir.clone() };
        services.ports.harnesses[&agent.harness].check(&seat)?;
    }
    warnings.extend(binding::unconfined_warning(&spec));

    let prepared =
        blocking(move || workspace::prepare(&root, id, &inputs, &file, &services)).await?;
    Arc::make_mut(&mut spec).inputs = prepared.inputs;
    let started = RunStarted { id, workspace: spec.workspace.clone(), warnings };

    // The stream has no Project yet, so this handler is its only writer.
    let mut run = Durable::<Run>::load(&tree.services.journal, runs::stream(id))?;
    run.decide(Timestamp::now(), |run| {
        if run.seq > 0 {
            return Err(Fault::conflict(
                format!("a run with the id {id} exists"),
                "Send the call with another key.",
            ));
        }
        begin(run, spec);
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

fn require_absolute(path: &Path) -> Result<(), Fault> {
    if path.is_absolute() {
        return Ok(());
    }
    let hint = "Give an absolute path, or `workflowDir` for the workflow's own inputs.";
    Err(Fault::invalid(format!("the daemon cannot tell where {} is", path.display()), hint))
}
