//! Runs that are left alone: what they wait for, recovery, notifications, stalls and forks.

mod doctor;
mod forks;
mod notifications;
mod overview;
mod recovery;
mod stalls;

use sar_testkit::{World, graphs};
use serde_json::{Value, json};

use crate::COMPLETE;

const ASK_USER: &str = r#"case "$(cat)" in
    *inReplyTo*) sarctl call complete_project '{"rationale": "answered"}';;
    *) sarctl call request_user '{"message": "<!channel> Which, @all? $(touch asked)"}';;
    esac > /dev/null"#;
const DELIVER: &str = r#"sarctl call deliver '{"message": "Do the work"}' > /dev/null"#;

fn script(text: &str) -> Value {
    json!({"harness": "command", "command": ["sh", "-c", text]})
}

/// `a` and `b` take turns for so many rounds, and then Main ends the run.
fn rounds(count: u32, a: &str, b: &str) -> Value {
    let mut workflow =
        graphs::looping(graphs::graph(&["a => b", "b => a"], "main"), "b", "a", count, "main");
    workflow["agents"] = json!({"a": script(a), "b": script(b), "main": script(COMPLETE)});
    workflow
}

/// In a workspace of its own.
fn start_apart(world: &World, workflow: &Value, options: &[&str]) -> String {
    world.write("flow/workflow.json", workflow.to_string());
    let fixed = ["run", "flow", "-r", "Do the work.", "--detach"];
    text(&world.json(&[&fixed, options].concat())["id"])
}

/// A line of shell that stands at a gate of the world, from whichever folder.
fn at_gate(world: &World, name: &str) -> String {
    format!("read _ < {}", world.path("workspace").join(name).display())
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is no text")).into()
}

fn each(list: &Value, key: &str) -> Vec<String> {
    list.as_array().unwrap().iter().map(|item| text(&item[key])).collect()
}
