//! Whether memory, descriptors and processes stay flat.

use std::{collections::BTreeSet, fs};

use sar_testkit::World;

use crate::median;

/// Each with the growth that still counts as flat: so much, and a tenth, since the mix of runs varies.
const GAUGES: [(&str, f64); 4] = [
    ("memory of sard, MiB", 8.0),
    ("descriptors of sard", 20.0),
    ("threads of sard", 20.0),
    ("other processes", 20.0),
];
/// Such as a caller's connection that has yet to be closed.
const SPARE_DESCRIPTORS: f64 = 4.0;

#[derive(Clone, Copy)]
pub struct Sample([f64; 4]);

impl Sample {
    pub fn of(world: &World) -> Self {
        let sard = format!("/proc/{}", world.json(&["daemon", "status"])["pid"]);
        let status = fs::read_to_string(format!("{sard}/status")).unwrap();
        let field = |name| {
            let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
            line.split_whitespace().next().unwrap().parse::<f64>().unwrap()
        };
        let descriptors = fs::read_dir(format!("{sard}/fd")).unwrap().count();
        let others = BTreeSet::from_iter(world.children().into_iter().map(|child| child.pid)).len();
        Self([field("RssAnon:") / 1024.0, descriptors as f64, field("Threads:"), others as f64])
    }
}

/// Prints the figures, and returns what is wrong with them.
pub fn judge(stretches: &[Vec<Sample>], idle: Sample, afterwards: Sample) -> Vec<String> {
    let mut problems = Vec::new();
    for (gauge, (name, slack)) in GAUGES.into_iter().enumerate() {
        let level = |part: &[Sample]| median(part.iter().map(|it| it.0[gauge]).collect());
        // The medians of the second quarter and of the last. In the first, caches fill.
        let levels = Vec::from_iter(stretches.iter().map(|samples| {
            let (count, quarter) = (samples.len(), samples.len().div_ceil(4));
            (level(&samples[count / 4..][..quarter]), level(&samples[count - quarter..]))
        }));
        let shown =
            Vec::from_iter(levels.iter().map(|(early, late)| format!("{early:.0} to {late:.0}")));
        let (before, after) = (idle.0[gauge], afterwards.0[gauge]);
        println!("{name:<22} idle {before:.0}; {}; afterwards {after:.0}", shown.join(", "));
        let overall = (levels[0].1, levels[levels.len() - 1].1);
        let grown =
            levels.into_iter().chain([overall]).filter(|(early, late)| *late > 1.1 * early + slack);
        problems.extend(grown.map(|(early, late)| format!("{name}: from {early:.0} to {late:.0}")));
    }
    let Sample([_, descriptors, _, others]) = afterwards;
    if descriptors > idle.0[1] + SPARE_DESCRIPTORS || others > 0.0 {
        problems.push(format!("{descriptors} descriptors and {others} processes outlast the runs"));
    }
    problems
}
