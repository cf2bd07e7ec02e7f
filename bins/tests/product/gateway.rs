use std::{fs, time::Duration};

use sar::{
    Config, Fault, Runtime,
    api::{DaemonStatus, Protocol, RunStarted},
    session::{Attempt, Harness, TurnReport},
};
use sar_testkit::model::{Reply, ScriptedModel};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::{chain, world};

const KEY: &str = "sk-planted-0123456789";

/// Hands its turn's token to the test, and never ends.
struct Lender(mpsc::UnboundedSender<String>);

#[async_trait::async_trait]
impl Harness for Lender {
    fn protocols(&self) -> &[Protocol] {
        &[Protocol::Responses]
    }

    async fn run(&self, attempt: Attempt<'_>) -> Result<TurnReport, Fault> {
        self.0.send(attempt.turn.token.clone()).unwrap();
        std::future::pending().await
    }
}

#[test]
fn a_gateways_url_is_checked_and_its_key_is_sealed() {
    let mut world = world();
    world.set_env("KEY", KEY);
    let add = |url, more: &[&str]| {
        world.sarctl(
            &[
                &["gateway", "add", "g", "--protocol", "responses", "--model", "m", "--url", url],
                more,
            ]
            .concat(),
        )
    };

    // Adding connects to nothing, so these are only ever text.
    add("http://models.example/v1", &["--key-env", "KEY"]).exits(2).says("--allow-local");
    add("https://localhost/v1", &["--key-env", "KEY"]).exits(2).says("--allow-local");
    add("https://[fe80::1]/v1", &["--key-env", "KEY", "--allow-local"]).exits(2).says("link-local");
    add("models.example", &["--key-env", "KEY"]).exits(2).says("such as https://");
    assert!(!add("https://models.example", &["--key-env", KEY]).exits(2).stderr.contains(KEY));
    add("https://models.example:8443/v1/responses/", &["--key-env", "KEY"]).exits(0);

    assert_eq!(world.json(&["gateway", "list"])[0]["url"], "https://models.example:8443/v1");
    world.json(&["daemon", "stop"]);
    let journal = fs::read(world.path("data/private/journal.redb")).unwrap();
    assert!(!journal.windows(KEY.len()).any(|bytes| bytes == KEY.as_bytes()));
}

#[test]
fn the_proxy_swaps_a_turns_token_for_the_key_and_never_gives_the_key_back() {
    let model = ScriptedModel::start(|request| {
        Reply::Refuse(429, format!("{:?} is over quota", request.headers["authorization"]))
    });
    let world = world();
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let (lender, mut tokens) = mpsc::unbounded_channel();
        let mut config = Config { listen: "127.0.0.1:0".parse().ok(), ..Config::new(world.path("data")) };
        config.harnesses.insert("lender".into(), std::sync::Arc::new(Lender(lender)));
        let runtime = Runtime::start(config).await.unwrap();
        let gateway = json!({"name": "g", "url": model.url, "protocol": "responses", "model": "m", "key": KEY, "allowLocal": true});
        runtime.call::<Value>("gateway.add", gateway).await.unwrap();
        let mut workflow = chain(&[], "");
        workflow["agents"]["main"] = json!({"harness": "lender"});
        runtime.call::<RunStarted>("run.start", json!({"workflow": workflow, "requirement": "x"})).await.unwrap();

        let (token, url) = (tokens.recv().await.unwrap(), runtime.call::<DaemonStatus>("daemon.status", ()).await.unwrap().url.unwrap());
        let client = reqwest::Client::builder().no_proxy().timeout(Duration::from_secs(30)).build().unwrap();
        let post = async |path: &str, token: &str| {
            let reply = client.post(format!("{url}{path}")).bearer_auth(token).body("{}").send().await.unwrap();
            (reply.status().as_u16(), reply.text().await.unwrap())
        };
        let (status, body) = post("/proxy/v1/responses", &token).await;
        assert!(status == 429 && body.contains("Bearer [redacted]"), "{status} {body}");
        assert_eq!(post("/proxy/v1/files", &token).await.0, 404);
        assert_eq!((post("/proxy/v1/responses", "guess").await.0, post("/v1/invoke", "").await.0), (401, 401));
        runtime.close().await;
    });

    let requests = model.requests();
    assert_eq!(
        (requests.len(), requests[0].headers["authorization"].to_str().unwrap()),
        (1, &*format!("Bearer {KEY}"))
    );
}
