//! The "durable steps" benchmark; docs/performance.md has the method.
//! `sar-bench [REPEATS]` prints the medians. Its data goes beneath `TMPDIR`, which must be a real disk.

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

fn main() {
    let argument = std::env::args().nth(1);
    if argument.as_deref() == Some("worker") {
        return tokio::runtime::Runtime::new().unwrap().block_on(worker::serve());
    }
    let mut samples = BTreeMap::<_, Vec<f64>>::new();
    for _ in 0..argument.map_or(5, |repeats| repeats.parse().expect("usage: sar-bench [REPEATS]")) {
        for (figure, value) in one_run_then_a_crash().into_iter().chain(many_runs()) {
            samples.entry(figure).or_default().push(value);
        }
    }
    for (figure, mut values) in samples {
        values.sort_by(f64::total_cmp);
        println!(
            "{figure:<44} {:>9.1}  ({:.1} to {:.1})",
            values[values.len() / 2],
            values[0],
            values[values.len() - 1]
        );
    }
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
