use sar::{
    Code, Config, Runtime,
    api::{CapabilityKind, Entry, Invocation},
    funnel::{Call, Caller, Capability, OPERATE},
};
use sar_testkit::World;
use serde_json::{Value, json};

use super::{outcome, output, refusal};
use crate::world;

/// A second daemon with the document `field`, and a first that has mounted it as `far`.
fn two(pack: &str, (fill, mut input): (&str, Value)) -> (World, World) {
    let (mut here, there) = (world(), world());
    let url = there.json(&["daemon", "start"])["url"].as_str().unwrap().to_owned();
    output(&there, "document.create", json!({"name": "field", "pack": pack}));
    input["document"] = "field".into();
    output(&there, fill, input);
    let made =
        output(&there, "token.create", json!({"name": "near", "access": {"documents": ["field"]}}));
    here.set_env("TOKEN", made["token"].as_str().unwrap());
    let mount = |options: &[&str]| {
        here.sarctl(&[&["mount", "document", "far", "--url", &url], options].concat())
    };
    mount(&["--document", "field", "--key-env", "TOKEN"]).exits(2).says("--allow-local");
    mount(&["--document", "field", "--key-env", "KEY", "--allow-local"])
        .exits(1)
        .says("valid token");
    mount(&["--document", "feild", "--key-env", "TOKEN", "--allow-local"])
        .says("Did you mean `field`?");
    mount(&["--document", "field", "--key-env", "TOKEN", "--allow-local"]).exits(0);
    here.assert_nowhere(made["token"].as_str().unwrap());
    (here, there)
}

#[test]
fn a_document_of_another_sar_is_a_resource_for_as_long_as_its_token_holds() {
    let records = json!({"records": [{"id": "a", "x": 1, "y": 1}, {"id": "b", "x": 2, "y": 2}]});
    let (here, there) = two("records", ("records.add", records));
    let query = json!({"resource": "far", "filter": {"x": 2}});

    assert_eq!(output(&here, "resource.query", query.clone())["items"][0]["id"], "b");
    refusal(&here, "document.create", json!({"name": "far", "pack": "records"}), "conflict");
    output(&there, "token.revoke", json!({"name": "near"}));
    assert!(refusal(&here, "resource.query", query.clone(), "handler_error").contains("revoked"));

    for world in [&there, &here] {
        world.sarctl(&["daemon", "stop"]).exits(0);
    }
    here.sarctl(&["daemon", "start"]).exits(0);
    assert_eq!(output(&here, "resource.list", json!({}))["resources"][0]["id"], "far");
    here.sarctl(&["mount", "remove", "far"]).exits(0);
    refusal(&here, "resource.query", query, "not_found");
}

#[tokio::test]
async fn a_write_to_it_takes_effect_once_and_not_in_a_dry_run() {
    let (here, there) =
        two("records", ("records.add", json!({"records": [{"id": "a", "x": 1, "y": 1}]})));
    here.sarctl(&["daemon", "stop"]).exits(0);
    let push = async |call: Call, input: serde_json::Map<String, Value>| {
        let translate = Invocation::new("records.translate", input).keyed("step");
        call.invoke_on("far", true, translate).await.into_result::<Value>()
    };
    let push = Capability::new(CapabilityKind::Action, "t.push", "Moves afar.", OPERATE, push);
    let mut config = Config::new(here.path("data"));
    // It stores no outcome, so only the other side can keep a resend from counting twice.
    config.parts.capabilities.push(push.repeatable().previewed());
    let runtime = Runtime::start(config).await.unwrap();
    let operator = Caller::operator(Entry::Program);
    let send = async |invocation| runtime.funnel().invoke(&operator, invocation).await;
    let push = |id: &str| Invocation::new("t.push", json!({"ids": [id], "dx": 1, "dy": 0}));

    for call in [push("a").dry(), push("a").keyed("k"), push("a").keyed("k")] {
        send(call).await.into_result::<Value>().unwrap();
    }

    let moved = output(&there, "document.get", json!({"document": "field", "ids": ["a"]}));
    assert_eq!(moved["items"][0]["x"], 2.0);
    assert!(send(push("absent")).await.error.unwrap().message.starts_with("far at http://"));
    there.sarctl(&["daemon", "stop"]).exits(0);
    // The first may still go out on the old connection, which leaves its outcome unknown.
    assert!(!send(push("a")).await.error.unwrap().is_passing());
    assert_eq!(send(push("a")).await.error.unwrap().code, Code::HandlerError);
    runtime.close().await;
}

#[test]
fn features_are_checked_out_of_another_sar_and_merged_back_unless_they_conflict() {
    let features = json!({"features": [{"id": "a", "x": 1, "y": 1}, {"id": "b", "x": 2, "y": 2}]});
    let (here, there) = two("geo", ("features.add", features));
    output(&here, "document.create", json!({"name": "draft", "pack": "geo"}));
    let set = |world, document: &str, props: Value| {
        output(
            world,
            "features.setProps",
            json!({"document": document, "ids": ["a"], "props": props}),
        )
    };
    let commit = || {
        let waiting = outcome(&here, "source.commit", json!({"document": "draft"}));
        assert_eq!(waiting["error"]["code"], "approval_required", "{waiting}");
        output(&here, "approval.approve", json!({"id": waiting["approvalId"]}))["outcome"].take()
    };
    let theirs =
        || output(&there, "document.entities", json!({"document": "field"}))["items"].take();

    let copied = output(&here, "source.checkout", json!({"document": "draft", "resource": "far"}));
    set(&here, "draft", json!({"depth": 12}));
    output(&here, "features.remove", json!({"document": "draft", "ids": ["b"]}));
    set(&there, "field", json!({"owner": "them"}));
    let merged = commit();

    assert_eq!(
        (&copied["count"], &merged["output"]["status"]),
        (&json!(2), &json!("committed")),
        "{merged}"
    );
    let after = theirs();
    let [a] = &after.as_array().unwrap()[..] else { panic!("{after}") };
    assert_eq!(a["props"], json!({"depth": 12, "owner": "them"}));
    set(&here, "draft", json!({"depth": 13}));
    set(&there, "field", json!({"depth": 14}));
    assert_eq!(commit()["output"]["status"], "conflict");
    assert_eq!(theirs()[0]["props"]["depth"], 14);
}
