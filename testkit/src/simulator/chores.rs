//! The real chores, each advanced from one call of a port to the next.

use std::mem::take;

use sar_actors::{
    project::Command,
    repository::{Chore, Hand, Report, RepositoryEvent},
};
use sar_protocols::Fault;
use tokio_util::sync::CancellationToken;

use super::{
    outside::Effect,
    schedule::{Schedule, Survived},
};

type Ending = Result<Option<RepositoryEvent>, Fault>;

pub struct Doing {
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
}

impl Doing {
    pub fn new(chore: Chore, called_off: CancellationToken) -> Self {
        Self { chore, called_off, life: Life::Due }
    }
}

impl Schedule<'_> {
    pub fn work_at(&mut self, nth: usize) -> Survived {
        let doing = self.daemon.benches.under_way().nth(nth).unwrap();
        let (chore, called_off) = (doing.chore.clone(), doing.called_off.clone());
        let mut work = match take(&mut doing.life) {
            Life::Working(work) => work,
            Life::Due => self.attempt(chore, called_off),
            Life::Ended(ending) => {
                let fact = self.daemon.benches.hear(Report::Ended(chore, ending));
                return self.step(fact);
            }
        };
        let ending = self.rig.runtime.block_on(self.port.advance(&mut work));
        let reports = take(&mut self.port.lock().reports);
        let waits =
            matches!(reports[..], [.., Command::Record(_, RepositoryEvent::Waiting { .. })]);
        self.daemon.benches.under_way().nth(nth).unwrap().life = match ending {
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
