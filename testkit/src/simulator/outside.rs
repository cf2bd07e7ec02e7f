//! All that outlives the daemon and is reached through a port, and how work there is interleaved.

use std::{future::poll_fn, mem::take, ops::Deref, pin::Pin, sync::Arc, task::Poll};

use parking_lot::Mutex;
use sar_actors::project::Command;

use super::{Coverage, cluster::Jobs, forge::Site, git::Objects, programs::Programs};

pub type Effect<T> = Pin<Box<dyn Future<Output = T>>>;

#[derive(Default)]
pub struct Outside {
    pub dice: fastrand::Rng,
    /// Every fault has passed, so the run must come to rest.
    pub is_calm: bool,
    pub coverage: Coverage,
    pub git: Objects,
    /// Absent where the forge is local.
    pub site: Option<Site>,
    pub programs: Programs,
    pub jobs: Jobs,
    /// What the effect that has just been advanced wants journalled before it goes on.
    pub reports: Vec<Command>,
    /// It has stopped where others may overtake it, or the daemon may die.
    pub is_paused: bool,
}

impl Outside {
    pub fn count(&mut self, what: &'static str) {
        *self.coverage.entry(what).or_default() += 1;
    }

    pub fn mishap(&mut self, one_in: u32, what: &'static str) -> bool {
        let happens = !self.is_calm && self.dice.u32(..one_in) == 0;
        if happens {
            self.count(what);
        }
        happens
    }
}

/// It implements every port. Only one effect moves at a time, so the seed decides their order.
#[derive(Clone, Default)]
pub struct Port(Arc<Mutex<Outside>>);

impl Deref for Port {
    type Target = Mutex<Outside>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl Port {
    pub fn count(&self, what: &'static str) {
        self.lock().count(what);
    }

    pub fn mishap(&self, one_in: u32, what: &'static str) -> bool {
        self.lock().mishap(one_in, what)
    }

    pub fn one_in(&self, count: u32) -> bool {
        self.lock().dice.u32(..count) == 0
    }

    pub fn below(&self, count: usize) -> usize {
        self.lock().dice.usize(..count)
    }

    /// Returns when the schedule next advances this effect.
    pub async fn pause(&self) {
        self.lock().is_paused = true;
        let mut is_first = true;
        poll_fn(|_| if take(&mut is_first) { Poll::Pending } else { Poll::Ready(()) }).await
    }

    /// Runs the effect to its next pause, or to its end.
    pub async fn advance<T>(&self, effect: &mut Effect<T>) -> Option<T> {
        self.lock().is_paused = false;
        poll_fn(|context| match effect.as_mut().poll(context) {
            Poll::Pending if self.lock().is_paused => Poll::Ready(None),
            polled => polled.map(Some),
        })
        .await
    }
}
