//! `sbatch`, `squeue` and `scancel`. None needs Slurm's accounting.

use std::{collections::HashMap, process::Stdio, time::Duration};

use sar_protocols::api::experiments::Resources;
use tokio::{io::AsyncWriteExt, process::Command, time::timeout};

use crate::Setback;

/// Longer than Slurm's own patience with a controller that is down.
const PATIENCE: Duration = Duration::from_secs(120);
const COLUMNS: &str = "JobID:|,ArrayJobID:|,State:|,exit_code:|,Name:";
/// A submission that fails with one of these may succeed later, or has succeeded unseen.
const PASSING: [&str; 7] = [
    "Unable to contact",
    "timed out",
    "onnection",
    "temporarily",
    "Zero Bytes",
    "MaxSubmit",
    "unge",
];
/// `sbatch` accepts such a job, which would then wait for ever.
const IMPOSSIBLE: [&str; 2] = ["configuration is not available", "More processors requested"];
const FINAL_STATES: [&str; 10] = [
    "COMPLETED",
    "FAILED",
    "CANCELLED",
    "TIMEOUT",
    "OUT_OF_MEMORY",
    "NODE_FAIL",
    "BOOT_FAIL",
    "DEADLINE",
    "PREEMPTED",
    "REVOKED",
];

#[derive(Clone)]
pub struct Row {
    pub id: String,
    pub state: String,
    /// As `wait` gives it.
    pub status: i32,
}

/// This user's jobs, also those that have ended lately.
#[derive(Default)]
pub struct Queue {
    pub by_name: HashMap<String, Vec<Row>>,
    /// An array's id names all its elements.
    pub by_id: HashMap<String, Vec<Row>>,
}

impl Row {
    pub fn is_active(&self) -> bool {
        !FINAL_STATES.contains(&&*self.state)
    }
}

pub async fn queue() -> Result<Queue, String> {
    let listed =
        run("squeue", &["--noheader", "--me", "--all", "--states=all", "--Format", COLUMNS], "")
            .await?;
    let mut queue = Queue::default();
    for line in listed.lines() {
        let [id, array, state, status, name] =
            Vec::from_iter(line.splitn(5, '|').map(str::trim))[..]
        else {
            continue;
        };
        let row = Row { id: id.into(), state: state.into(), status: status.parse().unwrap_or(0) };
        for id in [id].into_iter().chain((array != id).then_some(array)) {
            queue.by_id.entry(id.into()).or_default().push(row.clone());
        }
        queue.by_name.entry(name.into()).or_default().push(row);
    }
    Ok(queue)
}

pub async fn submit(name: &str, script: &str, resources: &Resources) -> Result<(), Setback> {
    let Resources { cpus, gpus, memory_gb, timeout_seconds, partition, project, .. } = resources;
    let options = [
        Some(format!("--job-name={name}")),
        cpus.map(|cpus| format!("--cpus-per-task={cpus}")),
        gpus.filter(|gpus| *gpus > 0).map(|gpus| format!("--gres=gpu:{gpus}")),
        memory_gb.map(|size| format!("--mem={size}G")),
        timeout_seconds.map(|limit| format!("--time={}", limit.div_ceil(60))),
        partition.as_ref().map(|partition| format!("--partition={partition}")),
        project.as_ref().map(|account| format!("--account={account}")),
    ];
    let fixed = ["--no-requeue", "--nodes=1", "--ntasks=1", "--chdir=/", "--output=/dev/null"];
    let arguments: Vec<_> = options.iter().flatten().map(String::as_str).chain(fixed).collect();
    let judge = |said: String| match PASSING.iter().any(|sign| said.contains(sign)) {
        true => Setback::Outage(said),
        false => Setback::Refused(said),
    };
    match run("sbatch", &[&arguments[..], &["--test-only"]].concat(), script).await {
        Err(said) if IMPOSSIBLE.iter().any(|sign| said.contains(sign)) => {
            Err(Setback::Refused(said))
        }
        _ => run("sbatch", &arguments, script).await.map(drop).map_err(judge),
    }
}

/// `which` is an id, or `--name=NAME`.
pub async fn cancel(which: &str) -> Result<(), String> {
    run("scancel", &[which], "").await.map(drop)
}

/// `sbatch` hands its environment on, and takes options from it, so it gets next to none.
async fn run(program: &str, arguments: &[&str], input: &str) -> Result<String, String> {
    let kept = ["PATH", "HOME", "USER", "LD_LIBRARY_PATH", "SLURM_CONF", "SLURM_CONF_SERVER"];
    let mut command = Command::new(program);
    command
        .args(arguments)
        .env_clear()
        .envs(kept.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let finished = async {
        let mut child = command.spawn()?;
        if let Some(mut stdin) = child.stdin.take() {
            // One that refuses its arguments reads nothing, and says why.
            let _ = stdin.write_all(input.as_bytes()).await;
        }
        child.wait_with_output().await
    };
    let output = timeout(PATIENCE, finished).await.map_err(|_| format!("{program} timed out"))?;
    let output = output.map_err(|error| format!("cannot run {program}: {error}"))?;
    let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}
