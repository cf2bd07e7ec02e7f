//! Tokens, guardrails and the audit log.

use super::{macros::define, *};

#[tokio::test]
async fn a_token_may_call_exactly_what_its_catalog_lists() {
    let host = Host::new().await;
    ok(host.call("document.create", json!({"name": "secret", "pack": "records"})).await);
    let all = host.runtime.funnel().catalog(&Caller::operator(Entry::Program).grant);
    let accesses = [
        json!({"documents": ["doc"]}),
        json!({"documents": ["doc"], "readOnly": true}),
        json!({"documents": ["doc"], "allow": ["records.*", "run.list"]}),
        json!({"allow": ["*"]}),
    ];
    for (index, access) in accesses.into_iter().enumerate() {
        let caller = host.token(&format!("t{index}"), access).await;
        let listed: Vec<_> =
            host.runtime.funnel().catalog(&caller.grant).into_iter().map(|it| it.id).collect();
        for capability in
            all.iter().filter(|it| !it.id.starts_with("features.") && it.category != "macro")
        {
            let invocation = Invocation::new(&capability.id, json!({"no such key": 1})).dry();
            let invocation = if capability.on_document { invocation.on("doc") } else { invocation };
            let refusal = code(host.send_as(&caller, invocation).await);
            let is_out = matches!(refusal, Code::PermissionDenied | Code::CapabilityNotFound);
            assert_eq!(!is_out, listed.contains(&capability.id), "{} for t{index}", capability.id);
        }
        assert!(!listed.iter().any(|id| id.starts_with("token.")
            || id == "approval.approve"
            || id == "gateway.token"));
        for hidden in ["secret", "absent"] {
            let outcome =
                host.send_as(&caller, Invocation::new("runtime.stats", ()).on(hidden)).await;
            assert_eq!(code(outcome), Code::PermissionDenied);
        }
        let query = Invocation::new("resource.query", json!({"resource": "secret"}));
        assert!(!host.send_as(&caller, query).await.ok);
    }
}

#[test]
fn a_token_works_across_restarts_until_it_is_revoked_and_is_stored_nowhere() {
    let mut world = world_with_document();
    let token = world
        .sarctl(&["token", "create", "bot", "--document", "doc"])
        .exits(0)
        .stdout
        .trim()
        .to_owned();
    world.sarctl(&["token", "create", "typo", "--allow", "run.lsit"]).exits(2).says("`run.list`");
    world.sarctl(&["token", "create", "idle"]).exits(2).says("would allow nothing");
    world.kill_daemon();
    world.start_daemon();
    let with = |token: &str, arguments: &[&str]| {
        sar_testkit::Finished::of(
            world.command("sarctl", arguments).env("SAR_TOKEN", token).spawn().unwrap(),
        )
    };

    with(&token, &["call", "runtime.stats"]).exits(0);
    with(&token, &["list"]).exits(1).says("token bot may not call run.list");
    for forged in ["constructor", "__proto__", "scoped.bot", &token[..token.len() - 1]] {
        with(forged, &["call", "runtime.stats"]).exits(1).says("not valid");
    }
    world.assert_nowhere(token.rsplit('.').next().unwrap());
    world.json(&["token", "revoke", "bot"]);
    world.json(&["token", "create", "bot", "--document", "doc"]);
    with(&token, &["call", "runtime.stats"]).exits(1).says("has been revoked");
    world
        .sarctl(&["audit", "--failed", "--caller", "token bot"])
        .says("run.list by token bot (cli): permission_denied");
}

#[tokio::test]
async fn guardrails_see_the_diff_whatever_the_input_says() {
    let host = Host::new().await;
    ok(host
        .send(on_doc(
            "records.add",
            json!({"records": [{"id": "a", "x": 0, "y": 0, "props": {"deed": {"owner": "me"}}}]}),
        ))
        .await);
    ok(host.send(add("far", 50)).await);
    define(&host, "away", "macro", &[shift("a", 11)]).await;
    let guardrails = json!({"bboxFence": [-10, -10, 10, 10], "protectedFields": ["owner"]});
    let caller =
        host.token("fenced", json!({"documents": ["doc"], "guardrails": guardrails})).await;
    let away = host.send(shift("a", 11).dry()).await.diff;

    let refused = [
        shift("a", 11),
        shift("far", -50),
        on_doc("history.undo", json!({})),
        on_doc("away", json!({})),
        on_doc("document.apply", json!({"diff": away})),
        on_doc("records.setProps", json!({"ids": ["a"], "props": {"deed": "none"}})),
        on_doc("records.remove", json!({"ids": ["a"]})),
    ];
    for invocation in refused {
        let outcome = host.send_as(&caller, invocation).await;
        assert!(json!(outcome).to_string().contains("guardrail refuses"), "{outcome:?}");
    }
    ok(host.send_as(&caller, shift("a", 10)).await);
    assert_eq!(host.state().await, "a10 far50");
}

#[tokio::test]
async fn only_real_successful_writes_count_and_the_count_survives_a_restart() {
    let host = Host::new().await;
    ok(host.send(add("a", 0)).await);
    define(&host, "twice", "macro", &[shift("a", 1), shift("a", 1)]).await;
    let caller = host
        .token("few", json!({"documents": ["doc"], "guardrails": {"maxWritesPerRun": 3}}))
        .await;
    ok(host.send_as(&caller, shift("a", 1).dry()).await);
    assert!(!host.send_as(&caller, shift("nobody", 1)).await.ok);
    define(&host, "failing", "macro", &[shift("a", 1), shift("nobody", 1)]).await;
    assert!(!host.send_as(&caller, on_doc("failing", json!({}))).await.ok);
    ok(host.send_as(&caller, on_doc("twice", json!({}))).await);

    let host = host.restart().await;
    for _resend in 0..2 {
        ok(host.send_as(&caller, shift("a", 1).keyed("k")).await);
    }
    let relabelled = Invocation { run_id: Some("another".into()), ..shift("a", 1) };
    assert_eq!(code(host.send_as(&caller, relabelled).await), Code::PermissionDenied);
    ok(host.call("guardrail.reset", json!({"of": "token few"})).await);
    ok(host.send_as(&caller, shift("a", 1)).await);
    assert_eq!(host.state().await, "a4");
}

#[tokio::test]
async fn a_flood_of_reads_is_counted_in_full() {
    let host = Host::new().await;
    for _ in 0..5000 {
        host.doc("runtime.stats", json!({})).await;
    }
    let page =
        ok(host.call("audit.read", json!({"capabilityId": "runtime.*", "limit": 10_000})).await);
    let counts = page["records"].as_array().unwrap().iter().map(|it| it["count"].as_u64().unwrap());
    assert_eq!(counts.sum::<u64>(), 5000);
}

#[tokio::test]
async fn a_revoked_token_stays_revoked_and_leaves_nothing_to_its_namesake() {
    let host = Host::new().await;
    let create =
        Invocation::new("token.create", json!({"name": "first", "access": {"documents": ["doc"]}}))
            .keyed("k");
    ok(host.send(create.clone()).await);
    let earlier = host.token("bot", json!({"documents": ["doc"]})).await;
    let job = ok(host
        .send_as(&earlier, on_doc("jobs.start", json!({"capability": "document.entities"})))
        .await);
    for name in ["first", "bot"] {
        ok(host.call("token.revoke", json!({"name": name})).await);
    }
    let later = host.token("bot", json!({"allow": ["run.list", "approval.approve"]})).await;
    let careful = host.token("careful", json!({"documents": ["doc"], "approval": true})).await;
    let asked = host.send_as(&careful, add("a", 0)).await;

    assert_eq!(code(host.send(create).await), Code::KeyReused);
    for (id, input) in [
        ("jobs.status", json!({"jobId": job["jobId"]})),
        ("approval.approve", json!({"id": asked.approval_id})),
    ] {
        assert_eq!(code(host.send_as(&later, Invocation::new(id, input)).await), Code::NotFound);
    }
}
