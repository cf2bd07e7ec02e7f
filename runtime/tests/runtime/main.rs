#![allow(clippy::unwrap_used)]

mod forgetting;
mod funnel;
mod journal;
