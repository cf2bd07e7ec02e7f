//! The capability kernel: documents, and the rules that hold for every call.

mod agents;
mod approvals;
mod groups;
mod history;
mod jobs;
mod limits;
mod macros;

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::SeqCst},
};

use sar::{
    Code, Config, Runtime,
    api::{ApprovalNeed, CapabilityKind, Entry, ExternalEffect, Invocation, Nothing, Outcome},
    funnel::{Authenticator, Call, Caller, Capability, OPERATE},
};
use sar_testkit::{FaultyDisk, World};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

/// A program that embeds SAR, with the records document `doc` and some capabilities of its own.
struct Host {
    runtime: Runtime,
    outside: Arc<Outside>,
    disk: FaultyDisk,
    dir: Arc<tempfile::TempDir>,
}

/// What the host's actions touch.
struct Outside {
    mails: AtomicU64,
    arrived: Semaphore,
    open: Semaphore,
}

impl Host {
    async fn new() -> Self {
        let outside =
            Outside { mails: 0.into(), arrived: Semaphore::new(0), open: Semaphore::new(0) };
        let dir = Arc::new(tempfile::tempdir_in("/var/tmp").unwrap());
        let host = Self::start(dir, Arc::new(outside)).await;
        ok(host.call("document.create", json!({"name": "doc", "pack": "records"})).await);
        host
    }

    async fn start(dir: Arc<tempfile::TempDir>, outside: Arc<Outside>) -> Self {
        let disk = FaultyDisk::default();
        let mut config = Config { disk: Arc::new(disk.clone()), ..Config::new(dir.path()) };
        let mail =
            async |outside: Arc<Outside>, _, Nothing {}| Ok(outside.mails.fetch_add(1, SeqCst) + 1);
        let wait = async |outside: Arc<Outside>, call: Call, Nothing {}| {
            outside.arrived.add_permits(1);
            call.unless_cancelled(async {
                Ok(outside.open.acquire().await.map(|it| it.forget()).is_ok())
            })
            .await
        };
        let external =
            |it: Capability| it.described(|about| about.effects.external = ExternalEffect::Write);
        let action = |id| {
            Capability::action(
                id,
                "Sends a mail, which nothing undoes.",
                OPERATE,
                outside.clone(),
                mail,
            )
        };
        let waiting = |id| {
            Capability::action(
                id,
                "Waits until the test lets it pass.",
                OPERATE,
                outside.clone(),
                wait,
            )
        };
        let needy = Capability::new(
            CapabilityKind::Read,
            "host.needy",
            "Needs a service.",
            OPERATE,
            async |_, Nothing {}| Ok(1),
        );
        config.parts.capabilities = vec![
            external(action("host.mail")),
            external(action("host.launch")).needing_approval(ApprovalNeed::Always),
            waiting("host.wait"),
            external(waiting("host.wire")),
            needy.described(|about| about.requires.push("printer".into())),
        ];
        Self { runtime: Runtime::start(config).await.unwrap(), outside, disk, dir }
    }

    async fn restart(self) -> Self {
        let Self { runtime, outside, dir, .. } = self;
        runtime.close().await;
        Self::start(dir, outside).await
    }

    async fn send_as(&self, caller: &Caller, invocation: Invocation) -> Outcome {
        self.runtime.funnel().invoke(caller, invocation).await
    }

    async fn send(&self, invocation: Invocation) -> Outcome {
        self.send_as(&Caller::operator(Entry::Program), invocation).await
    }

    async fn call(&self, id: &str, input: Value) -> Outcome {
        self.send(Invocation::new(id, input)).await
    }

    /// The output of a call on `doc` that must succeed.
    async fn doc(&self, id: &str, input: Value) -> Value {
        ok(self.send(on_doc(id, input)).await)
    }

    async fn token(&self, name: &str, access: Value) -> Caller {
        let made = ok(self.call("token.create", json!({"name": name, "access": access})).await);
        self.runtime.funnel().identify(made["token"].as_str().unwrap(), Entry::Http).await.unwrap()
    }

    /// Each record as its id and its x.
    async fn state(&self) -> String {
        let page = self.doc("document.entities", json!({"page": {"limit": 10_000}})).await;
        let each = page["items"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| format!("{}{}", it["id"].as_str().unwrap(), it["x"].as_f64().unwrap()));
        each.collect::<Vec<_>>().join(" ")
    }

    async fn undo_depth(&self) -> u64 {
        self.doc("runtime.stats", json!({})).await["undoDepth"].as_u64().unwrap()
    }

    fn mails(&self) -> u64 {
        self.outside.mails.load(SeqCst)
    }

    async fn arrival(&self) {
        self.outside.arrived.acquire().await.unwrap().forget();
    }

    fn let_pass(&self) {
        self.outside.open.add_permits(1);
    }
}

fn on_doc(id: &str, input: Value) -> Invocation {
    Invocation::new(id, input).on("doc")
}

fn add(id: &str, x: i64) -> Invocation {
    on_doc(
        "records.add",
        json!({"records": [{"id": id, "x": x, "y": 0, "props": {"kind": "well"}}]}),
    )
}

fn shift(id: &str, dx: i64) -> Invocation {
    on_doc("records.translate", json!({"ids": [id], "dx": dx, "dy": 0}))
}

#[track_caller]
fn ok(outcome: Outcome) -> Value {
    outcome.into_result().unwrap()
}

#[track_caller]
fn code(outcome: Outcome) -> Code {
    outcome.error.expect("it was to be refused").code
}

/// A daemon with the records document `doc`, which holds `a` at 0.
fn world_with_document() -> World {
    let mut world = crate::world();
    world.start_daemon();
    world.json(&["document", "create", "doc", "--pack", "records"]);
    world.json(&["call", "records.add", &add("a", 0).input.to_string(), "--document", "doc"]);
    world
}

fn x_of_a(world: &World) -> f64 {
    let got = world.json(&["call", "document.get", r#"{"ids": ["a"]}"#, "--document", "doc"]);
    got["output"]["items"][0]["x"].as_f64().unwrap()
}
