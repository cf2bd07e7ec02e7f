//! Samples of the capabilities that every document has, made from the pack's own.

use sar_protocols::api::{Invocation, Nothing};
use serde_json::{Value, json};

use super::trials::DOCUMENT;
use crate::Lab;

pub const IDS: [&str; 13] = [
    "runtime.stats",
    "runtime.checkpoint",
    "document.get",
    "document.entities",
    "document.apply",
    "history.undo",
    "history.redo",
    "group.begin",
    "group.commit",
    "group.abort",
    "macro.define",
    "macro.remove",
    "macro.list",
];

/// Brings the document to where the call has something to do. `write` is one of the pack's.
pub async fn sample(lab: &Lab, id: &str, write: Option<&Invocation>) -> Invocation {
    let call = async |invocation: Invocation| lab.invoke(invocation.on(DOCUMENT)).await;
    let plain = |id| Invocation::new(id, Nothing {});
    let write = write.cloned().unwrap_or(plain("runtime.stats"));
    let steps = json!([{"id": "only", "capability": "runtime.stats"}]);
    let definition =
        json!({"id": "conformance.sample", "description": "A sample macro.", "steps": steps});
    let input = match id {
        "document.get" => {
            let entities = lab.entities(DOCUMENT).await.unwrap_or_default();
            json!({"ids": entities.iter().filter_map(|it| it["id"].as_str()).collect::<Vec<_>>()})
        }
        "document.apply" => json!({"diff": call(write.dry()).await.diff}),
        "history.undo" | "history.redo" => {
            call(write).await;
            if id == "history.redo" {
                call(plain("history.undo")).await;
            }
            Value::Null
        }
        "group.commit" | "group.abort" => {
            let begun = call(plain("group.begin")).await.output;
            call(Invocation { tx_group_id: begun["txGroupId"].as_str().map(Into::into), ..write })
                .await;
            begun
        }
        "macro.define" => definition,
        "macro.remove" => call(Invocation::new("macro.define", definition)).await.output,
        _ => Value::Null,
    };
    Invocation::new(id, input)
}
