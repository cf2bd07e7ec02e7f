//! The pure rules, with time as an input and no process anywhere.
#![allow(clippy::unwrap_used)]

mod chores;
mod experiments;
mod failures;
mod groups;
mod replay;
mod routing;
mod schedules;
mod simulation;
mod slices;
mod user;
