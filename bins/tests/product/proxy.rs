//! The proxy, as any client meets it through `sarctl gateway token`.

use std::sync::{
    Arc, Barrier,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use sar_testkit::{
    KEY,
    model::{Reply, ScriptedModel},
    proxy::{ProxyClient, Tunnel},
};
use serde_json::{Value, json};

use crate::world;

const MESSAGES: &str = "/v1/messages";

fn hello() -> Value {
    json!({"model": "scripted", "max_tokens": 100, "messages": [{"role": "user", "content": "Hello."}]})
}

fn greeter() -> ScriptedModel {
    ScriptedModel::start(|_| Reply::Say("Hi there.".into()))
}

#[test]
fn a_token_opens_inference_on_one_gateway_until_it_is_revoked() {
    let (mut world, model) = (world(), greeter());
    world.set_env("NEW_KEY", "sk-rotated-0123456789");
    world.add_gateway("g", &model, "chat-completions");
    let client = ProxyClient::of(&world, "g");

    assert!(client.post(MESSAGES, &hello()).body.contains("Hi there."));
    world.json(&["gateway", "edit", "g", "--key-env", "NEW_KEY"]);
    assert_eq!(client.post("/chat/completions", &hello()).status, 200);
    assert_eq!(
        model.requests().iter().map(|it| it.key()).collect::<Vec<_>>(),
        [KEY, "sk-rotated-0123456789"]
    );

    let status = |path, body| client.post(path, &body).status;
    assert_eq!(
        [
            status("/v1/files", hello()),
            status("/v1/messages/count_tokens", hello()),
            status(MESSAGES, json!([]))
        ],
        [404, 404, 400]
    );
    assert_eq!(status("/../v1/invoke", json!({"id": "run.list"})), 401);
    world.json(&["gateway", "edit", "g", "--revoke-tokens"]);
    assert_eq!((status(MESSAGES, hello()), model.requests().len()), (401, 2));
}

#[test]
fn a_refusal_comes_once_in_the_clients_words_with_its_wait_and_without_the_key() {
    let model = ScriptedModel::start(|request| {
        let body = json!({"error": {"message": format!("{} is over its limit", request.key())}})
            .to_string();
        Reply::Raw {
            status: 429,
            headers: vec![("retry-after-ms", "6500".into()), ("x-echo", KEY.into())],
            body,
        }
    });
    let world = world();
    for (number, protocol) in [(1, "chat-completions"), (2, "anthropic-messages")] {
        world.add_gateway("g", &model, protocol);
        let answer = ProxyClient::of(&world, "g").post(MESSAGES, &hello());
        assert_eq!(
            (answer.status, &*answer.headers["retry-after"], model.requests().len()),
            (429, "7", number)
        );
        assert!(
            answer.body.contains("[redacted] is over") && !format!("{answer:?}").contains(KEY),
            "{answer:?}"
        );
        assert_eq!(answer.body.contains("rate_limit_error"), number == 1);
    }
}

#[test]
fn a_fallback_takes_the_next_request_and_the_gateway_returns_when_it_is_changed() {
    let (world, spare) = (world(), greeter());
    let failing = ScriptedModel::start(|_| Reply::Refuse(402, "Insufficient Balance".into()));
    world.add_gateway("g", &failing, "anthropic-messages");
    world.add_gateway("spare", &spare, "responses");
    world.json(&["gateway", "edit", "g", "--fallback", "spare", "--fallback-model", "plain"]);
    let client = ProxyClient::of(&world, "g");

    assert_eq!([(); 3].map(|()| client.post(MESSAGES, &hello()).status), [429, 200, 200]);
    assert_eq!(
        (failing.requests().len(), &spare.requests()[0].body["model"]),
        (1, &json!("plain"))
    );
    world.json(&["gateway", "edit", "g", "--key-env", "KEY"]);
    assert_eq!((client.post(MESSAGES, &hello()).status, failing.requests().len()), (429, 2));
}

#[test]
fn no_more_requests_are_in_flight_than_the_cap() {
    let (pair, in_flight, most) =
        (Barrier::new(2), AtomicUsize::new(0), Arc::new(AtomicUsize::new(0)));
    let seen = most.clone();
    let model = ScriptedModel::start(move |_| {
        seen.fetch_max(in_flight.fetch_add(1, SeqCst) + 1, SeqCst);
        pair.wait();
        in_flight.fetch_sub(1, SeqCst);
        Reply::Say("Hi.".into())
    });
    let world = world();
    world.add_gateway("g", &model, "responses");
    world.json(&["gateway", "edit", "g", "--max-concurrent", "2"]);
    let client = ProxyClient::of(&world, "g");

    let start = Barrier::new(24);
    std::thread::scope(|scope| {
        for _ in 0..24 {
            scope.spawn(|| {
                assert_eq!((start.wait(), client.post(MESSAGES, &hello())).1.status, 200)
            });
        }
    });
    assert_eq!((most.load(SeqCst), model.requests().len()), (2, 24));
}

#[test]
fn https_goes_through_the_users_proxy_and_trusts_only_the_users_roots() {
    let (mut world, model) = (world(), greeter());
    // The name is never looked up: the tunnel on loopback takes it to the scripted model.
    let tunnel = Tunnel::start("models.test", &model);
    world.set_env("HTTPS_PROXY", &tunnel.url);
    world.write("own.pem", &tunnel.certificate_pem);
    world.write("other.pem", Tunnel::start("other.test", &model).certificate_pem);

    for (roots, status) in [("other.pem", 502), ("own.pem", 200)] {
        world.set_env("SSL_CERT_FILE", world.path(roots));
        world.start_daemon();
        world.json(&[
            "gateway",
            "add",
            "g",
            "--url",
            "https://models.test:8443",
            "--protocol",
            "responses",
            "--model",
            "m",
            "--key-env",
            "KEY",
        ]);
        let answer = ProxyClient::of(&world, "g").post(MESSAGES, &hello());
        assert!(
            answer.status == status && (status == 200 || answer.body.contains("certificate")),
            "{answer:?}"
        );
        world.kill_daemon();
    }
    let connects = tunnel.connects.lock().clone();
    assert!(
        connects
            .iter()
            .all(|head| head.starts_with("CONNECT models.test:8443") && !head.contains(KEY))
    );
    assert_eq!((connects.len(), model.requests().len()), (2, 1));
}

#[test]
fn a_malformed_call_fails_its_request_and_does_not_call_in_the_fallback() {
    let call = json!({"id": "call_123456", "function": {"name": "run", "arguments": "{x}"}});
    let body =
        json!({"choices": [{"message": {"tool_calls": [call]}, "finish_reason": "tool_calls"}]})
            .to_string();
    let model = ScriptedModel::start(move |_| Reply::Raw {
        status: 200,
        headers: Vec::new(),
        body: body.clone(),
    });
    let (world, spare) = (world(), greeter());
    world.add_gateway("g", &model, "chat-completions");
    world.add_gateway("spare", &spare, "responses");
    world.json(&["gateway", "edit", "g", "--fallback", "spare"]);
    let client = ProxyClient::of(&world, "g");

    assert_eq!([(); 2].map(|()| client.post(MESSAGES, &hello()).status), [502, 502]);
    assert_eq!(spare.requests().len(), 0);
}

#[test]
fn a_short_key_is_masked_in_errors_and_left_alone_in_replies() {
    let model = ScriptedModel::start(|request| match request.body["model"] == "scripted" {
        true => Reply::Say(format!("See {}.md", request.key())),
        false => Reply::Refuse(401, format!("{} is wrong", request.key())),
    });
    let mut world = world();
    world.set_env("PLACEHOLDER", "lm-studio");
    world.add_gateway("g", &model, "chat-completions");
    let client = ProxyClient::of(&world, "g");
    assert!(client.post(MESSAGES, &hello()).body.contains("See [redacted].md"));

    world.json(&["gateway", "edit", "g", "--key-env", "PLACEHOLDER"]);
    assert!(client.post(MESSAGES, &hello()).body.contains("See lm-studio.md"));
    let mut refused = hello();
    refused["model"] = json!("plain");
    assert!(client.post(MESSAGES, &refused).body.contains("[redacted] is wrong"));
}
