//! What differs for a keeper that is a cluster's job.

use std::{env, io};

use nix::sys::{
    signal::{SigSet, Signal},
    signalfd::{SfdFlags, SignalFd},
};

use crate::protocol::Spec;

/// The cluster's word on what the job may use, beside those that start with `SLURM_`.
const DEVICE_VARIABLES: [&str; 3] =
    ["CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"];

/// A cluster ends a job with SIGTERM to all its processes. The keeper outlasts that, so the child
/// has the cluster's time to save its work, and its end is recorded.
pub struct Eviction(SignalFd);

impl Eviction {
    pub fn has_come(&self) -> bool {
        self.0.read_signal().is_ok_and(|signal| signal.is_some())
    }
}

/// Must be called before there is a second thread.
pub fn enter(spec: &mut Spec) -> io::Result<Eviction> {
    spec.env.retain(|(name, _)| DEVICE_VARIABLES.iter().all(|device| name != device));
    let is_the_clusters =
        |name: &str| name.starts_with("SLURM_") || DEVICE_VARIABLES.contains(&name);
    spec.env.extend(env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_the_clusters)));
    let signals = SigSet::from(Signal::SIGTERM);
    signals.thread_block()?;
    Ok(Eviction(SignalFd::with_flags(&signals, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?))
}
