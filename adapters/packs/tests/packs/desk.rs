//! A funnel on a scratch journal.

use std::sync::Arc;

use sar_protocols::{
    Code,
    api::{Entry, Invocation, Outcome, governance::Access},
};
use sar_runtime::{
    DataDir, DataDirLock, Secrets,
    funnel::{Caller, Funnel, Grant, Parts},
    journal::{Journal, RealDisk},
};
use serde_json::{Value, json};
use tempfile::TempDir;

/// One document of a funnel.
#[derive(Clone)]
pub struct Desk {
    pub funnel: Funnel,
    name: String,
    home: Arc<(DataDir, DataDirLock, TempDir)>,
}

impl Desk {
    pub async fn new(pack: &str, options: Value) -> Self {
        Self::with(standard(), pack, options).await
    }

    pub async fn with(parts: Parts, pack: &str, options: Value) -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let (dir, lock) = DataDir::claim(&scratch.path().join("data"), false).unwrap();
        let funnel = open(&dir, parts).await;
        let desk = Self { funnel, name: String::new(), home: Arc::new((dir, lock, scratch)) };
        desk.create("main", pack, options).await
    }

    pub async fn create(&self, name: &str, pack: &str, options: Value) -> Self {
        let input = json!({"name": name, "pack": pack, "options": options});
        self.send(Invocation::new("document.create", input)).await.into_result::<Value>().unwrap();
        Self { name: name.into(), ..self.clone() }
    }

    pub async fn restart(&mut self) {
        self.funnel.close();
        self.funnel.journal().close();
        self.funnel = open(&self.home.0, standard()).await;
    }

    pub async fn send(&self, invocation: Invocation) -> Outcome {
        self.funnel.invoke(&Caller::operator(Entry::Program), invocation).await
    }

    pub async fn outcome(&self, id: &str, input: Value) -> Outcome {
        self.send(Invocation::new(id, input).on(&self.name)).await
    }

    pub async fn call(&self, id: &str, input: Value) -> Value {
        self.outcome(id, input).await.into_result().unwrap_or_else(|it| panic!("{id}: {it:?}"))
    }

    /// Asserts that the call is refused in these words, and changes nothing.
    pub async fn refuses(&self, id: &str, input: Value, words: &str) {
        let before = self.call("runtime.stats", json!({})).await;
        let outcome = self.outcome(id, input.clone()).await.into_result::<Value>();
        let fault = outcome.expect_err(&format!("{id} {input}"));
        let said = format!("{fault:?}");
        assert!(said.contains(words) && fault.code != Code::HandlerError, "{id} {input}: {said}");
        assert_eq!(self.call("runtime.stats", json!({})).await, before);
    }

    /// Whether a caller with these guardrails may make the call.
    pub async fn allows(&self, guardrails: &Value, id: &str, input: Value) -> bool {
        let access = json!({"documents": ["*"], "guardrails": guardrails});
        let access: Access = serde_json::from_value(access).unwrap();
        let caller =
            Caller::new("token", Entry::Http, Grant::default().with_access([access.into()]));
        let outcome = self.funnel.invoke(&caller, Invocation::new(id, input).on(&self.name)).await;
        assert!(
            outcome.error.iter().all(|it| it.message.contains("guardrail")),
            "{:?}",
            outcome.error
        );
        outcome.ok
    }

    pub async fn get(&self, id: &str) -> Value {
        self.call("document.get", json!({"ids": [id]})).await["items"][0].take()
    }

    pub async fn all(&self) -> Value {
        self.call("document.entities", json!({"page": {"limit": 10_000}})).await["items"].take()
    }
}

pub fn standard() -> Parts {
    Parts { packs: sar_packs::standard(), ..Parts::default() }
}

async fn open(dir: &DataDir, parts: Parts) -> Funnel {
    let journal = Journal::open(&dir.journal(), Arc::new(RealDisk)).unwrap();
    Funnel::open(journal, Arc::new(Secrets::open(dir).unwrap()), parts).await.unwrap()
}
