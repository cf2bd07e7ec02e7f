//! Where experiments and placed Agents may run.

use std::sync::Arc;

use sar_actors::{
    experiment::backend::Backend,
    session::process::{Allocator, Processes},
};
use sar_jobs::{
    Inspire, InspireOptions, Local, LocalOptions, Polled, Ray, RayOptions, Slurm, SlurmAllocations,
    SlurmOptions,
};

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum BackendKind {
    Local,
    Slurm,
    Ray,
    Inspire,
}

#[derive(Clone, Debug)]
pub struct Backends {
    /// The first is the default.
    pub allowed: Vec<BackendKind>,
    pub local: LocalOptions,
    pub slurm: SlurmOptions,
    pub ray: RayOptions,
    pub inspire: InspireOptions,
    /// `HOST:PORT`, where the keepers of placed Agents reach this daemon.
    pub cluster_listen: Option<String>,
}

impl Default for Backends {
    fn default() -> Self {
        let (local, slurm, ray, inspire, cluster_listen) = Default::default();
        Self { allowed: vec![BackendKind::Local], local, slurm, ray, inspire, cluster_listen }
    }
}

impl Backends {
    pub(crate) fn allocator(&self) -> Option<Arc<dyn Allocator>> {
        self.allowed
            .contains(&BackendKind::Slurm)
            .then(|| Arc::new(SlurmAllocations::new(self.slurm.clone())) as _)
    }

    /// Those that need a keeper are left out where there is none.
    pub(crate) fn connect(
        &self,
        processes: Option<&Arc<dyn Processes>>,
    ) -> Vec<(String, Arc<dyn Backend>)> {
        let each = self.allowed.iter().filter_map(|kind| {
            let backend: Arc<dyn Backend> = match kind {
                BackendKind::Local => Arc::new(Local::new(processes?.clone(), self.local.clone())),
                BackendKind::Slurm => Arc::new(Polled::new(Slurm {
                    processes: processes?.clone(),
                    options: self.slurm.clone(),
                })),
                BackendKind::Ray => Arc::new(Polled::new(Ray::new(self.ray.clone()))),
                BackendKind::Inspire => Arc::new(Polled::new(Inspire::new(self.inspire.clone()))),
            };
            Some((format!("{kind:?}").to_lowercase(), backend))
        });
        each.collect()
    }
}
