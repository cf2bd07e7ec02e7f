use sar_testkit::{
    Finished, World,
    crash::{CrashDriver, Tally},
};
use serde_json::json;

use crate::{COMPLETE, chain, json_lines, world};

const MOMENTS: usize = 7;

fn crash(seed: u64, kills_keepers: bool, is_enough: impl Fn(&Tally) -> bool) {
    let mut driver = CrashDriver::new(world(), seed, kills_keepers);
    while !is_enough(&driver.tally) {
        assert!(driver.tally.runs < 150, "some moment is never hit: {:#?}", driver.tally);
        match driver.tally.runs % 10 {
            0 if !kills_keepers => driver.crash_a_run_at_its_briefest_moments(),
            _ => driver.crash_a_run(),
        }
    }
    println!("{} kills: {:#?}", driver.tally.total(), driver.tally);
}

#[test]
fn sard_is_killed_at_two_hundred_moments_and_every_line_appears_once() {
    crash(1, false, |tally| tally.total() >= 200 && tally.kills.len() == MOMENTS);
}

#[test]
fn with_keepers_killed_too_only_their_turns_are_attempted_again() {
    crash(2, true, |tally| tally.total() >= 60 && tally.cut_off >= 15);
}

fn held_run(world: &mut World, after_the_gate: &str) -> String {
    world.start_daemon();
    world.start_run(&chain(
        &[("a", &format!("cat >> inboxes; echo before; read _ < gate; {after_the_gate}"))],
        COMPLETE,
    ))
}

#[test]
fn a_turn_that_ends_while_sard_is_down_is_accepted_afterwards() {
    let mut world = world();
    let gate = world.gate("gate");
    let run = held_run(&mut world, "echo after");
    let (held, keeper) = (gate.arrival(), world.keepers().remove(0));
    world.kill_daemon();
    drop(held);
    keeper.await_exit();

    world.start_daemon();
    world.wait(&run, 0);
    assert_eq!(
        (world.lines("inboxes").len(), &world.events(&run, "handoff.saved")[0]["data"]["handoff"]),
        (1, &json!("before\nafter"))
    );
    assert_eq!(world.sarctl(&["logs", &run, "a"]).stdout.matches("   before\n").count(), 1);
}

#[test]
fn a_control_call_and_a_waiting_user_outlast_a_restart_and_the_workspace_stays_locked() {
    let mut world = world();
    let gate = world.gate("gate");
    let run = held_run(&mut world, r#"sarctl call finish_task '{"memory": "once"}'"#);
    let held = gate.arrival();
    let mut follower = world.command("sarctl", &["events", &run, "--follow"]).spawn().unwrap();
    std::io::Read::read_exact(follower.stdout.as_mut().unwrap(), &mut [0]).unwrap();
    world.kill_daemon();
    drop(held);

    let elsewhere =
        |command: &[&str]| world.sarctl(&[&["--data-dir", "other-data"], command].concat());
    elsewhere(&["run", "flow", "-r", "x", "--workspace", "workspace"])
        .exits(1)
        .says("another run is working in");
    elsewhere(&["daemon", "stop"]).exits(0);
    world.start_daemon();
    Finished::of(follower).exits(0).says("project.completed");
    assert_eq!(
        (world.lines("Memory.md"), world.turns(&run)),
        (vec!["once".into()], vec!["a".into(), "main".into()])
    );
}

#[test]
fn a_turn_whose_keeper_dies_is_told_so_and_has_no_survivor_beside_it() {
    let mut world = world();
    let gate = world.gate("gate");
    world.start_daemon();
    let script = "cat >> inboxes; (env -i setsid sleep 600 &); read _ < gate";
    let run = world.start_run(&chain(&[("a", script)], COMPLETE));
    let (_first, old_tree) = (gate.arrival(), world.children());
    world.keepers()[0].kill();

    let second = gate.arrival();
    assert!(world.children().iter().all(|new| old_tree.iter().all(|old| old.pid != new.pid)));
    drop(second);
    world.wait(&run, 0);
    let again = &json_lines(&world, "inboxes")[1];
    assert!(
        again["attempt"] == 2
            && again["notice"].as_str().unwrap().contains("cut off (its keeper died)"),
        "{again}"
    );
    assert_eq!(world.events(&run, "lease.granted")[1]["data"]["fence"], 2);
}

#[test]
fn a_keeper_whose_daemon_stays_away_ends_its_process() {
    let mut world = world();
    world.set_env("SAR_KEEPER_GRACE", "1s");
    let gate = world.gate("gate");
    let run = held_run(&mut world, "true");
    let (_first, keeper) = (gate.arrival(), world.keepers().remove(0));
    world.kill_daemon();
    keeper.await_exit();
    assert_eq!(world.children().len(), 0);

    world.start_daemon();
    drop(gate.arrival());
    world.wait(&run, 0);
    assert_eq!(world.events(&run, "invocation.failed")[0]["data"]["kind"], "cut-off");
}

#[test]
fn a_turn_that_has_succeeded_stays_finished_when_its_keeper_dies_while_tidying_up() {
    let mut world = world();
    let gate = world.gate("gate");
    world.start_daemon();
    let lingering = "mkfifo up; (trap 'read _ < gate' TERM; sleep 600 & echo > up; wait) > /dev/null 2>&1 & read _ < up; echo ran >> lines";
    let run = world.start_run(&chain(&[("a", lingering)], COMPLETE));
    let _held = gate.arrival();
    world.keepers()[0].kill();

    world.wait(&run, 0);
    assert_eq!((world.lines("lines").len(), world.children().len()), (1, 0));
}
