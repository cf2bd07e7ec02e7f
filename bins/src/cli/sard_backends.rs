//! The options of `sard` for experiments and placement.

use std::path::{PathBuf, absolute};

use clap::Args;
use sar_jobs::{InspireOptions, LocalOptions, RayOptions, SlurmOptions};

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
    /// Ray's dashboard
    #[arg(long, value_name = "URL", env = "SAR_RAY_URL", default_value = "http://127.0.0.1:8265")]
    ray_url: String,
    #[arg(long, value_name = "FILE", env = "SAR_RAY_TOKEN_FILE", value_parser = |path: &str| absolute(path))]
    ray_token_file: Option<PathBuf>,
    #[arg(long, value_name = "PROGRAM", env = "SAR_INSPIRE_BIN", default_value = "inspire")]
    inspire_bin: PathBuf,
    #[arg(long, value_name = "NAME", env = "SAR_INSPIRE_PROJECTS", value_delimiter = ',')]
    inspire_projects: Vec<String>,
    #[arg(long, value_name = "NAME", env = "SAR_INSPIRE_GROUPS", value_delimiter = ',')]
    inspire_groups: Vec<String>,
    #[arg(long, value_name = "NAME", env = "SAR_INSPIRE_WORKSPACE")]
    inspire_workspace: Option<String>,
    /// The image of jobs that name none
    #[arg(long, value_name = "NAME", env = "SAR_INSPIRE_IMAGE")]
    inspire_image: Option<String>,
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
            ray: RayOptions { url: given.ray_url, token_file: given.ray_token_file },
            inspire: InspireOptions {
                program: given.inspire_bin,
                projects: given.inspire_projects,
                groups: given.inspire_groups,
                workspace: given.inspire_workspace,
                image: given.inspire_image,
            },
            cluster_listen: given.cluster_listen,
        }
    }
}
