use std::collections::VecDeque;

use sar_protocols::{
    Fault,
    api::{FeedEvent, FeedPage, ReadFeed},
};

use super::Api;

/// How long one read waits. A token that expires meanwhile is noticed at its end.
const WAIT_MS: u64 = 60_000;

/// Follows `events.read`. It holds one page, and reads the next only when asked.
pub struct Events<A> {
    api: A,
    /// Its `after` lies beyond `unread`.
    query: ReadFeed,
    unread: VecDeque<FeedEvent>,
    cursor: String,
}

impl<A: Api> Events<A> {
    pub async fn open(api: A, query: ReadFeed) -> Result<Self, Fault> {
        let first = ReadFeed { wait_ms: 0, ..query.clone() };
        let FeedPage { events, next } = api.call("events.read", first).await?;
        let (cursor, unread) = match query.after {
            Some(after) => (after, events.into()),
            None => (next.clone(), VecDeque::new()),
        };
        let query = ReadFeed { after: Some(next), wait_ms: WAIT_MS, ..query };
        Ok(Self { api, query, unread, cursor })
    }

    /// Opened again after this, it misses and repeats nothing.
    pub fn cursor(&self) -> &str {
        &self.cursor
    }

    /// Waits for the next event. Neither cancelling it nor an error loses one.
    pub async fn next(&mut self) -> Result<FeedEvent, Fault> {
        loop {
            if let Some(event) = self.unread.pop_front() {
                self.cursor.clone_from(&event.cursor);
                return Ok(event);
            }
            let FeedPage { events, next } =
                self.api.call("events.read", self.query.clone()).await?;
            (self.unread, self.query.after) = (events.into(), Some(next));
        }
    }
}
