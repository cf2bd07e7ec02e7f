//! What waiting costs `sard`, and how soon a job's end wakes its Agent.

use std::{
    fs,
    thread::sleep,
    time::{Duration, Instant},
};

use sar_testkit::experiments::{job, run_jobs};
use serde_json::Value;

use crate::{median, turns};

const WAITING: usize = 1000;
const WINDOW: Duration = Duration::from_secs(10);
const WAKES: usize = 20;

/// All of them run, each under its keeper.
pub fn waiting() -> [(&'static str, f64); 2] {
    let mut world = turns::world();
    world.set_env("SAR_JOB_CPUS", WAITING.to_string());
    world.start_daemon();
    let sard = world.json(&["daemon", "status"])["pid"].clone();
    let resident_mib = || {
        let status = fs::read_to_string(format!("/proc/{sard}/status")).unwrap();
        let line = status.lines().find(|line| line.starts_with("VmRSS:")).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() / 1024.0
    };
    let busy_seconds = || {
        let threads = fs::read_dir(format!("/proc/{sard}/task")).unwrap();
        let each =
            threads.filter_map(|it| fs::read_to_string(it.unwrap().path().join("schedstat")).ok());
        each.map(|line| line.split(' ').next().unwrap().parse::<f64>().unwrap() / 1e9).sum::<f64>()
    };
    let idle_mib = resident_mib();
    let run = run_jobs(
        &world,
        &Vec::from_iter((0..WAITING).map(|n| job(&n.to_string(), "exec sleep 600"))),
    );
    world.await_event(&run, "agent.deferred");
    world.await_output(&["events", &run, "--follow"], &format!("exp-{WAITING} runs"));
    // Until idle threads have ended, which would take their times with them.
    sleep(WINDOW + Duration::from_secs(2));
    let (began, before) = (Instant::now(), busy_seconds());
    sleep(WINDOW);
    let share = (busy_seconds() - before) / began.elapsed().as_secs_f64();
    let figures = [
        ("1,000 waiting: % of a core", share * 100.0),
        ("1,000 waiting: growth of sard, MiB", resident_mib() - idle_mib),
    ];
    world.json(&["cancel", &run]);
    world.wait(&run, 4);
    figures
}

pub fn wakes() -> [(&'static str, f64); 1] {
    let delays = (0..WAKES).map(|_| {
        let world = turns::world();
        let gate = world.gate("gate");
        let run = run_jobs(&world, &[job("timed", "read _ < gate; exec date +%s%3N")]);
        world.await_event(&run, "agent.deferred");
        drop(gate.arrival());
        world.wait(&run, 0);
        let ended: Value = serde_json::from_str(
            world.json(&["experiments", &run])[0]["log_tail"].as_str().unwrap(),
        )
        .unwrap();
        // The Inbox is written by the woken turn itself, so this includes the commit and its launch.
        let woken = world.path("workspace/inboxes").metadata().unwrap().modified().unwrap();
        woken.duration_since(std::time::UNIX_EPOCH).unwrap().as_secs_f64() * 1000.0
            - ended.as_f64().unwrap()
    });
    [("a job's end to its Agent's turn, ms", median(delays.collect()))]
}
