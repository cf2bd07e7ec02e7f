//! The backends of experiments.

mod cluster;
mod kept;
mod local;
mod poller;
mod slurm;

pub use self::{
    cluster::{Cluster, Polled, Setback, Sighting, Stage, allowed},
    local::{Local, LocalOptions},
    slurm::{Slurm, SlurmAllocations, SlurmOptions},
};
