//! A Project's chores in progress. After each commit they are matched with what the state asks.

use std::collections::BTreeMap;

use sar_protocols::Fault;
use sar_runtime::supervisor::Address;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{
    RepositoryEvent, Store,
    chores::{Bench, Chore},
    perform::Hand,
};
use crate::{
    effect,
    project::{Command, Halt, HaltKind, ProjectMessage, Run},
};

pub enum Report {
    /// A fact, and the chore goes on.
    Progress(Chore, RepositoryEvent),
    /// Without an event if it was called off.
    Ended(Chore, Result<Option<RepositoryEvent>, Fault>),
}

pub struct Workshop {
    store: Store,
    project: Address<ProjectMessage>,
    benches: BTreeMap<Bench, Occupant>,
}

struct Occupant {
    chore: Chore,
    called_off: CancellationToken,
    /// Absent once it has failed. It then keeps its bench until the user resumes the run.
    task: Option<AbortOnDropHandle<()>>,
}

impl Workshop {
    pub fn new(store: Store, project: Address<ProjectMessage>) -> Self {
        Self { store, project, benches: BTreeMap::new() }
    }

    /// `is_dismissed` says that the run's Agents have no process left.
    pub fn direct(&mut self, run: &Run, is_dismissed: bool) {
        let is_quiet = is_dismissed
            && self
                .benches
                .iter()
                .all(|(bench, it)| *bench == Bench::Repository || it.task.is_none());
        let wanted = run.chores(is_quiet);
        self.benches.retain(|_, occupant| {
            let is_wanted = wanted.contains(&occupant.chore);
            if !is_wanted {
                occupant.called_off.cancel();
            }
            is_wanted || occupant.task.is_some()
        });
        for chore in wanted {
            if !self.benches.contains_key(&chore.job.bench()) {
                self.benches.insert(chore.job.bench(), self.begin(run, chore));
            }
        }
    }

    /// What is to be journalled of a chore's report.
    pub fn hear(&mut self, report: Report) -> Option<Command> {
        let (chore, outcome) = match report {
            Report::Progress(chore, event) => return Some(Command::Record(Box::new(chore), event)),
            Report::Ended(chore, outcome) => (chore, outcome),
        };
        match outcome {
            Ok(event) => {
                self.benches.remove(&chore.job.bench());
                event.map(|event| Command::Record(Box::new(chore), event))
            }
            Err(fault) => {
                self.benches.entry(chore.job.bench()).and_modify(|occupant| occupant.task = None);
                Some(Command::Halt(Halt {
                    kind: HaltKind::GitRecovery,
                    reason: format!("{fault}. {}", fault.hint),
                }))
            }
        }
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn forgive(&mut self) {
        self.benches.retain(|_, occupant| occupant.task.is_some());
    }

    fn begin(&self, run: &Run, chore: Chore) -> Occupant {
        let (called_off, project) = (CancellationToken::new(), self.project.clone());
        let (listener, going_on) = (project.clone(), chore.clone());
        let progress = move |event| {
            listener
                .tell(ProjectMessage::Chore(Box::new(Report::Progress(going_on.clone(), event))))
        };
        let hand = Hand::new(self.store.clone(), run, chore.clone(), called_off.clone(), progress);
        let ended = chore.clone();
        let task =
            effect::spawn("a Git operation", async move { hand.perform().await }, move |outcome| {
                project.tell(ProjectMessage::Chore(Box::new(Report::Ended(ended, outcome))))
            });
        Occupant { chore, called_off, task: Some(task) }
    }
}
