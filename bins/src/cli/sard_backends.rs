//! The options of `sard` for experiments and placement.

use clap::Args;
use sar_jobs::{LocalOptions, SlurmOptions};

use crate::{BackendKind, Backends};

#[derive(Args)]
#[command(next_help_heading = "Experiments (in each list, the first is the default)")]
pub struct BackendArguments {
    /// Where experiments may run
    #[arg(
        long,
        value_name = "KIND",
        env = "SAR_BACKENDS",
        value_delimiter = ',',
        default_value = "local"
    )]
    backends: Vec<BackendKind>,
    /// The CPUs that local jobs share [default: all]
    #[arg(long, value_name = "N", env = "SAR_JOB_CPUS", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    job_cpus: Option<u32>,
    /// The GPUs that they share, such as 0,1 [default: all]
    #[arg(long, value_name = "GPU", env = "SAR_JOB_GPUS", value_delimiter = ',')]
    job_gpus: Option<Vec<String>>,
    #[arg(long, value_name = "NAME", env = "SAR_SLURM_PARTITIONS", value_delimiter = ',')]
    slurm_partitions: Vec<String>,
    #[arg(long, value_name = "NAME", env = "SAR_SLURM_ACCOUNTS", value_delimiter = ',')]
    slurm_accounts: Vec<String>,
    /// Where Agents that are placed on Slurm reach this daemon, by TLS
    #[arg(long, value_name = "HOST:PORT", env = "SAR_CLUSTER_LISTEN")]
    cluster_listen: Option<String>,
}

impl From<BackendArguments> for Backends {
    fn from(given: BackendArguments) -> Self {
        let all = LocalOptions::default();
        let gpus = given.job_gpus.unwrap_or(all.gpus).into_iter().filter(|gpu| !gpu.is_empty());
        Self {
            allowed: given.backends,
            local: LocalOptions { cpus: given.job_cpus.unwrap_or(all.cpus), gpus: gpus.collect() },
            slurm: SlurmOptions {
                partitions: given.slurm_partitions,
                accounts: given.slurm_accounts,
            },
            cluster_listen: given.cluster_listen,
        }
    }
}
