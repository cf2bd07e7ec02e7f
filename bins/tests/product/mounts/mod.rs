mod documents;
mod manifests;
mod mcp;

use std::{
    io::{BufRead, BufReader},
    process::{Child, Stdio},
};

use sar_testkit::{World, in_time};
use serde_json::Value;

const OUTSIDE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/product/mounts/outside.py");
/// No other test listens here, so a port that a site has left stays free.
const HOST: &str = "127.0.8.1";

/// The script on a port of loopback.
struct Site {
    port: String,
    process: Child,
}

impl Site {
    fn start(world: &World, port: &str) -> Self {
        let mut command = world.command("/usr/bin/env", &["python3", OUTSIDE, "http", HOST, port]);
        let mut process = command.stderr(Stdio::null()).spawn().unwrap();
        let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
        Self { port: in_time("the site", move || lines.next().unwrap().unwrap()), process }
    }

    fn url(&self, path: &str) -> String {
        format!("http://{HOST}:{}{path}", self.port)
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).unwrap();
    }
}

fn outcome(world: &World, id: &str, input: Value) -> Value {
    world.sarctl(&["--json", "call", id, &input.to_string()]).json()
}

#[track_caller]
fn output(world: &World, id: &str, input: Value) -> Value {
    world.json(&["call", id, &input.to_string()])["output"].take()
}

/// Its message, which must come with a next step.
#[track_caller]
fn refusal(world: &World, id: &str, input: Value, code: &str) -> String {
    let outcome = outcome(world, id, input);
    assert_eq!(outcome["error"]["code"], code, "{outcome}");
    assert!(outcome["error"]["hint"].as_str().unwrap().len() > 10, "{outcome}");
    format!("{} {}", outcome["error"]["message"].as_str().unwrap(), outcome["issues"])
}

fn descriptor(world: &World, id: &str) -> Option<Value> {
    world.json(&["catalog"]).as_array().unwrap().iter().find(|it| it["id"] == id).cloned()
}
