//! Every capability, called with its sample.

use serde_json::{Value, json};

use crate::desk::Desk;

async fn each_sample_works(pack: &str, file: &str) {
    let file: Value = serde_json::from_str(file).unwrap();
    let calls = |key: &str| file[key].as_array().cloned().unwrap_or_default();
    let mut desk = Desk::new(pack, file["options"].clone()).await;
    let source = desk.create("source", pack, file["options"].clone()).await;
    for (desk, key) in [(&source, "sourceSetup"), (&desk, "setup")] {
        for call in calls(key) {
            desk.call(call["id"].as_str().unwrap(), call["input"].clone()).await;
        }
    }
    desk.call("runtime.checkpoint", json!({})).await;
    drop(source);
    desk.restart().await;
    let start = desk.all().await;
    for sample in calls("samples").into_iter().filter(|it| it["id"] != "source.commit") {
        let outcome = desk.outcome(sample["id"].as_str().unwrap(), sample["input"].clone()).await;
        assert!(outcome.ok, "{sample}: {outcome:?}");
        if let Some(diff) = outcome.diff {
            let changed = desk.all().await;
            desk.call("history.undo", json!({})).await;
            assert_eq!(desk.all().await, start, "{sample}");
            desk.call("document.apply", json!({"diff": diff})).await;
            assert_eq!(desk.all().await, changed, "{sample}");
            desk.call("history.undo", json!({})).await;
        }
    }
    let declared = desk.funnel.packs().find(|it| it.name() == pack).unwrap().descriptors();
    for own in declared.iter().filter(|it| it.category != "runtime") {
        assert!(calls("samples").iter().any(|it| it["id"] == own.id), "{} has no sample", own.id);
    }
}

#[tokio::test]
async fn each_of_records_works_and_is_undone() {
    each_sample_works("records", include_str!("../samples/records.json")).await;
}

#[tokio::test]
async fn each_of_geo_works_and_is_undone() {
    each_sample_works("geo", include_str!("../samples/geo.json")).await;
}
