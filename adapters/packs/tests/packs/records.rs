use serde_json::{Value, json};

use crate::desk::Desk;

async fn filled() -> Desk {
    let desk = Desk::new("records", json!({})).await;
    let records = json!([
        {"id": "a", "x": 0, "y": 0, "props": {"kind": "well", "depth": 12.0}},
        {"id": "b", "x": 4, "y": 2, "props": {"kind": "well"}},
        {"id": "c", "x": 9, "y": 9, "props": {"kind": "pump"}},
    ]);
    desk.call("records.add", json!({"records": records})).await;
    desk
}

async fn found(desk: &Desk, query: Value) -> String {
    let records = desk.call("records.query", query).await["records"].take();
    records.as_array().unwrap().iter().map(|it| it["id"].as_str().unwrap()).collect()
}

#[tokio::test]
async fn a_query_ands_its_filters_and_says_what_it_leaves_out() {
    let desk = filled().await;
    assert_eq!(found(&desk, json!({})).await, "abc");
    assert_eq!(found(&desk, json!({"ids": ["c", "x", "a", "c"]})).await, "ac");
    assert_eq!(found(&desk, json!({"propsEquals": {"depth": 12}})).await, "a");
    let both = json!({"propsEquals": {"kind": "well"}, "bbox": [4, 2, 9, 9]});
    assert_eq!(found(&desk, both).await, "b");

    let page = desk.call("records.query", json!({"limit": 2})).await;
    assert_eq!((&page["count"], &page["hasMore"]), (&json!(3), &json!(true)));
    assert_eq!(found(&desk, json!({"offset": 2})).await, "c");
    desk.refuses("records.query", json!({"bbox": [9, 0, 0, 9]}), "minimum above").await;
}

#[tokio::test]
async fn edits_are_undone_one_by_one_even_after_a_restart() {
    let mut desk = filled().await;
    let start = desk.all().await;
    desk.call("records.translate", json!({"ids": ["a", "a"], "dx": 1.5, "dy": -2})).await;
    desk.call("runtime.checkpoint", json!({})).await;
    desk.call("records.setProps", json!({"ids": ["a"], "props": {"n": null}, "unset": ["depth"]}))
        .await;
    desk.call("records.remove", json!({"target": {"filter": {"bbox": [1, 1, 9, 9]}}})).await;
    desk.restart().await;

    let moved = json!({"id": "a", "x": 1.5, "y": -2.0, "props": {"kind": "well", "n": null}});
    assert_eq!(desk.all().await, json!([moved]));
    for _ in 0..3 {
        desk.call("history.undo", json!({})).await;
    }
    assert_eq!(desk.all().await, start);
}

#[tokio::test]
async fn a_bad_edit_is_refused_whole() {
    let desk = filled().await;
    let add = |ids: [&str; 2]| json!({"records": ids.map(|id| json!({"id": id, "x": 0, "y": 0}))});
    desk.refuses("records.add", add(["new", "a"]), "`a` exists already").await;
    desk.refuses("records.add", add(["new", "new"]), "given twice").await;
    desk.refuses("records.add", add(["new", ""]), "cannot be an id").await;
    desk.refuses("records.remove", json!({"ids": ["a", "x"]}), "has no `x`").await;
    desk.refuses("records.remove", json!({"ids": []}), "nothing is chosen").await;
    desk.refuses("records.remove", json!({}), "exactly one of").await;

    let (far, before) = (json!({"ids": ["a"], "dx": 1e308, "dy": 0}), desk.get("a").await);
    desk.call("records.translate", far.clone()).await;
    desk.refuses("records.translate", far, "range of numbers").await;
    desk.refuses("document.apply", json!({"diff": {"removed": [before]}}), "is not as").await;
    let swap = json!({"id": "b", "before": desk.get("b").await, "after": desk.get("c").await});
    desk.refuses("document.apply", json!({"diff": {"modified": [swap]}}), "must have the id").await;
}

#[tokio::test]
async fn the_macro_reaches_every_match_and_is_undone_as_one() {
    let desk = filled().await;
    let many = vec![json!({"x": 0, "y": 0, "props": {"kind": "well"}}); 1100];
    desk.call("records.add", json!({"records": many})).await;
    let nudge =
        |kind| desk.call("workflow.highlightAndNudge", json!({"propsEquals": {"kind": kind}}));
    let marked = || desk.call("records.query", json!({"propsEquals": {"highlighted": true}}));

    assert_eq!(nudge("none").await["count"], 0);
    assert_eq!(nudge("well").await["count"], 1102);
    assert_eq!((&marked().await["count"], &desk.get("b").await["x"]), (&json!(1102), &json!(5.0)));
    desk.call("history.undo", json!({})).await;
    assert_eq!((&marked().await["count"], &desk.get("b").await["x"]), (&json!(0), &json!(4.0)));
    let focused = desk.call("view.focus", json!({"ids": ["a", "b"]})).await;
    assert_eq!(focused["center"], json!([2.0, 1.0]));
}
