//! Clusters for experiments: the real Slurm, the real Ray, and a stand-in for Inspire's CLI.

mod inspire;
mod ray;
mod site;
mod slurm;

pub use self::{inspire::InspireStandIn, ray::Ray, site::free_port, slurm::Slurm};
