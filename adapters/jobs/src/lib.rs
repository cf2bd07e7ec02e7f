//! The backends of experiments.

mod cluster;
mod inspire;
mod kept;
mod local;
mod poller;
mod ray;
mod report;
mod shared_files;
mod slurm;
mod wrapper;

pub use self::{
    cluster::{Cluster, Polled, Setback, Sighting, Stage, allowed},
    inspire::{Inspire, InspireOptions},
    local::{Local, LocalOptions},
    ray::{Ray, RayOptions},
    slurm::{Slurm, SlurmAllocations, SlurmOptions},
};
