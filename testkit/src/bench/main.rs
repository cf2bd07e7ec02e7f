//! SAR's benchmarks; docs/performance.md has the method.
//! `sar-bench [REPEATS [steps|turns|proxy|documents|delivery|experiments]]` prints the medians. `TMPDIR` must be on a real disk.
//! `simulate` and `soak` are the proofs of docs/reliability.md.

mod delivery;
mod documents;
mod experiments;
mod proxy;
mod simulate;
mod soak;
mod turns;
mod worker;

use std::{
    collections::BTreeMap,
    io::{BufRead, BufReader, Lines, Write},
    path::Path,
    process::{Child, ChildStdout, Command, Stdio},
    time::Instant,
};

use serde_json::{Value, json};

const LONG_RUN: u64 = 1000;
const RUNS: u64 = 64;
const SHORT_RUN: u64 = 100;

type Suite = fn() -> Vec<(&'static str, f64)>;
const SUITES: [(&str, Suite); 6] = [
    ("steps", || [&one_run_then_a_crash()[..], &many_runs()].concat()),
    ("turns", || [&turns::warm_turns()[..], &turns::command_turns()].concat()),
    ("proxy", proxy::proxied_requests),
    ("documents", documents::calls),
    ("delivery", delivery::one_file),
    ("experiments", || [&experiments::waiting()[..], &experiments::wakes()].concat()),
];

fn main() {
    let argument = std::env::args().nth(1);
    match argument.as_deref() {
        Some("worker") => return tokio::runtime::Runtime::new().unwrap().block_on(worker::serve()),
        Some("agent") => return turns::instant_agent(),
        Some("simulate") => return simulate::main(),
        Some("soak") => return soak::main(),
        _ => {}
    }
    let mut samples = BTreeMap::<_, Vec<f64>>::new();
    for _ in 0..argument.map_or(5, |repeats| repeats.parse().expect("usage: sar-bench [REPEATS]")) {
        let chosen =
            SUITES.iter().filter(|(name, _)| std::env::args().nth(2).is_none_or(|it| it == *name));
        for (figure, value) in chosen.flat_map(|(_, suite)| suite()) {
            samples.entry(figure).or_default().push(value);
        }
    }
    for (figure, values) in samples {
        let (least, most) =
            values.iter().fold((f64::MAX, 0.0), |(least, most), it| (it.min(least), it.max(most)));
        println!("{figure:<42} {:>9.2}  ({least:.2} to {most:.2})", median(values));
    }
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Two such Agents take `steps` turns between them (one, or an even number), and then Main.
fn ping_pong(agent: &Value, steps: u64) -> Value {
    let to = |target| json!([{"target": target, "kind": "strong"}]);
    let rounds = json!({"id": "steps", "from": "pong", "to": "ping", "maxIterations": steps / 2, "exitTo": "main"});
    json!({
        "agents": {"main": agent, "ping": agent, "pong": agent},
        "orchestration": {
            "agents": [{"name": "ping"}, {"name": "pong"}],
            "input": {"source": "input", "target": "ping"},
            "routes": {"ping": to(if steps > 1 { "pong" } else { "main" }), "pong": to("ping")},
            "loops": Vec::from_iter((steps > 1).then_some(rounds)),
            "termination": {"agent": "main", "condition": "All steps are made.", "decisionBy": "main", "automatic": false},
        },
    })
}

fn one_run_then_a_crash() -> [(&'static str, f64); 2] {
    let dir = tempfile::tempdir().unwrap();
    let mut worker = Worker::start(dir.path(), &[("BENCH_HOLD", &LONG_RUN.to_string())]);
    worker.complete(RUNS, 1);
    let began = Instant::now();
    worker.submit(1, LONG_RUN + 2);
    worker.next("step");
    let rate = LONG_RUN as f64 / began.elapsed().as_secs_f64();
    drop(worker);

    let began = Instant::now();
    let mut worker = Worker::start(dir.path(), &[("BENCH_RESUME", "1")]);
    assert_eq!(worker.next("step")["i"], LONG_RUN, "a finished step was lost");
    worker.next("step");
    [
        ("1 run, steps/s", rate),
        ("kill -9 to the next durable step, ms", began.elapsed().as_secs_f64() * 1000.0),
    ]
}

fn many_runs() -> [(&'static str, f64); 1] {
    let dir = tempfile::tempdir().unwrap();
    let mut worker = Worker::start(dir.path(), &[]);
    worker.complete(RUNS, 1);
    let began = Instant::now();
    worker.complete(RUNS, SHORT_RUN);
    [("64 runs, steps/s", (RUNS * SHORT_RUN) as f64 / began.elapsed().as_secs_f64())]
}

/// Killed with SIGKILL when dropped.
struct Worker {
    process: Child,
    events: Lines<BufReader<ChildStdout>>,
}

impl Worker {
    fn start(dir: &Path, env: &[(&str, &str)]) -> Self {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command
            .arg("worker")
            .current_dir(dir)
            .envs(env.iter().copied())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut process = command.spawn().unwrap();
        Self { events: BufReader::new(process.stdout.take().unwrap()).lines(), process }
    }

    fn submit(&mut self, runs: u64, steps: u64) {
        let order = json!({"ids": (0..runs).collect::<Vec<_>>(), "steps": steps});
        writeln!(self.process.stdin.as_mut().unwrap(), "{order}").unwrap();
    }

    fn complete(&mut self, runs: u64, steps: u64) {
        self.submit(runs, steps);
        assert_eq!(self.next("done")["steps"], runs * steps);
    }

    fn next(&mut self, kind: &str) -> Value {
        let mut events = self
            .events
            .by_ref()
            .map(|line| serde_json::from_str::<Value>(&line.unwrap()[1..]).unwrap());
        events.find(|event| event["event"] == kind).expect("the worker ended")
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}
