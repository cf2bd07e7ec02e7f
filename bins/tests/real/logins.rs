//! Dummy logins. A wrapper around each program points its built-in provider at the scripted model.

use std::{
    fs,
    io::Write,
    os::unix::fs::PermissionsExt,
    process::Stdio,
    sync::{Arc, Barrier},
};

use sar_testkit::{Finished, World, model::ScriptedModel};
use serde_json::json;

use crate::{Subject, complete, say, shell, world};

const LOGIN: &str = "sk-ant-oat01-dummy-login";

/// Two runs' Agents meet in the model, so they are at work at the same time.
fn two_agents_share(harness: &str, model_name: &str, sign_in: impl FnOnce(&mut World, &str)) {
    let meeting = Arc::new(Barrier::new(2));
    let model = ScriptedModel::start(move |request| {
        if request.inbox()["requirement"] == "Loop." {
            return shell("true");
        }
        if request.tool_outputs().is_empty() {
            meeting.wait();
        }
        request.next_of(&[shell("touch worked"), complete(), say()])
    });
    let mut world = world();
    sign_in(&mut world, &model.url);
    let mut workflow = Subject::named(harness).main_alone();
    if harness == "pi" {
        world.write("flow/workflow.json", workflow.to_string());
        world.sarctl(&["run", "flow", "-r", "x"]).exits(2).says("run commands as its other users");
        workflow["agents"]["main"]["permission"] = json!("yolo");
    }
    world.write("flow/workflow.json", workflow.to_string());
    let runs = [(); 2]
        .map(|()| world.json(&["run", "flow", "-r", "x", "--model", model_name, "--detach"]));

    for run in runs {
        assert_eq!(world.wait(run["id"].as_str().unwrap(), 0)["usage"]["inputTokens"], 300);
        assert!(fs::exists(format!("{}/worked", run["workspace"].as_str().unwrap())).unwrap());
    }
    assert!(model.requests().iter().all(|request| request.key() == LOGIN));

    // No proxy stands in between, so the harness's own counts must stop it.
    let looping = ["run", "flow", "-r", "Loop.", "--model", model_name, "--budget-tokens", "400"];
    world.sarctl(&looping).exits(3).says("budget of 400 tokens is spent").says("of unknown usage");
    assert!(model.requests().len() <= 6 + 4 + 2, "{}", model.requests().len());
    world.json(&["daemon", "stop"]);
    ["profile", "data/logins"]
        .iter()
        .for_each(|folder| drop(fs::remove_dir_all(world.path(folder))));
    world.assert_nowhere(LOGIN);
}

fn wrap(world: &mut World, variable: &str, script: &str) {
    world.write("wrapper", format!("#!/bin/sh\n{script}\n"));
    fs::set_permissions(world.path("wrapper"), fs::Permissions::from_mode(0o755)).unwrap();
    world.set_env(variable, world.path("wrapper"));
}

#[test]
#[ignore = "needs Codex: run .ci/real"]
fn codex_signs_in_to_a_profile_that_its_agents_share() {
    two_agents_share("codex", "scripted", |world, url| {
        wrap(world, "SAR_CODEX_BIN", &format!(r#"exec codex "$@" -c 'openai_base_url="{url}"'"#));
        let arguments = ["harness", "login", "codex", "--", "--with-api-key"];
        let mut login = world.command("sarctl", &arguments).stdin(Stdio::piped()).spawn().unwrap();
        writeln!(login.stdin.take().unwrap(), "{LOGIN}").unwrap();
        Finished::of(login).exits(0);
    });
}

#[test]
#[ignore = "needs Claude Code: run .ci/real"]
fn claude_code_shares_a_registered_profile() {
    two_agents_share("claude-code", "scripted", |world, url| {
        wrap(
            world,
            "SAR_CLAUDE_CODE_BIN",
            &format!(r#"ANTHROPIC_BASE_URL={} exec claude "$@""#, url.trim_end_matches("/v1")),
        );
        let oauth = json!({"accessToken": LOGIN, "refreshToken": "dummy", "expiresAt": 4_000_000_000_000u64, "scopes": ["user:inference"]});
        world.write("profile/.credentials.json", json!({"claudeAiOauth": oauth}).to_string());
        world.json(&["harness", "login", "claude-code", "--profile", "profile"]);
    });
}

#[test]
#[ignore = "needs pi: run .ci/real"]
fn pi_shares_a_registered_profile() {
    two_agents_share("pi", "own/scripted", |world, url| {
        let models = json!({"providers": {"own": {"baseUrl": url, "api": "openai-completions", "models": [{"id": "scripted"}]}}});
        wrap(
            world,
            "SAR_PI_BIN",
            &format!(r#"echo '{models}' > ~/.pi/agent/models.json; exec pi "$@""#),
        );
        world.write(
            "profile/auth.json",
            json!({"own": {"type": "api_key", "key": LOGIN}}).to_string(),
        );
        world.json(&["harness", "login", "pi", "--profile", "profile"]);
    });
}

#[test]
#[ignore = "needs Codex: run .ci/real"]
fn the_users_everyday_profile_is_not_for_confined_agents() {
    let world = world();
    world.write("flow/workflow.json", Subject::named("codex").main_alone().to_string());
    world
        .sarctl(&["harness", "login", "codex", "--profile", "home/.codex"])
        .exits(2)
        .says("has no auth.json");
    world.write("home/.codex/auth.json", "{}");
    world.json(&["harness", "login", "codex", "--profile", "home/.codex"]);

    world.sarctl(&["run", "flow", "-r", "x"]).exits(2).says("a profile of SAR's own");
    world.json(&["harness", "logout", "codex"]);
    world.sarctl(&["run", "flow", "-r", "x"]).exits(2).says("there is no gateway yet");
}
