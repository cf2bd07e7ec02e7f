use std::collections::{BTreeMap, BTreeSet};

use sar_protocols::{
    Name, TaskId, Timestamp,
    api::{
        Text,
        delivery::{PullRequest, PullStatus},
        git::CommitId,
    },
    text::join,
};
use serde::{Deserialize, Serialize};

use super::{
    access::rescue_ref,
    forge::{Remote, RemotePull},
};
use crate::project::PathId;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RepositoryState {
    pub is_founded: bool,
    pub remote: Option<Remote>,
    /// Where the last merge has left `main`.
    pub main: Option<CommitId>,
    /// For each group that has its branch, whether anything is merged there.
    pub branches: BTreeMap<PathId, bool>,
    pub work: BTreeMap<TaskId, Work>,
    /// The Agents whose checkouts `git.setup` has prepared.
    pub set_up: BTreeSet<Name>,
    pub last_pull: u64,
    pub waits_because: Option<String>,
    /// The Agents that have a ref with undelivered work.
    pub rescued: BTreeSet<Name>,
    /// The refs of the branches that `main` did not hold when the run ended.
    #[serde(default)]
    pub unmerged: Vec<String>,
    /// The commit that the workspace has been brought to, and why it could not be brought further.
    pub written: Option<CommitId>,
    pub write_back_problem: Option<String>,
    /// The checkouts of a finished run have been put away.
    pub is_wrapped_up: bool,
}

/// One task's checkout, and how far its delivery has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Work {
    pub agent: Name,
    pub branch: String,
    /// Absent for a task that only reads.
    pub target: Option<String>,
    /// The group whose branch the target is.
    pub group: Option<PathId>,
    pub base: CommitId,
    /// Its branch is a whole group's, so its base must be merged too.
    pub is_integration: bool,
    pub rescued: Option<CommitId>,
    pub setup: Setup,
    pub pushed: Option<CommitId>,
    /// What the forge has of the branch.
    pub mirrored: Option<CommitId>,
    pub pull: Option<Pull>,
    pub has_receipt: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Setup {
    #[default]
    Done,
    Due(Attempt),
    Failed(Text),
}

/// One run of `git.setup` or `git.check`. Its id names its keeper.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub id: u64,
    pub since: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pull {
    pub number: u64,
    pub title: String,
    pub body: Text,
    pub head: CommitId,
    pub state: PullState,
    /// The call that last put it in the queue, with its place there and the time.
    pub queued_by: Option<(String, Attempt)>,
    pub remote: Option<RemotePull>,
    /// Rises with each change that the forge must be told, and how far it has been told.
    pub revision: u32,
    pub shown_revision: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum PullState {
    Open,
    Queued,
    Checking(Trial, Attempt),
    Passed(Trial),
    Conflicted(Vec<String>),
    CheckFailed(Text),
    /// Git or the forge has refused it, with this.
    Refused(Text),
    Merged(CommitId),
    Closed,
}

/// A merge that no ref names yet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    pub target: CommitId,
    pub candidate: CommitId,
}

/// A stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum RepositoryEvent {
    Founded { remote: Option<Remote> },
    BranchOpened { group: PathId, commit: CommitId },
    BranchLeft { group: PathId },
    Prepared { task: TaskId, work: Box<Work> },
    SetUp { task: TaskId, setup: Setup },
    Pushed { task: TaskId, head: CommitId },
    PullOpened { task: TaskId, number: u64, title: String, body: Text },
    PullEdited { task: TaskId, title: String, body: Text },
    PullQueued { task: TaskId, call: String, place: Attempt },
    PullMoved { task: TaskId, state: PullState },
    Mirrored { task: TaskId, head: CommitId, revision: u32, remote: Option<RemotePull> },
    Receipted { task: TaskId },
    Released { task: TaskId },
    Waiting { reason: String, until: Timestamp },
    WrittenBack(Result<CommitId, String>),
    LeftUnmerged { refs: Vec<String> },
    WrappedUp { rescued: Vec<Name> },
    Reopened,
}

impl RepositoryState {
    pub fn has_merges(&self, group: PathId) -> bool {
        self.branches.get(&group) == Some(&true)
    }

    pub fn undelivered_refs(&self) -> Vec<String> {
        self.rescued.iter().map(|agent| rescue_ref(agent)).chain(self.unmerged.clone()).collect()
    }

    pub fn apply(&mut self, event: &RepositoryEvent) {
        use RepositoryEvent::*;
        self.waits_because = None;
        let work = event.task().and_then(|task| self.work.get_mut(&task));
        match (event, work) {
            (Founded { remote }, _) => (self.is_founded, self.remote) = (true, remote.clone()),
            (BranchOpened { group, .. }, _) => _ = self.branches.insert(*group, false),
            (BranchLeft { group }, _) => _ = self.branches.remove(group),
            (Prepared { task, work }, _) => {
                self.rescued.extend(work.rescued.as_ref().map(|_| work.agent.clone()));
                self.work.insert(*task, *work.clone());
            }
            (Released { task }, _) => drop(self.work.remove(task)),
            (Waiting { reason, .. }, _) => self.waits_because = Some(reason.clone()),
            (WrittenBack(Ok(commit)), _) => {
                (self.written, self.write_back_problem) = (Some(commit.clone()), None)
            }
            (WrittenBack(Err(problem)), _) => self.write_back_problem = Some(problem.clone()),
            (LeftUnmerged { refs }, _) => self.unmerged.clone_from(refs),
            (WrappedUp { rescued }, _) => {
                self.rescued.extend(rescued.iter().cloned());
                (self.is_wrapped_up, self.set_up) = (true, BTreeSet::new());
            }
            (Reopened, _) => {
                (self.is_wrapped_up, self.write_back_problem) = (false, None);
                self.unmerged.clear();
                // A wrap-up that was overtaken has removed checkouts, and is never recorded.
                self.set_up.clear();
            }
            (_, None) => {}
            (event, Some(work)) => {
                work.apply(event);
                match (event, work.group) {
                    (SetUp { setup: Setup::Done, .. }, _) => {
                        _ = self.set_up.insert(work.agent.clone())
                    }
                    (PullOpened { number, .. }, _) => self.last_pull = *number,
                    (PullMoved { state: PullState::Merged(commit), .. }, None) => {
                        self.main = Some(commit.clone())
                    }
                    (PullMoved { state: PullState::Merged(_), .. }, Some(group)) => {
                        self.branches.entry(group).and_modify(|has_merges| *has_merges = true);
                    }
                    _ => {}
                }
            }
        }
    }
}

impl RepositoryEvent {
    pub fn task(&self) -> Option<TaskId> {
        use RepositoryEvent::*;
        match self {
            Prepared { task, .. }
            | SetUp { task, .. }
            | Pushed { task, .. }
            | PullOpened { task, .. }
            | PullEdited { task, .. }
            | PullQueued { task, .. }
            | PullMoved { task, .. }
            | Mirrored { task, .. }
            | Receipted { task }
            | Released { task } => Some(*task),
            _ => None,
        }
    }
}

impl Work {
    pub fn is_ready(&self) -> bool {
        !matches!(self.setup, Setup::Due(_))
    }

    pub fn is_mirrored(&self) -> bool {
        self.pushed == self.mirrored
            && self.pull.as_ref().is_none_or(|it| it.revision == it.shown_revision)
    }

    /// SAR has nothing left to do for it.
    pub fn is_settled(&self) -> bool {
        self.is_mirrored() && self.pull.as_ref().is_none_or(|pull| !pull.state.is_in_queue())
    }

    pub fn pull_request(&self, task: TaskId) -> Option<PullRequest> {
        let Pull { number, title, head, state, remote, .. } = self.pull.clone()?;
        let (status, problem) = match &state {
            PullState::Open => (PullStatus::Open, None),
            PullState::Queued | PullState::Passed(_) => (PullStatus::Queued, None),
            PullState::Checking(..) => (PullStatus::Checking, None),
            PullState::Conflicted(paths) => (PullStatus::Conflicted, Some(join(paths))),
            PullState::CheckFailed(log) => (PullStatus::CheckFailed, Some(log.to_string())),
            PullState::Refused(why) => (PullStatus::Open, Some(why.to_string())),
            PullState::Merged(_) => (PullStatus::Merged, None),
            PullState::Closed => (PullStatus::Closed, None),
        };
        Some(PullRequest {
            number,
            provider_number: remote.as_ref().map_or(number, |remote| remote.number),
            operation_id: format!("pull-{number}"),
            url: remote.map(|remote| remote.url),
            agent: self.agent.clone(),
            task,
            title,
            branch: self.branch.clone(),
            base: self.target.clone()?,
            head_sha: head,
            status,
            merge_commit: if let PullState::Merged(commit) = state { Some(commit) } else { None },
            problem,
        })
    }

    fn apply(&mut self, event: &RepositoryEvent) {
        use RepositoryEvent::*;
        match (event.clone(), &mut self.pull) {
            (SetUp { setup, .. }, _) => self.setup = setup,
            (Receipted { .. }, _) => self.has_receipt = true,
            (Pushed { head, .. }, pull) => {
                if let Some(pull) = pull.as_mut().filter(|pull| !pull.state.is_over()) {
                    (pull.head, pull.state) = (head.clone(), PullState::Open);
                }
                self.pushed = Some(head);
            }
            (Mirrored { head, revision, remote, .. }, pull) => {
                if let Some(pull) = pull.as_mut().filter(|_| revision > 0) {
                    (pull.shown_revision, pull.remote) = (revision, remote);
                }
                self.mirrored = Some(head);
            }
            (PullOpened { number, title, body, .. }, pull) => {
                let (head, state) = (self.pushed.clone().unwrap_or_default(), PullState::Open);
                *pull = Some(Pull {
                    number,
                    title,
                    body,
                    head,
                    state,
                    queued_by: None,
                    remote: None,
                    revision: 1,
                    shown_revision: 0,
                });
            }
            (PullEdited { title, body, .. }, Some(pull)) => {
                (pull.title, pull.body, pull.revision) = (title, body, pull.revision + 1)
            }
            (PullQueued { call, place, .. }, Some(pull)) => {
                (pull.state, pull.queued_by) = (PullState::Queued, Some((call, place)))
            }
            (PullMoved { state, .. }, Some(pull)) => {
                pull.revision += u32::from(state == PullState::Closed);
                pull.state = state;
            }
            _ => {}
        }
    }
}

impl PullState {
    pub fn is_in_queue(&self) -> bool {
        matches!(self, Self::Queued | Self::Checking(..) | Self::Passed(_))
    }

    pub fn is_over(&self) -> bool {
        matches!(self, Self::Merged(_) | Self::Closed)
    }
}
