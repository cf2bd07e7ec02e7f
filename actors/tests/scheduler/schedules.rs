//! A quick share of the simulator's schedules. `sar-bench simulate` runs any number.

use sar_testkit::simulator::{Bug, Simulator};

const SEEDS: u64 = 120;

#[test]
fn the_promises_hold_under_every_kind_of_fault() {
    let mut simulator = Simulator::default();
    for seed in 0..SEEDS {
        simulator.run(seed).unwrap_or_else(|failure| panic!("{failure}"));
    }
    let coverage = simulator.coverage();
    for what in [
        "steps of Loops",
        "groups",
        "git: merges",
        "git: conflicts",
        "git: setups and checks",
        "forge: lost replies",
        "experiments",
        "cluster: lost replies",
        "crashes",
        "reboots",
        "failed commits that are on disk",
        "failed commits that are torn or lost",
        "turns that are adopted",
        "duplicate reports",
        "late calls that are fenced",
        "clock jumps forwards",
        "clock jumps backwards",
        "user's commands",
        "runs that complete",
        "runs that are cancelled",
        "runs that need the user",
    ] {
        assert!(coverage.contains_key(what), "no {what}: {coverage:#?}");
    }
}

#[test]
fn a_seed_gives_the_same_history_whatever_has_run_before() {
    let history = |simulator: &mut Simulator, seed| simulator.run(seed).unwrap();
    let (mut one, mut other) = (Simulator::default(), Simulator::default());
    let histories = Vec::from_iter((0..20).map(|seed| history(&mut one, seed)));
    for seed in (0..20).rev() {
        assert!(history(&mut other, seed) == histories[seed as usize], "seed {seed} differs");
    }
    assert!(histories[0] != histories[1]);
}

/// What the first seed to fail says. That seed passes without the bug.
fn caught(bug: Bug) -> String {
    let mut simulator = Simulator::default();
    simulator.bug = Some(bug);
    let failure = (0..SEEDS).find_map(|seed| simulator.run(seed).err()).expect("it goes unnoticed");
    assert!(failure.to_string().ends_with(&format!("sar-bench simulate 1 {}", failure.seed)));
    simulator.bug = None;
    simulator.run(failure.seed).unwrap();
    failure.broken
}

#[test]
fn acting_before_the_commit_is_caught() {
    let broken = caught(Bug::ActBeforeCommit);
    assert!(
        broken.contains("runs without one") || broken.contains("is launched again"),
        "{broken}"
    );
}

#[test]
fn a_missing_fence_check_is_caught() {
    let broken = caught(Bug::NoFenceCheck);
    assert!(broken.contains("has written after its end"), "{broken}");
}

#[test]
fn launching_without_a_look_for_the_intent_is_caught() {
    let broken = caught(Bug::NoIntentLookUp);
    assert!(broken.contains("is launched again"), "{broken}");
}
