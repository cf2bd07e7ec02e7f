//! What all backends share that must be asked how their jobs are doing.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use futures_util::FutureExt;
use sar_actors::{
    experiment::backend::{Backend, Job, Outcome, Plan, Progress, Record, Work, no_such_tool},
    session::Seat,
};
use sar_protocols::{Code, Fault, api::experiments::ExperimentState, text::join};
use tokio::{sync::Semaphore, time::sleep};
use tokio_util::sync::CancellationToken;

use crate::poller::Poller;

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LAST_RETRY: Duration = Duration::from_secs(300);
const CALLS_AT_ONCE: usize = 4;

/// A `String` error is the cause of an outage. Every call must end in bounded time.
#[async_trait]
pub trait Cluster: Send + Sync + 'static {
    /// As [`Backend::admit`].
    async fn admit(&self, seat: &Seat, plan: &mut Plan) -> Result<(), Fault>;

    /// Only called while `observe` finds the job absent. An earlier call may yet take effect, so the
    /// job itself must refuse to run twice.
    async fn submit(&self, job: &Job) -> Result<(), Setback>;

    /// One for each job, in their order, with as few calls as the cluster allows.
    async fn observe(&self, jobs: &[Arc<Job>]) -> Result<Vec<Sighting>, String>;

    /// Asks for its end. It is harmless to repeat, and if the job has ended.
    async fn cancel(&self, job: &Job) -> Result<(), String>;

    async fn fetch_log(&self, _job: &Job) -> Result<(), String> {
        Ok(())
    }

    async fn forget(&self, _job: &Job) {}

    async fn query(&self, _arguments: &[String]) -> Result<String, Fault> {
        Err(no_such_tool())
    }

    async fn knowledge(&self, _path: Option<&str>) -> Result<String, Fault> {
        Err(no_such_tool())
    }
}

pub enum Setback {
    /// Whether the submission has taken effect is unknown.
    Outage(String),
    /// It has not, and never would.
    Refused(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Sighting {
    /// The cluster does not know it, and it has left no trace.
    Absent,
    Seen {
        native_id: String,
        stage: Stage,
    },
    /// The cluster cannot be asked about this one job.
    Unknown(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Stage {
    Queued,
    Running,
    Ended(Outcome),
}

pub struct Polled<C> {
    cluster: Arc<C>,
    poller: Poller<Arc<Job>, Sighting>,
    calls: Semaphore,
}

impl<C: Cluster> Polled<C> {
    pub fn new(cluster: C) -> Self {
        let cluster = Arc::new(cluster);
        let asked = cluster.clone();
        let poller = Poller::new(move |jobs: Vec<_>| {
            let cluster = asked.clone();
            async move { cluster.observe(&jobs).await }.boxed()
        });
        Self { cluster, poller, calls: Semaphore::new(CALLS_AT_ONCE) }
    }

    async fn call<T>(&self, call: impl Future<Output = T>) -> T {
        let _turn = self.calls.acquire().await;
        call.await
    }
}

#[async_trait]
impl<C: Cluster> Backend for Polled<C> {
    async fn admit(&self, seat: &Seat, plan: &mut Plan) -> Result<(), Fault> {
        self.cluster.admit(seat, plan).await
    }

    async fn follow(
        &self,
        job: Arc<Job>,
        cancel: CancellationToken,
        journal: &dyn Record,
    ) -> Result<Outcome, Fault> {
        let mut answers = self.poller.watch(job.clone());
        let (mut is_accepted, mut is_told_to_end) = (job.milestones.native_id.is_some(), false);
        let mut retry = FIRST_RETRY;
        loop {
            tokio::select! {
                changed = answers.changed() => changed.map_err(|_| Fault::unavailable("polling has stopped"))?,
                () = cancel.cancelled(), if !is_told_to_end && matches!(*answers.borrow(), Some(Ok(Sighting::Seen { .. }))) => {}
            }
            let answer = answers.borrow_and_update().clone();
            let done = match answer {
                None => continue,
                Some(Err(outage) | Ok(Sighting::Unknown(outage))) => {
                    journal.record(Progress::Outage(Some(outage))).await?;
                    continue;
                }
                Some(Ok(Sighting::Absent)) if cancel.is_cancelled() => {
                    return Ok(Outcome::because(ExperimentState::Cancelled, "before it began"));
                }
                Some(Ok(Sighting::Absent)) if is_accepted => {
                    let detail = "its cluster has forgotten it, and it has left no exit code";
                    return Ok(Outcome::because(ExperimentState::Lost, detail));
                }
                Some(Ok(Sighting::Absent)) if matches!(job.plan.work, Work::Existing { .. }) => {
                    return Ok(Outcome::because(ExperimentState::Lost, "there is no such job"));
                }
                Some(Ok(Sighting::Absent)) => match self.call(self.cluster.submit(&job)).await {
                    Ok(()) => {
                        is_accepted = true;
                        Ok(())
                    }
                    Err(Setback::Outage(outage)) => Err(outage),
                    Err(Setback::Refused(why)) => {
                        return Ok(Outcome::because(ExperimentState::Failed, why));
                    }
                },
                Some(Ok(Sighting::Seen { native_id, stage })) => {
                    is_accepted = true;
                    journal.record(Progress::Accepted { native_id }).await?;
                    match stage {
                        Stage::Ended(outcome) => return Ok(outcome),
                        Stage::Running => journal.record(Progress::Running).await?,
                        Stage::Queued => {}
                    }
                    if is_told_to_end || !cancel.is_cancelled() {
                        continue;
                    }
                    self.call(self.cluster.cancel(&job)).await.map(|()| is_told_to_end = true)
                }
            };
            if let Err(outage) = done {
                journal.record(Progress::Outage(Some(outage))).await?;
                sleep(retry).await;
                retry = LAST_RETRY.min(2 * retry);
            }
            answers = self.poller.watch(job.clone());
        }
    }

    async fn fetch_log(&self, job: &Job) -> Result<(), Fault> {
        let fetched = self.call(self.cluster.fetch_log(job)).await;
        fetched.map_err(|outage| Fault::new(Code::HandlerError, outage, "Try again later."))
    }

    async fn forget(&self, job: &Job) {
        self.cluster.forget(job).await
    }

    async fn query(&self, arguments: &[String]) -> Result<String, Fault> {
        self.call(self.cluster.query(arguments)).await
    }

    async fn knowledge(&self, path: Option<&str>) -> Result<String, Fault> {
        self.cluster.knowledge(path).await
    }
}

/// The Agent's choice if the operator has listed it, and by default the first of those.
pub fn allowed(what: &str, chosen: &mut Option<String>, listed: &[String]) -> Result<(), Fault> {
    match chosen {
        Some(name) if !listed.contains(name) => {
            let hint = match listed {
                [] => "Leave it out.".into(),
                listed => format!("Choose from: {}.", join(listed)),
            };
            let message = format!("the operator has not allowed the {what} `{name}`");
            Err(Fault::new(Code::PermissionDenied, message, hint))
        }
        _ => {
            *chosen = chosen.take().or(listed.first().cloned());
            Ok(())
        }
    }
}
