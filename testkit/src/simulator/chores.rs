//! The real chores, each advanced from one call of a port to the next.

use std::mem::take;

use sar_actors::{
    project::{Command, Halt, HaltKind},
    repository::{Bench, Chore, Hand, RepositoryEvent},
};
use sar_protocols::Fault;
use tokio_util::sync::CancellationToken;

use super::{
    outside::Effect,
    schedule::{Schedule, Survived},
};

type Ending = Result<Option<RepositoryEvent>, Fault>;

pub struct Occupant {
    chore: Chore,
    called_off: CancellationToken,
    life: Life,
}

#[derive(Default)]
enum Life {
    /// Its first attempt, or its next after a setback.
    #[default]
    Due,
    Working(Effect<Ending>),
    /// Its report is on its way.
    Ended(Ending),
    /// It keeps its bench until the user resumes the run.
    Failed,
}

impl Occupant {
    pub fn has_failed(&self) -> bool {
        matches!(self.life, Life::Failed)
    }
}

impl Schedule<'_> {
    pub fn direct_chores(&mut self, is_dismissed: bool) {
        let benches = &mut self.daemon.benches;
        let is_quiet = is_dismissed
            && benches.iter().all(|(bench, it)| *bench == Bench::Repository || it.has_failed());
        let wanted = self.daemon.run.state().chores(is_quiet);
        benches.retain(|_, occupant| {
            let is_wanted = wanted.contains(&occupant.chore);
            if !is_wanted {
                occupant.called_off.cancel();
            }
            is_wanted || !occupant.has_failed()
        });
        for chore in wanted {
            let (called_off, life) = Default::default();
            benches.entry(chore.job.bench()).or_insert(Occupant { chore, called_off, life });
        }
    }

    pub fn work_at(&mut self, bench: &Bench) -> Survived {
        let occupant = self.daemon.benches.get_mut(bench).unwrap();
        let (chore, called_off) = (occupant.chore.clone(), occupant.called_off.clone());
        let mut work = match take(&mut occupant.life) {
            Life::Working(work) => work,
            Life::Due => self.attempt(chore, called_off),
            Life::Ended(Ok(event)) => {
                self.daemon.benches.remove(bench);
                return self.step(event.map(|event| Command::Record(Box::new(chore), event)));
            }
            Life::Ended(Err(fault)) => {
                occupant.life = Life::Failed;
                let halt = Halt { kind: HaltKind::GitRecovery, reason: fault.message };
                return self.step(Some(Command::Halt(halt)));
            }
            Life::Failed => unreachable!("a chore that has failed has no move"),
        };
        let ending = self.rig.runtime.block_on(self.port.advance(&mut work));
        let reports = take(&mut self.port.lock().reports);
        let waits =
            matches!(reports[..], [.., Command::Record(_, RepositoryEvent::Waiting { .. })]);
        self.daemon.benches.get_mut(bench).unwrap().life = match ending {
            Some(ending) => Life::Ended(ending),
            None if waits => Life::Due,
            None => Life::Working(work),
        };
        reports.into_iter().try_for_each(|report| self.step(Some(report)))
    }

    /// A chore waits out a setback in real time, so it is dropped there and begun again.
    fn attempt(&self, chore: Chore, called_off: CancellationToken) -> Effect<Ending> {
        let (port, going_on, now) = (self.port.clone(), Box::new(chore.clone()), self.now);
        let progress = move |mut event| {
            let mut outside = port.lock();
            if let RepositoryEvent::Waiting { until, .. } = &mut event {
                (*until, outside.is_paused) = (now, true);
            }
            outside.reports.push(Command::Record(going_on.clone(), event));
        };
        let hand = Hand::new(self.store.clone(), self.run(), chore, called_off, progress);
        Box::pin(async move { hand.perform().await })
    }
}
