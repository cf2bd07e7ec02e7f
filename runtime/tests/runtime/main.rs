#![allow(clippy::unwrap_used)]

mod funnel;
mod journal;
