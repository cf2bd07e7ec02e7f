//! The packs, as callers of a funnel see them.
#![allow(clippy::unwrap_used)]

mod desk;
mod geo;
mod geojson;
mod laws;
mod records;
mod samples;
mod source;
