//! One unfinished job's actor. It follows the job at its backend, and holds it to its time limit.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use sar_protocols::{Fault, OrFault, Timestamp, api::experiments::ExperimentState};
use sar_runtime::{
    blocking,
    bounded::trim,
    files::create_private_dir,
    supervisor::{Address, Supervised, Timer},
};
use sha2::{Digest, Sha256};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{
    Entry, ExperimentEvent, ExperimentId,
    backend::{Backend, Job, Milestones, Outcome, Progress, Record},
    files::{read_log, read_metrics},
};
use crate::{
    effect,
    project::{Command, ProjectMessage, RunSpec},
    services::Services,
    session::{Purpose, Seat, process::Processes},
};

const LOG_TAIL_BYTES: u64 = 2048;
const WAIT_FOR_SPACE: Duration = Duration::from_millis(500);
const TRIM_EVERY: Duration = Duration::from_secs(60);

/// What the journal now says of the job.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Orders {
    pub should_cancel: bool,
    pub deadline: Option<Timestamp>,
    /// From when on a `metrics.json` in the workspace can only be its own.
    pub alone_since: Option<Timestamp>,
}

pub enum MonitorMessage {
    Obey(Orders),
    Overdue,
    Ended(Result<Outcome, Fault>),
}

pub struct Monitor {
    myself: Address<MonitorMessage>,
    reporter: Reporter,
    backend: Arc<dyn Backend>,
    processes: Option<Arc<dyn Processes>>,
    job: Arc<Job>,
    orders: Orders,
    cancel: CancellationToken,
    time_limit: Option<Timer>,
    _following: AbortOnDropHandle<()>,
}

#[derive(Clone)]
struct Reporter(Address<ProjectMessage>, ExperimentId);

impl Supervised for Monitor {
    const KIND: &'static str = "experiment";
    type Message = MonitorMessage;
    type Arguments = (Arc<Services>, Address<ProjectMessage>, ExperimentId, String, Job, Orders);

    async fn start(
        myself: Address<MonitorMessage>,
        (services, project, id, backend, job, orders): Self::Arguments,
    ) -> Result<Self, Fault> {
        let (backend, job) = (services.ports.backend(Some(&backend))?.1.clone(), Arc::new(job));
        let processes = services.ports.processes.clone();
        let (reporter, cancel) = (Reporter(project, id), CancellationToken::new());
        if orders.should_cancel {
            cancel.cancel();
        }
        let following =
            follow(services, backend.clone(), job.clone(), cancel.clone(), reporter.clone());
        let address = myself.clone();
        let _following = effect::spawn("the backend", following, move |outcome| {
            address.tell(MonitorMessage::Ended(outcome))
        });
        Ok(Self {
            myself,
            reporter,
            backend,
            processes,
            job,
            orders,
            cancel,
            time_limit: None,
            _following,
        })
    }

    async fn handle(&mut self, message: MonitorMessage) -> Result<(), Fault> {
        match message {
            MonitorMessage::Obey(orders) => {
                let time_left = orders.deadline.map(|at| at.since(Timestamp::now()));
                self.time_limit =
                    time_left.map(|left| self.myself.tell_after(left, MonitorMessage::Overdue));
                self.orders = orders;
                if orders.should_cancel {
                    self.cancel.cancel();
                }
            }
            MonitorMessage::Overdue => self.cancel.cancel(),
            MonitorMessage::Ended(outcome) => {
                self.reporter.report(self.result(outcome?).await).await?;
                self.backend.forget(&self.job).await;
                self.myself.stop();
            }
        }
        Ok(())
    }
}

impl Monitor {
    async fn result(&self, mut outcome: Outcome) -> ExperimentEvent {
        let Orders { should_cancel, deadline, alone_since } = self.orders;
        let is_overdue =
            self.cancel.is_cancelled() || deadline.is_some_and(|at| at <= Timestamp::now());
        if outcome.state == ExperimentState::Cancelled && is_overdue && !should_cancel {
            outcome = Outcome::because(ExperimentState::TimedOut, "it ran for its timeout_seconds");
        }
        let (fetched, job) = (self.backend.fetch_log(&self.job).await, self.job.clone());
        let processes = self.processes.clone();
        blocking(move || {
            let tail = fetched.and_then(|()| read_log(&job.log(), None, LOG_TAIL_BYTES));
            let log_tail =
                tail.map_or_else(|fault| format!("[No log: {fault}]"), |tail| tail.text).into();
            let metrics = match (read_metrics(&job.output_dir(), Timestamp(0)), alone_since) {
                (Ok(None), Some(since)) => read_metrics(&job.seat.workspace(), since),
                (own, _) => own,
            };
            if let Err(fault) = &metrics {
                outcome.detail = Some(
                    Vec::from_iter(outcome.detail.into_iter().chain([fault.message.clone()]))
                        .join("; "),
                );
            }
            ExperimentEvent::Ended {
                outcome,
                metrics: metrics.ok().flatten().unwrap_or_default(),
                log_tail,
                span: processes.and_then(|processes| processes.span(&job.seat, Job::PROCESS)),
            }
        })
        .await
    }
}

async fn follow(
    services: Arc<Services>,
    backend: Arc<dyn Backend>,
    job: Arc<Job>,
    cancel: CancellationToken,
    reporter: Reporter,
) -> Result<Outcome, Fault> {
    services.slots.opened().await;
    loop {
        let outcome =
            match create_private_dir(&job.output_dir()).or_fault("make an experiment's folder") {
                Ok(()) => {
                    let following = backend.follow(job.clone(), cancel.clone(), &reporter);
                    trimming(&job, services.policy.max_log_bytes, following).await
                }
                Err(fault) => Err(fault),
            };
        match outcome {
            Err(fault) if fault.is_passing() => tokio::time::sleep(WAIT_FOR_SPACE).await,
            outcome => return outcome,
        }
    }
}

/// Bounds the log also of a job that has no keeper to do that.
async fn trimming<T>(job: &Job, max_bytes: u64, following: impl Future<Output = T>) -> T {
    let mut following = std::pin::pin!(following);
    loop {
        let (outcome, log) = (tokio::time::timeout(TRIM_EVERY, &mut following).await, job.log());
        blocking(move || trim(&log, max_bytes)).await;
        if let Ok(outcome) = outcome {
            return outcome;
        }
    }
}

impl Reporter {
    async fn report(&self, event: ExperimentEvent) -> Result<(), Fault> {
        let command = Box::new(Command::Monitored(self.1, event));
        self.0.ask(|reply| ProjectMessage::Intend(command, reply)).await
    }
}

#[async_trait]
impl Record for Reporter {
    async fn record(&self, progress: Progress) -> Result<(), Fault> {
        self.report(ExperimentEvent::Progressed(progress)).await
    }
}

pub fn job_of(services: &Services, spec: &Arc<RunSpec>, id: ExperimentId, entry: &Entry) -> Job {
    let Entry { view, plan, granted_gpus, .. } = entry;
    let hash = Sha256::digest(format!("{} {id} {}", spec.id, view.submitted_at.0));
    let (name, data_dir) = (view.agent.clone(), services.dir.clone());
    Job {
        id: id.to_string(),
        name: format!("sar-{}", hex::encode(&hash[..8])),
        plan: plan.clone(),
        seat: Seat { run: spec.clone(), name, data_dir, purpose: Purpose::Experiment(id) },
        dir: services.dir.experiments(spec.id).join(id.to_string()),
        milestones: Milestones {
            native_id: view.native_id.clone(),
            granted_gpus: granted_gpus.clone(),
        },
    }
}
