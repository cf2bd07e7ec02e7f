//! `sard`: the runtime, until it is told to stop.

use std::{
    io::{self, Write},
    net::SocketAddr,
    num::NonZero,
    path::{Path, PathBuf},
    time::Duration,
};

use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sar_protocols::{Fault, OrFault};
use sar_systemd::Systemd;
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::{filter::Targets, prelude::*};

use super::{
    config_file::ConfigFile, output::Output, sard_backends::BackendArguments,
    sard_unattended::UnattendedArguments,
};
use crate::{Config, Runtime};

/// The SAR daemon. It stays in the foreground, and turns that are running outlive it.
#[derive(Parser)]
#[command(name = "sard", version, after_help = SETTINGS)]
pub struct Sard {
    /// [default: $SAR_DATA_DIR, or ~/.local/state/sar]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// The file of settings [default: sard.toml in the data directory]
    #[arg(long, value_name = "FILE", env = "SAR_CONFIG")]
    config: Option<PathBuf>,
    /// Checks the settings, shows where each comes from, and exits
    #[arg(long)]
    check_config: bool,
    /// Where the HTTP API listens, beside the socket in the data directory
    #[arg(long, value_name = "ADDR", env = "SAR_LISTEN", default_value = "127.0.0.1:0")]
    listen: SocketAddr,
    /// Turns of Workers that may run at once [default: 10]
    #[arg(long, value_name = "N", env = "SAR_WORKER_SLOTS")]
    worker_slots: Option<NonZero<usize>>,
    /// Turns of Main that may run at once [default: 10]
    #[arg(long, value_name = "N", env = "SAR_MAIN_SLOTS")]
    main_slots: Option<NonZero<usize>>,
    /// The wait before a failed turn's first retry [default: 2s]
    #[arg(long, value_name = "TIME", env = "SAR_RETRY_WAIT", value_parser = humantime::parse_duration)]
    retry_wait: Option<Duration>,
    /// How long a harness stays resident between turns [default: 10m]
    #[arg(long, value_name = "TIME", env = "SAR_RESIDENT_FOR", value_parser = humantime::parse_duration)]
    resident_for: Option<Duration>,
    /// How long a running turn outlives this daemon [default: 24h]
    #[arg(long, value_name = "TIME", env = "SAR_KEEPER_GRACE", value_parser = humantime::parse_duration)]
    keeper_grace: Option<Duration>,
    /// Further variables that Agents inherit, separated by commas
    #[arg(long, value_name = "VAR", env = "SAR_PASS_ENV", value_delimiter = ',')]
    pass_env: Vec<String>,
    /// Further paths that confined Agents may write, separated by colons
    #[arg(long, value_name = "PATH", env = "SAR_WRITABLE", value_delimiter = ':')]
    writable: Vec<PathBuf>,
    /// Folders of skills to search before ~/.agents/skills, separated by colons
    #[arg(long, value_name = "DIR", env = "SAR_SKILL_ROOTS", value_delimiter = ':')]
    skill_roots: Vec<PathBuf>,
    /// Takes over a data directory that another host has used
    #[arg(long)]
    adopt_host: bool,
    /// error, warn, info, debug or trace
    #[arg(long, value_name = "LEVEL", env = "SAR_LOG", default_value = "info")]
    log: tracing::Level,
    /// How `sarctl` starts it: in a session of its own, logging to a file
    #[arg(long, hide = true)]
    detached: bool,
    #[command(flatten)]
    unattended: UnattendedArguments,
    #[command(flatten)]
    http: super::sard_http::HttpArguments,
    #[command(flatten)]
    backends: BackendArguments,
    #[command(flatten)]
    traces: super::sard_traces::TraceArguments,
    #[command(flatten)]
    disk: super::sard_disk::DiskArguments,
}

const SETTINGS: &str = "Each long option is also a key of sard.toml, as in `worker-slots = 4`.
An option overrides its variable, and both override the file.";

/// Runs `sard` with this process's arguments, and returns its exit code. Call it before any thread
/// is started.
pub fn sard() -> u8 {
    // SAFETY: there is no other thread yet.
    #[allow(unsafe_code)]
    let inherited = unsafe { Systemd::take_from_environment() };
    // Mistakes are reported by the second pass, which has the file's settings too.
    let given = Sard::command().ignore_errors(true).get_matches();
    let is_detached = given.get_one("detached") == Some(&true);
    // One that `sarctl` has started is not the service whose variables it may have been left.
    let systemd = if is_detached { Systemd::default() } else { inherited };
    run(&given, &systemd).map_or_else(
        |fault| {
            systemd.failed(&fault);
            if is_detached {
                // `sarctl` reports it, unless it has gone too.
                let _ = writeln!(io::stdout(), "{}", serde_json::json!(fault));
            }
            Output { is_json: false }.fault(fault) as u8
        },
        |()| 0,
    )
}

fn run(given: &ArgMatches, systemd: &Systemd) -> Result<(), Fault> {
    let mut file = config_file(given)?;
    let matches = file.complete(Sard::command(), given, &Vec::from_iter(std::env::args_os()));
    let matches = matches.unwrap_or_else(|error| error.exit());
    let arguments = Sard::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    tracing_subscriber::fmt()
        .with_writer(super::sard_disk::log)
        .with_max_level(arguments.log)
        .log_internal_errors(false)
        .finish()
        // It would log each MCP request.
        .with(Targets::new().with_default(arguments.log).with_target("rmcp", tracing::Level::ERROR))
        .init();
    if arguments.check_config {
        arguments.into_config()?;
        Output { is_json: false }.show(&(), |()| file.explain(&Sard::command(), &matches));
        return Ok(());
    } else if arguments.detached {
        sar_process::close_inherited_descriptors();
    }
    let runtime = tokio::runtime::Runtime::new().or_fault("start")?;
    let served = runtime.block_on(serve(arguments, systemd));
    runtime.shutdown_background();
    served
}

/// What a daemon would be given that was started from here.
pub fn config_for(dir: &Path) -> Result<Config, Fault> {
    let typed = ["sard".into(), "--data-dir".into(), dir.into()];
    let given = Sard::command().ignore_errors(true).get_matches_from(&typed);
    let matches = config_file(&given)?.complete(Sard::command(), &given, &typed);
    let arguments = matches.and_then(|matches| Sard::from_arg_matches(&matches));
    arguments
        .map_err(|error| Fault::invalid(super::usage_problem(&error), "Correct the variable."))?
        .into_config()
}

fn config_file(given: &ArgMatches) -> Result<ConfigFile, Fault> {
    let path = |id| given.get_one::<PathBuf>(id).cloned();
    let usual = super::data_dir(path("data_dir"))?.config();
    ConfigFile::read(&Sard::command(), path("config").as_deref(), &usual)
}

async fn serve(arguments: Sard, systemd: &Systemd) -> Result<(), Fault> {
    let is_detached = arguments.detached;
    if is_detached {
        rustix::process::setsid().or_fault("leave the terminal's session")?;
    }
    // Each live run holds a few descriptors. Failing to get more only lowers how many fit.
    let open_files = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: open_files.maximum, ..open_files });
    let mut terminate = signal(SignalKind::terminate()).or_fault("listen for signals")?;
    let mut interrupt = signal(SignalKind::interrupt()).or_fault("listen for signals")?;

    let runtime = systemd.during_start(Runtime::start(arguments.into_config()?)).await?;
    if is_detached {
        detach(&runtime).or_fault("open sard's log")?;
    }
    tracing::info!(data_dir = %runtime.data_dir().path().display(), "ready");
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        () = runtime.attend(systemd) => {}
    }
    systemd.stopping();
    runtime.close().await;
    tracing::info!("stopped");
    Ok(())
}

fn detach(runtime: &Runtime) -> io::Result<()> {
    std::env::set_current_dir("/")?;
    super::sard_disk::log_to(runtime.data_dir().log())
}

impl Sard {
    fn into_config(self) -> Result<Config, Fault> {
        let mut config = Config::new(super::data_dir(self.data_dir)?.path());
        self.unattended.apply(&mut config)?;
        self.disk.apply_to(&mut config);
        let Config { policy, keepers, .. } = &mut config;
        policy.worker_slots = self.worker_slots.map_or(policy.worker_slots, NonZero::get);
        policy.main_slots = self.main_slots.map_or(policy.main_slots, NonZero::get);
        policy.retry_wait = self.retry_wait.unwrap_or(policy.retry_wait);
        policy.resident_for = self.resident_for.unwrap_or(policy.resident_for);
        let skill_roots: Result<Vec<_>, _> =
            self.skill_roots.iter().map(|root| super::absolute(root)).collect();
        policy.skill_roots.splice(..0, skill_roots?);
        keepers.grace = self.keeper_grace.unwrap_or(keepers.grace);
        (keepers.pass_env, keepers.writable) = (self.pass_env, self.writable);
        Ok(Config {
            listen: Some(self.listen),
            allowed: self.http.into(),
            adopt_host: self.adopt_host,
            backends: self.backends.into(),
            otlp: self.traces.receiver()?,
            ..config
        })
    }
}
