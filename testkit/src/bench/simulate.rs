//! `sar-bench simulate COUNT [FIRST_SEED [THREADS]]`. A single schedule is told step by step.

use std::{process::exit, thread, time::Instant};

use sar_testkit::simulator::{Coverage, Failure, Simulator};

const USAGE: &str = "usage: sar-bench simulate COUNT [FIRST_SEED [THREADS]]";
const MAX_FAILURES: usize = 10;

pub fn main() {
    let number = |nth| std::env::args().nth(nth).map(|text| text.parse::<u64>().expect(USAGE));
    let (count, first) = (number(2).expect(USAGE), number(3).unwrap_or(0));
    let threads =
        number(4).map_or(thread::available_parallelism().unwrap().get(), |it| it.max(1) as usize);
    let began = Instant::now();
    let share = move |offset| {
        let mut simulator = Simulator::default();
        simulator.is_verbose = count == 1;
        let seeds = (0..count).skip(offset).step_by(threads).map(|nth| first.wrapping_add(nth));
        let failures = seeds.filter_map(|seed| simulator.run(seed).err()).take(MAX_FAILURES);
        let failures = failures.inspect(|failure| println!("FAILED at {failure}"));
        (failures.collect::<Vec<Failure>>(), simulator.coverage())
    };
    let shares = Vec::from_iter((0..threads).map(|offset| thread::spawn(move || share(offset))));

    let (mut failures, mut coverage) = (Vec::new(), Coverage::new());
    for (failed, covered) in shares.into_iter().map(|share| share.join().unwrap()) {
        failures.extend(failed);
        covered.into_iter().for_each(|(what, times)| *coverage.entry(what).or_default() += times);
    }
    coverage.iter().for_each(|(what, times)| println!("{what:<42} {times:>10}"));
    if !failures.is_empty() {
        exit(1);
    }
    println!("{count} schedules from seed {first} pass, in {:.1?}", began.elapsed());
}
