//! The same calls through every entry, each on a daemon of its own.

use reqwest::Method;
use sar::{Api, Client, Runtime, api::Invocation};
use sar_testkit::Finished;
use serde_json::{Value, json};

use super::{Site, adding, mcp::Session, reply};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    InProcess,
    Remote,
    Sarctl,
    Http,
    TypedHttp,
    McpOnStdio,
    McpOverHttp,
}

impl Way {
    /// The outcome, or for MCP what the model reads.
    async fn send(self, site: &Site, runtime: &Runtime, token: &str, call: Invocation) -> Value {
        let mut input = call.input.clone();
        if call.dry_run {
            input["dryRun"] = true.into();
        }
        if let Some(key) = &call.key {
            input["callId"] = json!(key);
        }
        let post = |path: String, body: Value| {
            let request = site.without_token(Method::POST, &format!("/v1/documents/notes/{path}"));
            reply(request.bearer_auth(token).body(body.to_string()))
        };
        let tool = call.id.replace('.', "__");
        match self {
            Self::InProcess => {
                json!(runtime.api_for(token).await.unwrap().send(call.on("notes")).await)
            }
            Self::Remote => {
                json!(Client::remote(&site.url, token).unwrap().send(call.on("notes")).await)
            }
            Self::Sarctl => {
                let input = call.input.to_string();
                let mut sarctl = site.world.command(
                    "sarctl",
                    &["--json", "call", &call.id, &input, "--document", "notes"],
                );
                sarctl
                    .args(call.dry_run.then_some("--dry-run"))
                    .args(call.key.map(|it| format!("--key={it}")));
                Finished::of(sarctl.env("SAR_TOKEN", token).spawn().unwrap()).json()
            }
            Self::Http => post("invoke".into(), json!(call)).await.body,
            Self::TypedHttp => post(format!("capabilities/{}", call.id), input).await.body,
            Self::McpOnStdio => {
                json!(
                    Session::stdio(&site.world, token, &["--document", "notes"])
                        .await
                        .call(&tool, input)
                        .await
                )
            }
            Self::McpOverHttp => {
                json!(Session::http(site, token, "?document=notes").call(&tool, input).await)
            }
        }
    }

    fn entry(self) -> &'static str {
        match self {
            Self::InProcess | Self::Remote => "program",
            Self::Sarctl => "cli",
            Self::Http | Self::TypedHttp => "http",
            Self::McpOnStdio | Self::McpOverHttp => "mcp",
        }
    }

    /// What each call gave, the audit log and the document, without times and random ids.
    async fn play(self) -> (Vec<Value>, Vec<Value>, Value) {
        let (site, runtime) = Site::embedded(|_| {}).await;
        let guardrails = json!({"bboxFence": [0, 0, 10, 10]});
        let editor =
            site.scoped("editor", json!({"documents": ["notes"], "guardrails": guardrails})).await;
        let reader = site.scoped("reader", json!({"documents": ["notes"], "readOnly": true})).await;
        let asker = site.scoped("asker", json!({"documents": ["notes"], "approval": true})).await;
        let call = |id: &str, input: Value| Invocation::new(id, input);
        let moving = |dx: u32| call("records.translate", json!({"ids": ["a"], "dx": dx, "dy": 0}));
        let query = || call("records.query", json!({"ids": ["a", "b"]}));

        let mut outcomes = Vec::new();
        for (token, call) in [
            (&editor, adding("a").keyed("first")),
            (&editor, adding("a").keyed("first")),
            (&editor, moving(3).dry()),
            (&reader, query()),
            (&editor, moving(4)),
            (&editor, call("history.undo", json!({})).dry()),
            (&editor, call("history.undo", json!({}))),
            (&editor, call("records.translate", json!({"ids": ["a"], "dx": "far"}))),
            (&editor, call("records.ad", json!({}))),
            (&editor, adding("a")),
            (&reader, moving(1)),
            (&editor, call("run.list", json!({}))),
            (&editor, moving(50)),
            (&asker, adding("b").keyed("asked")),
        ] {
            outcomes.push(self.send(&site, &runtime, token, call).await);
        }
        let pending = site.call("approval.list", json!({})).await["approvals"][0]["id"].take();
        site.call("approval.approve", json!({"id": pending})).await;
        outcomes.push(self.send(&site, &runtime, &asker, adding("b").keyed("asked")).await);

        let mut audit = Vec::new();
        for name in ["editor", "reader", "asker"] {
            audit.extend(site.audit(json!({"callerId": format!("token {name}")})).await);
        }
        assert!(audit.iter().all(|record| record["entry"] == self.entry()), "{self:?}");
        for told in outcomes.iter_mut().chain(&mut audit).filter_map(Value::as_object_mut) {
            told.retain(|key, _| {
                !["durationMs", "traceId", "at", "seq", "entry"].contains(&&**key)
            });
        }
        let document = site.operator.send(query().on("notes")).await.output;
        runtime.close().await;
        (outcomes, audit, document)
    }
}

/// The part of an outcome that a model gets.
fn for_a_model(outcome: &Value) -> Value {
    let Value::Object(error) = &outcome["error"] else {
        let preview = json!({"dryRun": true, "output": outcome["output"], "diff": outcome["diff"]});
        return json!([
            true,
            if outcome["dryRun"] == true { &preview } else { &outcome["output"] }
        ]);
    };
    let mut told = json!({"error": {"code": error["code"], "message": error["message"]},
        "hint": error["hint"], "issues": outcome.get("issues").unwrap_or(&json!([]))});
    if outcome.get("approvalId").is_some() {
        (told["approvalId"], told["diff"]) =
            (outcome["approvalId"].clone(), outcome["diff"].clone());
    }
    json!([false, told])
}

#[tokio::test(flavor = "multi_thread")]
async fn every_entry_gives_the_same_outcomes_refusals_and_audit_records() {
    let (outcomes, audit, document) = Way::InProcess.play().await;
    let codes: Vec<_> =
        outcomes.iter().map(|it| it["error"]["code"].as_str().unwrap_or("ok")).collect();
    let refusals = "validation_failed capability_not_found engine_rejected permission_denied \
        permission_denied permission_denied approval_required";
    assert_eq!(codes.join(" "), format!("{}{refusals} ok", "ok ".repeat(7)));
    assert_eq!((&outcomes[1]["replayed"], &outcomes[14]["replayed"]), (&json!(true), &json!(true)));
    assert!([2, 5, 13].iter().all(|index| outcomes[*index]["diff"].is_object()));
    assert_eq!((&document["count"], &document["records"][0]["x"]), (&json!(2), &json!(1.0)));
    assert!(audit.len() >= outcomes.len());

    for way in
        [Way::Remote, Way::Sarctl, Way::Http, Way::TypedHttp, Way::McpOnStdio, Way::McpOverHttp]
    {
        let played = way.play().await;
        for (given, expected) in played.0.iter().zip(&outcomes) {
            let expected = if way.entry() == "mcp" { &for_a_model(expected) } else { expected };
            assert_eq!(given, expected, "{way:?}");
        }
        assert_eq!((&played.1, &played.2), (&audit, &document), "{way:?}");
    }
}
