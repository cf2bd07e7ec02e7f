use super::*;

pub async fn define(host: &Host, id: &str, undo: &str, steps: &[Invocation]) {
    let steps = steps.iter().enumerate().map(
        |(index, it)| json!({"id": format!("s{index}"), "capability": it.id, "input": it.input}),
    );
    let definition = json!({"id": id, "description": "Some steps in a row.", "undo": undo, "steps": Vec::from_iter(steps)});
    host.doc("macro.define", definition).await;
}

#[tokio::test]
async fn a_macro_passes_data_on_survives_a_restart_and_is_undone_as_one() {
    let host = Host::new().await;
    ok(host.send(add("a", 0)).await);
    ok(host.send(add("b", 0)).await);
    let definition = json!({
        "id": "wells.move",
        "description": "Moves and marks all of a kind.",
        "inputSchema": {"properties": {"kind": {"type": "string"}, "dx": {"type": "number", "default": 3}}},
        "steps": [
            {"id": "find", "capability": "document.entities", "input": {"filter": {"props": {"kind": "$input.kind"}}}},
            {"id": "move", "capability": "records.translate", "when": "$steps.find.items",
             "input": {"ids": "$steps.find.items.*.id", "dx": "$input.dx", "dy": 0}},
            {"id": "mark", "capability": "records.setProps", "when": "$steps.find.items",
             "input": {"ids": ["$steps.find.items.0.id"], "props": {"price": "$$5"}}},
        ],
        "output": {"moved": "$steps.find.items.*.id"},
    });
    host.doc("macro.define", definition).await;
    let host = host.restart().await;

    let preview = host.send(on_doc("wells.move", json!({"kind": "well"})).dry()).await;
    assert_eq!(host.state().await, "a0 b0");
    let real = host.send(on_doc("wells.move", json!({"kind": "well"}))).await;
    assert_eq!((&real.output, &real.diff), (&json!({"moved": ["a", "b"]}), &preview.diff));
    assert_eq!(real.diff.unwrap()["modified"][0]["after"]["props"]["price"], "$5");
    assert_eq!(host.doc("wells.move", json!({"kind": "pump"})).await, json!({"moved": []}));
    assert_eq!((host.state().await, host.undo_depth().await), ("a3 b3".into(), 3));
    assert_eq!(
        code(host.send(on_doc("wells.move", json!({"knid": "well"}))).await),
        Code::ValidationFailed
    );

    let audit = ok(host.call("audit.read", json!({"traceId": real.trace_id})).await);
    let called: Vec<_> =
        audit["records"].as_array().unwrap().iter().map(|it| it["capabilityId"].clone()).collect();
    assert_eq!(
        called,
        ["document.entities", "records.translate", "records.setProps", "wells.move"]
    );
    host.doc("history.undo", json!({})).await;
    assert_eq!(host.state().await, "a0 b0");
}

#[tokio::test]
async fn a_failed_step_is_named_and_only_a_per_step_macro_keeps_the_earlier_ones() {
    let host = Host::new().await;
    define(&host, "inner", "per-step", &[add("a", 0), shift("nobody", 1)]).await;
    define(&host, "outer", "macro", &[add("b", 0), on_doc("inner", json!({}))]).await;

    let outer = host.send(on_doc("outer", json!({}))).await;
    assert_eq!(outer.issues[1].path, "steps.s1.steps.s1");
    assert_eq!((code(outer), host.state().await), (Code::MacroAborted, String::new()));
    assert_eq!(code(host.send(on_doc("inner", json!({}))).await), Code::MacroAborted);
    assert_eq!(host.state().await, "a0");
    assert_eq!(
        code(host.send(on_doc("macro.remove", json!({"id": "inner"}))).await),
        Code::Conflict
    );
}

#[tokio::test]
async fn a_macro_has_the_effects_of_its_steps_and_its_preview_fires_no_action() {
    let host = Host::new().await;
    define(&host, "go", "macro", &[add("a", 0), Invocation::new("host.launch", json!({}))]).await;
    let catalog = host.doc("catalog.list", json!({})).await;
    let effects =
        &catalog.as_array().unwrap().iter().find(|it| it["id"] == "go").unwrap()["effects"];
    assert_eq!(
        *effects,
        json!({"state": "reversible", "external": "write", "approval": "always", "idempotency": "none"})
    );

    let preview = host.send(on_doc("go", json!({})).dry()).await;
    let asked = host.send(on_doc("go", json!({}))).await;
    assert_eq!((preview.diff.unwrap()["added"][0]["id"].clone(), host.mails()), (json!("a"), 0));
    ok(host.call("approval.approve", json!({"id": asked.approval_id})).await);
    assert_eq!((host.state().await, host.mails()), ("a0".into(), 1));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_macro_that_another_write_overtakes_runs_again_on_the_new_state() {
    let host = Host::new().await;
    ok(host.send(add("a", 0)).await);
    define(&host, "slow", "macro", &[shift("a", 1), Invocation::new("host.wait", json!({}))]).await;
    let overtake = async {
        host.arrival().await;
        ok(host.send(shift("a", 10)).await);
        host.let_pass();
    };
    tokio::join!(host.doc("slow", json!({})), overtake);
    assert_eq!(host.state().await, "a11");
}

#[tokio::test]
async fn a_faulty_definition_is_refused_with_its_near_misses() {
    let host = Host::new().await;
    let refusal = async |steps: Value, schema: Value| {
        let definition =
            json!({"id": "m", "description": "Faulty.", "steps": steps, "inputSchema": schema});
        let outcome = host.send(on_doc("macro.define", definition)).await;
        outcome.issues.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n")
    };
    let stats = json!({"id": "first", "capability": "runtime.stats"});
    let dangling = json!([stats, {"id": "b", "capability": "records.remove", "input": {"ids": "$steps.frist.ids"}}]);

    assert!(refusal(dangling, Value::Null).await.contains("Did you mean `first`?"));
    assert!(refusal(json!([stats, stats]), Value::Null).await.contains("is taken"));
    assert!(
        refusal(json!([{"id": "a", "capability": "records.ad"}]), Value::Null)
            .await
            .contains("`records.add`")
    );
    assert!(refusal(json!([stats]), json!({"properties": 5})).await.contains("inputSchema"));
}

#[tokio::test]
async fn an_approved_macro_does_only_what_was_shown() {
    let host = Host::new().await;
    ok(host.send(add("a", 0)).await);
    ok(host.call("document.create", json!({"name": "junk", "pack": "records"})).await);
    let caller = host
        .token(
            "careful",
            json!({"documents": ["*"], "allow": ["*", "document.remove"], "approval": true}),
        )
        .await;
    let approve = async |asked: Outcome| {
        host.call("approval.approve", json!({"id": asked.approval_id})).await
    };
    // An action gives nothing in a preview, so the last step is not in that.
    let hidden = json!({"id": "hidden", "description": "Has a hidden step.", "undo": "per-step", "steps": [
        {"id": "stats", "capability": "runtime.checkpoint"},
        {"id": "remove", "capability": "records.remove", "input": {"ids": ["a"]}, "when": "$steps.stats"},
    ]});
    host.doc("macro.define", hidden).await;
    assert_eq!(
        code(approve(host.send_as(&caller, on_doc("hidden", json!({}))).await).await),
        Code::ApprovalStale
    );

    define(&host, "tidy", "macro", &[Invocation::new("document.remove", json!({"name": "junk"}))])
        .await;
    let asked = host.send_as(&caller, on_doc("tidy", json!({}))).await;
    let shown = ok(host.call("approval.wait", json!({"id": asked.approval_id})).await);
    assert_eq!(
        shown["calls"],
        json!([{"capabilityId": "document.remove", "input": {"name": "junk"}}])
    );
    host.doc("macro.remove", json!({"id": "tidy"})).await;
    define(&host, "tidy", "macro", &[Invocation::new("document.remove", json!({"name": "doc"}))])
        .await;
    assert_eq!(
        (code(approve(asked).await), host.state().await),
        (Code::ApprovalStale, "a0".into())
    );
}

#[tokio::test]
async fn steps_cannot_commit_their_macro_take_its_key_or_nest_values_without_end() {
    let host = Host::new().await;
    ok(host.send(add("a", 0)).await);
    define(&host, "early", "macro", &[shift("a", 1), on_doc("group.commit", json!({}))]).await;
    define(
        &host,
        "keyed",
        "macro",
        &[on_doc("records.translate", json!({"ids": ["a"], "dx": 1, "dy": 0, "callId": "k"}))],
    )
    .await;
    let schema = json!({"properties": {"v": {}}});
    let stats = json!([{"id": "s", "capability": "runtime.stats"}]);
    host.doc("macro.define", json!({"id": "wrap", "description": "Wraps.", "inputSchema": schema, "steps": stats, "output": [[["$input.v"]]]})).await;
    let step = |index: usize| json!({"id": index.to_string(), "capability": "wrap", "input": {"v": if index == 0 { json!(1) } else { json!(format!("$steps.{}", index - 1)) }}});
    host.doc("macro.define", json!({"id": "deep", "description": "Wraps again.", "steps": Vec::from_iter((0..200).map(step))})).await;

    assert_eq!(code(host.send(on_doc("early", json!({}))).await), Code::MacroAborted);
    assert!(json!(host.send(on_doc("deep", json!({}))).await).to_string().contains("100 levels"));
    ok(host.send(on_doc("keyed", json!({})).keyed("k")).await);
    assert_eq!(host.state().await, "a1");
}
