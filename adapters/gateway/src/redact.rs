//! Keeps a key that the upstream echoes from reaching the client, wherever the chunks break.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use axum::http::HeaderMap;
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream::BoxStream};
use memchr::{memchr_iter, memmem::Finder};
use secrecy::{ExposeSecret, SecretString};

use crate::{
    outbound,
    translate::{MAX_REPLY_BYTES, Relay, Trouble},
};

const MASK: &[u8] = b"[redacted]";
/// Local servers take placeholders such as `none` for a key, and those are words of ordinary errors.
const SHORTEST_SECRET: usize = 8;
/// A model may well write a longer placeholder, such as `lm-studio`, and a mask would spoil its edit.
const SHORTEST_SECRET_IN_SUCCESS: usize = 16;
const RELEASE_PATIENCE: Duration = Duration::from_secs(5);
/// Headers that belong to one hop, or carry a credential.
const NOT_FORWARDED: [&str; 14] = [
    "host",
    "connection",
    "keep-alive",
    "te",
    "trailer",
    "upgrade",
    "transfer-encoding",
    "content-length",
    "accept-encoding",
    "authorization",
    "proxy-authorization",
    "x-api-key",
    "cookie",
    "set-cookie",
];

pub struct Redactor {
    /// The key as it is, and as JSON may spell it.
    spellings: Vec<Finder<'static>>,
    /// The end of what has come, held back because the key could start there.
    held: Bytes,
}

pub struct Redacted {
    chunks: BoxStream<'static, reqwest::Result<Bytes>>,
    redactor: Redactor,
    has_ended: bool,
}

impl Redactor {
    pub fn new(key: Option<&SecretString>) -> Self {
        let key = key.map(ExposeSecret::expose_secret).filter(|key| key.len() >= SHORTEST_SECRET);
        let mut spellings = Vec::from_iter(key.into_iter().flat_map(|key| {
            let escaped = key.replace('\\', "\\\\").replace('"', "\\\"");
            [key.to_owned(), escaped.clone(), escaped.replace('/', "\\/")]
        }));
        spellings.dedup();
        Self {
            spellings: spellings.iter().map(|it| Finder::new(it).into_owned()).collect(),
            held: Bytes::new(),
        }
    }

    pub fn forwardable(&self, headers: &HeaderMap) -> HeaderMap {
        let kept = headers.iter().filter(|(name, value)| {
            !NOT_FORWARDED.contains(&name.as_str())
                && self.spellings.iter().all(|key| key.find(value.as_bytes()).is_none())
        });
        kept.map(|(name, value)| (name.clone(), value.clone())).collect()
    }

    pub fn apply(mut self, reply: reqwest::Response) -> Redacted {
        let is_short = |key: &Finder| key.needle().len() < SHORTEST_SECRET_IN_SUCCESS;
        if reply.status().is_success() && self.spellings.iter().any(is_short) {
            self.spellings.clear();
        }
        Redacted { chunks: reply.bytes_stream().boxed(), redactor: self, has_ended: false }
    }

    fn push(&mut self, chunk: Bytes) -> Bytes {
        let mut pending =
            if self.held.is_empty() { chunk } else { [&self.held[..], &chunk].concat().into() };
        for key in self.spellings.iter() {
            let (mut clean, mut copied) = (Vec::new(), 0);
            for start in key.find_iter(&pending) {
                clean.extend([&pending[copied..start], MASK].concat());
                copied = start + key.needle().len();
            }
            if copied > 0 {
                pending = [&clean, &pending[copied..]].concat().into();
            }
        }
        let doubtful = self.spellings.iter().map(Finder::needle).filter_map(|key| {
            let tail = &pending[pending.len().saturating_sub(key.len())..];
            memchr_iter(key[0], tail).map(|at| &tail[at..]).find(|end| key.starts_with(end))
        });
        let doubtful = doubtful.map(<[u8]>::len).max().unwrap_or(0);
        self.held = pending.split_off(pending.len() - doubtful);
        pending
    }
}

impl Redacted {
    pub async fn whole(&mut self) -> Result<Vec<u8>, Trouble> {
        let mut body = Vec::new();
        while let Some(chunk) = self.next().await {
            body.extend_from_slice(&chunk?);
            if body.len() > MAX_REPLY_BYTES {
                return Err(Relay::too_large());
            }
        }
        Ok(body)
    }

    /// Reads past the reply's last event, since only then can the connection be used again.
    pub fn release(self) {
        if !self.has_ended {
            tokio::spawn(tokio::time::timeout(RELEASE_PATIENCE, self.chunks.take(16).count()));
        }
    }
}

impl Stream for Redacted {
    type Item = Result<Bytes, Trouble>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Self::Item>> {
        if self.has_ended {
            return Poll::Ready(None);
        }
        let chunk = ready!(self.chunks.poll_next_unpin(context));
        self.has_ended = !matches!(chunk, Some(Ok(_)));
        Poll::Ready(Some(match chunk {
            Some(Ok(chunk)) => Ok(self.redactor.push(chunk)),
            Some(Err(error)) => Err(outbound::unreachable(&error)),
            None => Ok(std::mem::take(&mut self.redactor.held)),
        }))
    }
}
