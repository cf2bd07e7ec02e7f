//! What the state asks SAR to do in the repository and at the forge.

use sar_protocols::{Name, TaskId};

use super::{
    PullState, Setup, Work,
    git::MAIN_BRANCH,
    state::{Attempt, Trial},
};
use crate::{
    agent::{Role, Task},
    project::{PathId, Run, Stage},
};

#[derive(Clone, Debug, PartialEq)]
pub struct Chore {
    pub job: Job,
    /// The run is over, so a forge that does not answer is not waited for.
    pub is_last_try: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Job {
    Found,
    OpenBranch {
        group: PathId,
        from: String,
    },
    /// `work` lacks what only the doing tells.
    Prepare {
        task: TaskId,
        from: String,
        work: Work,
    },
    SetUp {
        task: TaskId,
        agent: Name,
        attempt: Attempt,
    },
    Mirror {
        task: TaskId,
        work: Work,
    },
    Try {
        task: TaskId,
        work: Work,
    },
    Check {
        task: TaskId,
        agent: Name,
        trial: Trial,
        attempt: Attempt,
    },
    Merge {
        task: TaskId,
        work: Work,
        trial: Trial,
    },
    WrapUp {
        is_completed: bool,
    },
}

/// Jobs at one bench take turns.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Bench {
    Repository,
    Branch(PathId),
    Checkout(Name),
    Forge(TaskId),
    Queue,
}

impl Job {
    pub fn bench(&self) -> Bench {
        match self {
            Self::Found | Self::WrapUp { .. } => Bench::Repository,
            Self::OpenBranch { group, .. } => Bench::Branch(*group),
            Self::Prepare { work: Work { agent, .. }, .. } | Self::SetUp { agent, .. } => {
                Bench::Checkout(agent.clone())
            }
            Self::Mirror { task, .. } => Bench::Forge(*task),
            Self::Try { .. } | Self::Check { .. } | Self::Merge { .. } => Bench::Queue,
        }
    }
}

impl Run {
    /// `is_quiet` says that no process and no other chore is left.
    pub(crate) fn chores(&self, is_quiet: bool) -> Vec<Chore> {
        let (repository, is_open) = (&self.repository, self.stage == Stage::Open);
        let mut jobs = Vec::new();
        if self.spec.git.is_none() || repository.is_wrapped_up {
            return Vec::new();
        } else if is_open && !repository.is_founded {
            jobs.push(Job::Found);
        } else if is_open {
            let unopened =
                self.groups.iter().filter(|(id, _)| !repository.branches.contains_key(id));
            jobs.extend(unopened.map(|(&group, run)| Job::OpenBranch {
                group,
                from: branch_of(self.group_of(run.parent)),
            }));
            jobs.extend(
                self.agents
                    .iter()
                    .filter_map(|(name, agent)| self.preparation(name, agent.task()?)),
            );
        } else if is_quiet && repository.work.is_empty() {
            jobs.push(Job::WrapUp { is_completed: matches!(self.stage, Stage::Completed { .. }) });
        }
        let unmirrored = repository.work.iter().filter(|(_, work)| !work.is_mirrored());
        jobs.extend(unmirrored.map(|(&task, work)| Job::Mirror { task, work: work.clone() }));
        jobs.extend(self.landing());
        jobs.into_iter().map(|job| Chore { job, is_last_try: !is_open }).collect()
    }

    pub(crate) fn is_prepared(&self, task: TaskId) -> bool {
        self.spec.git.is_none() || self.repository.work.get(&task).is_some_and(Work::is_ready)
    }

    fn preparation(&self, agent: &Name, task: &Task) -> Option<Job> {
        if let Some(work) = self.repository.work.get(&task.id) {
            let Setup::Due(attempt) = work.setup else { return None };
            return Some(Job::SetUp { task: task.id, agent: agent.clone(), attempt });
        }
        let own = self.group_of(task.path);
        if own.is_some_and(|group| !self.repository.branches.contains_key(&group)) {
            return None;
        }
        let is_integration = task.role == Role::Integrate;
        let group =
            if is_integration { self.group_of(self.groups[&task.path].parent) } else { own };
        let delivers = matches!(task.role, Role::Usual | Role::Integrate);
        let has_setup = self.spec.git.as_ref().is_some_and(|git| !git.setup.is_empty());
        let needs_setup = has_setup && delivers && !self.repository.set_up.contains(agent);
        let work = Work {
            agent: agent.clone(),
            branch: if is_integration { branch_of(own) } else { format!("executions/{}", task.id) },
            target: delivers.then(|| branch_of(group)),
            group,
            is_integration,
            setup: if needs_setup { Setup::Due(Attempt::default()) } else { Setup::Done },
            ..Work::default()
        };
        Some(Job::Prepare { task: task.id, from: branch_of(own), work })
    }

    /// One pull request lands at a time: the one that has begun to, or else the first in the queue.
    fn landing(&self) -> Option<Job> {
        let queue = self.repository.work.iter().filter_map(|(&task, work)| {
            let pull =
                work.pull.as_ref().filter(|pull| pull.state.is_in_queue() && work.is_mirrored())?;
            Some((
                (pull.state == PullState::Queued, pull.queued_by.as_ref()?.1.id),
                task,
                work,
                &pull.state,
            ))
        });
        let (_, task, work, state) = queue.min_by_key(|(place, ..)| *place)?;
        Some(match state.clone() {
            PullState::Checking(trial, attempt) => {
                Job::Check { task, agent: work.agent.clone(), trial, attempt }
            }
            PullState::Passed(trial) => Job::Merge { task, work: work.essentials(), trial },
            _ => Job::Try { task, work: work.essentials() },
        })
    }
}

impl Work {
    /// Without what may change while it lands, which must not restart that.
    fn essentials(&self) -> Self {
        Self { has_receipt: false, ..self.clone() }
    }
}

pub fn branch_of(group: Option<PathId>) -> String {
    group.map_or(MAIN_BRANCH.into(), |group| format!("groups/{group}"))
}
