use std::sync::Arc;

use reqwest::Method;
use sar::{
    Client,
    api::{CapabilityKind, Nothing},
    funnel::{Call, Capability, OPERATE},
};
use sar_protocols::Shape;
use serde_json::{Value, json};
use tokio::sync::{Semaphore, mpsc};

use super::{Reply, Site, adding, ids, point, reply};
use crate::{COMPLETE, chain};

const ADD: &str = "/v1/documents/notes/capabilities/records.add";

#[track_caller]
fn assert_refused(Reply { status, headers, body }: &Reply, expected: (u16, &str)) {
    assert_eq!((*status, body["error"]["code"].as_str().unwrap_or_default()), expected, "{body}");
    assert!(["message", "hint"].iter().all(|key| body["error"][key].as_str().unwrap() != ""));
    assert_eq!(body["requestId"], headers["x-request-id"].to_str().unwrap());
    assert_eq!(headers["x-sar-protocol"], "1");
    assert_eq!(headers["content-type"], "application/json");
}

#[tokio::test]
async fn a_transport_failure_is_a_json_error_and_a_capability_failure_an_outcome() {
    let site = Site::start(&[]).await;
    let invalid = "validation_failed";
    for (request, expected) in [
        (site.post("/v1/invoke", "{"), (400, invalid)),
        (site.post("/v1/invoke", json!({"id": "run.list", "inptu": {}})), (400, invalid)),
        (site.post(ADD, "[1,"), (400, invalid)),
        (site.post(ADD, point("a")).header("idempotency-key", "k".repeat(257)), (400, invalid)),
        (site.post("/v1/documents/notes/invoke", json!(adding("a").on("other"))), (400, invalid)),
        (site.get("/v1/catalog?kind=reed"), (400, invalid)),
        (site.get("/v1/documents/%FF/catalog"), (400, invalid)),
        (site.get("/v1/events?after=soon"), (400, invalid)),
        (site.get("/v1/events?after=999999999"), (400, invalid)),
        (site.get("/nothing"), (404, "not_found")),
        (site.get("/v1/documents/nots/catalog"), (404, "not_found")),
        (site.get("/v1/invoke"), (405, "unsupported")),
        (site.get("/mcp"), (405, "unsupported")),
        (site.post("/v1/invoke", " ".repeat((32 << 20) + 1)), (413, invalid)),
        (site.get("/v1/events/ws"), (426, "unsupported")),
    ] {
        assert_refused(&reply(request).await, expected);
    }
    assert_eq!(reply(site.get("/v1/invoke")).await.headers["allow"], "POST");

    let failed = reply(site.post(ADD, json!({"records": 1})).header("x-request-id", "mine")).await;
    assert_eq!((failed.status, &failed.body["issues"][0]["path"]), (200, &json!("records")));
    assert_eq!(failed.headers["x-request-id"], "mine");
    assert_eq!(site.audit(json!({"traceId": "mine"})).await[0]["errorCode"], invalid);
    assert_eq!(site.count().await, 0);
}

#[tokio::test]
async fn every_route_wants_a_token_and_takes_none_from_its_url() {
    let site = Site::start(&[]).await;
    let description = reply(site.get("/v1/openapi.json?tag=create")).await.body;
    let paths = description["paths"].as_object().unwrap().iter();
    let routes: Vec<_> = paths
        .map(|(path, it)| (if it["get"].is_null() { Method::POST } else { Method::GET }, &**path))
        .chain([(Method::POST, "/mcp")])
        .collect();
    assert!(routes.len() > 13);

    for (method, path) in routes {
        let path = format!("{}?token={}", path.replace("{document}", "notes"), site.token);
        let refused = reply(site.without_token(method, &path)).await;
        assert_refused(&refused, (401, "unauthorized"));
        assert_eq!(refused.headers["www-authenticate"], "Bearer");
    }
    for token in ["", "constructor", "__proto__", "toString", "scoped.a.b.c", &site.token[1..]] {
        let request = site.without_token(Method::GET, "/v1/catalog").bearer_auth(token);
        assert_refused(&reply(request).await, (401, "unauthorized"));
    }
}

#[tokio::test]
async fn foreign_hosts_and_origins_are_refused_unless_allowed() {
    let page = "https://app.example.org";
    let allowed =
        [("SAR_ALLOW_HOST", "sar.example.org"), ("SAR_ALLOW_ORIGIN", "https://app.example.org/")];
    let site = Site::start(&allowed).await;
    let from = async |headers: &[(&str, &str)]| {
        let request = site.get("/v1/catalog?tag=none");
        reply(headers.iter().fold(request, |request, (name, value)| request.header(*name, *value)))
            .await
    };

    for host in ["localhost:9", "192.0.2.7:7000", "0.0.0.0:7000", "[::1]:7000", "SAR.example.org"] {
        assert_eq!(from(&[("host", host)]).await.status, 200, "{host}");
        assert_eq!(
            from(&[("host", host), ("origin", &format!("https://{host}"))]).await.status,
            200
        );
    }
    for foreign in [
        &[("host", "other.example.org")][..],
        &[("host", "other.example.org"), ("origin", "http://other.example.org")],
        &[("host", "127.0.0.1.example.org")],
        &[("origin", "http://localhost:3000")],
        &[("origin", "http://app.example.org")],
        &[("origin", "null")],
    ] {
        let refused = from(foreign).await;
        assert_refused(&refused, (403, "permission_denied"));
        assert!(!refused.headers.contains_key("access-control-allow-origin"));
    }

    let health = |host| reply(site.without_token(Method::GET, "/health").header("host", host));
    assert_eq!(
        (health("192.0.2.7").await.status, health("other.example.org").await.status),
        (200, 403)
    );

    assert_eq!(from(&[("origin", page)]).await.headers["access-control-allow-origin"], page);
    let asking = site.without_token(Method::OPTIONS, "/v1/invoke").header("origin", page);
    let preflight = reply(asking.header("access-control-request-headers", "authorization")).await;
    assert_eq!(preflight.status, 204);
    assert_eq!(preflight.headers["access-control-allow-headers"], "authorization");
}

#[tokio::test]
async fn an_idempotency_key_holds_among_duplicates_and_across_a_crash() {
    let mut site = Site::start(&[]).await;
    let nameless = json!({"records": [{"x": 1, "y": 2}]});
    let keyed =
        |site: &Site, input: &Value| reply(site.post(ADD, input).header("idempotency-key", "k1"));
    let is_replay = |reply: &Reply| reply.headers.contains_key("x-sar-idempotent-replay");

    let duplicates = futures_util::future::join_all((0..8).map(|_| keyed(&site, &nameless))).await;
    assert_eq!(duplicates.iter().filter(|it| !is_replay(it)).count(), 1);
    site.crash_and_restart();

    let resent = keyed(&site, &nameless).await;
    assert!(is_replay(&resent) && resent.body["ok"] == true);
    for first in duplicates {
        assert_eq!(
            (&first.body["output"], &first.body["diff"]),
            (&resent.body["output"], &resent.body["diff"])
        );
    }
    assert_eq!(keyed(&site, &point("b")).await.body["error"]["code"], "key_reused");
    assert_eq!(site.count().await, 1);

    let other = site.scoped("other", json!({"documents": ["notes"]})).await;
    let request =
        site.without_token(Method::POST, ADD).bearer_auth(other).body(nameless.to_string());
    assert!(!is_replay(&reply(request.header("idempotency-key", "k1")).await));
    assert_eq!(site.count().await, 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_disconnect_cancels_a_call_but_leaves_no_write_half_done() {
    let ((steps, mut seen), gate) = (mpsc::unbounded_channel(), Arc::new(Semaphore::new(0)));
    let slow = |id: &str, heeds: bool| {
        let (steps, gate) = (steps.clone(), gate.clone());
        Capability::new(
            CapabilityKind::Write,
            id,
            "Waits.",
            OPERATE,
            move |call: Call, Nothing {}| {
                let (steps, gate) = (steps.clone(), gate.clone());
                async move {
                    steps.send("begun").unwrap();
                    let passed =
                        call.unless_cancelled(async { Ok(gate.acquire().await.unwrap()) }).await;
                    if passed.inspect_err(|_| steps.send("cancelled").unwrap()).is_err() && heeds {
                        call.check_cancelled()?;
                    }
                    steps.send("done").unwrap();
                    Ok(json!({}))
                }
            },
        )
    };
    let own = [slow("heeding", true), slow("finishing", false)];
    let (site, _runtime) = Site::embedded(|config| config.parts.capabilities.extend(own)).await;
    let request =
        |id| site.post(&format!("/v1/capabilities/{id}"), "").header("idempotency-key", id);
    for id in ["heeding", "finishing"] {
        let caller = tokio::spawn(request(id).send());
        assert_eq!(seen.recv().await, Some("begun"));
        caller.abort();
        assert_eq!(seen.recv().await, Some("cancelled"));
    }
    assert_eq!(seen.recv().await, Some("done"));
    gate.add_permits(1);

    let (finished, cancelled) =
        (reply(request("finishing")).await.body, reply(request("heeding")).await.body);
    assert_eq!((&finished["ok"], &finished["replayed"]), (&json!(true), &json!(true)));
    assert_eq!((&cancelled["ok"], &cancelled["replayed"]), (&json!(true), &Value::Null));
}

#[tokio::test]
async fn catalogs_and_the_openapi_document_show_what_the_caller_may_call() {
    let site = Site::start(&[]).await;
    let listed = async |path: &str| -> Vec<String> {
        let catalog = reply(site.get(path)).await.body;
        catalog.as_array().unwrap().iter().map(|it| it["id"].as_str().unwrap().into()).collect()
    };
    assert_eq!(listed("/v1/catalog").await, ids(&site.operator).await);
    assert_eq!(
        listed("/v1/documents/notes/catalog?category=records&kind=read").await,
        ["records.query"]
    );
    assert_eq!(
        listed("/v1/documents/notes/catalog?category=records&tag=move").await,
        ["records.translate"]
    );
    assert!(listed("/v1/documents/notes/catalog?category=run").await.is_empty());

    let whole = reply(site.get("/v1/openapi.json")).await.body;
    assert_eq!(whole, site.world.json(&["openapi"]));
    let text = whole.to_string();
    for reference in text.split(r##""$ref":"#"##).skip(1) {
        let pointer = reference.split('"').next().unwrap();
        assert!(whole.pointer(pointer).is_some(), "{pointer}");
    }
    assert_eq!(
        whole["components"]["schemas"]["run.start.input"]["required"],
        json!(["workflow", "requirement"])
    );
    assert!(site.world.json(&["openapi", "--document", "notes"])["paths"][ADD]["post"].is_object());

    let token = site.scoped("reader", json!({"documents": ["notes"], "readOnly": true})).await;
    let reader = Client::remote(&site.url, token).unwrap();
    let own = reader.openapi(&Default::default()).await.unwrap();
    let typed = own["paths"].as_object().unwrap().keys();
    let typed: Vec<_> = typed.filter_map(|path| path.strip_prefix("/v1/capabilities/")).collect();
    assert_eq!(typed, ids(&reader).await);
    assert!(typed.contains(&"records.query") && !typed.contains(&"records.add"));
}

#[tokio::test]
async fn what_is_told_of_a_run_fits_its_published_schemas() {
    let site = Site::start(&[]).await;
    let run = site.world.start_run(&chain(&[("a", "echo hello")], COMPLETE));
    site.world.wait(&run, 0);
    let schemas = &site.world.json(&["openapi"])["components"]["schemas"];

    for id in [
        "run.status",
        "run.usage",
        "run.events",
        "run.logs",
        "run.list",
        "audit.read",
        "daemon.status",
    ] {
        let takes_run = schemas[format!("{id}.input")]["properties"].get("run").is_some();
        let input = if takes_run { json!({"run": run}) } else { json!({}) };
        let mut outcome = reply(site.post(&format!("/v1/capabilities/{id}"), input)).await.body;
        assert_eq!(outcome["ok"], true, "{outcome}");
        let check = |name: &str, value: &mut Value| {
            Shape::from_schema(schemas[name].clone()).unwrap().check(value)
        };
        assert_eq!(check("Outcome", &mut outcome), []);
        assert_eq!(check(&format!("{id}.output"), &mut outcome["output"]), [], "{id}");
    }
}
