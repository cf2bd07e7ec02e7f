//! Usage, budgets and providers' limits, with scripts that call a model through the proxy.

use std::sync::{
    Mutex,
    atomic::{AtomicUsize, Ordering::SeqCst},
    mpsc,
};

use sar_testkit::{
    KEY, PATIENCE, World,
    model::{Reply, ScriptedModel},
};
use serde_json::{Value, json};

use crate::{COMPLETE, chain, world};

/// Makes one request with the variables that a bound script gets, and prints the answer.
pub const ASK: &str = r#"python3 -c '
import json, os, urllib.request as http
body = {"model": os.environ["SAR_MODEL"], "stream": True, "messages": [{"role": "user", "content": "Hello."}]}
key = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
try:
    print(http.urlopen(http.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json.dumps(body).encode(), key)).read())
except http.HTTPError as refusal:
    exit(refusal.read())
'"#;

pub fn world_with(model: &ScriptedModel) -> World {
    let mut world = world();
    world.start_daemon();
    world.add_gateway("g", model, "anthropic-messages");
    world
}

fn start(world: &World, script: &str, options: &[&str]) -> String {
    world.start_run_with(&chain(&[], script), &[&["--bind", "main=g"], options].concat())
}

pub fn price(world: &World, gateway: &str, input: &str, output: &str) {
    let prices = ["--input-price", input, "--output-price", output];
    world.json(&[&["gateway", "model", gateway, "scripted"][..], &prices].concat());
}

pub fn greeter() -> ScriptedModel {
    ScriptedModel::start(|_| Reply::Say("Hi.".into()))
}

fn refusing_at_first(count: usize, refusal: Reply) -> ScriptedModel {
    let seen = AtomicUsize::new(0);
    ScriptedModel::start(move |_| {
        if seen.fetch_add(1, SeqCst) < count { refusal.clone() } else { Reply::Say("Hi.".into()) }
    })
}

#[test]
fn a_looping_script_is_stopped_in_mid_turn_and_goes_on_when_its_budget_is_raised() {
    let model = greeter();
    let world = world_with(&model);
    let script = format!("while [ ! -e enough ]; do {ASK}; done; {ASK} && {COMPLETE}");
    let run = start(&world, &script, &["--budget-tokens", "300"]);

    let status = world.wait(&run, 3);
    assert_eq!(
        (&status["status"], &status["phase"]),
        (&json!("paused"), &json!("budget-exhausted"))
    );
    assert_eq!(
        (model.requests().len(), &status["usage"]["inputTokens"], world.children().len()),
        (3, &json!(300), 0)
    );
    world
        .sarctl(&["resume", &run])
        .exits(1)
        .says("budget of 300 tokens is spent")
        .says("--tokens MORE");
    assert_eq!(world.json(&["budget", &run, "--tokens", "330"])["status"], "paused");

    world.write("workspace/enough", "");
    world.json(&["budget", &run, "--tokens", "unlimited"]);
    assert_eq!(world.wait(&run, 0)["budget"]["tokens"], "unlimited");
    world.sarctl(&["status", &run]).says("Budget     unlimited").says("cost unknown");
    assert_eq!(world.events(&run, "invocation.failed").len(), 0);
}

#[test]
fn money_is_counted_for_each_turn_and_agent_and_needs_prices() {
    let model = greeter();
    let world = world_with(&model);
    let mut workflow =
        chain(&[("a", &format!("{ASK}; {ASK}"))], &format!("{ASK}; {ASK}; {COMPLETE}"));
    workflow["budget"] = json!({"usd": 0.9});
    let bound = ["--bind", "a=g", "--bind", "main=g"];
    world.write("flow/workflow.json", workflow.to_string());
    world
        .sarctl(&[&["run", "flow", "-r", "x"][..], &bound].concat())
        .exits(2)
        .says("--input-price");
    world.json(&[
        "gateway",
        "model",
        "g",
        "scripted",
        "--input-price",
        "1000",
        "--cached-price",
        "500",
        "--output-price",
        "22000",
    ]);

    let run = world.start_run_with(&workflow, &bound);
    world.sarctl(&["wait", &run]).exits(3).says("The budget of 0.9 USD is spent");
    let report = world.json(&["usage", &run]);
    let cents = |usage: &Value| (usage["costUsd"].as_f64().unwrap() * 100.0).round();
    let parts = [&report["total"], &report["agents"]["a"], &report["turns"][1]["usage"]];
    assert_eq!(
        (parts.map(cents), &report["total"]["cachedTokens"]),
        ([90.0, 60.0, 30.0], &json!(120))
    );
}

#[test]
fn budgets_of_turns_and_hours_are_checked_before_each_turn() {
    let world = world();
    let run = world.start_run_with(
        &chain(&[("a", "true"), ("b", "true")], COMPLETE),
        &["--budget-turns", "1"],
    );
    assert_eq!(world.wait(&run, 3)["turns"], 1);
    world.sarctl(&["budget", &run, "--hours=-1"]).exits(2).says("negative");
    world.json(&["budget", &run, "--turns", "9", "--hours", "0.0000001"]);
    let paused = world.sarctl(&["--json", "wait", &run]).exits(3).says("hours is spent").json();
    assert_eq!(
        (&paused["turns"], &paused["hours"]),
        (&json!(1), &world.json(&["status", &run])["hours"])
    );
    world.json(&["budget", &run, "--hours", "1"]);
    assert_eq!(world.wait(&run, 0)["turns"], 3);
}

#[test]
fn after_a_kill_finished_requests_count_once_and_the_one_cut_off_is_unknown() {
    let ((arrived, arrivals), seen) = (mpsc::channel(), AtomicUsize::new(0));
    let arrived = Mutex::new(arrived);
    let model = ScriptedModel::start(move |_| match seen.fetch_add(1, SeqCst) {
        2 => arrived.lock().unwrap().send(()).map(|()| Reply::Stall("Half".into())).unwrap(),
        _ => Reply::Say("Hi.".into()),
    });
    let mut world = world_with(&model);
    let gate = world.gate("gate");
    let run = start(&world, &format!("{ASK}; {ASK}; {ASK}; read _ < gate; {ASK}; {COMPLETE}"), &[]);
    arrivals.recv_timeout(PATIENCE).unwrap();
    world.kill_daemon();
    world.start_daemon();

    let held = gate.arrival();
    world
        .sarctl(&["status", &run])
        .says("200 input (80 cached) and 20 output tokens, and 1 request of unknown usage");
    drop(held);
    let usage = world.wait(&run, 0)["usage"].take();
    assert_eq!([&usage["inputTokens"], &usage["unknownRequests"]], [300, 1]);
    assert!(usage["estimatedTokens"].as_u64() > Some(0));
}

#[test]
fn a_provider_that_never_counts_cannot_outrun_a_budget() {
    let body = r#"{"content": [{"type": "text", "text": "Hi."}], "stop_reason": "end_turn"}"#;
    let model = ScriptedModel::start(|_| Reply::Raw {
        status: 200,
        headers: Vec::new(),
        body: body.into(),
    });
    let world = world_with(&model);
    let run = start(&world, &format!("while true; do {ASK}; done"), &["--budget-tokens", "100"]);
    assert_eq!(world.wait(&run, 3)["usage"]["unknownRequests"], model.requests().len());
}

#[test]
fn a_scripts_own_token_counts_against_its_run_and_ends_with_its_turn() {
    let model = greeter();
    let world = world_with(&model);
    world.add_gateway("dear", &model, "responses");
    let borrow = r#"sarctl gateway token dear 2> refusal; sarctl --json gateway token g > access
        export SAR_MODEL=plain OPENAI_BASE_URL=$(cut -d'"' -f4 access) OPENAI_API_KEY=$(cut -d'"' -f8 access)"#;
    let run = world.start_run(&chain(&[], &format!("{borrow}; {ASK} && {COMPLETE}")));

    assert_eq!(world.wait(&run, 0)["usage"]["inputTokens"], 100);
    assert!(world.lines("refusal")[0].contains("not this run's gateway"));
    let access = crate::json_lines(&world, "access").remove(0);
    let [url, token] = ["url", "token"].map(|key| access[key].as_str().unwrap().into());
    assert_eq!(
        sar_testkit::proxy::ProxyClient { url, token }.post("/responses", &json!({})).status,
        403
    );
}

#[test]
fn rate_limits_use_no_attempt_however_many_there_are() {
    let model = refusing_at_first(6, Reply::Refuse(429, "Slow down.".into()));
    let world = world_with(&model);
    let run = start(&world, &format!("{ASK} && {COMPLETE}"), &[]);
    assert_eq!(world.wait(&run, 0)["turns"], 7);
    assert_eq!(
        ["invocation.waiting", "invocation.failed"].map(|kind| world.events(&run, kind).len()),
        [6, 0]
    );
}

#[test]
fn a_long_wait_is_visible_outlasts_a_restart_frees_the_slot_and_can_be_ended() {
    let body = json!({"error": {"message": "You have reached your usage limit."}}).to_string();
    let model = refusing_at_first(
        1,
        Reply::Raw { status: 429, headers: vec![("retry-after", "7200".into())], body },
    );
    let mut world = world();
    world.set_env("SAR_MAIN_SLOTS", "1");
    world.start_daemon();
    world.add_gateway("g", &model, "responses");
    let run = start(&world, &format!("{ASK} && {COMPLETE}"), &[]);
    world.await_event(&run, "invocation.waiting");
    world.kill_daemon();
    world.start_daemon();

    world
        .sarctl(&["status", &run])
        .says("main:rate-limited")
        .says("attempt 2 in 1h 59m")
        .says("has spent its quota");
    world.write("other/workflow.json", chain(&[], COMPLETE).to_string());
    world.sarctl(&["run", "other", "-r", "x"]).exits(0);
    world.json(&["resume", &run]);
    assert_eq!(world.wait(&run, 0)["turns"], 2);
}

#[test]
fn a_rejected_key_needs_the_user_at_once_and_is_kept_from_every_child_and_file() {
    let model = ScriptedModel::start(|request| match request.key() {
        KEY => Reply::Refuse(401, format!("Incorrect API key: {KEY}")),
        _ => Reply::Say("Hi.".into()),
    });
    let mut world = world_with(&model);
    world.set_env("NEW_KEY", "sk-rotated-0123456789");
    let spy = "env > environment; cat /proc/[0-9]*/environ /proc/$PPID/cmdline >> environment";
    let run = start(&world, &format!("{spy}; until {ASK}; do :; done; {COMPLETE}"), &[]);

    world.sarctl(&["wait", &run]).exits(3).says("rejects its key (Incorrect API key: [redacted])");
    assert!(model.requests().len() <= 2);
    world.json(&["gateway", "edit", "g", "--key-env", "NEW_KEY"]);
    world.json(&["resume", &run]);
    world.wait(&run, 0);
    world.sarctl(&["export", &run, "exported"]).exits(0);
    world.assert_nowhere(KEY);
}

#[test]
fn a_stream_that_fails_is_charged_its_counted_input_and_its_call_at_the_price_of_output() {
    let events = [
        json!({"type": "message_start", "message": {"usage": {"input_tokens": 30000, "cache_read_input_tokens": 20000}}}),
        json!({"type": "content_block_start", "content_block": {"type": "tool_use", "name": "w"}}),
        json!({"type": "content_block_delta", "delta": {"partial_json": "x".repeat(4000)}}),
        json!({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}),
    ];
    let body = events.map(|event| format!("data: {event}\n\n")).concat();
    let model = refusing_at_first(2, Reply::Raw { status: 200, headers: Vec::new(), body });
    let world = world_with(&model);
    price(&world, "g", "10", "1000");
    let unstreamed = ASK.replace("True", "False");
    let run = start(&world, &format!("{ASK}; {unstreamed}; {COMPLETE}"), &[]);

    let usage = world.wait(&run, 0)["usage"].take();
    assert_eq!((&usage["estimatedTokens"], &usage["costUsd"]), (&json!(102_000), &json!(3.0)));
}

#[test]
fn a_client_that_hangs_up_is_charged_the_output_so_far() {
    let model = ScriptedModel::start(|_| Reply::Stall("x".repeat(40_000)));
    let world = world_with(&model);
    let gate = world.gate("gate");
    let hang_up = ASK.replace("key)).read()", "key)).read(30000)");
    let run = start(&world, &format!("{hang_up} > /dev/null; read _ < gate; {COMPLETE}"), &[]);

    let held = gate.arrival();
    world.await_event(&run, "model.request.ended");
    drop(held);
    let usage = world.wait(&run, 0)["usage"].take();
    assert!(usage["estimatedOutputTokens"].as_u64() > Some(1000), "{usage}");
}

#[test]
fn a_budget_in_usd_needs_the_prices_of_the_fallback_too() {
    let model = greeter();
    let world = world_with(&model);
    world.add_gateway("spare", &model, "responses");
    world.json(&["gateway", "edit", "g", "--fallback", "spare"]);
    price(&world, "g", "1", "2");
    world.write("other/workflow.json", chain(&[], COMPLETE).to_string());
    let gate = world.gate("gate");
    let run = start(&world, "read _ < gate", &[]);
    let _held = gate.arrival();

    let begin = ["run", "other", "-r", "x", "--bind", "main=g", "--budget-usd", "5"];
    let limit = ["budget", &run, "--usd", "5"];
    for command in [&begin[..], &limit] {
        world
            .sarctl(command)
            .exits(2)
            .says("the fallback of g")
            .says("gateway model spare scripted --input-price");
    }
    price(&world, "spare", "1", "2");
    world.json(&limit);
}
