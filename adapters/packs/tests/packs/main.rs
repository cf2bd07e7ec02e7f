//! The packs, as callers of a funnel see them.
#![allow(clippy::unwrap_used)]

mod desk;
mod laws;
mod records;
