//! The gateway library.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
};

use sar_testkit::{
    KEY,
    model::{CONTEXT_TOKENS, Reply, ScriptedModel},
};
use serde_json::json;

use crate::{chain, world};

#[test]
fn a_gateways_url_is_checked_and_its_key_is_sealed() {
    let world = world();
    let add = |url, more: &[&str]| {
        let fixed =
            ["gateway", "add", "g", "--protocol", "responses", "--model", "m", "--url", url];
        world.sarctl(&[&fixed, more].concat())
    };

    // Adding connects to nothing, so these are only ever text.
    add("http://models.example/v1", &["--key-env", "KEY"]).exits(2).says("--allow-local");
    add("https://localhost/v1", &["--key-env", "KEY"]).exits(2).says("--allow-local");
    add("https://[fe80::1]/v1", &["--key-env", "KEY", "--allow-local"]).exits(2).says("link-local");
    add("models.example", &["--key-env", "KEY"]).exits(2).says("such as https://");
    add("https://models.example", &[]).exits(2).says("--key-env");
    assert!(!add("https://models.example", &["--key-env", KEY]).exits(2).stderr.contains(KEY));
    add("https://models.example:8443/v1/responses/", &["--key-env", "KEY"]).exits(0);

    assert_eq!(world.json(&["gateway", "list"])[0]["url"], "https://models.example:8443/v1");
    world
        .sarctl(&["gateway", "edit", "g", "--url", "https://modesl.example"])
        .exits(2)
        .says("is not for");
    let moved = [
        "gateway",
        "edit",
        "g",
        "--url",
        "https://models.example:8443/anthropic",
        "--protocol",
        "anthropic-messages",
    ];
    assert_eq!(world.json(&moved)["url"], "https://models.example:8443/anthropic/v1");
    world.assert_nowhere(KEY);
}

#[test]
fn a_gateway_can_be_made_the_default_and_removed_once_nothing_needs_it() {
    let (world, model) = (world(), ScriptedModel::start(|_| Reply::Say("Hi.".into())));
    ["one", "two"].iter().for_each(|name| world.add_gateway(name, &model, "responses"));
    world.json(&["gateway", "default", "two"]);
    world.json(&["gateway", "edit", "two", "--fallback", "one", "--max-concurrent", "3"]);
    world.sarctl(&["gateway", "list"]).says("default, 3 at once, falls back to one");
    world
        .sarctl(&["gateway", "edit", "two", "--fallback", "onr"])
        .exits(2)
        .says("Did you mean `one`?");
    world.sarctl(&["gateway", "remove", "one"]).exits(1).says("--no-fallback");

    let gate = world.gate("gate");
    let run = world.start_run_with(&chain(&[], "read _ < gate"), &["--bind", "main=two"]);
    let _held = gate.arrival();
    world.sarctl(&["gateway", "remove", "two"]).exits(1).says(&run);
    world.json(&["cancel", &run]);
    world.wait(&run, 4);
    ["two", "one"].iter().for_each(|name| drop(world.json(&["gateway", "remove", name])));
    assert_eq!(world.json(&["gateway", "list"]), json!([]));
}

#[test]
fn models_are_discovered_over_all_pages_and_the_operators_word_wins() {
    let (world, model) = (world(), ScriptedModel::start(|_| Reply::Say("Hi.".into())));
    for protocol in ["chat-completions", "anthropic-messages"] {
        world.add_gateway(protocol, &model, protocol);
        let describe = |more: &[&str]| {
            world.sarctl(&[&["gateway", "model", protocol, "plain"], more].concat())
        };
        describe(&["--context", "1000001"]).exits(2).says("1000000");
        describe(&["--reasoning", "deep=effort:high"])
            .exits(2)
            .says("chat_template_kwargs.reasoning_effort");
        describe(&[
            "--input-price",
            "3",
            "--output-price",
            "15",
            "--reasoning",
            "deep=thinking.effort:high",
        ])
        .exits(0);

        let models = world.json(&["gateway", "models", protocol, "--discover"])["models"].take();
        assert_eq!(
            (&models["scripted"]["contextTokens"], &models["plain"]["prices"]["output"]),
            (&json!(CONTEXT_TOKENS), &json!(15.0))
        );
        world
            .sarctl(&["gateway", "models", protocol])
            .says("plain     256000   3.000 / 15.000  deep");
    }
}

#[test]
fn a_test_needs_a_tool_call_and_its_result_goes_stale_with_the_gateway() {
    let model = ScriptedModel::start(|request| match request.body["model"].as_str().unwrap() {
        "scripted" => Reply::Call("report_ready".into(), json!({})),
        "chatty" => Reply::Say("Ready!".into()),
        _ => Reply::Refuse(401, format!("{KEY} is wrong")),
    });
    let world = world();
    for protocol in ["responses", "chat-completions", "anthropic-messages"] {
        world.add_gateway("g", &model, protocol);
        world.sarctl(&["gateway", "test", "g"]).exits(0).says("works");
    }
    world
        .sarctl(&["gateway", "test", "g", "--model", "chatty"])
        .exits(1)
        .says("without calling its tool");
    world
        .sarctl(&["gateway", "test", "g", "--model", "other"])
        .exits(1)
        .says("[redacted] is wrong");

    let stale = || {
        world
            .json(&["gateway", "results"])
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["stale"] == true)
            .collect::<Vec<_>>()
    };
    world.json(&["gateway", "model", "g", "chatty", "--context", "8000"]);
    assert_eq!(stale(), [false, true, false]);
    world.json(&["gateway", "edit", "g", "--key-env", "KEY"]);
    assert_eq!((stale(), model.violations().len()), (vec![true; 3], 0));
}

#[test]
fn gateways_are_imported_once_and_their_sources_stay_as_they_are() {
    let mut world = world();
    world.set_env("DEEPSEEK_API_KEY", KEY);
    world.set_env("LAB_KEY", KEY);
    let files = [
        ("home/.codex/config.toml", "\u{feff}model = 'coder'\r\nmodel_provider = 'lab'\r\n[model_providers.lab]\r\nbase_url = 'https://lab.example/v1'\r\nenv_key = 'LAB_KEY'\r\n".into()),
        ("home/.claude/settings.json", json!({"env": {"ANTHROPIC_BASE_URL": "https://c.example/api", "ANTHROPIC_AUTH_TOKEN": KEY, "ANTHROPIC_MODEL": "glm"}}).to_string()),
        ("home/.pi/agent/models.json", json!({"providers": {
            "own": {"baseUrl": "https://p.example/v1", "api": "openai-completions", "apiKey": "$LAB_KEY", "models": [{"id": "qwen"}]},
            "scripted": {"baseUrl": "https://p.example/v1", "api": "openai-completions", "apiKey": "!touch ran", "models": [{"id": "qwen"}]},
        }}).to_string()),
    ];
    files.iter().for_each(|(path, content)| world.write(path, content));

    world.sarctl(&["gateway", "import"]).exits(2).says("--only deepseek --model MODEL");
    world.json(&["gateway", "import", "--model", "deepseek-chat"]);
    ["codex", "claude-code"]
        .iter()
        .for_each(|source| drop(world.json(&["gateway", "import", source])));
    world
        .sarctl(&["gateway", "import", "pi"])
        .exits(0)
        .says("scripted is not imported: the gateway has no key");
    world.sarctl(&["gateway", "import", "codex"]).exits(2).says("exists already");

    let listed = world.json(&["gateway", "list"]);
    let listed = listed.as_array().unwrap().iter().map(|it| {
        ["name", "protocol", "model", "url"].map(|key| it[key].as_str().unwrap()).join(" ")
    });
    assert_eq!(
        listed.collect::<Vec<_>>(),
        [
            "deepseek chat-completions deepseek-chat https://api.deepseek.com/v1",
            "lab responses coder https://lab.example/v1",
            "anthropic anthropic-messages glm https://c.example/api/v1",
            "own chat-completions qwen https://p.example/v1",
        ]
    );
    assert!(
        files
            .iter()
            .all(|(path, content)| fs::read_to_string(world.path(path)).unwrap() == *content)
    );
    assert!(!world.path("ran").exists());
}

#[test]
fn an_edit_keeps_the_prices_and_the_part_of_a_fallback_that_it_does_not_name() {
    let (world, model) = (world(), ScriptedModel::start(|_| Reply::Say("Hi.".into())));
    ["g", "spare"].iter().for_each(|name| world.add_gateway(name, &model, "responses"));
    let price = |more: &[&str]| {
        let fixed = ["gateway", "model", "g", "m", "--input-price", "3", "--output-price"];
        world.json(&[&fixed, more].concat())["models"]["m"]["prices"].take()
    };
    price(&["15", "--cached-price", "0.3"]);
    assert_eq!(
        price(&["14"]),
        json!({"input": 3.0, "output": 14.0, "cached": 0.3, "cacheWrite": null})
    );
    assert_eq!(price(&["14", "--reset"])["cached"], json!(null));

    let edit =
        |more: &[&str]| world.json(&[&["gateway", "edit", "g"], more].concat())["fallback"].take();
    edit(&["--fallback", "spare"]);
    assert_eq!(edit(&["--fallback-model", "small"]), json!({"gateway": "spare", "model": "small"}));
    assert_eq!(edit(&["--no-fallback"]), json!(null));
}

#[test]
fn a_discovery_replaces_what_an_earlier_one_found_and_nothing_that_the_operator_said() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/v1", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for tokens in [8000, 128_000] {
            let (client, _) = listener.accept().unwrap();
            BufReader::new(&client).lines().find(|line| line.as_ref().unwrap().is_empty());
            let body =
                json!({"data": [{"id": "m", "max_model_len": tokens, "max_tokens": tokens}]});
            write!(&client, "HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n{body}").unwrap();
        }
    });
    let world = world();
    let fixed = ["gateway", "add", "g", "--protocol", "responses", "--model", "m", "--allow-local"];
    world.json(&[&fixed[..], &["--url", &url]].concat());
    let discover = || {
        let model = world.json(&["gateway", "models", "g", "--discover"])["models"]["m"].take();
        ["contextTokens", "maxOutputTokens"].map(|key| model[key].as_u64().unwrap())
    };

    assert_eq!(discover(), [8000, 8000]);
    world.json(&["gateway", "model", "g", "m", "--max-output", "8000"]);
    assert_eq!(discover(), [128_000, 8000]);
}

#[test]
fn an_import_from_pi_keeps_every_model_and_warns_of_an_unset_key() {
    let world = world();
    let cost = json!({"input": 1, "output": 2, "cacheRead": 0.5});
    let models =
        json!([{"id": "a", "contextWindow": 32000, "maxTokens": 4000, "cost": cost}, {"id": "b"}]);
    let provider = json!({"baseUrl": "https://p.example/v1", "api": "openai-completions", "apiKey": "$UNSET_KEY", "models": models});
    world.write("home/.pi/agent/models.json", json!({"providers": {"own": provider}}).to_string());

    world
        .sarctl(&["gateway", "import", "pi", "--allow-local"])
        .exits(0)
        .says("UNSET_KEY, which is not set");
    let models = world.json(&["gateway", "models", "own"])["models"].take();
    let first = &models["a"];
    assert_eq!([&first["contextTokens"], &first["maxOutputTokens"]], [32000, 4000]);
    assert_eq!([&first["prices"]["output"], &first["prices"]["cached"]], [2.0, 0.5]);
    assert!(models["b"].is_object());
}
