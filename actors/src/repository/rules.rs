//! What an Agent may ask of the repository, and which of a chore's reports still count.

use sar_protocols::{
    Code, Fault, TaskId,
    api::{Text, git::CommitId},
};
use sar_runtime::Draft;

use super::{
    PullState, RepositoryEvent, Setup, Work,
    chores::{Chore, Job},
    state::Attempt,
};
use crate::project::Run;

#[derive(Clone, Debug)]
pub enum Step {
    Push(CommitId),
    /// An open pull request stays as it is.
    Open {
        title: String,
        body: Text,
    },
    Edit {
        title: String,
        body: Text,
    },
    /// The same call puts it in the queue only once.
    Merge {
        call: String,
    },
    Close,
}

pub fn take(run: &mut Draft<Run>, task: TaskId, step: Step) -> Result<(), Fault> {
    let work = &run.repository.work[&task];
    work.deliverable()?;
    let pull = work.pull.as_ref().filter(|pull| !pull.state.is_over());
    let event = match (step, pull) {
        (Step::Push(head), _) if work.pushed.as_ref() == Some(&head) => return Ok(()),
        (Step::Open { .. }, Some(_)) => return Ok(()),
        (Step::Merge { call }, Some(pull))
            if pull.state.is_in_queue()
                || pull.queued_by.as_ref().is_some_and(|it| it.0 == call) =>
        {
            return Ok(());
        }
        (_, Some(pull)) if pull.state.is_in_queue() => {
            return Err(Fault::conflict(
                "the pull request is in the merge queue",
                "Wait for its outcome with github_merge_pr.",
            ));
        }
        (Step::Push(head), _) => RepositoryEvent::Pushed { task, head },
        (Step::Open { .. }, None) if !work.is_mirrored() && work.pull.is_some() => {
            return Err(Fault::unavailable("the forge has yet to hear of the last pull request"));
        }
        (Step::Open { title, body }, None) => {
            RepositoryEvent::PullOpened { task, number: run.repository.last_pull + 1, title, body }
        }
        (Step::Edit { title, body }, Some(_)) => RepositoryEvent::PullEdited { task, title, body },
        (Step::Merge { call }, Some(_)) => {
            RepositoryEvent::PullQueued { task, call, place: attempt(run) }
        }
        (Step::Close, Some(_)) => RepositoryEvent::PullMoved { task, state: PullState::Closed },
        (step, None) => {
            return match (step, work.pull.as_ref().map(|pull| &pull.state)) {
                (Step::Merge { .. }, Some(PullState::Merged(_)))
                | (Step::Close, Some(PullState::Closed)) => Ok(()),
                _ => Err(Fault::new(
                    Code::NotFound,
                    "this task has no open pull request",
                    "Call github_create_pr, or deliver.",
                )),
            };
        }
    };
    run.emit(event);
    Ok(())
}

/// A chore that is no longer wanted may have finished all the same. What it did to the forge or to
/// a target branch is recorded even so; the rest is done again if it is wanted again.
pub fn record(run: &mut Draft<Run>, chore: &Chore, mut event: RepositoryEvent) {
    let is_lasting = match chore.job {
        Job::Found | Job::Mirror { .. } | Job::Merge { .. } => {
            event.task().is_none_or(|task| run.repository.work.contains_key(&task))
        }
        _ => matches!(event, RepositoryEvent::Waiting { .. } | RepositoryEvent::WrittenBack(_)),
    };
    if !is_lasting && !run.chores(true).iter().any(|wanted| wanted.job == chore.job) {
        return;
    }
    // Ids and times are the journal's to give.
    match &mut event {
        RepositoryEvent::Prepared { work, .. } => {
            if let Setup::Due(due) = &mut work.setup {
                *due = attempt(run);
            }
        }
        RepositoryEvent::SetUp { setup: Setup::Due(due), .. }
        | RepositoryEvent::PullMoved { state: PullState::Checking(_, due), .. } => {
            *due = attempt(run)
        }
        _ => {}
    }
    run.emit(event);
}

/// Closes the pull requests of tasks that have ended, and forgets what is settled.
pub fn tidy(run: &mut Draft<Run>) {
    let is_current = |task: &TaskId, work: &Work| {
        run.agents[&work.agent].task().is_some_and(|it| it.id == *task)
    };
    let ended = run.repository.work.iter().filter(|(task, work)| !is_current(task, work));
    let mut events = Vec::from_iter(ended.filter_map(|(&task, work)| {
        match work.pull.as_ref().map(|pull| &pull.state) {
            // The forge may have merged it already.
            Some(PullState::Passed(_)) => None,
            Some(state) if !state.is_over() => {
                Some(RepositoryEvent::PullMoved { task, state: PullState::Closed })
            }
            _ => work.is_mirrored().then_some(RepositoryEvent::Released { task }),
        }
    }));
    let left = run.repository.branches.keys().filter(|group| !run.groups.contains_key(group));
    events.extend(left.map(|&group| RepositoryEvent::BranchLeft { group }));
    events.into_iter().for_each(|event| run.emit(event));
}

impl Work {
    pub fn deliverable(&self) -> Result<&String, Fault> {
        self.target.as_ref().ok_or_else(|| {
            Fault::new(
                Code::PermissionDenied,
                "this turn's checkout is only for reading",
                "A Leader has its members change files.",
            )
        })
    }
}

fn attempt(run: &Draft<Run>) -> Attempt {
    Attempt { id: run.seq + 1, since: run.now() }
}
