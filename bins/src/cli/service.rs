//! `sarctl service`: `sard` under systemd.

use std::{env, path::PathBuf, time::Duration};

use clap::{Args, CommandFactory, Subcommand};
use sar_protocols::{Fault, text::join};
use sar_systemd::{Definition, Scope, Unit};
use serde_json::json;

use super::{Context, absolute, config_file::ConfigFile, daemon, output::Exit, sard::Sard};

#[derive(Subcommand)]
pub enum ServiceAction {
    /// Writes, enables and starts a unit for this data directory; running turns go on
    Install(Install),
    /// Stops and removes it; the data stays, and running turns go on
    Uninstall,
}

#[derive(Args)]
pub struct Install {
    /// A unit of the system, which needs root, instead of one of your own
    #[arg(long)]
    system: bool,
    /// Whom that runs as [default: the owner of the data directory]
    #[arg(long, value_name = "NAME", requires = "system")]
    user: Option<String>,
    /// The file of settings [default: sard.toml in the data directory]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// How long sard may hang before systemd restarts it
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = watchdog)]
    watchdog: Duration,
    /// Only prints the unit
    #[arg(long)]
    print: bool,
}

pub async fn execute(context: &Context, action: ServiceAction) -> Result<Exit, Fault> {
    if let ServiceAction::Install(arguments) = action {
        return install(context, arguments).await;
    }
    let Some(unit) = Unit::installed(context.dir()?.path()) else {
        let none = json!({"removed": false});
        return Ok(context.output.show(&none, |_| "This data directory has no unit."));
    };
    unit.uninstall().await?;
    let removed = json!({"removed": true, "unit": unit.name()});
    Ok(context.output.show(&removed, |_| format!("Stopped and removed {}.", unit.name())))
}

async fn install(context: &Context, arguments: Install) -> Result<Exit, Fault> {
    let (dir, scope) = (context.dir()?, if arguments.system { Scope::System } else { Scope::User });
    let unit = Unit::of(dir.path(), scope)?;
    let definition = Definition {
        sard: daemon::executable()?,
        config: arguments.config.as_deref().map(absolute).transpose()?,
        search_path: env::var_os("PATH"),
        watchdog: arguments.watchdog,
        user: arguments.user,
    };
    let (text, file) = (definition.render(&unit)?, unit.file().display().to_string());
    let mut shown = json!({"unit": unit.name(), "file": file, "text": text});
    if arguments.print {
        return Ok(context.output.show(&shown, |_| text.trim_end()));
    }
    // Before a daemon that works is stopped for one that would not start.
    ConfigFile::read(&Sard::command(), definition.config.as_deref(), &dir.config())?;
    unit.install(&text).await?;
    daemon::stop(context).await?;
    unit.start().await?;

    let notes = notes(&unit, &definition);
    shown["notes"] = json!(notes);
    Ok(context
        .output
        .show(&shown, |_| format!("Installed and started {file}.\n{}", notes.join("\n"))))
}

fn notes(unit: &Unit, definition: &Definition) -> Vec<String> {
    let is_lost = |name: &String| {
        let name = name.to_uppercase();
        let is_setting = ["SAR_", "OTEL_", "SSL_CERT_"].iter().any(|it| name.starts_with(it));
        (is_setting || name.ends_with("_PROXY")) && name != sar_protocols::env::DATA_DIR
    };
    let names = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    let lost = join(names.filter(is_lost));
    let notes = [
        (unit.scope() == Scope::System).then(|| {
            let (user, dir) = (definition.user_of(unit), unit.data_dir().display());
            format!("It runs as the user {user}, with its data in {dir}.")
        }),
        (!unit.outlasts_logout()).then(|| {
            "Run `loginctl enable-linger`, or it ends, with all turns, when you log out.".into()
        }),
        Some(
            "It has this shell's PATH, to find git, harnesses and cluster tools. \
            Install again when that changes."
                .into(),
        ),
        (!lost.is_empty()).then(|| {
            let edit = unit.command_line("systemctl", "edit");
            format!(
                "It does not get this shell's {lost}. Put settings in sard.toml, \
                and other variables in with `{edit}`."
            )
        }),
        Some(format!("Its log: {}", unit.command_line("journalctl", "-u"))),
    ];
    notes.into_iter().flatten().collect()
}

fn watchdog(text: &str) -> Result<Duration, &'static str> {
    let time = humantime::parse_duration(text).ok();
    time.filter(|time| (1..=86_400).contains(&time.as_secs())).ok_or("give a time from 1s to 24h")
}
