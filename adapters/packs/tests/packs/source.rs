//! A working copy and its source.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use sar_protocols::{
    Code, Fault,
    api::{
        Invocation, Outcome,
        documents::{Items, Query, ResourceInfo},
    },
};
use sar_runtime::funnel::Resource;
use serde_json::{Value, json};

use crate::desk::Desk;

async fn fill(source: &Desk) {
    let points = ["a", "b", "c"].map(|id| json!({"id": id, "x": 1, "y": 1, "props": {"n": 0}}));
    source.call("features.add", json!({"features": points})).await;
}

async fn checked_out() -> (Desk, Desk) {
    let copy = Desk::new("geo", json!({})).await;
    let source = copy.create("source", "geo", json!({})).await;
    fill(&source).await;
    copy.call("features.add", json!({"features": [{"id": "scratch", "x": 0, "y": 0}]})).await;
    copy.call("source.checkout", json!({"resource": "source", "bbox": [0, 0, 2, 2]})).await;
    (copy, source)
}

async fn set(desk: &Desk, id: &str, props: Value) {
    desk.call("features.setProps", json!({"ids": [id], "props": props})).await;
}

async fn approve(desk: &Desk, asked: Outcome) -> Result<Value, Fault> {
    let id = asked.approval_id.unwrap();
    desk.send(Invocation::new("approval.approve", json!({"id": id}))).await;
    let settled = desk.funnel.settled_approval(&id).await.unwrap();
    settled.outcome.map_or(Err(Fault::conflict("stale", "")), |it| it.into_result())
}

async fn commit(desk: &Desk) -> Value {
    approve(desk, desk.outcome("source.commit", json!({})).await).await.unwrap()
}

#[tokio::test]
async fn a_commit_is_shown_first_and_merges_with_changes_at_the_source() {
    let (copy, source) = checked_out().await;
    set(&copy, "a", json!({"n": 1})).await;
    copy.call("features.remove", json!({"ids": ["b"]})).await;
    copy.call("features.add", json!({"features": [{"id": "d", "x": 4, "y": 4}]})).await;
    source.call("features.translate", json!({"ids": ["a"], "dx": 1, "dy": 0})).await;

    let (before, asked) = (source.all().await, copy.outcome("source.commit", json!({})).await);
    assert_eq!(asked.diff.as_ref().unwrap()["removed"][0]["id"], "b");
    assert_eq!(source.all().await, before);
    let done =
        json!({"status": "committed", "added": 1, "modified": 1, "removed": 1, "conflicts": []});
    assert_eq!(approve(&copy, asked).await.unwrap(), done);

    let all = source.all().await;
    assert_eq!(
        all.as_array().unwrap().iter().map(|it| it["id"].clone()).collect::<Vec<_>>(),
        ["a", "c", "d"]
    );
    assert_eq!((&all[0]["props"], &all[2]["props"]), (&json!({"n": 1}), &json!({})));
    assert_eq!(copy.get("a").await["geometry"]["coordinates"], json!([2.0, 1.0]));
    assert_eq!(commit(&copy).await["status"], "noop");
}

#[tokio::test]
async fn a_conflict_or_a_stale_approval_writes_nothing() {
    let (copy, source) = checked_out().await;
    set(&copy, "a", json!({"n": 1})).await;
    set(&copy, "b", json!({"n": 1})).await;
    let asked = copy.outcome("source.commit", json!({})).await;
    set(&source, "b", json!({"other": 1})).await;
    assert!(approve(&copy, asked).await.is_err());

    set(&source, "a", json!({"n": 2})).await;
    let hint = "Check it out with overwrite, and make your change again.";
    let conflict = json!({"id": "a", "fields": ["props.n"], "hint": hint});
    assert_eq!(commit(&copy).await["conflicts"], json!([conflict]));
    assert_eq!(source.get("b").await["props"]["n"], 0);
    assert_eq!(
        copy.call("source.checkout", json!({"resource": "source"})).await["kept"],
        json!(["a", "b"])
    );
    copy.call(
        "source.checkout",
        json!({"resource": "source", "filter": {"ids": ["a"]}, "overwrite": true}),
    )
    .await;
    assert_eq!(commit(&copy).await["modified"], 1);
}

#[tokio::test]
async fn an_undone_checkout_deletes_nothing_and_an_unfit_source_is_refused() {
    let (copy, source) = checked_out().await;
    copy.call("history.undo", json!({})).await;
    assert_eq!(commit(&copy).await["status"], "noop");
    assert_eq!(source.all().await.as_array().unwrap().len(), 3);

    copy.create("plan", "geo", json!({"localUnit": "m"})).await;
    copy.create("table", "records", json!({})).await;
    for (resource, words) in
        [("plan", "has the crs"), ("table", "not a geo"), ("main", "its own source")]
    {
        copy.refuses("source.checkout", json!({"resource": resource}), words).await;
    }
}

#[tokio::test]
async fn overwriting_drops_an_edited_copy_of_what_the_source_has_deleted() {
    let (copy, source) = checked_out().await;
    set(&copy, "a", json!({"n": 1})).await;
    set(&copy, "b", json!({"n": 1})).await;
    source.call("features.remove", json!({"ids": ["a"]})).await;
    assert!(commit(&copy).await["conflicts"][0]["hint"].as_str().unwrap().contains("filter.ids"));

    let again = |overwrite| json!({"resource": "source", "filter": {"ids": ["a", "scratch"]}, "overwrite": overwrite});
    assert_eq!(copy.call("source.checkout", again(false)).await["kept"], json!(["a"]));
    assert_eq!(copy.call("source.checkout", again(true)).await["removed"], json!(["a"]));

    let left = copy.call("features.query", json!({"ids": ["a", "scratch"]})).await;
    assert_eq!((&left["count"], &left["samples"][0]["id"]), (&json!(1), &json!("scratch")));
    assert_eq!(commit(&copy).await["modified"], 1);
}

#[tokio::test]
async fn undo_stops_at_a_commit_so_that_later_changes_reach_the_source() {
    let (mut copy, _) = checked_out().await;
    copy.call("features.add", json!({"features": [{"id": "d", "x": 4, "y": 4}]})).await;
    commit(&copy).await;
    set(&copy, "d", json!({"n": 1})).await;
    copy.restart().await;
    copy.call("history.undo", json!({})).await;

    copy.refuses("history.undo", json!({}), "cannot be undone").await;

    copy.call("features.remove", json!({"ids": ["d"]})).await;
    assert_eq!(commit(&copy).await["removed"], 1);
}

/// A document elsewhere, whose answer to the first write is lost.
struct Remote(Desk, AtomicBool);

#[async_trait::async_trait]
impl Resource for Remote {
    fn about(&self) -> ResourceInfo {
        ResourceInfo { id: "remote".into(), description: String::new() }
    }

    async fn query(&self, query: Query) -> Result<Items, Fault> {
        self.0.outcome("document.entities", json!(query)).await.into_result()
    }

    async fn invoke(&self, invocation: Invocation) -> Outcome {
        let writes = invocation.id == "document.apply" && !invocation.dry_run;
        let outcome = self.0.send(invocation.on("main")).await;
        match writes && !self.1.swap(true, SeqCst) {
            true => Outcome::new(
                outcome.capability_id,
                Err(Fault::new(Code::Unavailable, "cut off", "")),
            ),
            false => outcome,
        }
    }
}

#[tokio::test]
async fn a_commit_that_is_cut_off_between_its_writes_finishes_without_writing_twice() {
    let (copy, source) = (Desk::new("geo", json!({})).await, Desk::new("geo", json!({})).await);
    fill(&source).await;
    copy.funnel.add_resource(Arc::new(Remote(source.clone(), false.into()))).unwrap();
    copy.call("source.checkout", json!({"resource": "remote"})).await;
    set(&copy, "a", json!({"n": 1})).await;

    assert_eq!(commit(&copy).await["status"], "committed");
    assert_eq!(source.call("runtime.stats", json!({})).await["seq"], 2);
    assert_eq!(commit(&copy).await["status"], "noop");
}
