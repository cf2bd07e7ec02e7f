//! Real harnesses and the vendors' own SDKs, on every protocol, against a model as strict as theirs.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use sar_testkit::{
    Finished, KEY, World,
    model::{INPUT_TOKENS, Reply, ScriptedModel},
    proxy::ProxyClient,
};
use serde_json::{Value, json};

use crate::{Subject, ask, complete, say, shell, world};

const PROTOCOLS: [&str; 3] = ["responses", "chat-completions", "anthropic-messages"];

macro_rules! for_each_harness {
    ($promises:tt) => {
        for_each_harness!($promises codex claude_code pi dsh);
    };
    ($promises:tt $($harness:ident)+) => { $(for_each_harness!(@module $harness $promises);)+ };
    (@module $harness:ident [$($name:ident: $promise:ident($protocol:literal)),*]) => {
        mod $harness {
            $(#[test]
            #[ignore = "needs the harness: run .ci/real"]
            fn $name() {
                super::$promise(&crate::Subject::named(stringify!($harness)), $protocol);
            })*
        }
    };
}

for_each_harness!([
    edits_over_responses: it_uses_tools_and_edits("responses"),
    edits_over_chat: it_uses_tools_and_edits("chat-completions"),
    edits_over_messages: it_uses_tools_and_edits("anthropic-messages"),
    a_loop_is_stopped_by_its_budget: a_loop_is_stopped_by_its_budget("chat-completions"),
    it_waits_out_a_quota_without_a_process: it_waits_out_a_quota_without_a_process("chat-completions")
]);

fn world_on(model: &ScriptedModel, protocol: &str) -> World {
    let world = world();
    world.add_gateway("g", model, protocol);
    world
}

/// The second turn sends the first one's history, reasoning and all.
fn edit_in_two_turns(mut workflow: Value, protocol: &str, model_name: &str) -> ScriptedModel {
    let model = ScriptedModel::start(|request| {
        let edit = Reply::Edit { path: "poem.txt".into(), content: "Roses \"are\" 红.\n".into() };
        let both = Reply::Several(vec![shell("cp poem.txt one"), shell("cp poem.txt two")]);
        match request.inbox()["turn"].as_u64() {
            Some(1) => request.next_of(&[edit, both, ask(), say()]),
            _ => request.next_of(&[complete(), say()]),
        }
    });
    let world = world_on(&model, protocol);
    workflow["agents"]["main"]["reasoningEffort"] = json!("high");
    let run = world.start_run_with(&workflow, &["--model", model_name]);
    let asked = world.wait(&run, 3);
    assert_eq!(
        (model.violations(), &asked["phase"]),
        (Vec::new(), &json!("user-intervention-required"))
    );
    world.json(&["answer", &run, "Yes."]);

    let status = world.wait(&run, 0);
    assert_eq!((model.violations(), &status["turns"]), (Vec::new(), &json!(2)));
    assert_eq!(
        ["poem.txt", "one", "two"].map(|file| world.lines(file)),
        [["Roses \"are\" 红."]; 3]
    );
    assert_eq!(status["usage"]["inputTokens"], 6 * INPUT_TOKENS);
    assert!(model.requests().iter().all(|request| request.protocol.to_string() == protocol));
    world.assert_nowhere(KEY);
    model
}

fn it_uses_tools_and_edits(subject: &Subject, protocol: &str) {
    // What SAR translates must suit even a server that allows only one system message.
    let is_translated = subject.own_protocol().is_some_and(|own| own != protocol);
    edit_in_two_turns(
        subject.main_alone(),
        protocol,
        if is_translated { "plain" } else { "scripted" },
    );
}

#[test]
#[ignore = "needs Codex: run .ci/real"]
fn codexs_freeform_patch_tool_works_through_a_function() {
    for protocol in &PROTOCOLS[1..] {
        let model = edit_in_two_turns(Subject::named("codex").main_alone(), protocol, "gpt-5.5");
        assert!(
            model.requests()[1].body["messages"].to_string().contains(r#""name":"apply_patch""#)
        );
    }
}

fn a_loop_is_stopped_by_its_budget(subject: &Subject, protocol: &str) {
    let model = ScriptedModel::start(|request| match request.inbox()["attempt"].as_u64() {
        Some(1) => shell(&format!("echo {}", request.tool_outputs().len())),
        _ => request.next_of(&[complete(), say()]),
    });
    let world = world_on(&model, protocol);
    let run = world.start_run_with(&subject.main_alone(), &["--budget-tokens", "400"]);

    assert_eq!(world.wait(&run, 3)["phase"], "budget-exhausted");
    assert_eq!((model.requests().len(), world.children().len()), (4, 0));
    world.json(&["budget", &run, "--tokens", "10000"]);
    assert_eq!((&world.wait(&run, 0)["turns"], model.violations()), (&json!(2), Vec::new()));
}

fn it_waits_out_a_quota_without_a_process(subject: &Subject, protocol: &str) {
    let seen = AtomicUsize::new(0);
    let model = ScriptedModel::start(move |request| match seen.fetch_add(1, SeqCst) {
        0 => Reply::Raw {
            status: 429,
            headers: vec![("retry-after", "3600".into())],
            body: "{}".into(),
        },
        _ => request.next_of(&[complete(), say()]),
    });
    let world = world_on(&model, protocol);
    let run = world.start_run(&subject.main_alone());
    world.await_event(&run, "invocation.waiting");

    assert_eq!(
        (&world.json(&["status", &run])["phase"], model.requests().len()),
        (&json!("main:rate-limited"), 1)
    );
    assert!(world.children().iter().all(sar_testkit::processes::Process::is_keeper));
    world.json(&["resume", &run]);
    world.wait(&run, 0);
}

#[test]
#[ignore = "needs the harnesses: run .ci/real"]
fn another_vendors_overflow_is_recognised_and_not_sent_again() {
    for harness in ["codex", "claude-code"] {
        let seen = AtomicUsize::new(0);
        let model = ScriptedModel::start(move |request| match seen.fetch_add(1, SeqCst) {
            0 | 1 => shell("echo filler"),
            2 => Reply::Refuse(500, "the request exceeds the available context size".into()),
            _ if request.control_tools().is_empty()
                || request.body.to_string().contains("Respond with TEXT ONLY") =>
            {
                say()
            }
            _ if request.tool_outputs().concat().contains("Decided.") => say(),
            _ => complete(),
        });
        let world = world_on(&model, "chat-completions");
        let run = world.start_run(&Subject::named(harness).main_alone());

        world.wait(&run, 0);
        let requests = model.requests();
        assert!(requests[3..].iter().all(|request| request.body != requests[2].body), "{harness}");
        let failures = world.events(&run, "invocation.failed");
        assert!(failures.iter().all(|it| it["data"]["kind"] != "transient"), "{failures:?}");
    }
}

#[test]
#[ignore = "needs the SDKs: run .ci/real"]
fn the_official_sdks_read_all_nine_pairs_streamed_and_not() {
    let model = ScriptedModel::start(|request| match request.tool_outputs().len() {
        0 => Reply::Several(
            ["Oslo", "北京"]
                .map(|city| Reply::Call("weather".into(), json!({"city": city})))
                .into(),
        ),
        _ => Reply::Say("Sunny 🌞".into()),
    });
    for protocol in PROTOCOLS {
        let world = world_on(&model, protocol);
        let ProxyClient { url, token } = ProxyClient::of(&world, "g");
        let python = std::env::var("SAR_SDK_PYTHON").expect("a Python with both SDKs");
        let script = include_str!("sdk_client.py");
        let ran = Finished::of(
            world.command(&python, &["-c", script, &url, &token, "scripted"]).spawn().unwrap(),
        );

        assert_eq!(model.violations(), Vec::<String>::new(), "{protocol}");
        let each = "[[{\"city\": \"Oslo\"}, {\"city\": \"北京\"}], \"Sunny 🌞\", 100]\n";
        assert_eq!(
            ran.exits(0).stdout,
            each.repeat(6) + "[\"scripted\", \"scripted\"]\n",
            "{protocol}"
        );
    }
    assert_eq!(model.requests().len(), 36);
}
