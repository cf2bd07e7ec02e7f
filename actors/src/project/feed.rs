use sar_protocols::{Fault, RunId, api::FeedEvent};
use sar_runtime::{funnel::Feed, journal::LogRow};
use serde_json::json;

use super::{describe::describe, runs::stream};

/// The runs' events, as a part of `events.read`.
pub struct RunFeed;

impl Feed for RunFeed {
    fn guard(&self) -> &str {
        "run.events"
    }

    fn events(&self, row: &LogRow) -> Result<Vec<FeedEvent>, Fault> {
        let run = RunId::from_bits(row.stream.0);
        if stream(run) != row.stream {
            return Ok(Vec::new());
        }
        let events = row.records()?.into_iter().map(|record| {
            let event = describe(run, &record);
            let (kind, run) = (event.kind.clone(), Some(run.to_string()));
            FeedEvent { kind, at: record.at, run, data: json!(event), ..FeedEvent::default() }
        });
        Ok(events.collect())
    }
}
