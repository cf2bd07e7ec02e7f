//! Landing one pull request: a trial merge on the target as it is now, the check, and then the ref.

use sar_protocols::{Code, Fault, TaskId, api::git::CommitId};

use super::{
    Pull, PullState, RepositoryEvent, Work,
    access::{branch_ref, tip},
    forge::Setback,
    git::{Authorship, Merge},
    perform::{Done, Hand},
    state::{Attempt, Trial},
};

const LISTED_CONFLICTS: usize = 200;

impl Hand {
    pub(super) async fn try_merge(&self, task: TaskId, work: &Work) -> Done {
        let (target, pull) = (self.current(work.deliverable()?).await?, queued(work));
        let by = Authorship {
            author: work.agent.to_string(),
            message: format!(
                "Merge pull request #{} from {}\n\n{}",
                pull.number, work.branch, pull.title
            ),
            at: pull.queued_by.as_ref().map(|(_, place)| place.since).unwrap_or_default(),
        };
        let (head, is_checked) = (pull.head.clone(), !self.store.git()?.check.is_empty());
        let tried = self.store.with(move |repository| {
            if repository.holds(&target, &head)? {
                return Ok(PullState::Merged(target));
            }
            Ok(match repository.merge(&target, &head, &by)? {
                Merge::Conflicts(paths) => {
                    PullState::Conflicted(paths.into_iter().take(LISTED_CONFLICTS).collect())
                }
                Merge::Clean(candidate) if is_checked => {
                    PullState::Checking(Trial { target, candidate }, Attempt::default())
                }
                Merge::Clean(candidate) => PullState::Passed(Trial { target, candidate }),
            })
        });
        moved(task, tried.await.map_err(Setback::from))
    }

    pub(super) async fn merge(&self, task: TaskId, work: &Work, trial: &Trial) -> Done {
        let (branch, pull) = (work.deliverable()?, queued(work));
        let before = self.current(branch).await?;
        if self.holds(&before, &pull.head).await? {
            return moved(task, Ok(PullState::Merged(before)));
        } else if before != trial.target {
            // Somebody has pushed to the forge, so what was checked is not what would land.
            return moved(task, Ok(PullState::Queued));
        }
        match &pull.remote {
            Some(remote) => {
                let merged = self
                    .forge()
                    .await?
                    .merge_pull(self.place(&self.store.dir()), remote.number, &pull.head)
                    .await;
                if let Err(setback) = merged {
                    return moved(task, Err(setback));
                }
            }
            None => self.advance(branch, before, trial.candidate.clone()).await?,
        }
        let after = self.current(branch).await?;
        match self.holds(&after, &pull.head).await? {
            true => moved(task, Ok(PullState::Merged(after))),
            false => Err(Setback::Unreachable(format!(
                "the forge reports a merge that {branch} does not hold"
            ))),
        }
    }

    /// The branch's head, after taking over whatever the forge has more.
    async fn current(&self, branch: &str) -> Result<CommitId, Setback> {
        let theirs = self.forge().await?.fetch(self.place(&self.store.dir()), branch).await?;
        let name = branch.to_owned();
        let ours = self.store.with(move |repository| tip(repository, &name)).await?;
        match theirs.filter(|theirs| *theirs != ours) {
            None => Ok(ours),
            Some(theirs) if self.holds(&theirs, &ours).await? => {
                Ok(self.advance(branch, ours, theirs.clone()).await.map(|()| theirs)?)
            }
            Some(_) => Err(Setback::Failed(Fault::new(
                Code::IntegrityFailed,
                format!("{branch} has been rewritten at the forge"),
                format!("Merge {ours} from {} into it there.", self.store.dir().display()),
            ))),
        }
    }

    async fn advance(&self, branch: &str, from: CommitId, to: CommitId) -> Result<(), Fault> {
        let name = branch_ref(branch);
        self.store.with(move |repository| repository.move_ref(&name, Some(&from), &to)).await
    }

    async fn holds(&self, tip: &CommitId, commit: &CommitId) -> Result<bool, Fault> {
        let (tip, commit) = (tip.clone(), commit.clone());
        self.store.with(move |repository| repository.holds(&tip, &commit)).await
    }
}

fn queued(work: &Work) -> &Pull {
    work.pull.as_ref().expect("what is in the queue is a pull request")
}

/// What can never succeed as it is goes back to its author, and does not hold up the queue.
fn moved(task: TaskId, outcome: Result<PullState, Setback>) -> Done {
    let state = outcome.or_else(|setback| match setback {
        Setback::Failed(fault) => Ok(PullState::Refused(format!("{fault}. {}", fault.hint).into())),
        other => Err(other),
    });
    Ok(RepositoryEvent::PullMoved { task, state: state? })
}
