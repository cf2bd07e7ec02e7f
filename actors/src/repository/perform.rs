//! Doing one chore, and waiting out what keeps it from being done.

use std::{sync::Arc, time::Duration};

use sar_protocols::{Code, Fault, TaskId, Timestamp, api::git::CommitId};
use tokio_util::sync::CancellationToken;

use super::{
    PullState, RepositoryEvent, Store, Work,
    access::{branch_ref, rescue, tip},
    chores::{Chore, Job, branch_of},
    forge::{Forge, NewPull, Place, Remote, Setback},
    git::MAIN_BRANCH,
};
use crate::{
    project::{PathId, Run},
    session::Purpose,
};

/// In first waits, which are two seconds by default.
const LONGEST_WAIT: u32 = 30;

pub struct Hand {
    pub(super) store: Store,
    remote: Option<Remote>,
    pub(super) written: Option<CommitId>,
    chore: Chore,
    pub(super) called_off: CancellationToken,
    progress: Box<dyn Fn(RepositoryEvent) + Send + Sync>,
}

pub type Done = Result<RepositoryEvent, Setback>;

impl From<Fault> for Setback {
    fn from(fault: Fault) -> Self {
        if fault.is_passing() { Self::Unreachable(fault.message) } else { Self::Failed(fault) }
    }
}

impl Hand {
    /// `progress` takes the facts that come before the chore's end.
    pub fn new(
        store: Store,
        run: &Run,
        chore: Chore,
        called_off: CancellationToken,
        progress: impl Fn(RepositoryEvent) + Send + Sync + 'static,
    ) -> Self {
        let (remote, written) = (run.repository.remote.clone(), run.repository.written.clone());
        Self { store, remote, written, chore, called_off, progress: Box::new(progress) }
    }

    /// An error is for the user. When they resume the run, the same chore is done again.
    pub async fn perform(&self) -> Result<Option<RepositoryEvent>, Fault> {
        let mut backoff = 1;
        loop {
            let setback = match self.attempt().await {
                Ok(event) => return Ok(Some(event)),
                Err(_) if self.called_off.is_cancelled() => return Ok(None),
                Err(setback) => setback,
            };
            if let Some(event) = self.without_the_forge().filter(|_| self.chore.is_last_try) {
                return Ok(Some(event));
            }
            let (reason, wait) = match setback {
                Setback::Failed(fault) => return Err(fault),
                Setback::Refused(said) => {
                    let hint = "Sign in again with `sarctl account`, or give the account access.";
                    return Err(Fault::new(
                        Code::Unauthorized,
                        format!("the forge refuses the account: {said}"),
                        hint,
                    ));
                }
                Setback::RateLimited { wait } => ("the forge's rate limit is reached".into(), wait),
                Setback::Unreachable(cause) => {
                    (cause, self.store.services.policy.retry_wait * backoff)
                }
            };
            backoff = (2 * backoff).min(LONGEST_WAIT);
            self.report(RepositoryEvent::Waiting { reason, until: Timestamp::now() + wait });
            if self.sleep(wait).await.is_none() {
                return Ok(None);
            }
        }
    }

    pub(super) fn report(&self, event: RepositoryEvent) {
        (self.progress)(event)
    }

    pub(super) async fn forge(&self) -> Result<Arc<dyn Forge>, Setback> {
        let services = &self.store.services;
        let access = match &self.store.git()?.remote {
            Some(remote) => Some(services.access(&remote.account).await?),
            None => None,
        };
        Ok(services.ports.forges.connect(access))
    }

    pub(super) fn place<'a>(&'a self, local: &'a std::path::Path) -> Place<'a> {
        Place { local, remote: self.remote.as_ref() }
    }

    async fn sleep(&self, wait: Duration) -> Option<()> {
        self.called_off.run_until_cancelled(tokio::time::sleep(wait)).await
    }

    async fn attempt(&self) -> Done {
        match &self.chore.job {
            Job::Found => self.found().await,
            Job::OpenBranch { group, from } => self.open_branch(*group, from.clone()).await,
            Job::Prepare { task, from, work } => {
                self.prepare(*task, from.clone(), work.clone()).await
            }
            Job::SetUp { task, agent, attempt } => self.set_up(*task, agent, *attempt).await,
            Job::Mirror { task, work } => self.mirror(*task, work).await,
            Job::Try { task, work } => self.try_merge(*task, work).await,
            Job::Check { task, agent, trial, attempt } => {
                self.check(*task, agent, trial, *attempt).await
            }
            Job::Merge { task, work, trial } => self.merge(*task, work, trial).await,
            Job::WrapUp { is_completed } => self.wrap_up(*is_completed).await,
        }
    }

    /// What is recorded when a run that is over cannot reach its forge.
    fn without_the_forge(&self) -> Option<RepositoryEvent> {
        match &self.chore.job {
            Job::Mirror { task, work } => {
                Some(mirrored(*task, work, work.pull.as_ref().and_then(|it| it.remote.clone())))
            }
            Job::Merge { task, .. } => {
                let state = PullState::Refused("whether the forge has merged it is unknown".into());
                Some(RepositoryEvent::PullMoved { task: *task, state })
            }
            _ => None,
        }
    }

    async fn found(&self) -> Done {
        let (git, forge, local) = (self.store.git()?, self.forge().await?, self.store.dir());
        let (name, is_private) =
            git.remote.as_ref().map_or(("", true), |it| (&it.name, it.is_private));
        let remote = forge
            .create_repository(name, is_private, &format!("sar-run-{}", self.store.spec.id))
            .await?;
        forge
            .push(Place { local: &local, remote: remote.as_ref() }, &git.base, MAIN_BRANCH)
            .await?;
        Ok(RepositoryEvent::Founded { remote })
    }

    async fn open_branch(&self, group: PathId, from: String) -> Done {
        let branch = branch_of(Some(group));
        let name = branch_ref(&branch);
        let commit = self.store.with(move |repository| match repository.head(&name)? {
            Some(commit) => Ok(commit),
            None => tip(repository, &from)
                .and_then(|commit| repository.move_ref(&name, None, &commit).map(|()| commit)),
        });
        let commit = commit.await?;
        self.forge().await?.push(self.place(&self.store.dir()), &commit, &branch).await?;
        Ok(RepositoryEvent::BranchOpened { group, commit })
    }

    async fn prepare(&self, task: TaskId, from: String, mut work: Work) -> Done {
        self.end_processes(&work.agent, Purpose::Setup).await?;
        let held = self.store.hold_checkout(&work.agent).await;
        let prepared = self.store.in_checkout(held, move |checkout, repository| {
            work.base = tip(repository, &from)?;
            work.rescued = checkout.begin(&work.branch, &work.base, &rescue(&work.agent))?;
            work.pushed = work.is_integration.then(|| work.base.clone());
            work.mirrored = work.pushed.clone();
            Ok(RepositoryEvent::Prepared { task, work: Box::new(work) })
        });
        Ok(prepared.await?)
    }

    /// Brings the forge up to date with the branch and the pull request.
    async fn mirror(&self, task: TaskId, work: &Work) -> Done {
        let (forge, local) = (self.forge().await?, self.store.dir());
        let at = self.place(&local);
        if let Some(head) = work.pushed.as_ref().filter(|_| work.pushed != work.mirrored) {
            forge.push(at, head, &work.branch).await?;
        }
        let Some(pull) = &work.pull else { return Ok(mirrored(task, work, None)) };
        let mut remote = pull.remote.clone();
        if pull.revision != pull.shown_revision {
            let marker = format!("sar-run-{}-pull-{}", self.store.spec.id, pull.number);
            let shown = NewPull {
                marker: &marker,
                head: &work.branch,
                base: work.deliverable()?,
                title: &pull.title,
                body: &pull.body,
            };
            match &remote {
                None => remote = forge.open_pull(at, &shown).await?,
                Some(_) if pull.state == PullState::Closed => {}
                Some(known) => forge.update_pull(at, known.number, &shown).await?,
            }
            if let Some(known) = remote.as_ref().filter(|_| pull.state == PullState::Closed) {
                forge.close_pull(at, known.number).await?;
            }
        }
        Ok(mirrored(task, work, remote))
    }
}

fn mirrored(
    task: TaskId,
    work: &Work,
    remote: Option<super::forge::RemotePull>,
) -> RepositoryEvent {
    let (head, revision) =
        (work.pushed.clone().unwrap_or_default(), work.pull.as_ref().map_or(0, |it| it.revision));
    RepositoryEvent::Mirrored { task, head, revision, remote }
}
