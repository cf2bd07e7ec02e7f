//! The backends of experiments.

mod cluster;
mod poller;

pub use self::cluster::{Cluster, Polled, Setback, Sighting, Stage, allowed};
