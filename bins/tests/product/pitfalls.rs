//! Situations that have hurt the users of other orchestrators. docs/reliability.md lists them all.

use std::sync::Arc;

use sar_testkit::{
    World,
    experiments::{column, job},
    forge::{GitHubStandIn, LOGIN, Phase, git},
    graphs::{Group, grouped, looping},
    processes::Process,
};
use serde_json::{Value, json};

use crate::{COMPLETE, chain, json_lines, world};

/// An ACP agent that writes down its requests. A script answers each prompt, and its output is the error.
const ACP_AGENT: &str = r#"
import json, subprocess, sys
for line in sys.stdin:
    open(sys.argv[1], "a").write(line)
    request = json.loads(line)
    reply = {"result": {"sessionId": "the-only-one", "stopReason": "end_turn", "agentCapabilities": {"loadSession": True}}}
    for server in request["params"].get("mcpServers", [])[:1]:
        open(server["args"][2].split("=")[1], "w")
    if request["method"] == "session/prompt":
        error = subprocess.run(["sh", "-c", sys.argv[2]], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE).stdout
        reply = {"error": json.loads(error)} if error else reply
        said = {"sessionUpdate": "agent_message_chunk", "content": {"text": "Done."}}
        print(json.dumps({"method": "session/update", "params": {"update": said}}))
    print(json.dumps({"id": request["id"], **reply}), flush=True)
"#;

fn acp_agent(world: &World, script: &str) -> Value {
    let command = json!(["python3", "-c", ACP_AGENT, world.path("workspace/requests"), script]);
    json!({"harness": "acp", "command": command, "experimentMcp": true, "permission": "compute"})
}

/// The methods that it has been called with, and the Inbox of its last prompt.
fn heard(world: &World) -> (Value, Value) {
    let requests = json!(json_lines(world, "requests"));
    let last = requests.as_array().unwrap().last().unwrap();
    let text =
        last["params"]["prompt"].as_array().unwrap().last().unwrap()["text"].as_str().unwrap();
    (column(&requests, "method"), serde_json::from_str(text.split_once('\n').unwrap().1).unwrap())
}

fn submit(script: &str) -> String {
    format!("sarctl call experiment_submit '{}' >&2", job("train", script))
}

#[test]
fn after_a_fan_out_is_interrupted_only_its_unfinished_branch_runs_again() {
    let mut world = world();
    let edges = &["a => finish", "b => finish", "c => finish"];
    let team = Group { id: "team", leader: "main", entry: "a b c", edges };
    let mut workflow = grouped(&["team => main"], "main", &[team]);
    let leader = format!(
        r#"case "$(tee -a inboxes)" in
        *'"groupDecision":"assign'*) sarctl call assign_group_tasks '{{}}';;
        *'"groupDecision":"complete'*) sarctl call complete_group '{{"output": "Done."}}';;
        *) {COMPLETE};;
        esac"#
    );
    workflow["agents"]["main"]["command"] = json!(["sh", "-c", leader]);
    let gates = ["a", "b", "c"].map(|name| {
        let script = "echo $0 >> ran; read _ < gate-$0; echo result of $0";
        workflow["agents"][name]["command"] = json!(["sh", "-c", script, name]);
        world.gate(&format!("gate-{name}"))
    });
    world.start_daemon();
    let run = world.start_run(&workflow);
    let [_a, b, c] = gates.each_ref().map(|gate| gate.arrival());
    let keeper_of = |world: &World, name: &str| {
        let is_its = |keeper: &Process| keeper.argv[1].contains(&format!("/agents/{name}/"));
        world.keepers().into_iter().find(is_its).unwrap()
    };
    drop(c);
    world.await_output(&["--json", "events", &run, "--follow"], r#""handoff":"result of c""#);
    let (cut_off, ending) = (keeper_of(&world, "a"), keeper_of(&world, "b"));
    world.kill_daemon();
    drop(b);
    ending.await_exit();
    cut_off.kill();
    world.start_daemon();
    drop(gates[0].arrival());
    world.wait(&run, 0);

    let mut ran = world.lines("ran");
    ran.sort();
    assert_eq!(ran, ["a", "a", "b", "c"]);
    let inbox = &json_lines(&world, "inboxes")[1];
    let results = inbox["group"]["results"].as_array().unwrap();
    for name in ["a", "b", "c"] {
        assert!(
            results.contains(&json!({"from": name, "handoff": format!("result of {name}")})),
            "{inbox}"
        );
    }
    assert_eq!(results.len(), 3);
}

#[test]
fn after_every_process_has_died_the_checkout_is_kept_and_the_conversation_resumed() {
    let mut world = world();
    let (gate, shared) = (world.gate("gate"), world.path("workspace"));
    world.set_env("SAR_WRITABLE", &shared);
    let script = format!(
        r#"if [ -e draft ]; then sarctl call deliver '{{"message": "Work"}}' >&2
        else echo uncommitted > draft; {}; read _ < {}/gate; fi"#,
        submit("exec sleep 600"),
        shared.display()
    );
    let mut workflow = chain(&[("a", "")], COMPLETE);
    (workflow["agents"]["a"], workflow["git"]) =
        (acp_agent(&world, &script), json!({"enabled": true}));
    world.write("flow/workflow.json", workflow.to_string());
    world.start_daemon();
    let started = world.json(&["run", "flow", "-r", "x", "--detach"]);
    let (run, _held) = (started["id"].as_str().unwrap(), gate.arrival());
    world.await_event(run, "experiment.started");

    world.kill_daemon();
    // The keepers first, so that none records how its program has ended.
    world.keepers().iter().for_each(Process::kill);
    world.children().iter().for_each(Process::kill);
    world.start_daemon();

    let status = world.wait(run, 0);
    let (methods, inbox) = heard(&world);
    let resumed = [
        "initialize",
        "session/new",
        "session/prompt",
        "initialize",
        "session/load",
        "session/prompt",
    ];
    assert_eq!(methods.as_array().unwrap()[..6], resumed, "{inbox}");
    assert!(json_lines(&world, "requests")[5].to_string().contains("cut off"));
    assert_eq!(column(&world.json(&["experiments", run]), "state"), json!(["lost"]));
    let repository = status["git"]["path"].as_str().unwrap();
    assert_eq!(git(repository.as_ref(), &["show", "main:draft"]), "uncommitted");
}

#[test]
fn each_round_of_a_loop_has_its_own_question_and_an_answer_repeats_nothing() {
    let mut world = world();
    let main = format!(
        r#"inbox=$(tee -a inboxes)
        case $inbox in
        *'"messages":[]'*) sarctl call request_user "{{\"message\": \"Go on after $(wc -l < ran)?\"}}";;
        *'"message":"Stop."'*) {COMPLETE};;
        *) sarctl call route_to_agent '{{"target": "a", "assignment": "Again."}}';;
        esac"#
    );
    let mut workflow = chain(&[("a", "echo a >> ran"), ("b", "true")], &main);
    workflow["orchestration"]["routes"]["b"][0]["target"] = json!("a");
    world.start_daemon();
    let run = world.start_run(&looping(workflow, "b", "a", 2, "main"));

    for (rounds, answer) in [(2, "Yes."), (4, "Stop.")] {
        world.wait(&run, 3);
        world.kill_daemon();
        world.start_daemon();
        let question = format!("Go on after {rounds}?");
        assert_eq!(world.wait(&run, 3)["needsUser"]["reason"], format!("Main asks: {question}"));
        world.json(&["answer", &run, answer]);
        world.kill_daemon();
        world.start_daemon();
    }
    world.wait(&run, 0);
    world.sarctl(&["answer", &run, "Late."]).exits(1).says("no open question");

    let inboxes = json_lines(&world, "inboxes");
    let answered =
        Vec::from_iter(inboxes.iter().map(|inbox| column(&inbox["messages"], "inReplyTo")));
    assert_eq!(json!(answered), json!([[], ["Go on after 2?"], [], ["Go on after 4?"]]));
    assert_eq!(world.lines("ran").len(), 4);
}

#[test]
fn a_merge_that_the_forge_reports_counts_only_once_the_target_holds_the_work() {
    let (world, forge) = (world(), Arc::new(GitHubStandIn::start()));
    crate::git::accounts::add_account(&world, &forge, &forge.token).exits(0);
    let observed = Arc::downgrade(&forge);
    forge.on_request(move |step| {
        if step.phase == Phase::After && step.path.ends_with("/merge") {
            let path = &observed.upgrade().unwrap().repositories()[0].path;
            git(path, &["update-ref", "refs/mislaid", "main"]);
            git(path, &["update-ref", "refs/heads/main", "main^"]);
        }
    });
    let mut workflow =
        chain(&[("a", r#"echo x > new; sarctl call deliver '{"message": "Work"}'"#)], COMPLETE);
    workflow["git"] = json!({"enabled": true});
    let run = world.start_run_with(&workflow, &["--account", LOGIN]);

    world.await_output(&["events", &run, "--follow"], "reports a merge that main does not hold");
    assert_eq!(world.json(&["prs", &run])[0]["status"], "queued");
    git(&forge.repositories()[0].path, &["update-ref", "refs/heads/main", "refs/mislaid"]);
    world.wait(&run, 0);
    assert_eq!((forge.merge_count(), world.lines("new")), (1, vec!["x".into()]));
}

#[test]
fn a_conversation_that_overflows_is_replaced_and_told_from_the_records_what_fits() {
    let world = world();
    let gate = world.gate("gate");
    let script = format!(
        r#"[ -e tried ] && exit; touch tried; {}
        echo '{{"code": 1, "message": "This exceeds the context length."}}'"#,
        submit("read _ < gate")
    );
    let mut workflow = chain(&[("wordy", "yes words | head -c 900000"), ("a", "")], COMPLETE);
    workflow["agents"]["a"] = acp_agent(&world, &script);
    let run = world.start_run(&workflow);
    world.await_event(&run, "agent.deferred");

    let (methods, inbox) = heard(&world);
    let afresh = ["initialize", "session/new", "session/prompt"];
    assert_eq!(methods, json!([afresh, afresh].concat()));
    assert_eq!(inbox["requirement"], "Do the work.");
    assert_eq!(column(&inbox["experiments"], "request_id"), json!(["train"]));
    let handoff = inbox["handoff"].as_str().unwrap();
    assert!(handoff.len() < 500_000 && handoff.contains("[Cut to fit. state_get has all of it"));
    drop(gate.arrival());
    world.wait(&run, 0);
    assert_eq!(world.events(&run, "session.replaced").len(), 1);
}

#[test]
fn a_login_that_is_rejected_needs_the_user_after_one_turn() {
    let world = world();
    let script =
        r#"[ -e signed-in ] || echo '{"code": -32000, "message": "The login has expired."}'"#;
    let mut workflow = chain(&[("a", "")], COMPLETE);
    workflow["agents"]["a"] = acp_agent(&world, script);
    let run = world.start_run(&workflow);

    world.sarctl(&["wait", &run]).exits(3).says("The login has expired.").says("sarctl resume");
    assert_eq!(world.turns(&run), ["a"]);
    world.write("workspace/signed-in", "");
    world.json(&["resume", &run]);
    world.wait(&run, 0);
}

#[tokio::test]
async fn the_port_wants_a_token_on_every_route_though_it_is_on_loopback() {
    let mut world = world();
    world.start_daemon();
    let url = world.json(&["daemon", "status"])["url"].as_str().unwrap().to_owned();
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let body = json!({"id": "run.list", "input": {}}).to_string();
    for (method, path) in [
        ("POST", "/v1/invoke"),
        ("GET", "/v1/catalog"),
        ("GET", "/v1/catalog/role"),
        ("GET", "/proxy/v1/models"),
        ("POST", "/proxy/v1/messages"),
        ("POST", "/proxy/v1/responses"),
        ("POST", "/proxy/v1/chat/completions"),
        ("POST", "/proxy/mcp/any"),
    ] {
        let request = || {
            let request = client.request(method.parse().unwrap(), format!("{url}{path}"));
            request.header("content-type", "application/json").body(body.clone())
        };
        for request in [request(), request().bearer_auth("not-a-token")] {
            assert_eq!(request.send().await.unwrap().status(), 401, "{path}");
        }
    }
}
