//! The ways into the funnel: HTTP, event streams, MCP and Rust.

mod events;
mod http;
mod mcp;
mod parity;
mod rust;

use reqwest::{Method, RequestBuilder, header::HeaderMap};
use sar::{
    Api, Client, Config, Runtime,
    api::{DaemonStatus, Invocation, Nothing, Outcome, governance::NewToken},
};
use sar_testkit::{PATIENCE, World};
use serde_json::{Value, json};

use crate::world;

/// A daemon with a port, and an empty document `notes`.
struct Site {
    world: World,
    url: String,
    token: String,
    operator: Client,
    http: reqwest::Client,
}

struct Reply {
    status: u16,
    headers: HeaderMap,
    body: Value,
}

impl Site {
    async fn start(env: &[(&str, &str)]) -> Self {
        let mut world = world();
        env.iter().for_each(|(name, value)| world.set_env(name, value));
        // An address of its own, so that its port is still free after a restart.
        let [a, b, c] = [(); 3].map(|()| fastrand::u8(2..255));
        world.set_env("SAR_LISTEN", format!("127.{a}.{b}.{c}:0"));
        world.start_daemon();
        let url = world.json(&["daemon", "status"])["url"].as_str().unwrap().to_owned();
        world.set_env("SAR_LISTEN", url.trim_start_matches("http://"));
        Self::at(world, url).await
    }

    async fn embedded(configure: impl FnOnce(&mut Config)) -> (Self, Runtime) {
        let world = world();
        let mut config = Config::new(world.path("data"));
        config.listen = Some(([127, 0, 0, 1], 0).into());
        configure(&mut config);
        let runtime = Runtime::start(config).await.unwrap();
        let status: DaemonStatus = runtime.call("daemon.status", Nothing {}).await.unwrap();
        (Self::at(world, status.url.unwrap()).await, runtime)
    }

    async fn at(world: World, url: String) -> Self {
        let token = std::fs::read_to_string(world.path("data/private/token")).unwrap();
        let token = token.trim().to_owned();
        let operator = Client::remote(&url, &token).unwrap();
        let site = Self { world, url, token, operator, http: http().build().unwrap() };
        site.create("notes").await;
        site
    }

    fn crash_and_restart(&mut self) {
        self.world.kill_daemon();
        self.world.start_daemon();
        self.http = http().build().unwrap();
    }

    async fn call(&self, id: &str, input: Value) -> Value {
        self.operator.call(id, input).await.unwrap()
    }

    async fn create(&self, document: &str) {
        self.call("document.create", json!({"name": document, "pack": "records"})).await;
    }

    async fn add(&self, document: &str, id: &str) {
        succeeded(self.operator.send(adding(id).on(document)).await);
    }

    async fn count(&self) -> u64 {
        self.call("runtime.stats", json!({"document": "notes"})).await["entityCount"]
            .as_u64()
            .unwrap()
    }

    async fn scoped(&self, name: &str, access: Value) -> String {
        let made = self
            .operator
            .call("token.create", json!({"name": name, "access": access, "callId": name}))
            .await;
        made.map(|it: NewToken| it.token).unwrap()
    }

    async fn audit(&self, filter: Value) -> Vec<Value> {
        serde_json::from_value(self.call("audit.read", filter).await["records"].take()).unwrap()
    }

    fn without_token(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}{path}", self.url))
    }

    fn get(&self, path: &str) -> RequestBuilder {
        self.without_token(Method::GET, path).bearer_auth(&self.token)
    }

    fn post(&self, path: &str, body: impl ToString) -> RequestBuilder {
        self.without_token(Method::POST, path).bearer_auth(&self.token).body(body.to_string())
    }
}

fn http() -> reqwest::ClientBuilder {
    reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(PATIENCE)
}

async fn reply(request: RequestBuilder) -> Reply {
    let response = request.send().await.unwrap();
    let (status, headers) = (response.status().as_u16(), response.headers().clone());
    let text = response.text().await.unwrap();
    Reply { status, headers, body: serde_json::from_str(&text).unwrap_or(text.into()) }
}

fn point(id: &str) -> Value {
    json!({"records": [{"id": id, "x": 1, "y": 2}]})
}

fn adding(id: &str) -> Invocation {
    Invocation::new("records.add", point(id))
}

#[track_caller]
fn succeeded(outcome: Outcome) -> Outcome {
    assert!(outcome.ok, "{outcome:?}");
    outcome
}

async fn ids(api: &impl Api) -> Vec<String> {
    api.catalog().await.unwrap().into_iter().map(|it| it.id).collect()
}
