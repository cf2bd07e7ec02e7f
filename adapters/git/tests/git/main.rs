//! The Git ports, judged by the `git` program.
#![allow(clippy::unwrap_used)]

mod checkout;
mod merging;
mod planted;
mod random_edits;
mod repository;
mod rescue;
mod seed;
mod world;
mod write_back;
