//! All that happens, in the order of its commits, for those who may see it.

use std::time::Duration;

use sar_protocols::{
    Fault, Timestamp,
    api::{CapabilityKind, FeedEvent, FeedPage, ReadFeed},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::{Instant, timeout_at};

use super::{BASIC, Call, Capability};
use crate::journal::{Batch, LogRow, StreamId};

/// What becomes of approvals and jobs.
const NOTICES: StreamId = StreamId(2);
/// A reader far behind gets what has been found after this long, and a cursor to go on from.
const LONGEST_SCAN: Duration = Duration::from_millis(200);

/// Reads the streams of one kind of actor.
pub trait Feed: Send + Sync {
    /// The capability that a caller must be allowed in order to see these events.
    fn guard(&self) -> &str;

    /// Nothing for a row of any other stream.
    fn events(&self, row: &LogRow) -> Result<Vec<FeedEvent>, Fault>;
}

#[derive(Serialize, Deserialize)]
struct Notice {
    owner: String,
    event: FeedEvent,
}

pub(super) fn announce(
    batch: &mut Batch,
    kind: &str,
    owner: &str,
    (document, run): (Option<String>, Option<String>),
    data: Value,
) {
    let at = Timestamp::now();
    let event = FeedEvent { kind: kind.into(), at, document, run, data, ..FeedEvent::default() };
    batch.append(NOTICES, None, at, &[Notice { owner: owner.into(), event }]);
}

pub(super) fn capabilities() -> Vec<Capability> {
    let description =
        "Reads the events of the runs, documents, approvals and jobs that you may see.";
    vec![Capability::new(CapabilityKind::Read, "events.read", description, BASIC, read)]
}

/// A cursor is a row's position, and how many of that row's events have been read.
async fn read(call: Call, query: ReadFeed) -> Result<FeedPage, Fault> {
    let (journal, document) =
        (call.funnel().journal(), query.document.as_deref().or(call.document_name()));
    document.map(|name| call.funnel().document_for(&call.caller().grant, name)).transpose()?;
    let mut numbers = query.after.iter().flat_map(|it| it.split('-')).flat_map(str::parse::<u64>);
    let start = numbers.next().map_or_else(|| journal.log_end(), Ok)?;
    let seen = numbers.next().unwrap_or(0);
    if start > journal.log_end()? {
        return Err(Fault::invalid(
            "the cursor lies beyond the last event",
            "Start again without it.",
        ));
    }
    let (mut cursor, began) = (journal.follow_log(start), Instant::now());
    let mut page = FeedPage { events: Vec::new(), next: format!("{start}-{seen}") };
    let deadline = began + Duration::from_millis(query.wait_ms);
    while let Ok(rows) = timeout_at(deadline, cursor.next()).await {
        for row in rows? {
            let numbered = (1..).zip(visible(&call, &row)?);
            let wanted = numbered.filter(|(number, event)| {
                (row.position > start || *number > seen)
                    && (query.run.is_none() || event.run == query.run)
                    && (document.is_none() || event.document.as_deref() == document)
            });
            let position = row.position;
            page.events.extend(
                wanted
                    .map(|(number, it)| FeedEvent { cursor: format!("{position}-{number}"), ..it }),
            );
            page.next = (position + 1).to_string();
        }
        if !page.events.is_empty() || Instant::now() > deadline + LONGEST_SCAN {
            break;
        }
        // A revocation is audited, so it wakes this reader too.
        call.funnel().check_current(call.caller())?;
        tokio::task::yield_now().await;
    }
    call.funnel().check_current(call.caller()).map(|()| page)
}

fn visible(call: &Call, row: &LogRow) -> Result<Vec<FeedEvent>, Fault> {
    let (funnel, grant) = (call.funnel(), &call.caller().grant);
    if row.stream == NOTICES {
        let notices = row.records::<Notice>()?.into_iter().map(|record| record.event);
        let seen = notices.filter(|it| call.may_oversee(&it.owner, it.event.document.as_deref()));
        return Ok(seen.map(|notice| notice.event).collect());
    } else if let Some(document) = funnel.library().of_stream(row.stream) {
        let reading = document.capability(funnel, "document.entities");
        let may_read = reading.is_some_and(|it| grant.right_to(&it, document.name()).is_some());
        return if may_read { document.events(row) } else { Ok(Vec::new()) };
    }
    let allowed = funnel.0.feeds.iter().filter(|feed| funnel.allows(grant, feed.guard()));
    Ok(allowed.map(|feed| feed.events(row)).collect::<Result<Vec<_>, _>>()?.concat())
}

impl Call {
    /// Whether its caller may see what `owner` has asked for.
    pub(super) fn may_oversee(&self, owner: &str, document: Option<&str>) -> bool {
        let grant = &self.caller().grant;
        owner == self.caller().owner()
            || self.funnel().allows(grant, "approval.list")
                && document.is_none_or(|name| grant.reaches(name, false))
    }
}
