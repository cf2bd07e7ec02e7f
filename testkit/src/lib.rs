//! Tools for testing SAR from outside. They panic when something is amiss.

pub mod clusters;
pub mod conformance;
pub mod crash;
pub mod decisions;
pub mod eval;
pub mod experiments;
mod faulty_disk;
pub mod forge;
mod gate;
pub mod graphs;
mod lab;
pub mod model;
mod observed_git;
pub mod processes;
pub mod proxy;
pub mod simulator;
mod world;

use std::time::Duration;

pub use faulty_disk::{DiskFault, FaultyDisk};
pub use gate::Gate;
pub use lab::Lab;
pub use observed_git::observe_git;
pub use world::{Finished, World};

/// The dummy key that every [`World`] has in its variable `KEY`.
pub const KEY: &str = "sk-dummy-0123456789";

/// How long a test waits for anything before it fails.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// Runs `work`, and panics instead of waiting for it for ever.
pub fn in_time<T: Send + 'static>(what: &str, work: impl FnOnce() -> T + Send + 'static) -> T {
    let (done, outcome) = std::sync::mpsc::channel();
    std::thread::spawn(move || done.send(work()));
    outcome.recv_timeout(PATIENCE).unwrap_or_else(|error| panic!("waiting for {what}: {error}"))
}

/// Panics where there is any network but loopback.
pub fn assert_offline() {
    let routes = std::fs::read_to_string("/proc/net/route").unwrap();
    assert_eq!(
        routes.lines().skip(1).count(),
        0,
        "real programs run only without a network: use .ci/real"
    );
}
