//! Which chores are under way. After each commit they are matched with what the state asks.

use std::collections::BTreeMap;

use sar_protocols::Fault;
use tokio_util::sync::CancellationToken;

use super::{
    RepositoryEvent,
    chores::{Bench, Chore},
};
use crate::project::{Command, Halt, HaltKind, Run};

pub enum Report {
    /// A fact, and the chore goes on.
    Progress(Chore, RepositoryEvent),
    /// Without an event if it was called off.
    Ended(Chore, Result<Option<RepositoryEvent>, Fault>),
}

/// A `W` is the doing of one chore.
pub struct Benches<W>(BTreeMap<Bench, Occupant<W>>);

struct Occupant<W> {
    chore: Chore,
    called_off: CancellationToken,
    /// Absent once it has failed. It then keeps its bench until the user resumes the run.
    work: Option<W>,
}

impl<W> Default for Benches<W> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<W> Benches<W> {
    /// `is_dismissed` says that the run's Agents have no process left.
    pub fn direct(
        &mut self,
        run: &Run,
        is_dismissed: bool,
        mut begin: impl FnMut(Chore, CancellationToken) -> W,
    ) {
        let is_quiet = is_dismissed
            && self.0.iter().all(|(bench, it)| *bench == Bench::Repository || it.work.is_none());
        let wanted = run.chores(is_quiet);
        self.0.retain(|_, occupant| {
            let is_wanted = wanted.contains(&occupant.chore);
            if !is_wanted {
                occupant.called_off.cancel();
            }
            is_wanted || occupant.work.is_some()
        });
        // A wrap-up that a reopening has called off would still remove the new checkouts.
        if self.0.get(&Bench::Repository).is_some_and(|it| it.called_off.is_cancelled()) {
            return;
        }
        for chore in wanted {
            self.0.entry(chore.job.bench()).or_insert_with(|| {
                let called_off = CancellationToken::new();
                let work = Some(begin(chore.clone(), called_off.clone()));
                Occupant { chore, called_off, work }
            });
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
                self.0.remove(&chore.job.bench());
                event.map(|event| Command::Record(Box::new(chore), event))
            }
            Err(fault) => {
                self.0.entry(chore.job.bench()).and_modify(|occupant| occupant.work = None);
                Some(Command::Halt(Halt {
                    kind: HaltKind::GitRecovery,
                    reason: format!("{fault}. {}", fault.hint),
                }))
            }
        }
    }

    pub fn forgive(&mut self) {
        self.0.retain(|_, occupant| occupant.work.is_some());
    }

    pub fn under_way(&mut self) -> impl Iterator<Item = &mut W> {
        self.0.values_mut().filter_map(|occupant| occupant.work.as_mut())
    }
}
