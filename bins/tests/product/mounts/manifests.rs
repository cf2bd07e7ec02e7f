use std::sync::Arc;

use sar::{
    Code, Config, Runtime,
    api::{Entry, Invocation, governance::Access},
    funnel::{Caller, Grant},
};
use sar_testkit::{DiskFault, FaultyDisk, Finished, KEY, PATIENCE, World};
use serde_json::{Value, json};

use super::{Site, descriptor, output, refusal};
use crate::world;

fn read(id: &str, url: &str) -> Value {
    json!({"id": id, "description": "Reads from the test's site.", "url": url})
}

fn mount(world: &World, name: &str, reads: Value, options: &[&str]) -> Finished {
    world.write("manifest.json", json!({"capabilities": reads}).to_string());
    world.sarctl(&[&["mount", "manifest", name, "manifest.json"], options].concat())
}

#[test]
fn a_value_stays_within_its_segment_and_the_key_stays_hidden() {
    let world = world();
    let site = Site::start(&world, "0");
    let manifest = format!(
        "capabilities:
  - id: city.get
    description: Gives what is known of a city.
    url: {}
    params:
      city: {{description: Its name.}}
      days: {{type: integer, default: 3}}
      unit: {{enum: [c, f]}}
    headers: {{x-api-key: 'key {{$key}}'}}
    outputPick: seen.0
",
        site.url("/cities/{city}/now?v=1")
    );
    world.write("cities.yaml", manifest);
    world.json(&[
        "mount",
        "manifest",
        "cities",
        "cities.yaml",
        "--key-env",
        "KEY",
        "--allow-local",
    ]);
    world.sarctl(&["daemon", "stop"]).exits(0);
    world.sarctl(&["daemon", "start"]).exits(0);

    let seen =
        output(&world, "city.get", json!({"city": "../a b?c#{$key}%2e/é", "unit": "c"}))["data"]
            .take();

    let path = "/cities/..%2Fa%20b%3Fc%23%7B%24key%7D%252e%2F%C3%A9/now?v=1&days=3&unit=c";
    assert_eq!([&seen["path"], &seen["headers"]["x-api-key"]], [path, "key [redacted]"]);
    assert_eq!(seen["turned"]["x-api-key"], format!("key {KEY}").chars().rev().collect::<String>());
    assert_eq!(seen["headers"].get("authorization"), None);
    for input in
        [json!({"city": ".."}), json!({"city": ""}), json!({}), json!({"city": "a", "unit": "k"})]
    {
        refusal(&world, "city.get", input, "validation_failed");
    }
    let about = descriptor(&world, "city.get").unwrap();
    assert_eq!(
        [&about["kind"], &about["effects"]["external"], &about["requires"][0]],
        ["read", "read", "runtime.fetch"]
    );
    world.assert_nowhere(KEY);
}

#[test]
fn a_failed_request_names_its_cause() {
    let world = world();
    let site = Site::start(&world, "0");
    let mut reads = ["absent", "moved", "huge", "picky"]
        .map(|id| read(&format!("site.{id}"), &site.url(&format!("/{id}"))));
    reads[3]["outputPick"] = "seen.1".into();
    mount(&world, "site", json!(reads), &["--key-env", "KEY", "--allow-local"]).exits(0);
    let cause = |id| refusal(&world, id, json!({}), "handler_error");

    for (id, text) in [
        ("site.absent", "404"),
        ("site.absent", "Bearer [redacted]"),
        ("site.moved", "302"),
        ("site.huge", "larger than 16 MiB"),
        ("site.picky", "has no `1`"),
    ] {
        assert!(cause(id).contains(text), "{}", cause(id));
    }
    drop(site);
    assert!(cause("site.absent").contains("refused"));
}

#[test]
fn an_answer_is_read_in_its_charset_and_an_escaped_key_is_masked() {
    let mut world = world();
    world.set_env("ODD", "abc/DEF+ghi\"12345==");
    let site = Site::start(&world, "0");
    let reads = ["escaped", "latin", "marked"]
        .map(|id| read(&format!("site.{id}"), &site.url(&format!("/{id}"))));
    mount(&world, "site", json!(reads), &["--key-env", "ODD", "--allow-local"]).exits(0);

    let said = refusal(&world, "site.escaped", json!({}), "handler_error");
    assert_eq!(said.matches("Bearer [redacted]").count(), 2, "{said}");
    assert_eq!(output(&world, "site.latin", json!({}))["data"], "Zürich");
    assert_eq!(output(&world, "site.marked", json!({}))["data"], json!({"a": 1}));
}

#[test]
fn a_bad_manifest_is_refused_whole_and_the_one_before_stays() {
    let world = world();
    let site = Site::start(&world, "0");
    let url = site.url("/");
    let local = |name, reads| mount(&world, name, reads, &["--allow-local"]);
    local("site", json!([read("site.old", &url)])).exits(0);
    let with = |key: &str, value: Value| {
        let mut read = read("site.new", &url);
        read[key] = value;
        local("site", json!([read])).exits(2)
    };

    mount(&world, "site", json!([read("site.new", &url)]), &[]).exits(2).says("--allow-local");
    with("url", json!("http://{host}/")).says("only in its path");
    with("url", json!(site.url("/{city}"))).says("`{city}` is not in params");
    with("method", json!("POST")).says("unknown key");
    with("headers", json!({"a": "b\r\nc: d"})).says("cannot be sent as a header");
    with("headers", json!({"a": "{$key}"})).says("--key-env");
    with("params", json!({"n": {"type": "integer", "default": "x"}})).says("params.n.default");
    local("site", json!([read("site.new", &url), read("run.list", &url)]))
        .exits(1)
        .says("run.list");
    local("other", json!([read("site.old", &url)])).exits(1).says("site.old");

    assert_eq!(descriptor(&world, "site.new"), None);
    output(&world, "site.old", json!({}));
    output(&world, "run.list", json!({}));
    local("site", json!([read("site.new", &url)])).exits(0);
    refusal(&world, "site.old", json!({}), "capability_not_found");
}

#[tokio::test]
async fn only_the_operator_mounts_and_the_funnel_follows_a_commit_that_has_failed() {
    let (world, disk) = (world(), FaultyDisk::default());
    let config = Config { disk: Arc::new(disk.clone()), ..Config::new(world.path("data")) };
    let runtime = Runtime::start(config).await.unwrap();
    let (funnel, site) = (runtime.funnel(), Site::start(&world, "0"));
    let manifest = json!({"capabilities": [read("site.get", &site.url("/"))]});
    let input = json!({"name": "site", "manifest": manifest, "allowLocal": true});
    let access = Access { allow: vec!["*".into()], ..Access::default() };
    let token = Caller::new("token", Entry::Http, Grant::default().with_access([access.into()]));

    let denied = funnel.invoke(&token, Invocation::new("mount.manifest", &input)).await;
    assert_eq!(denied.error.unwrap().code, Code::PermissionDenied);
    disk.fail_after(0, DiskFault::Full);
    runtime.call::<Value>("mount.manifest", &input).await.unwrap_err();
    disk.heal();

    let withdrawn = async {
        while funnel.catalog(&token.grant).iter().any(|it| it.id == "site.get") {
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        }
    };
    tokio::time::timeout(PATIENCE, withdrawn).await.unwrap();
    runtime.close().await;
}
