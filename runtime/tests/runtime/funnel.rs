use std::{
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use sar_protocols::{
    Code,
    api::{Entry, Invocation, Outcome, governance::AuditPage},
};
use sar_runtime::{
    DataDir, Secrets,
    funnel::{Caller, Capability, Funnel, Grant, OPERATE, Parts},
    journal::{Journal, RealDisk},
};
use serde_json::{Value, json};

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct Add {
    amount: u64,
}

async fn counting(dir: &Path, total: &Arc<AtomicU64>) -> (Funnel, Journal) {
    let journal = Journal::open(&dir.join("journal"), Arc::new(RealDisk)).unwrap();
    let add = Capability::write(
        "counter.add",
        "Adds.",
        OPERATE,
        total.clone(),
        async |total: Arc<AtomicU64>, _, Add { amount }| {
            Ok(total.fetch_add(amount, Ordering::SeqCst) + amount)
        },
    );
    let data = DataDir::new(dir);
    std::fs::create_dir_all(data.private()).unwrap();
    let parts = Parts { capabilities: vec![add], ..Parts::default() };
    let funnel = Funnel::open(journal.clone(), Arc::new(Secrets::open(&data).unwrap()), parts);
    (funnel.await.unwrap(), journal)
}

async fn call(funnel: &Funnel, id: &str, input: Value, key: &str) -> Outcome {
    funnel.invoke(&Caller::operator(Entry::Program), Invocation::new(id, input).keyed(key)).await
}

#[tokio::test]
async fn a_key_takes_effect_once_at_the_same_time_and_after_a_restart() {
    let (dir, total) = (tempfile::tempdir().unwrap(), Arc::default());
    let (funnel, journal) = counting(dir.path(), &total).await;
    let add = |amount| json!({"amount": amount});
    let (first, second) = tokio::join!(
        call(&funnel, "counter.add", add(2), "k"),
        call(&funnel, "counter.add", add(2), "k")
    );
    journal.close();
    let (funnel, _) = counting(dir.path(), &total).await;
    let later = call(&funnel, "counter.add", add(2), "k").await;
    let by_call_id =
        call(&funnel, "counter.add", json!({"amount": 2, "callId": "k"}), "another").await;

    assert_eq!(
        [first, second, later, by_call_id].map(|it| (it.output, it.replayed)),
        [false, true, true, true].map(|again| (json!(2), again))
    );
    assert_eq!(
        call(&funnel, "counter.add", add(3), "k").await.error.unwrap().code,
        Code::KeyReused
    );
    assert_eq!(total.load(Ordering::SeqCst), 2);
}

#[tokio::test]
async fn refusals_have_a_code_and_a_hint_and_are_audited() {
    let (dir, total) = (tempfile::tempdir().unwrap(), Arc::default());
    let (funnel, journal) = counting(dir.path(), &total).await;
    let stranger = Caller {
        id: "a stranger".into(),
        grant: Grant::default(),
        ..Caller::operator(Entry::Http)
    };

    let unknown = call(&funnel, "counter.ad", json!({}), "a").await;
    let invalid = call(&funnel, "counter.add", json!({"amuont": 1}), "b").await;
    let denied =
        funnel.invoke(&stranger, Invocation::new("counter.add", json!({"amount": 1}))).await;
    call(&funnel, "counter.add", json!({"amount": 5}), "c").await;

    assert_eq!(unknown.error.unwrap().hint, "Did you mean `counter.add`?");
    assert_eq!(invalid.issues[0].to_string(), "amuont: unknown key. Did you mean `amount`?");
    assert_eq!(denied.error.unwrap().message, "a stranger may not call counter.add");
    assert_eq!((funnel.catalog(&stranger.grant).len(), total.load(Ordering::SeqCst)), (0, 5));
    journal.barrier().await.unwrap();
    let audit: AuditPage = call(&funnel, "audit.read", json!({}), "d").await.into_result().unwrap();
    let codes: Vec<_> = audit.records.iter().map(|record| record.error_code).collect();
    assert_eq!(
        codes,
        [
            Some(Code::CapabilityNotFound),
            Some(Code::ValidationFailed),
            Some(Code::PermissionDenied),
            None
        ]
    );
}
