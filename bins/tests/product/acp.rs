//! What no real agent does on request: ask for permission, or ignore its tools.

use serde_json::{Value, json};

use crate::{COMPLETE, chain, json_lines, world};

/// It writes down all that it hears, and asks two things before it answers a prompt.
const AGENT: &str = r#"
import json, sys
def send(**message): print(json.dumps(message), flush=True)
for line in sys.stdin:
    open("heard", "a").write(line)
    message = json.loads(line)
    if message.get("method") == "session/prompt":
        prompt = message["id"]
        options = [{"optionId": "no", "kind": "reject_once"}, {"optionId": "yes", "kind": "allow_once"}]
        send(id=1, method="session/request_permission", params={"options": options})
        send(id=2, method="elicitation/create", params={})
    elif message["id"] == 2:
        send(method="session/update", params={"update": {"sessionUpdate": "agent_message_chunk", "content": {"text": "Done."}}})
        send(id=prompt, result={"stopReason": sys.argv[1]})
    elif "method" in message:
        if message["method"] == "session/new" and sys.argv[1] != "ignores its tools":
            open(message["params"]["mcpServers"][0]["args"][2].split("=")[1], "w")
        send(id=message["id"], result={"sessionId": "only"})
"#;

fn workflow(behaviour: &str) -> Value {
    let mut workflow = chain(&[("a", "")], COMPLETE);
    workflow["agents"]["a"] =
        json!({"harness": "acp", "command": ["python3", "-c", AGENT, behaviour]});
    workflow
}

#[test]
fn no_question_of_an_agent_can_hang_its_turn() {
    let world = world();
    world.wait(&world.start_run(&workflow("end_turn")), 0);

    let heard = json_lines(&world, "heard");
    assert_eq!(
        (&heard[3]["result"]["outcome"]["optionId"], &heard[4]["error"]["code"]),
        (&json!("yes"), &json!(-32601))
    );
}

#[test]
fn an_agent_is_not_prompted_until_it_has_the_control_tools() {
    let world = world();
    let mut workflow = workflow("ignores its tools");
    workflow["agents"]["a"]["idleLimits"] = json!({"modelSeconds": 3});
    world.await_event(&world.start_run(&workflow), "invocation.failed");

    let methods: Vec<_> =
        json_lines(&world, "heard").iter().map(|message| message["method"].clone()).collect();
    assert!(
        methods.contains(&json!("session/new")) && !methods.contains(&json!("session/prompt")),
        "{methods:?}"
    );
}

#[test]
fn a_reply_that_is_cut_short_is_no_handoff() {
    let world = world();
    let run = world.start_run(&workflow("max_tokens"));
    world.await_event(&run, "invocation.failed");

    assert_eq!(
        world.events(&run, "invocation.failed")[0]["message"],
        "the model stopped early: max_tokens"
    );
}
