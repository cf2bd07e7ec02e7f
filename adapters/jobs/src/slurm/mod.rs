//! Slurm. Each job is a keeper, whose spool has the exit code long after Slurm has forgotten it.

mod allocations;
mod commands;

use std::sync::Arc;

use async_trait::async_trait;
use sar_actors::{
    experiment::backend::{Job, Outcome, Plan, Work},
    session::{
        Seat,
        process::{Exit, Processes},
    },
};
use sar_protocols::{
    Fault,
    api::experiments::{ExperimentState, Resources},
};

pub use self::allocations::SlurmAllocations;
use self::commands::{Queue, Row};
use crate::{Cluster, Setback, Sighting, Stage, allowed, kept};

/// In each list the first is the default. An empty one leaves the choice to Slurm.
#[derive(Clone, Debug, Default)]
pub struct SlurmOptions {
    pub partitions: Vec<String>,
    pub accounts: Vec<String>,
}

impl SlurmOptions {
    fn complete(&self, resources: &mut Resources) -> Result<(), Fault> {
        allowed("partition", &mut resources.partition, &self.partitions)?;
        allowed("project", &mut resources.project, &self.accounts)
    }
}

pub struct Slurm {
    pub processes: Arc<dyn Processes>,
    pub options: SlurmOptions,
}

#[async_trait]
impl Cluster for Slurm {
    async fn admit(&self, seat: &Seat, plan: &mut Plan) -> Result<(), Fault> {
        match &plan.work {
            Work::Existing { name, .. } if name.parse::<u64>().is_err() => Err(Fault::invalid(
                "a Slurm job is registered by its number",
                "Give that as `name`.",
            )),
            _ => kept::admit(seat, plan).and_then(|()| self.options.complete(&mut plan.resources)),
        }
    }

    async fn submit(&self, job: &Job) -> Result<(), Setback> {
        let script = self.processes.stage(&job.seat, Job::PROCESS, kept::launch(job));
        commands::submit(
            &job.name,
            &script.map_err(|fault| Setback::Outage(fault.message))?,
            &job.plan.resources,
        )
        .await
    }

    async fn observe(&self, jobs: &[Arc<Job>]) -> Result<Vec<Sighting>, String> {
        let queue = commands::queue().await?;
        let each = jobs.iter().map(|job| {
            self.sight(job, &queue).unwrap_or_else(|fault| Sighting::Unknown(fault.message))
        });
        Ok(each.collect())
    }

    async fn cancel(&self, job: &Job) -> Result<(), String> {
        match &job.plan.work {
            Work::Existing { name, .. } => commands::cancel(name).await,
            _ => commands::cancel(&format!("--name={}", job.name)).await,
        }
    }

    async fn forget(&self, job: &Job) {
        kept::forget(&*self.processes, job).await
    }
}

impl Slurm {
    /// A submission that was repeated in doubt gives two rows, of which one has run nothing.
    fn sight(&self, job: &Job, queue: &Queue) -> Result<Sighting, Fault> {
        let rows = match &job.plan.work {
            Work::Existing { name, .. } => queue.by_id.get(name),
            _ => queue.by_name.get(&job.name),
        };
        let rows = rows.map_or(&[][..], Vec::as_slice);
        let native_id = job.milestones.native_id.as_ref().or(rows.first().map(|row| &row.id));
        let seen =
            |stage| Sighting::Seen { native_id: native_id.unwrap_or(&job.name).clone(), stage };
        if rows.iter().any(Row::is_active) {
            let has_begun = rows
                .iter()
                .any(|row| row.is_active() && !["PENDING", "CONFIGURING"].contains(&&*row.state));
            return Ok(seen(if has_begun { Stage::Running } else { Stage::Queued }));
        }
        let verdict = rows.iter().find_map(verdict);
        let outcome = match (self.processes.exit_of_staged(&job.seat, Job::PROCESS)?, verdict) {
            (Some(Exit::Code(0)), _) => Outcome::exited(0),
            (_, Some(verdict)) => verdict,
            (Some(exit), None) => kept::outcome(exit),
            (None, None) => match rows.iter().max_by_key(|row| row.status) {
                Some(Row { status, .. }) if status & 0x7f != 0 => {
                    kept::outcome(Exit::Signal(status & 0x7f))
                }
                Some(Row { status, .. }) if matches!(job.plan.work, Work::Existing { .. }) => {
                    Outcome::exited(status >> 8)
                }
                Some(_) => Outcome::because(
                    ExperimentState::Failed,
                    "its keeper did not start; the node must share the data directory",
                ),
                None => return Ok(Sighting::Absent),
            },
        };
        Ok(seen(Stage::Ended(outcome)))
    }
}

/// An end that was Slurm's doing.
fn verdict(row: &Row) -> Option<Outcome> {
    let state = match &*row.state {
        "CANCELLED" | "REVOKED" => ExperimentState::Cancelled,
        "TIMEOUT" | "DEADLINE" => ExperimentState::TimedOut,
        "OUT_OF_MEMORY" | "PREEMPTED" => ExperimentState::Killed,
        "NODE_FAIL" | "BOOT_FAIL" => ExperimentState::Lost,
        _ => return None,
    };
    Some(Outcome::because(state, format!("Slurm says {}", row.state)))
}
