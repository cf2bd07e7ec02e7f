//! From a plan to the arguments of `KIND create`, within what the operator allows.

use sar_actors::{
    experiment::backend::{Job, Plan, Work},
    session::Seat,
};
use sar_protocols::{Code, Fault, text::join};

use super::{
    InspireOptions,
    arguments::{Arguments, Grammar},
    marker,
    workload::{KIND, KINDS, Scope, WORKSPACE, stays_up},
};
use crate::{Setback, allowed, wrapper};

const DEFAULT_GB_PER_CPU: u32 = 4;

const GRAMMAR: Grammar = Grammar {
    options: "--name --workspace --project --group --quota --image --command --entrypoint \
        --auto-stop-after --cpus-per-task --custom-domain --dataset --description --env \
        --exclude-node --fault-tolerance-max-retry --fault-tolerance-retry-interval --framework \
        --image-type --instance-count --keep-after-failure --keep-after-finish \
        --keep-after-success --max-time --memory-per-cpu --model --model-version --node --nodes \
        --nodes-per-replica --number-of-tasks --port --post-start --priority --replicas \
        --shm-size --specified-node --worker",
    flags: "--auto-fault-tolerance --no-auto-fault-tolerance --auto-scaling --no-auto-scaling \
        --auto-stop --no-auto-stop --enable-hyper-threading --disable-hyper-threading \
        --enable-notification --no-enable-notification --project-path-readonly \
        --no-project-path-readonly --public-path-readonly --no-public-path-readonly --no-wait",
    abbreviations: &[
        ("-n", "--name"),
        ("-p", "--project"),
        ("-q", "--quota"),
        ("-i", "--image"),
        ("-c", "--command"),
    ],
};

/// Checks the plan, and writes the operator's defaults into it.
pub fn settle(options: &InspireOptions, seat: &Seat, plan: &mut Plan) -> Result<(), Fault> {
    let (kind, workspace) = match &plan.work {
        Work::Command(command) => wrapper::admit(command).map(|()| ("job".into(), None))?,
        Work::Existing { kind, workspace, .. } => {
            (kind.clone().unwrap_or("job".into()), workspace.clone())
        }
        Work::Native(arguments) => {
            let call = parse(arguments)?;
            check_values(&call, options)?;
            plan.resources.project = call.value("--project");
            plan.resources.partition = call.value("--group");
            plan.resources.image = call.value("--image");
            (call.words[0].clone(), call.value("--workspace"))
        }
    };
    if !KINDS.contains(&&*kind) {
        let hint = format!("Choose from: {}.", join(KINDS));
        return Err(Fault::invalid(format!("Inspire has no workloads of the kind `{kind}`"), hint));
    }
    if !matches!(plan.work, Work::Existing { .. }) {
        let resources = &mut plan.resources;
        allowed("project", &mut resources.project, &options.projects)?;
        allowed("compute group", &mut resources.partition, &options.groups)?;
        resources.image = resources.image.take().or(options.image.clone());
        require(resources.project.as_ref(), "a project", "SAR_INSPIRE_PROJECTS")?;
        require(resources.partition.as_ref(), "a compute group", "SAR_INSPIRE_GROUPS")?;
        require(resources.image.as_ref(), "an image", "SAR_INSPIRE_IMAGE")?;
    }
    let workspace = workspace.or(options.workspace.clone());
    let workspace = require(workspace, "a workspace", "SAR_INSPIRE_WORKSPACE")?;
    match &mut plan.completion_file {
        Some(file) => *file = marker::relative_path(&seat.workspace(), file)?,
        None if plan.is_required && stays_up(&kind) => {
            return Err(Fault::invalid(
                format!("the state of a {kind} workload does not tell when its work is done"),
                "Give a completion_file, or set required_for_task to false.",
            ));
        }
        None => {}
    }
    plan.bound.extend([(KIND.into(), kind), (WORKSPACE.into(), workspace)]);
    Ok(())
}

pub async fn arguments(job: &Job) -> Result<Vec<String>, Setback> {
    let (resources, scope) = (&job.plan.resources, Scope::of(job));
    let mut call = match &job.plan.work {
        Work::Native(arguments) => {
            parse(arguments).map_err(|fault| Setback::Refused(fault.to_string()))?
        }
        Work::Command(command) => {
            let (gpus, cpus) = (resources.gpus.unwrap_or(0), resources.cpus.unwrap_or(1));
            let memory = resources.memory_gb.unwrap_or(cpus.saturating_mul(DEFAULT_GB_PER_CPU));
            let mut call = Arguments::default();
            call.words = vec!["job".into(), "create".into()];
            call.set("--command", Some(&wrapper::install(job, command).await?));
            call.set("--quota", Some(&format!("{gpus},{cpus},{memory}")));
            call
        }
        Work::Existing { .. } => return Err(Setback::Refused("it is only watched".into())),
    };
    // Names are the only address, and the platform lets them repeat.
    call.set("--name", Some(&job.name));
    call.set("--workspace", Some(&scope.workspace));
    call.set("--project", resources.project.as_deref());
    call.set("--group", resources.partition.as_deref());
    call.set("--image", resources.image.as_deref());
    if scope.kind == "notebook" {
        call.set("--no-wait", None);
        call.set("--post-start", Some("none"));
    }
    Ok(call.into_list())
}

fn parse(arguments: &[String]) -> Result<Arguments, Fault> {
    let mut call = GRAMMAR.parse(arguments)?;
    if !matches!(&call.words[..], [_, verb] if verb == "create") {
        let hint =
            r#"Give a kind, create, and then only options: ["job", "create", "--quota", …]."#;
        return Err(Fault::invalid("these are not the arguments of `KIND create`", hint));
    }
    // There `-c` stands for another option.
    if call.words[0] == "hpc" {
        call.rename("--command", "--entrypoint");
    }
    Ok(call)
}

fn check_values(call: &Arguments, options: &InspireOptions) -> Result<(), Fault> {
    let worker_settings = call.values("--worker").flat_map(|worker| worker.split(';'));
    for (key, value) in worker_settings.filter_map(|setting| setting.split_once('=')) {
        // The CLI trims more kinds of space from a key than Rust does.
        if key.contains("group") {
            allowed("compute group", &mut Some(value.trim().into()), &options.groups)?;
        }
    }
    if call.values("--env").any(|variable| !variable.contains('=')) {
        return Err(Fault::invalid("`--env` has a name without a value", "Write NAME=VALUE."));
    }
    if call.values("--post-start").any(|action| action != "none") {
        let message = "`--post-start` would wait for the notebook to come up";
        return Err(Fault::invalid(message, "Leave it out, and run commands as a job."));
    }
    Ok(())
}

fn require<T>(value: Option<T>, what: &str, setting: &str) -> Result<T, Fault> {
    let hint = format!("Ask the operator to set {setting}.");
    value.ok_or_else(|| Fault::new(Code::Unsupported, format!("Inspire needs {what}"), hint))
}
