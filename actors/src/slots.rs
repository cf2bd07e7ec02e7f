//! Limits on turns across runs. Each run states all that it claims, every time, so a restarted
//! Project can neither leak a slot nor be counted twice.

use std::collections::{BTreeSet, HashMap};

use parking_lot::Mutex;
use sar_protocols::{RunId, TaskId, Timestamp, api::SlotUse};
use tokio::sync::Notify;

use crate::{Load, Policy, project::Claim};

pub struct Slots {
    ledger: Mutex<Ledger>,
    opening: Notify,
}

struct Ledger {
    /// For Workers, then for Main.
    pools: [Pool; 2],
    runs: HashMap<RunId, Claimant>,
    /// Closed during start-up, until adopted turns are counted and the queue is whole again.
    is_open: bool,
}

struct Pool {
    limit: usize,
    held: usize,
    queue: BTreeSet<(Timestamp, RunId, TaskId)>,
}

struct Claimant {
    claims: Vec<(Claim, Standing)>,
    wake: Box<dyn Fn() + Send>,
}

#[derive(Clone, Copy, PartialEq)]
enum Standing {
    Queued,
    Holding,
}

impl Slots {
    pub fn new(policy: &Policy) -> Self {
        let pools = [policy.worker_slots, policy.main_slots].map(|limit| Pool {
            limit,
            held: 0,
            queue: BTreeSet::new(),
        });
        Self {
            ledger: Mutex::new(Ledger { pools, runs: HashMap::new(), is_open: false }),
            opening: Notify::new(),
        }
    }

    pub fn close(&self) {
        let mut ledger = self.ledger.lock();
        ledger.is_open = false;
        ledger.runs.clear();
        ledger.pools.iter_mut().for_each(|pool| (pool.held, pool.queue) = Default::default());
    }

    pub fn open(&self) {
        let mut ledger = self.ledger.lock();
        ledger.is_open = true;
        ledger.grant(None);
        self.opening.notify_waiters();
    }

    /// Returns once every live run has said what it holds.
    pub async fn opened(&self) {
        let opening = self.opening.notified();
        if !self.ledger.lock().is_open {
            opening.await;
        }
    }

    /// `wake` is called when a claim of the run that had to queue is granted.
    pub fn join(&self, run: RunId, wake: impl Fn() + Send + 'static) {
        let mut ledger = self.ledger.lock();
        let claims = ledger.runs.remove(&run).map(|earlier| earlier.claims).unwrap_or_default();
        ledger.runs.insert(run, Claimant { claims, wake: Box::new(wake) });
    }

    pub fn load(&self) -> [Load; 2] {
        let of = |it: &Pool| Load { running: it.held, queued: it.queue.len(), limit: it.limit };
        self.ledger.lock().pools.each_ref().map(of)
    }

    pub fn leave(&self, run: RunId) {
        self.claim(run, Vec::new());
        self.ledger.lock().runs.remove(&run);
    }

    /// For Workers, then for Main.
    pub fn usage(&self) -> [SlotUse; 2] {
        let ledger = self.ledger.lock();
        [false, true].map(|is_main| {
            let holders = ledger.runs.iter().flat_map(|(run, claimant)| {
                let held = claimant.claims.iter().filter(move |(claim, standing)| {
                    claim.is_main == is_main && *standing == Standing::Holding
                });
                held.map(|_| *run)
            });
            let (mut holders, pool) =
                (Vec::from_iter(holders), &ledger.pools[usize::from(is_main)]);
            holders.sort();
            SlotUse { limit: pool.limit, holders, queued: pool.queue.len() }
        })
    }

    /// Replaces the run's claims, and returns the tasks that hold a slot.
    pub fn claim(&self, run: RunId, claims: Vec<Claim>) -> Vec<TaskId> {
        let mut ledger = self.ledger.lock();
        let Ledger { pools, runs, .. } = &mut *ledger;
        let Some(claimant) = runs.get_mut(&run) else { return Vec::new() };

        let before = std::mem::take(&mut claimant.claims);
        for (claim, standing) in &before {
            let pool = &mut pools[usize::from(claim.is_main)];
            match standing {
                Standing::Holding => pool.held -= 1,
                Standing::Queued => drop(pool.queue.remove(&(claim.since, run, claim.task))),
            }
        }
        for claim in claims {
            let pool = &mut pools[usize::from(claim.is_main)];
            let held = before
                .iter()
                .any(|(old, standing)| old.task == claim.task && *standing == Standing::Holding);
            if held || claim.is_running {
                pool.held += 1;
                claimant.claims.push((claim, Standing::Holding));
            } else {
                pool.queue.insert((claim.since, run, claim.task));
                claimant.claims.push((claim, Standing::Queued));
            }
        }
        ledger.grant(Some(run));
        let claims = ledger.runs[&run].claims.iter();
        claims
            .filter(|(_, standing)| *standing == Standing::Holding)
            .map(|(claim, _)| claim.task)
            .collect()
    }
}

impl Ledger {
    /// `asking` learns of its grants from the call that it is making.
    fn grant(&mut self, asking: Option<RunId>) {
        for pool in &mut self.pools {
            while self.is_open
                && pool.held < pool.limit
                && let Some((_, run, task)) = pool.queue.pop_first()
                && let Some(claimant) = self.runs.get_mut(&run)
            {
                pool.held += 1;
                claimant
                    .claims
                    .iter_mut()
                    .filter(|(claim, _)| claim.task == task)
                    .for_each(|it| it.1 = Standing::Holding);
                if asking != Some(run) {
                    (claimant.wake)();
                }
            }
        }
    }
}
