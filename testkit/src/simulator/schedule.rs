//! One seed's run: of all that could happen next, the dice pick one thing, or a fault.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    mem::take,
    sync::Arc,
    time::Duration,
};

use sar_actors::{
    experiment::ExperimentId,
    lease::Fence,
    project::{Command, Event, Run, RunSpec, begin},
    repository::{GitSpec, Store},
    session::{Ending, FailureKind},
};
use sar_protocols::{
    Name, Timestamp, TurnId,
    api::{Budget, Limit},
};
use sar_runtime::journal::{Journal, Record};

use super::{
    Simulator,
    agents::{Call, Keeper},
    disk::MemoryDisk,
    outside::{Outside, Port},
    promises::RESTS,
    shell::Daemon,
    user::User,
};

const SHAPES: usize = 1024;
const STORMY_MOVES: u32 = 600;
const MAX_MOVES: u32 = 10_000;
const MAX_VISITS: u32 = 3;
const DAY_MS: usize = 86_400_000;

/// The daemon has died, or lost its journal.
pub struct Down {
    pub cause: &'static str,
    /// What its successor must find.
    pub on_disk: Box<Run>,
}

pub type Survived<T = ()> = Result<T, Down>;

/// A message that arrives again, or late, perhaps at another daemon.
pub enum Echo {
    Report(Box<Command>),
    Call { agent: Name, turn: TurnId, fence: Fence, call: Call },
}

enum Move {
    GoOn(TurnId),
    ReportEnd(TurnId),
    WorkAt(usize),
    Follow(ExperimentId),
    Timer(Timestamp),
    Help,
}

pub struct Schedule<'a> {
    pub rig: &'a Simulator,
    pub port: &'a Port,
    pub store: Store,
    pub now: Timestamp,
    pub slots: usize,
    pub commits_per_fault: u32,
    pub has_experiments: bool,
    pub disk: MemoryDisk,
    pub journal: Journal,
    pub daemon: Daemon,
    pub keepers: BTreeMap<TurnId, Keeper>,
    pub echoes: Vec<Echo>,
    pub user: User,
    /// What the world has seen, whatever the journal says.
    pub launched: BTreeSet<(Name, TurnId)>,
    pub finished: BTreeSet<TurnId>,
}

impl<'a> Schedule<'a> {
    pub fn new(rig: &'a Simulator, seed: u64) -> Self {
        let port = &rig.port;
        let coverage = take(&mut port.lock().coverage);
        *port.lock() =
            Outside { dice: fastrand::Rng::with_seed(seed), coverage, ..Outside::default() };
        let has = |one_in, what| port.mishap(one_in, what);
        let has_groups = has(3, "schedules with groups");
        let git = has(3, "schedules with Git").then(|| {
            let base = port.lock().git.commit(&[]);
            port.lock().git.refs.insert("refs/heads/main".into(), base.clone());
            let site = has(2, "schedules with a hosted forge").then(Default::default);
            port.lock().site = site;
            let [setup, check] =
                [3, 2].map(|n| Vec::from_iter(port.one_in(n).then(|| "make".into())));
            let (timeout_seconds, write_back) = (u32::MAX.into(), Some(Default::default()));
            GitSpec { base, setup, check, timeout_seconds, remote: None, write_back }
        });
        let workflow = rig.workflow(has_groups, port.below(SHAPES) as u64);
        let spec = Arc::new(RunSpec { workflow, git, ..RunSpec::default() });
        // Not every graph has an end.
        let budget =
            Budget { turns: Limit::At(if has_groups { 28 } else { 6 }), ..Budget::default() };

        let disk = MemoryDisk::new(&rig.empty_journal);
        let journal = Journal::open(&rig.dir.journal(), Arc::new(disk.clone())).unwrap();
        let (mut daemon, now) = (Daemon::start(&journal), Timestamp(1_800_000_000_000));
        let begun = daemon.run.decide(now, |run| {
            begin(run, spec.clone(), budget);
            Ok(())
        });
        begun.and_then(|()| rig.runtime.block_on(daemon.run.commit())).unwrap();
        let (keepers, echoes, user, launched, finished) = Default::default();
        Self {
            rig,
            port,
            store: rig.tree.store(spec),
            now,
            slots: 1 + port.below(4),
            commits_per_fault: [15, 40, 100][port.below(3)],
            has_experiments: has(3, "schedules with experiments"),
            disk,
            journal,
            daemon,
            keepers,
            echoes,
            user,
            launched,
            finished,
        }
    }

    pub fn play(mut self) -> Vec<Record<Event>> {
        let mut outcome = self.step(None);
        for count in 0..MAX_MOVES {
            self.port.lock().is_calm = count >= STORMY_MOVES;
            if let Err(down) = outcome {
                outcome = self.recover(down);
                continue;
            }
            self.check_writers();
            let Some(next) = self.disturb().or_else(|| self.make_a_move()) else {
                return self.check_the_end();
            };
            outcome = next;
        }
        panic!("{RESTS}: it is still busy after {MAX_MOVES} moves");
    }

    pub fn say(&self, what: fmt::Arguments) {
        if self.rig.is_verbose {
            println!("{} after {}: {what}", self.now, self.run().seq);
        }
    }

    fn disturb(&mut self) -> Option<Survived> {
        let port = self.port;
        self.now.0 += port.below(200) as u64;
        if port.mishap(150, "clock jumps forwards") {
            self.now = self.now + Duration::from_millis(port.below(DAY_MS) as u64);
        } else if port.mishap(150, "clock jumps backwards") {
            self.now.0 -= port.below(DAY_MS) as u64;
        }
        if let Some(keeper) = self.keepers.values_mut().find(|keeper| keeper.exit.is_none())
            && port.mishap(100, "keepers that are killed")
        {
            keeper.exit = Some(Ending::failed(FailureKind::CutOff, "Its keeper died."));
        }
        let is_stormy = !port.lock().is_calm;
        // A run ends in few moves, and much can go wrong there.
        let moves_per_command = if self.is_open() { 60 } else { 10 };
        Some(match () {
            () if self.user.pending.is_some() => self.call().map(drop),
            () if is_stormy && port.one_in(3 * self.commits_per_fault) => {
                Err(self.crash("crashes"))
            }
            () if is_stormy && port.one_in(moves_per_command) => self.meddle(),
            () if !self.echoes.is_empty() && port.one_in(10) => {
                match self.echoes.swap_remove(port.below(self.echoes.len())) {
                    Echo::Report(fact) => self.step(Some(*fact)),
                    Echo::Call { agent, turn, fence, call } => {
                        self.late_call(&agent, turn, fence, &call)
                    }
                }
            }
            () => return None,
        })
    }

    /// `None` when nothing is left that could happen.
    fn make_a_move(&mut self) -> Option<Survived> {
        let mut moves = Vec::new();
        for (turn, keeper) in &self.keepers {
            moves.extend(self.can_go_on(keeper).then_some(Move::GoOn(*turn)));
            moves.extend(self.can_report(keeper).then_some(Move::ReportEnd(*turn)));
        }
        moves.extend((0..self.daemon.benches.under_way().count()).map(Move::WorkAt));
        moves.extend(self.daemon.monitors.keys().copied().map(Move::Follow));
        moves.extend(self.daemon.timer.map(Move::Timer));
        let is_needed = self.user.visits < MAX_VISITS && self.run().need().is_some();
        moves.extend(is_needed.then_some(Move::Help));
        if moves.is_empty() {
            return None;
        }
        Some(match moves.swap_remove(self.port.below(moves.len())) {
            Move::GoOn(turn) => self.go_on(turn),
            Move::ReportEnd(turn) => self.report_end(turn),
            Move::WorkAt(nth) => self.work_at(nth),
            Move::Follow(id) => self.follow(id),
            Move::Timer(at) => {
                self.now = self.now.max(at);
                self.step(None)
            }
            Move::Help => self.help(),
        })
    }
}
