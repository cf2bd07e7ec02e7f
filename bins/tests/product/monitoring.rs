use std::collections::HashMap;

use sar_testkit::{
    PATIENCE, World,
    model::{Reply, ScriptedModel},
};

use crate::{COMPLETE, budgets::ASK, chain, world};

pub fn get(url: &str, token: &str) -> (u16, String) {
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(PATIENCE);
    let request = client.build().unwrap().get(url).bearer_auth(token);
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let reply = request.send().await.unwrap();
        (reply.status().as_u16(), reply.text().await.unwrap())
    })
}

fn url(world: &World, path: &str) -> String {
    format!("{}{path}", world.json(&["daemon", "status"])["url"].as_str().unwrap())
}

pub fn metrics(world: &World) -> HashMap<String, f64> {
    let token = std::fs::read_to_string(world.path("data/private/token")).unwrap();
    let (status, text) = get(&url(world, "/metrics"), token.trim());
    assert!(status == 200 && text.ends_with("# EOF\n"), "{text}");
    let samples = text.lines().filter(|line| !line.starts_with('#'));
    let samples = samples.map(|line| line.rsplit_once(' ').unwrap());
    samples.map(|(series, value)| (series.into(), value.parse().unwrap())).collect()
}

#[track_caller]
fn assert_metrics(world: &World, expected: &[(&str, f64)]) {
    let all = metrics(world);
    for (series, value) in expected {
        assert_eq!(all.get(*series), Some(value), "{series} in {all:#?}");
    }
}

#[test]
fn metrics_follow_runs_turns_tokens_and_calls() {
    let (mut world, model) = (world(), ScriptedModel::start(|_| Reply::Say("Hi.".into())));
    world.set_env("SAR_MAIN_SLOTS", "1");
    world.start_daemon();
    world.add_gateway("g", &model, "chat-completions");
    let prices = ["--input-price", "1000", "--output-price", "15000"];
    world.json(&[&["gateway", "model", "g", "scripted"][..], &prices].concat());
    let gate = world.gate("gate");
    let script = format!("{ASK}; read _ < gate; {COMPLETE}");
    let first = world.start_run_with(&chain(&[], &script), &["--bind", "main=g"]);
    let held = gate.arrival();
    world.write("flow/workflow.json", chain(&[], COMPLETE).to_string());
    let second = world.json(&["run", "flow", "-r", "Wait.", "--detach"]);
    assert_metrics(
        &world,
        &[
            (r#"sar_runs{status="running"}"#, 1.0),
            (r#"sar_runs{status="queued"}"#, 1.0),
            (r#"sar_turns_running{role="main"}"#, 1.0),
            (r#"sar_turns_queued{role="main"}"#, 1.0),
        ],
    );

    drop(held);
    world.wait(&first, 0);
    world.wait(second["id"].as_str().unwrap(), 0);
    world.sarctl(&["status", "zzz"]).exits(2);
    for made_up in ["one", "t\"w\no"] {
        world.sarctl(&["call", made_up]).exits(2);
    }
    assert_metrics(
        &world,
        &[
            (r#"sar_runs{status="running"}"#, 0.0),
            (r#"sar_runs{status="completed"}"#, 2.0),
            (r#"sar_turns_total{outcome="completed"}"#, 2.0),
            (r#"sar_model_requests_total{outcome="ok"}"#, 1.0),
            (r#"sar_tokens_total{type="input"}"#, 100.0),
            (r#"sar_tokens_total{type="output"}"#, 10.0),
            ("sar_cost_usd_total", 0.25),
            (r#"sar_calls_total{capability="complete_project",outcome="ok"}"#, 2.0),
            (r#"sar_calls_total{capability="run.status",outcome="not_found"}"#, 1.0),
            (r#"sar_calls_total{capability="unknown",outcome="capability_not_found"}"#, 2.0),
            (r#"sar_call_duration_seconds_count{capability="run.start"}"#, 2.0),
        ],
    );
}

#[test]
fn metrics_want_the_operators_token_and_health_wants_none() {
    let mut world = world();
    world.start_daemon();
    let gate = world.gate("gate");
    world.start_run(&chain(&[], "echo $SAR_TOKEN > token; read _ < gate"));
    let _held = gate.arrival();

    assert_eq!(get(&url(&world, "/health"), ""), (200, "ok\n".into()));
    assert_eq!(get(&url(&world, "/metrics"), "").0, 401);
    assert_eq!(get(&url(&world, "/metrics"), &world.lines("token")[0]).0, 403);
}
