//! Calls in the background. One that a restart cuts off is made again under the same key.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU8, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use sar_protocols::{
    Code, Fault, Timestamp,
    api::{
        CapabilityKind, Invocation, Nothing, Outcome,
        governance::{Job, JobRef, JobStatus, Jobs, StartJob},
    },
};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::{
    BASIC, Call, Capability, Funnel, Setting,
    feed::announce,
    later::{LaterCall, insist},
};
use crate::journal::{Batch, Journal};

const JOBS: &str = "job/";
/// The ids of those that have not ended.
const OPEN: &str = "open-job/";
const LAST: &str = "last-job";
const MAX_OF_ONE_CALLER: usize = 1000;

/// By job, who started it and how it is run.
#[derive(Default)]
pub(super) struct Running(Mutex<HashMap<String, (String, Setting)>>);

#[derive(Serialize, Deserialize)]
struct Stored {
    job: Job,
    call: LaterCall,
    is_cancelled: bool,
}

impl Stored {
    fn put(&self, event: &str, batch: &mut Batch) {
        let Job { job_id, status, document, .. } = &self.job;
        batch.put(format!("{JOBS}{job_id}"), self);
        match status {
            JobStatus::Running => drop(batch.put(format!("{OPEN}{job_id}"), job_id)),
            _ => batch.remove(format!("{OPEN}{job_id}")),
        }
        let data = json!({"jobId": job_id, "status": status});
        announce(
            batch,
            event,
            self.call.caller.owner(),
            (document.clone(), self.call.caller.run.clone()),
            data,
        );
    }
}

pub(super) fn capabilities() -> Vec<Capability> {
    use CapabilityKind::{Action, Read};
    let starts = "Makes a call in the background, as you. It goes on after a restart.";
    let all = [
        Capability::new(Action, "jobs.start", starts, BASIC, start).direct_only().previewed(),
        Capability::new(
            Action,
            "jobs.cancel",
            "Asks a job to stop before its next step.",
            BASIC,
            cancel,
        ),
        Capability::new(
            Read,
            "jobs.status",
            "Tells a job's progress, and its result once it has ended.",
            BASIC,
            status,
        ),
        Capability::new(Read, "jobs.list", "Lists your jobs, running and ended.", BASIC, list),
    ];
    all.map(|it| it.described(|about| about.category = "runtime".into())).into()
}

async fn start(
    call: Call,
    StartJob { capability, input, document }: StartJob,
) -> Result<Job, Fault> {
    let (funnel, document) = (call.funnel(), document.or(call.document_name().map(Into::into)));
    let invocation =
        Invocation { document: document.clone(), ..Invocation::new(&capability, input) };
    funnel.vet(call.caller(), invocation.clone(), &within_job())?;
    let _governing = funnel.0.governing.lock().await;
    let own =
        funnel.0.jobs.0.lock().values().filter(|(owner, _)| owner == call.caller().owner()).count();
    if own >= MAX_OF_ONE_CALLER {
        return Err(Fault::conflict(
            format!("{MAX_OF_ONE_CALLER} of your jobs are running"),
            "Wait for some to end.",
        ));
    }
    let number = funnel.journal().entry::<u64>(LAST)?.unwrap_or(0) + 1;
    let job = Job {
        job_id: format!("job_{number}"),
        status: JobStatus::Running,
        progress: 0,
        capability_id: capability,
        document,
        started_by: call.caller().id.clone(),
        started_at: Timestamp::now(),
        ended_at: None,
        result: None,
    };
    if call.is_dry_run() {
        return Ok(job);
    }
    let later = LaterCall::new(&call, invocation.keyed(format!("job/{}", hex::encode(call.key()))));
    let (stored, mut batch) = (Stored { job, call: later, is_cancelled: false }, Batch::default());
    stored.put("job.started", &mut batch);
    batch.put(LAST.into(), &number);
    let committed = call.commit(batch, stored.job.clone()).await;
    // A commit that has failed may be on disk all the same.
    funnel.run_job(stored);
    committed
}

async fn cancel(call: Call, JobRef { job_id, .. }: JobRef) -> Result<Job, Fault> {
    let _governing = call.funnel().0.governing.lock().await;
    let (mut stored, mut batch) = (visible(&call, &job_id)?, Batch::default());
    if stored.job.status == JobStatus::Running {
        stored.is_cancelled = true;
        stored.put("job.cancelling", &mut batch);
    }
    let job = call.commit(batch, stored.job).await?;
    call.funnel().0.jobs.cancel(|id, _| id == job_id);
    Ok(job)
}

async fn status(call: Call, JobRef { job_id, wait_ms }: JobRef) -> Result<Job, Fault> {
    let mut watch = call.funnel().journal().watch_entry(format!("{JOBS}{job_id}"));
    let deadline = tokio::time::Instant::now() + Duration::from_millis(wait_ms);
    loop {
        let Stored { job, .. } = visible(&call, &job_id)?;
        if job.status != JobStatus::Running
            || tokio::time::timeout_at(deadline, watch.changed()).await.is_err()
        {
            return Ok(call.funnel().0.jobs.with_progress(job));
        }
    }
}

async fn list(call: Call, Nothing {}: Nothing) -> Result<Jobs, Fault> {
    let stored = call.funnel().journal().entries::<Stored>(JOBS)?.into_iter();
    let own = stored.filter(|it| may_see(&call, it)).map(|it| Job { result: None, ..it.job });
    let mut jobs: Vec<_> = own.map(|job| call.funnel().0.jobs.with_progress(job)).collect();
    jobs.sort_by_key(|job| (job.job_id.len(), job.job_id.clone()));
    Ok(Jobs { jobs })
}

fn may_see(call: &Call, stored: &Stored) -> bool {
    stored.call.caller.owner() == call.caller().owner() || call.caller().is_operator()
}

pub(super) fn cancel_all(journal: &Journal, batch: &mut Batch) -> Result<(), Fault> {
    for id in journal.entries::<String>(OPEN)? {
        if let Some(stored) = journal.entry::<Stored>(&format!("{JOBS}{id}"))? {
            Stored { is_cancelled: true, ..stored }.put("job.cancelling", batch);
        }
    }
    Ok(())
}

fn within_job() -> Setting {
    Setting { depth: 1, ..Setting::default() }
}

fn visible(call: &Call, id: &str) -> Result<Stored, Fault> {
    call.funnel()
        .stored_job(id)
        .and_then(|it| if may_see(call, &it) { Ok(it) } else { Err(not_found(id)) })
}

fn not_found(id: &str) -> Fault {
    Fault::new(Code::NotFound, format!("there is no job `{id}`"), "jobs.list has yours.")
}

impl Running {
    fn with_progress(&self, job: Job) -> Job {
        let reported = self.0.lock().get(&job.job_id).and_then(|(_, it)| it.progress.clone());
        let reported = reported.map_or(0, |it| it.load(Ordering::Relaxed));
        Job { progress: job.progress.max(reported), ..job }
    }

    fn cancel(&self, is_meant: impl Fn(&str, &str) -> bool) {
        let running = self.0.lock();
        let meant = running.iter().filter(|(id, (owner, _))| is_meant(id, owner));
        meant.flat_map(|(_, (_, setting))| &setting.cancel).for_each(CancellationToken::cancel);
    }
}

impl Funnel {
    pub(super) fn resume_jobs(&self) -> Result<(), Fault> {
        let open = self.journal().entries::<String>(OPEN)?;
        open.iter().try_for_each(|id| self.stored_job(id).map(|stored| self.run_job(stored)))
    }

    pub(super) fn cancel_jobs_of(&self, owner: &str) {
        self.0.jobs.cancel(|_, of| of == owner);
    }

    /// The entries of those that ended before `cutoff`.
    pub(super) fn old_jobs(&self, cutoff: Timestamp) -> Result<Vec<String>, Fault> {
        let all = self.journal().entries::<Stored>(JOBS)?.into_iter().map(|it| it.job);
        let old = all.filter(|job| job.ended_at.is_some_and(|at| at < cutoff));
        Ok(old.map(|job| format!("{JOBS}{}", job.job_id)).collect())
    }

    fn stored_job(&self, id: &str) -> Result<Stored, Fault> {
        self.journal().entry(&format!("{JOBS}{id}"))?.ok_or_else(|| not_found(id))
    }

    fn run_job(&self, Stored { job, call, is_cancelled }: Stored) {
        let (cancel, progress) = (CancellationToken::new(), Arc::new(AtomicU8::new(0)));
        if is_cancelled {
            cancel.cancel();
        }
        let setting = Setting { cancel: Some(cancel), progress: Some(progress), ..within_job() };
        let (funnel, id) = (self.clone(), job.job_id);
        self.0.jobs.0.lock().insert(id.clone(), (call.caller.owner().into(), setting.clone()));
        self.spawn(async move {
            if insist(|| async { funnel.stored_job(&id) }).await.is_ok() {
                let outcome = funnel.outcome_of_job(&call, &setting).await;
                if let Err(fault) = insist(|| funnel.end_job(&id, outcome.clone())).await {
                    tracing::error!("cannot record the end of {id}: {fault}");
                }
            }
            funnel.0.jobs.0.lock().remove(&id);
        });
    }

    async fn outcome_of_job(&self, call: &LaterCall, setting: &Setting) -> Outcome {
        let outcome = call.make(self, false, setting).await;
        let (Some(approval), Some(cancel)) = (&outcome.approval_id, &setting.cancel) else {
            return outcome;
        };
        cancel.run_until_cancelled(insist(|| self.settled_approval(approval))).await;
        // Granted meanwhile or not, the call now gets what has become of its approval.
        let withdrawn = insist(|| async {
            let (_governing, mut batch) = (self.0.governing.lock().await, Batch::default());
            super::approvals::withdraw(
                self.journal(),
                |it, _| it.is_pending() && it.id == *approval,
                "its job was cancelled",
                &mut batch,
            )?;
            self.journal().commit(batch).await
        });
        match withdrawn.await {
            Ok(()) => call.make(self, false, setting).await,
            Err(fault) => Outcome::new(outcome.capability_id.clone(), Err(fault)),
        }
    }

    async fn end_job(&self, id: &str, outcome: Outcome) -> Result<(), Fault> {
        let _governing = self.0.governing.lock().await;
        let (mut stored, mut batch) = (self.stored_job(id)?, Batch::default());
        let job = self.0.jobs.with_progress(stored.job);
        let (status, progress) = match outcome.error.as_ref().map(|fault| fault.code) {
            None => (JobStatus::Succeeded, 100),
            Some(Code::Aborted) => (JobStatus::Cancelled, job.progress),
            Some(Code::ApprovalStale) if stored.is_cancelled => {
                (JobStatus::Cancelled, job.progress)
            }
            Some(_) => (JobStatus::Failed, job.progress),
        };
        let result = Some(Outcome { diff: None, ..outcome });
        stored.job = Job { status, progress, result, ended_at: Some(Timestamp::now()), ..job };
        stored.put("job.ended", &mut batch);
        self.journal().commit(batch).await
    }
}
