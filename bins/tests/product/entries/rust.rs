use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use sar::{
    Api, Client, Code, Config, DataDir, Runtime, Tools,
    api::{CapabilityKind, Entry, Nothing, Protocol, ReadFeed, documents::Stats},
    funnel::{Capability, OPERATE},
};
use serde_json::{Value, json};
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{ServerConfig, crypto::aws_lc_rs::default_provider},
};

use super::{Site, adding, ids, point, succeeded};

/// Written once, for any way to the funnel.
async fn add_and_watch(api: impl Api, id: &str) -> (Vec<String>, usize) {
    let mut events = api.events(ReadFeed::default()).await.unwrap();
    let added = succeeded(api.send(adding(id).on("notes")).await);
    assert_eq!(events.next().await.unwrap().data["diff"], added.diff.unwrap());
    let stats: Stats = api.call("runtime.stats", json!({"document": "notes"})).await.unwrap();
    (ids(&api).await, stats.entity_count)
}

/// A reverse proxy with a certificate of its own making. Gives its URL and that certificate.
async fn behind_tls(site: &Site, connections: Arc<AtomicUsize>) -> (String, String) {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let config = ServerConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(
            vec![made.cert.der().clone()],
            made.signing_key.serialize_der().try_into().unwrap(),
        );
    let (acceptor, daemon) =
        (TlsAcceptor::from(Arc::new(config.unwrap())), site.url.replace("http://", ""));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            connections.fetch_add(1, Ordering::Relaxed);
            let (accepting, daemon) = (acceptor.accept(client), daemon.clone());
            tokio::spawn(async move {
                copy_bidirectional(&mut accepting.await?, &mut TcpStream::connect(daemon).await?)
                    .await
            });
        }
    });
    (url, made.cert.pem())
}

#[tokio::test]
async fn the_interface_is_the_same_in_process_on_the_socket_and_by_url() {
    let (site, runtime) = Site::embedded(|_| {}).await;
    let connections = Arc::new(AtomicUsize::new(0));
    let (url, certificate) = behind_tls(&site, connections.clone()).await;
    let secure = Client::remote_trusting(&url, &site.token, certificate.as_bytes()).unwrap();
    let local = Client::operator(runtime.data_dir().clone(), Entry::Program);

    let (catalog, count) = add_and_watch(runtime.api(), "a").await;
    assert!(count == 1 && catalog.contains(&"records.add".into()));
    assert_eq!(add_and_watch(&local, "b").await, (catalog.clone(), 2));
    assert_eq!(add_and_watch(&site.operator, "c").await, (catalog.clone(), 3));
    assert_eq!(add_and_watch(&secure, "d").await, (catalog, 4));
    assert!(connections.load(Ordering::Relaxed) < 5, "five calls, on kept connections");

    let stranger = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap().cert.pem();
    let distrustful = Client::remote_trusting(&url, &site.token, stranger.as_bytes()).unwrap();
    assert!(distrustful.catalog().await.unwrap_err().message.contains("certificate"));
    assert!(Client::remote("ftp://127.0.0.1", "t").is_err());
    let too_large = local.invoke("records.add", json!("x".repeat(32 << 20))).await;
    assert_eq!(too_large.error.unwrap().code, Code::ValidationFailed);

    // A kept connection does not lead to a runtime that has closed.
    runtime.close().await;
    let _reopened = Runtime::start(Config::new(site.world.path("data"))).await.unwrap();
    assert_eq!(add_and_watch(&local, "e").await.1, 5);
}

#[tokio::test]
async fn clients_and_their_events_outlast_a_crash() {
    let mut site = Site::start(&[]).await;
    let local = Client::operator(DataDir::new(site.world.path("data")), Entry::Program);
    let remote = Client::remote(&site.url, &site.token).unwrap();
    let mut followers = Vec::new();
    for client in [&local, &remote] {
        followers.push(client.events(ReadFeed::default()).await.unwrap());
    }
    site.add("notes", "a").await;

    site.crash_and_restart();
    succeeded(local.send(adding("b").on("notes")).await);
    succeeded(remote.send(adding("c").on("notes")).await);

    for mut events in followers {
        for seq in 1..=3 {
            assert_eq!(events.next().await.unwrap().data["seq"], seq);
        }
    }
}

#[tokio::test]
async fn a_model_loop_gets_tools_in_each_form_and_each_call_takes_effect_once() {
    let (site, runtime) = Site::embedded(|_| {}).await;
    let tools = Tools::new(runtime.api()).on("notes".to_owned());
    let nameless = json!({"records": [{"x": 1, "y": 2}]});
    let (name, text) = ("records__add", nameless.to_string());

    for (protocol, [name_at, schema_at], call, [id_key, text_key]) in [
        (
            Protocol::ChatCompletions,
            ["/function/name", "/function/parameters"],
            json!({"id": "c1", "type": "function", "function": {"name": name, "arguments": text}}),
            ["tool_call_id", "content"],
        ),
        (
            Protocol::Responses,
            ["/name", "/parameters"],
            json!({"type": "function_call", "id": "fc", "call_id": "c1", "name": name, "arguments": text}),
            ["call_id", "output"],
        ),
        (
            Protocol::AnthropicMessages,
            ["/name", "/input_schema"],
            json!({"type": "tool_use", "id": "c1", "name": name, "input": nameless}),
            ["tool_use_id", "content"],
        ),
    ] {
        let tools = tools.clone().within(protocol.to_string());
        let specs = tools.specs(protocol).await.unwrap();
        let spec = specs.iter().find(|it| it.pointer(name_at).unwrap() == name).unwrap();
        assert_eq!(spec.pointer(schema_at).unwrap()["required"], json!(["records"]));
        let answer = tools.answer(protocol, &call).await;
        assert!(
            answer[id_key] == "c1" && answer[text_key].as_str().unwrap().contains("ids"),
            "{answer}"
        );
        assert_eq!(tools.answer(protocol, &call).await, answer);
    }
    assert_eq!(site.count().await, 3);

    let garbled = tools.handle(Some("c2"), name, json!(r#"{"records": ["#)).await;
    assert!(
        !garbled.outcome.ok && garbled.text.contains("not JSON") && garbled.text.contains("hint")
    );
    assert!(tools.handle(None, "records__ad", point("a")).await.text.contains("records.add"));
    assert!(tools.handle(None, "runtime__stats", json!("")).await.outcome.ok);
}

#[tokio::test]
async fn long_ids_become_names_that_fit_and_lead_back() {
    let long = ["one", "two"].map(|end| format!("{}{end}", "a.long.id.".repeat(8)));
    let echoes = long.clone().map(|id| {
        let echo = async |call: sar::funnel::Call, Nothing {}| Ok(call.capability_id().to_owned());
        Capability::new(CapabilityKind::Read, &id, "Says its own id.", OPERATE, echo)
    });
    let (_site, runtime) = Site::embedded(|config| config.parts.capabilities.extend(echoes)).await;
    let tools = Tools::new(runtime.api());

    let listed = tools.list().await.unwrap();
    let is_plain = |it: u8| it.is_ascii_alphanumeric() || b"_-".contains(&it);
    assert!(listed.iter().all(|tool| tool.name.len() <= 64 && tool.name.bytes().all(is_plain)));
    for id in long {
        let name = &listed.iter().find(|tool| tool.about.id == id).unwrap().name;
        assert_eq!(tools.handle(None, name, Value::Null).await.outcome.output, id);
    }
}
