//! The text of a unit file.

use std::{
    ffi::{OsStr, OsString},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};

use sar_protocols::Fault;

use crate::{Scope, Unit};

/// All that a unit says beside its data directory. Paths are absolute.
pub struct Definition {
    pub sard: PathBuf,
    pub config: Option<PathBuf>,
    pub search_path: Option<OsString>,
    pub watchdog: Duration,
    /// Whom a system unit runs as.
    pub user: Option<String>,
}

impl Definition {
    /// The chosen one, or else the owner of the data directory or of the folder that will hold it.
    pub fn user_of(&self, unit: &Unit) -> String {
        let owner = unit.data_dir().ancestors().find_map(|dir| Some(dir.metadata().ok()?.uid()));
        match (&self.user, owner) {
            (Some(user), _) => user.clone(),
            (None, Some(uid @ 1..)) => uid.to_string(),
            (None, _) => "root".into(),
        }
    }

    pub fn render(&self, unit: &Unit) -> Result<String, Fault> {
        if self.sard.to_string_lossy().contains(['"', '\'', '\\']) {
            return Err(Fault::invalid(
                format!("systemd cannot run {}", self.sard.display()),
                "Install SAR in a folder without quotes or backslashes in its path.",
            ));
        }
        let (dir, watchdog) = (quoted(unit.data_dir())?, self.watchdog.as_millis());
        // The colon keeps systemd from reading `$` as a variable.
        let mut command = format!(":{} {}", quoted(&self.sard)?, data_dir_option(unit.data_dir())?);
        if let Some(config) = &self.config {
            command += &format!(" --config {}", quoted(config)?);
        }
        let (mut needs, mut setting, mut target) = (String::new(), String::new(), "default");
        if unit.scope() == Scope::System {
            needs = format!(
                "Wants=network-online.target\nAfter=network-online.target\nRequiresMountsFor={dir}\n"
            );
            setting = format!("User={}\n", plain_name(&self.user_of(unit))?);
            target = "multi-user";
        }
        if let Some(path) = &self.search_path {
            let mut assignment = OsString::from("PATH=");
            assignment.push(path);
            setting += &format!("Environment={}\n", quoted(assignment)?);
        }
        Ok(format!(
            "\
# `sarctl service install` writes this file anew. Make your own changes with `systemctl edit`.
[Unit]
Description=Supervised Agent Runtime in {dir}
{needs}# A full disk can keep sard from starting for a long time, and systemd must keep trying.
StartLimitIntervalSec=0

[Service]
Type=notify
ExecStart={command}
{setting}Restart=on-failure
RestartSec=2
# A bad setting stays bad until somebody corrects it.
RestartPreventExitStatus=2
WatchdogSec={watchdog}ms
# A kill loses nothing, and a core dump would hold keys.
WatchdogSignal=SIGKILL
TimeoutStopSec=30
# Turns and experiments outlive sard, which adopts them at its next start.
KillMode=process
# An experiment that runs out of memory must not take sard with it.
OOMPolicy=continue
TasksMax=infinity

[Install]
WantedBy={target}.target
"
        ))
    }
}

/// By this a unit file is known to be that of a data directory.
pub fn data_dir_option(dir: &Path) -> Result<String, Fault> {
    Ok(format!("--data-dir {}", quoted(dir)?))
}

/// One word, which systemd reads back as it is.
fn quoted(word: impl AsRef<OsStr>) -> Result<String, Fault> {
    let word = word.as_ref();
    let text = word.to_str().filter(|text| !text.contains(char::is_control)).ok_or_else(|| {
        let hint = "Use a path that is UTF-8 and has no control characters.";
        Fault::invalid(format!("a unit file cannot hold {word:?}"), hint)
    })?;
    Ok(format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"").replace('%', "%%")))
}

fn plain_name(user: &str) -> Result<&str, Fault> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-.@".contains(c);
    Some(user).filter(|user| !user.is_empty() && user.chars().all(is_plain)).ok_or_else(|| {
        Fault::invalid(format!("{user:?} is not a user's name"), "Give the number from `id -u`.")
    })
}
