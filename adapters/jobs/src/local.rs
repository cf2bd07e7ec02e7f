//! Jobs on this machine: under a keeper, first come first served, over its CPUs and GPUs.

use std::{collections::HashMap, num::NonZero, sync::Arc};

use async_trait::async_trait;
use parking_lot::Mutex;
use sar_actors::{
    experiment::backend::{Backend, Job, Outcome, Plan, Progress, Record, Work},
    session::{
        Seat,
        process::{Frame, Processes},
    },
};
use sar_protocols::{
    Fault,
    api::experiments::{ExperimentState, Resources},
};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use crate::{allowed, kept};

#[derive(Clone, Debug)]
pub struct LocalOptions {
    pub cpus: u32,
    /// As `CUDA_VISIBLE_DEVICES` names them.
    pub gpus: Vec<String>,
}

impl Default for LocalOptions {
    /// All that this process can see.
    fn default() -> Self {
        let cpus = std::thread::available_parallelism().map_or(1, NonZero::get) as u32;
        let gpus = match std::env::var("CUDA_VISIBLE_DEVICES") {
            Ok(listed) => {
                listed.split(',').filter(|it| !["", "-1"].contains(it)).map(Into::into).collect()
            }
            Err(_) => {
                let names = std::fs::read_dir("/dev")
                    .into_iter()
                    .flatten()
                    .flatten()
                    .map(|it| it.file_name());
                let cards = names
                    .filter_map(|name| name.to_str()?.strip_prefix("nvidia")?.parse::<u32>().ok());
                // CUDA counts from zero, whatever the devices are called.
                (0..cards.count()).map(|index| index.to_string()).collect()
            }
        };
        Self { cpus, gpus }
    }
}

pub struct Local {
    processes: Arc<dyn Processes>,
    options: LocalOptions,
    cpus: Arc<Semaphore>,
    gpus: Arc<Semaphore>,
    /// By job. A share outlasts the monitor that asked for it, as its process does.
    shares: Mutex<HashMap<String, Share>>,
}

struct Share {
    gpus: Vec<String>,
    _permits: [Option<OwnedSemaphorePermit>; 2],
}

impl Local {
    pub fn new(processes: Arc<dyn Processes>, options: LocalOptions) -> Self {
        let [cpus, gpus] =
            [options.cpus as usize, options.gpus.len()].map(Semaphore::new).map(Arc::new);
        Self { processes, options, cpus, gpus, shares: Mutex::default() }
    }

    /// GPUs come first, so that a job which waits for one holds up no job that needs none.
    async fn share_of(&self, job: &Job) -> Vec<String> {
        self.reserve(job);
        if let Some(share) = self.shares.lock().get(&job.name) {
            return share.gpus.clone();
        }
        let (cpus, gpus) = needs(&job.plan.resources);
        let _permits = [
            self.gpus.clone().acquire_many_owned(gpus).await.ok(),
            self.cpus.clone().acquire_many_owned(cpus.min(self.options.cpus)).await.ok(),
        ];
        let mut shares = self.shares.lock();
        let free = self
            .options
            .gpus
            .iter()
            .filter(|gpu| shares.values().all(|share| !share.gpus.contains(gpu)));
        let gpus: Vec<_> = free.take(gpus as usize).cloned().collect();
        shares.insert(job.name.clone(), Share { gpus: gpus.clone(), _permits });
        gpus
    }

    async fn run(
        &self,
        job: &Job,
        cancel: &CancellationToken,
        journal: &dyn Record,
    ) -> Result<Outcome, Fault> {
        let mut process = match self.processes.find(&job.seat, Job::PROCESS, 0).await? {
            Some(process) => process,
            None => {
                let Some(gpus) = cancel.run_until_cancelled(self.share_of(job)).await else {
                    return Ok(Outcome::because(ExperimentState::Cancelled, "before it began"));
                };
                let mut launch = kept::launch(job);
                launch.env.push(("CUDA_VISIBLE_DEVICES".into(), gpus.join(",")));
                journal.record(Progress::Granted { gpus }).await?;
                self.processes.launch(&job.seat, Job::PROCESS, launch).await?
            }
        };
        journal.record(Progress::Running).await?;
        let mut is_stopping = false;
        loop {
            tokio::select! {
                biased;
                frame = process.next() => if let Frame::Exit(exit) = frame? {
                    return Ok(kept::outcome(exit));
                },
                () = cancel.cancelled(), if !is_stopping => {
                    is_stopping = true;
                    process.stop().await;
                }
            }
        }
    }
}

#[async_trait]
impl Backend for Local {
    async fn admit(&self, seat: &Seat, plan: &mut Plan) -> Result<(), Fault> {
        if !matches!(plan.work, Work::Command(_)) {
            return Err(Fault::invalid(
                "SAR cannot watch a local process that it has not started",
                "Use experiment_submit.",
            ));
        }
        kept::admit(seat, plan)?;
        allowed("partition", &mut plan.resources.partition, &[])?;
        allowed("project", &mut plan.resources.project, &[])?;
        let (cpus, gpus) = needs(&plan.resources);
        if cpus > self.options.cpus || gpus as usize > self.options.gpus.len() {
            let message = format!(
                "this machine offers {} CPUs and {} GPUs",
                self.options.cpus,
                self.options.gpus.len()
            );
            return Err(Fault::invalid(message, "Ask for no more than that."));
        }
        Ok(())
    }

    fn reserve(&self, job: &Job) {
        let Some(gpus) = job.milestones.granted_gpus.clone() else { return };
        // The operator may have lowered the limits meanwhile.
        let take = |slots: &Arc<Semaphore>, count: usize| {
            slots.clone().try_acquire_many_owned(count.min(slots.available_permits()) as u32).ok()
        };
        self.shares.lock().entry(job.name.clone()).or_insert_with(|| Share {
            _permits: [
                take(&self.gpus, gpus.len()),
                take(&self.cpus, needs(&job.plan.resources).0 as usize),
            ],
            gpus,
        });
    }

    async fn follow(
        &self,
        job: Arc<Job>,
        cancel: CancellationToken,
        journal: &dyn Record,
    ) -> Result<Outcome, Fault> {
        let outcome = self.run(&job, &cancel, journal).await?;
        self.shares.lock().remove(&job.name);
        Ok(outcome)
    }

    async fn forget(&self, job: &Job) {
        kept::forget(&*self.processes, job).await
    }
}

/// CPUs and GPUs.
fn needs(resources: &Resources) -> (u32, u32) {
    (resources.cpus.unwrap_or(1), resources.gpus.unwrap_or(0))
}
