//! Keeps a key that the upstream echoes from reaching the harness, wherever the chunks break.

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use memchr::memmem::Finder;

const MASK: &[u8] = b"[redacted]";
/// Local servers take placeholders such as `none` for a key, and those are words of ordinary replies.
const SHORTEST_SECRET: usize = 8;

pub struct Redactor {
    key: Option<Finder<'static>>,
    /// The end of what has come, held back because the key could start there.
    held: Vec<u8>,
}

impl Redactor {
    pub fn new(key: &str) -> Self {
        Self {
            key: (key.len() >= SHORTEST_SECRET).then(|| Finder::new(key).into_owned()),
            held: Vec::new(),
        }
    }

    pub fn finds(&self, bytes: &[u8]) -> bool {
        self.key.as_ref().is_some_and(|key| key.find(bytes).is_some())
    }

    pub fn apply<E>(
        mut self,
        chunks: impl Stream<Item = Result<Bytes, E>>,
    ) -> impl Stream<Item = Result<Bytes, E>> {
        chunks.map(Some).chain(stream::iter([None])).map(move |chunk| match chunk {
            Some(chunk) => chunk.map(|chunk| self.push(chunk)),
            None => Ok(std::mem::take(&mut self.held).into()),
        })
    }

    fn push(&mut self, chunk: Bytes) -> Bytes {
        let Some(finder) = &self.key else { return chunk };
        let (key, pending) = (finder.needle(), [&self.held[..], &chunk].concat());
        let (mut clean, mut rest) = (Vec::with_capacity(pending.len()), &pending[..]);
        while let Some(start) = finder.find(rest) {
            clean.extend([&rest[..start], MASK].concat());
            rest = &rest[start + key.len()..];
        }
        let doubtful =
            (1..key.len()).rev().find(|length| rest.ends_with(&key[..*length])).unwrap_or(0);
        let (safe, held) = rest.split_at(rest.len() - doubtful);
        clean.extend(safe);
        self.held = held.into();
        clean.into()
    }
}
