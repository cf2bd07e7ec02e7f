//! `sar-bench soak BINARIES MINUTES [RUNS [SEED]]`: so many runs at once on the `sard` in that
//! folder, while its processes are killed. docs/reliability.md says how it is judged.

mod gauges;
mod runs;

use std::{
    collections::BTreeSet,
    path::Path,
    thread::sleep,
    time::{Duration, Instant},
};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sar_testkit::{World, processes::Process};

use self::{gauges::Sample, runs::Runs};

const USAGE: &str = "usage: sar-bench soak BINARIES MINUTES [RUNS [SEED]]";
const TICK: Duration = Duration::from_secs(2);
const MINUTES_A_STRETCH: u64 = 10;
/// The share of a stretch in which `sard` is killed. In the rest, a leak has time to show.
const STORMY_SHARE: f64 = 0.2;
const TIME_TO_FINISH: Duration = Duration::from_mins(10);

struct Soak {
    world: World,
    dice: fastrand::Rng,
    runs: Runs,
    /// The folders of the keepers that were killed, or whose programs were.
    victims: BTreeSet<String>,
    /// Of `sard`, of keepers, and of their programs.
    kills: [u32; 3],
    /// How many runs were live at each sample.
    loads: Vec<f64>,
}

pub fn main() {
    let number = |nth| std::env::args().nth(nth).map(|text| text.parse::<u64>().expect(USAGE));
    let binaries = Path::new(&std::env::args().nth(2).expect(USAGE)).canonicalize().expect(USAGE);
    let (minutes, at_once) = (number(3).expect(USAGE).max(1), number(4).unwrap_or(200) as usize);
    let seed = number(5).unwrap_or_else(|| fastrand::u32(..).into());
    println!("{at_once} runs at once for {minutes} min, seed {seed}");
    // Each process that is counted takes a descriptor.
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();

    let world = runs::world(&binaries, at_once);
    let (runs, victims, kills, loads) = Default::default();
    let mut soak =
        Soak { world, dice: fastrand::Rng::with_seed(seed), runs, victims, kills, loads };
    let idle = Sample::of(&soak.world);
    for _ in 0..at_once.div_ceil(runs::STARTS_AT_ONCE) {
        soak.runs.top_up(&soak.world, &mut soak.dice, at_once);
    }
    let count = (minutes / MINUTES_A_STRETCH).max(1) as u32;
    let length = Duration::from_mins(minutes) / count;
    let stretches = Vec::from_iter((0..count).map(|_| soak.stretch(length, at_once)));

    let began = Instant::now();
    while soak.runs.top_up(&soak.world, &mut soak.dice, 0) > 0 {
        assert!(began.elapsed() < TIME_TO_FINISH, "not all complete: {:?}", soak.runs.live);
        sleep(TICK);
    }
    let [sard, keepers, programs] = soak.kills;
    println!("killed: sard {sard} times, {keepers} keepers, {programs} Agents and jobs");
    soak.runs.verify(&soak.world, &soak.victims);
    let problems = gauges::judge(&stretches, idle, Sample::of(&soak.world));
    assert!(problems.is_empty(), "{problems:#?}");
    let (samples, load) = (soak.loads.len(), crate::median(soak.loads));
    println!("{load} runs were live, as the median of {samples} samples");
    assert!(load >= 0.95 * at_once as f64, "this machine cannot start runs as fast as they end");
    println!("The soak passes.");
}

impl Soak {
    /// Gives the samples from after the last kill of `sard`.
    fn stretch(&mut self, length: Duration, at_once: usize) -> Vec<Sample> {
        let (began, kills_before, mut samples) = (Instant::now(), self.kills[0], Vec::new());
        while began.elapsed() < length {
            sleep(TICK.mul_f64(2.0 * self.dice.f64()));
            let is_stormy = began.elapsed() < length.mul_f64(STORMY_SHARE);
            if self.kills[0] == kills_before || is_stormy && self.dice.u8(..4) == 0 {
                self.world.kill_daemon();
                self.kills[0] += 1;
                self.kill_a_child();
                sleep(TICK.mul_f64(self.dice.f64()));
                self.world.start_daemon();
                samples.clear();
            }
            self.kill_a_child();
            self.loads.push(self.runs.top_up(&self.world, &mut self.dice, at_once) as f64);
            samples.push(Sample::of(&self.world));
        }
        samples
    }

    fn kill_a_child(&mut self) {
        let Some(keeper) = self.dice.choice(self.world.keepers()) else { return };
        self.victims.extend(keeper.argv.get(1).cloned());
        if self.dice.bool() {
            keeper.kill();
            self.kills[1] += 1;
        } else {
            keeper.children().iter().for_each(Process::kill);
            self.kills[2] += 1;
        }
    }
}
