//! What `sard` and its keepers add to a turn, measured with real processes.

use std::{
    fs::{self, File},
    io::{self, Write},
    time::{Instant, SystemTime, UNIX_EPOCH},
};

use sar_testkit::World;
use serde_json::{Value, json};

use crate::median;

const ROUNDS: usize = 200;
const TIMES_FILE: &str = "times";

/// A resident ACP agent that answers at once, and notes when each prompt came and each answer went.
pub fn instant_agent() {
    let mut times = File::options().append(true).create(true).open(TIMES_FILE).unwrap();
    let now = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_micros();
    for line in io::stdin().lines() {
        let (came, request) = (now(), serde_json::from_str::<Value>(&line.unwrap()).unwrap());
        match request["method"].as_str().unwrap() {
            "session/prompt" => times.write_all(format!("{came} {}\n", now()).as_bytes()).unwrap(),
            "session/new" => {
                let ready_file = request["params"]["mcpServers"][0]["args"][2].as_str().unwrap();
                fs::write(ready_file.trim_start_matches("--ready-file="), "").unwrap();
            }
            _ => {}
        }
        let update = json!({"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": "Done."}});
        println!("{}", json!({"method": "session/update", "params": {"update": update}}));
        println!(
            "{}",
            json!({"id": request["id"], "result": {"sessionId": "only", "stopReason": "end_turn"}})
        );
    }
}

pub fn warm_turns() -> [(&'static str, f64); 3] {
    let command = json!([std::env::current_exe().unwrap(), "agent"]);
    let (world, run) =
        run_a_loop(&json!({"harness": "acp", "command": command, "sessionPersistence": true}));

    let times = world
        .lines(TIMES_FILE)
        .join(" ")
        .split(' ')
        .map(|time| time.parse().unwrap())
        .collect::<Vec<f64>>();
    let gaps = times[1..].chunks_exact(2).map(|pair| (pair[1] - pair[0]) / 1000.0);
    let private_kib = world.keepers().into_iter().map(|keeper| {
        let memory = fs::read_to_string(format!("/proc/{}/smaps_rollup", keeper.pid)).unwrap();
        let private = memory.lines().filter(|line| line.starts_with("Private_"));
        private.map(|line| line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap()).sum()
    });
    let status_ms = (0..50).map(|_| {
        let began = Instant::now();
        assert!(world.command("sarctl", &["status", &run]).output().unwrap().status.success());
        began.elapsed().as_secs_f64() * 1000.0
    });
    [
        ("warm turn's end to the next prompt, ms", median(gaps.collect())),
        ("a keeper's private memory, MiB", private_kib.fold(0.0, f64::max) / 1024.0),
        ("sarctl status, ms", median(status_ms.collect())),
    ]
}

pub fn command_turns() -> [(&'static str, f64); 1] {
    let (world, run) = run_a_loop(&json!({"command": ["sh", "-c", "echo a"]}));
    let status = world.json(&["status", &run]);
    let elapsed_ms = status["updatedAt"].as_f64().unwrap() - status["createdAt"].as_f64().unwrap();
    [("a command turn of `echo a`, ms", elapsed_ms / status["turns"].as_f64().unwrap())]
}

/// Two such Agents take turns. Main then asks a question, so that resident ones are still there.
fn run_a_loop(agent: &Value) -> (World, String) {
    let mut world = world();
    world.start_daemon();
    let mut workflow = crate::ping_pong(agent, 2 * ROUNDS as u64);
    workflow["agents"]["main"] =
        json!({"command": ["sarctl", "call", "request_user", r#"{"message": "More?"}"#]});
    let run = world.start_run(&workflow);
    assert_eq!(world.wait(&run, 3)["turns"], 2 * ROUNDS + 1);
    (world, run)
}

pub fn world() -> World {
    World::new(std::env::current_exe().unwrap().with_file_name("sarctl"))
}
