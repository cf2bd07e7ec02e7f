//! Experiments: the real backend for clusters, over a cluster that would run a job twice if asked to.

use std::{
    collections::BTreeMap,
    future::poll_fn,
    mem::take,
    sync::{Arc, OnceLock},
    task::Poll,
};

use async_trait::async_trait;
use sar_actors::{
    experiment::{
        ExperimentEvent, ExperimentId,
        backend::{Backend, Job, Milestones, Outcome, Plan, Progress, Record},
    },
    project::Command,
    session::{Purpose, Seat},
};
use sar_jobs::{Cluster, Polled, Setback, Sighting, Stage};
use sar_protocols::{Fault, api::experiments::ExperimentState};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::{
    outside::{Effect, Port},
    promises::ONCE,
    schedule::{Schedule, Survived},
};

/// By name. One that the cluster has forgotten has no stage.
pub type Jobs = BTreeMap<String, Option<Stage>>;

#[derive(Default)]
pub struct Monitor {
    pub cancel: CancellationToken,
    following: Option<Effect<Option<Outcome>>>,
}

impl Schedule<'_> {
    pub fn follow(&mut self, id: ExperimentId) -> Survived {
        let mut following = match self.daemon.monitors.get_mut(&id).unwrap().following.take() {
            Some(following) => following,
            None => self.hand_over(id),
        };
        match self.rig.runtime.block_on(self.port.advance(&mut following)) {
            None => self.daemon.monitors.get_mut(&id).unwrap().following = Some(following),
            Some(None) => {}
            Some(Some(outcome)) => {
                let (metrics, log_tail) = (Default::default(), "".into());
                let ended = ExperimentEvent::Ended { outcome, metrics, log_tail, span: None };
                self.port.lock().reports.push(Command::Monitored(id, ended));
            }
        }
        let reports = take(&mut self.port.lock().reports);
        reports.into_iter().try_for_each(|report| self.report(report))
    }

    /// The backend would wait in real time for its second look, so it is dropped there, as its port
    /// allows, and handed the job again.
    fn hand_over(&self, id: ExperimentId) -> Effect<Option<Outcome>> {
        let entry = &self.run().experiments.live[&id];
        let (run, name) = (self.run().spec.clone(), entry.view.agent.clone());
        let job = Job {
            id: id.to_string(),
            name: id.to_string(),
            plan: entry.plan.clone(),
            seat: Seat {
                run,
                name,
                data_dir: self.rig.dir.clone(),
                purpose: Purpose::Experiment(id),
            },
            dir: Default::default(),
            milestones: Milestones { native_id: entry.view.native_id.clone(), granted_gpus: None },
        };
        let (port, cancel) = (self.port.clone(), self.daemon.monitors[&id].cancel.clone());
        Box::pin(async move {
            let answered = Arc::new(Notify::new());
            let look =
                Look { port: port.clone(), answer: OnceLock::new(), answered: answered.clone() };
            let (backend, reporter) = (Polled::new(look), Reporter(port.clone(), id));
            let waits = async {
                answered.notified().await;
                poll_fn(|_| if port.lock().is_paused { Poll::Pending } else { Poll::Ready(()) })
                    .await
            };
            tokio::select! {
                biased;
                outcome = backend.follow(Arc::new(job), cancel, &reporter) => Some(outcome.unwrap()),
                () = waits => None,
            }
        })
    }
}

struct Reporter(Port, ExperimentId);

#[async_trait]
impl Record for Reporter {
    async fn record(&self, progress: Progress) -> Result<(), Fault> {
        self.0
            .lock()
            .reports
            .push(Command::Monitored(self.1, ExperimentEvent::Progressed(progress)));
        self.0.pause().await;
        Ok(())
    }
}

/// The cluster, for as long as one look at it is current.
struct Look {
    port: Port,
    answer: OnceLock<Result<Sighting, String>>,
    answered: Arc<Notify>,
}

impl Look {
    fn at(&self, job: &Job) -> Result<Sighting, String> {
        let mut outside = self.port.lock();
        if outside.mishap(12, "cluster: outages") {
            return Err("it is down".into());
        }
        let Some(Some(stage)) = outside.jobs.get(&job.name).cloned() else {
            return Ok(Sighting::Absent);
        };
        let is_known = job.milestones.native_id.is_some();
        let stage = match (stage, outside.dice.u8(..4)) {
            _ if is_known && outside.mishap(25, "cluster: forgotten jobs") => None,
            (Stage::Queued, 1..) => Some(Stage::Running),
            (Stage::Running, code @ 0..2) => Some(Stage::Ended(Outcome::exited(code.into()))),
            (stage, _) => Some(stage),
        };
        outside.jobs.insert(job.name.clone(), stage.clone());
        let native_id = job.name.clone();
        Ok(stage.map_or(Sighting::Absent, |stage| Sighting::Seen { native_id, stage }))
    }
}

#[async_trait]
impl Cluster for Look {
    async fn admit(&self, _: &Seat, _: &mut Plan) -> Result<(), Fault> {
        Ok(())
    }

    async fn submit(&self, job: &Job) -> Result<(), Setback> {
        self.port.pause().await;
        let earlier = self.port.lock().jobs.insert(job.name.clone(), Some(Stage::Queued));
        assert!(earlier.is_none(), "{ONCE}: {} is submitted again", job.name);
        match self.port.mishap(6, "cluster: lost replies") {
            true => Err(Setback::Outage("its reply was lost".into())),
            false => Ok(()),
        }
    }

    async fn observe(&self, jobs: &[Arc<Job>]) -> Result<Vec<Sighting>, String> {
        self.answered.notify_one();
        self.answer.get_or_init(|| self.at(&jobs[0])).clone().map(|sighting| vec![sighting])
    }

    async fn cancel(&self, job: &Job) -> Result<(), String> {
        self.port.pause().await;
        if let Some(Some(stage @ (Stage::Queued | Stage::Running))) =
            self.port.lock().jobs.get_mut(&job.name)
        {
            *stage = Stage::Ended(Outcome::because(ExperimentState::Cancelled, "on request"));
        }
        Ok(())
    }
}
