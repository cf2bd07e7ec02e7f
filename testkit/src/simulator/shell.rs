//! The simulated daemon. As a Project does, it decides, commits and acts, and starts by loading.

use std::collections::{BTreeMap, BTreeSet};

use sar_actors::{
    experiment::ExperimentId,
    project::{Claim, Command, Run, decide, dispatch, stream},
    repository::Benches,
    session::{Ending, FailureKind},
};
use sar_protocols::{Fault, RunId, TaskId, Timestamp, TurnId, api::Status};
use sar_runtime::{Durable, journal::Journal};

use super::{
    Bug,
    chores::Doing,
    cluster::Monitor,
    promises::KEPT,
    schedule::{Down, Echo, Schedule, Survived},
};
use crate::DiskFault;

/// All that a crash loses.
pub struct Daemon {
    pub run: Durable<Run>,
    handed_over: BTreeSet<TurnId>,
    pub benches: Benches<Doing>,
    pub monitors: BTreeMap<ExperimentId, Monitor>,
    /// When the next retry or check-in is due.
    pub timer: Option<Timestamp>,
    /// The run is over and tidied up.
    pub is_retired: bool,
}

impl Daemon {
    pub fn start(journal: &Journal) -> Self {
        let run = Durable::load(journal, stream(RunId::default())).unwrap();
        let (handed_over, benches, monitors) = Default::default();
        Self { run, handed_over, benches, monitors, timer: None, is_retired: false }
    }
}

impl Schedule<'_> {
    pub fn run(&self) -> &Run {
        self.daemon.run.state()
    }

    pub fn is_open(&self) -> bool {
        let status = self.run().status();
        !status.is_finished() && status != Status::Cancelling
    }

    /// A fact from a turn or a job, which may be told again at any later time.
    pub fn report(&mut self, fact: Command) -> Survived {
        if self.port.mishap(6, "duplicate reports") {
            self.echoes.push(Echo::Report(Box::new(fact.clone())));
        }
        self.step(Some(fact))
    }

    pub fn step(&mut self, fact: Option<Command>) -> Survived {
        self.epoch(fact, None)?.expect("a fact is never refused");
        self.act()
    }

    /// The inner error is a refusal. A `receipt` is stored with the events of a call that is accepted.
    pub fn command(
        &mut self,
        command: Command,
        receipt: Option<&str>,
    ) -> Survived<Result<(), Fault>> {
        let outcome = self.epoch(Some(command), receipt)?;
        self.act().map(|()| outcome)
    }

    fn epoch(
        &mut self,
        command: Option<Command>,
        receipt: Option<&str>,
    ) -> Survived<Result<(), Fault>> {
        self.say(format_args!("{command:?}"));
        let before = (!self.port.lock().is_calm && self.port.one_in(self.commits_per_fault))
            .then(|| self.run().clone());
        let (policy, slots) = (&self.rig.policy, self.slots);
        let outcome = self.daemon.run.decide(self.now, |run| {
            command.map_or(Ok(()), |command| decide(run, command, policy))?;
            dispatch(run, |claims| admit(claims, slots));
            Ok(())
        });
        if outcome.is_err() {
            let dispatched = self.daemon.run.decide(self.now, |run| {
                dispatch(run, |claims| admit(claims, slots));
                Ok(())
            });
            dispatched.unwrap();
        }
        if let Some(key) = receipt.filter(|_| outcome.is_ok()) {
            self.daemon.run.batch().put(key.into(), &true);
        }
        if self.daemon.run.batch().is_empty() {
            return Ok(outcome);
        } else if self.port.one_in(40) {
            self.daemon.run.snapshot();
        }
        if self.rig.bug == Some(Bug::ActBeforeCommit) {
            self.direct_turns();
        }
        self.commit(before).map(|()| outcome)
    }

    /// It fails if it is given the state from `before` the decision.
    fn commit(&mut self, before: Option<Run>) -> Survived {
        let is_doomed = before.is_some();
        let Some(before) = before.filter(|_| !self.port.one_in(3)) else {
            self.rig.runtime.block_on(self.daemon.run.commit()).unwrap();
            self.port.count("commits");
            return if is_doomed {
                Err(self.crash("failed commits that are on disk"))
            } else {
                Ok(())
            };
        };
        self.disk.fail(if self.port.one_in(4) { DiskFault::Full } else { DiskFault::SyncFails });
        let committed = self.rig.runtime.block_on(self.daemon.run.commit());
        assert!(committed.is_err(), "{KEPT}: a commit is acknowledged without a sync");
        Err(Down { cause: "failed commits that are torn or lost", on_disk: Box::new(before) })
    }

    pub fn crash(&self, cause: &'static str) -> Down {
        Down { cause, on_disk: Box::new(self.run().clone()) }
    }

    pub fn recover(&mut self, Down { cause, on_disk }: Down) -> Survived {
        self.say(format_args!("DOWN: {cause}"));
        self.port.count(cause);
        // A daemon that dies does not get to close its file.
        self.disk.fail(DiskFault::Full);
        self.journal.close();
        self.disk.lose_power(self.port.below(1 << 30) as u64);
        if self.port.mishap(4, "reboots") {
            self.port.lock().programs.lose_power();
            for keeper in self.keepers.values_mut() {
                keeper
                    .exit
                    .get_or_insert(Ending::failed(FailureKind::CutOff, "The host went down."));
            }
        }
        self.journal.reopen().unwrap_or_else(|fault| panic!("{KEPT}: {fault}"));
        self.daemon = Daemon::start(&self.journal);
        let (found, wanted) = (self.run().seq, on_disk.seq);
        assert!(
            *self.run() == *on_disk,
            "{KEPT}: the run is read back at {found}, and was at {wanted}"
        );
        self.check_writers();
        self.step(None)
    }

    fn act(&mut self) -> Survived {
        self.direct_turns();
        let (run, monitors) = (self.daemon.run.state(), &mut self.daemon.monitors);
        monitors.retain(|id, _| run.experiments.unfinished().any(|(live, _)| live == id));
        for (id, entry) in run.experiments.unfinished() {
            let monitor = monitors.entry(*id).or_default();
            if entry.is_cancel_wanted {
                monitor.cancel.cancel();
            }
        }
        let due = run.agents.values().filter_map(|agent| {
            agent.progress.deferral.as_ref().map_or(agent.progress.retry_at, |it| it.check_at)
        });
        self.daemon.timer = due.filter(|at| *at > self.now).min();

        let is_dismissed =
            !self.is_open() && run.open_turns.is_empty() && !run.experiments.is_cancelling();
        self.daemon.is_retired =
            is_dismissed && (run.spec.git.is_none() || run.repository.is_wrapped_up);
        self.daemon.benches.direct(run, is_dismissed, Doing::new);
        if self.daemon.is_retired {
            self.epoch(Some(Command::Settle), None).map(drop)
        } else {
            Ok(())
        }
    }

    fn direct_turns(&mut self) {
        let run = self.daemon.run.state();
        self.keepers.retain(|turn, _| run.open_turns.contains_key(turn));
        let working = run.agents.iter().filter_map(|(name, agent)| {
            let (turn, task) = agent.working()?;
            Some((name.clone(), turn, task.clone(), agent.progress.is_stopping))
        });
        for (agent, turn, task, is_stopping) in Vec::from_iter(working) {
            if self.daemon.handed_over.insert(turn) {
                let looks = self.rig.bug != Some(Bug::NoIntentLookUp);
                match looks && self.keepers.get(&turn).is_some_and(|it| it.agent == agent) {
                    true => self.port.count("turns that are adopted"),
                    false => self.launch(&agent, turn, &task),
                }
            }
            self.keepers.get_mut(&turn).unwrap().should_stop = is_stopping;
        }
    }
}

fn admit(mut claims: Vec<Claim>, slots: usize) -> Vec<TaskId> {
    claims.sort_by_key(|claim| (!claim.is_running, claim.since));
    claims.iter().take(slots).map(|claim| claim.task).collect()
}
