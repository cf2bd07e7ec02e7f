//! The unit of one data directory, and `systemctl` for it.

use std::{
    env, fs,
    os::unix::{ffi::OsStrExt, fs::PermissionsExt},
    path::{Path, PathBuf},
    process::Stdio,
};

use sar_protocols::{Code, Fault, OrFault};
use sar_runtime::files::{unless_missing, write_durably};
use sha2::{Digest, Sha256};

use crate::definition::data_dir_option;

#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    User,
    System,
}

pub struct Unit {
    scope: Scope,
    name: String,
    file: PathBuf,
    data_dir: PathBuf,
}

impl Unit {
    /// `data_dir` is absolute, and need not exist.
    pub fn of(data_dir: &Path, scope: Scope) -> Result<Self, Fault> {
        let (data_dir, home) = (resolved(data_dir), env::home_dir());
        let usual = home.as_ref().map(|home| resolved(&home.join(".local/state/sar")));
        let name = match scope {
            Scope::User if usual.as_ref() == Some(&data_dir) => "sard.service".into(),
            _ => {
                let hash = Sha256::digest(data_dir.as_os_str().as_bytes());
                format!("sard-{}.service", hex::encode(&hash[..4]))
            }
        };
        let chosen =
            env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
        let folder = match (scope, chosen.or_else(|| Some(home?.join(".config")))) {
            (Scope::System, _) => "/etc/systemd/system".into(),
            (Scope::User, Some(config)) => config.join("systemd/user"),
            (Scope::User, None) => {
                return Err(Fault::invalid("there is no home to keep a unit in", "Set HOME."));
            }
        };
        Ok(Self { scope, file: folder.join(&name), name, data_dir })
    }

    pub fn installed(data_dir: &Path) -> Option<Self> {
        let each = [Scope::User, Scope::System].map(|scope| Self::of(data_dir, scope));
        each.into_iter().flatten().find(|unit| unit.own_text().is_some())
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn file(&self) -> &Path {
        &self.file
    }

    pub fn scope(&self) -> Scope {
        self.scope
    }

    pub fn data_dir(&self) -> &Path {
        &self.data_dir
    }

    /// Such as `systemctl --user restart sard.service`, for the user to type.
    pub fn command_line(&self, program: &str, verb: &str) -> String {
        match self.scope {
            Scope::User => format!("{program} --user {verb} {}", self.name),
            Scope::System => format!("sudo {program} {verb} {}", self.name),
        }
    }

    /// Writes and enables it. If systemd does not take it, the file is left as it was.
    pub async fn install(&self, text: &str) -> Result<(), Fault> {
        let before = self.own_text();
        if let Some(other) = Self::installed(&self.data_dir).filter(|it| it.scope != self.scope) {
            return Err(Fault::conflict(
                format!("this data directory has the unit {} already", other.file.display()),
                "Remove that first with `sarctl service uninstall`.",
            ));
        } else if before.is_none() && self.file.exists() {
            return Err(Fault::conflict(
                format!("{} is not the unit of this data directory", self.file.display()),
                "Move that file away first.",
            ));
        }
        self.put(Some(text))?;
        let enabled = async {
            self.systemctl(&["daemon-reload"]).await?;
            self.systemctl(&["enable", &self.name]).await
        };
        enabled.await.map(drop).or_else(|fault| self.put(before.as_deref()).and(Err(fault)))
    }

    /// The file goes even if systemd cannot be reached, so that `sarctl` starts daemons itself again.
    pub async fn uninstall(&self) -> Result<(), Fault> {
        let disabled = self.systemctl(&["disable", "--now", &self.name]).await;
        self.put(None)?;
        let told = disabled.and(self.systemctl(&["daemon-reload"]).await);
        told.map(drop).map_err(|fault| Fault {
            message: format!("{} is removed, but {fault}", self.file.display()),
            hint: "Stop a daemon that still runs with `sarctl daemon stop`.".into(),
            ..fault
        })
    }

    /// Returns when `sard` is ready.
    pub async fn start(&self) -> Result<(), Fault> {
        let Err(fault) = self.systemctl(&["start", &self.name]).await else { return Ok(()) };
        let said = self.property("StatusText").await.unwrap_or_default();
        let Some(cause) = said.strip_prefix(crate::notifier::FAILED) else { return Err(fault) };
        Err(Fault::new(
            Code::HandlerError,
            format!("{} cannot start: {cause}", self.name),
            format!("Its log: {}", self.command_line("journalctl", "-eu")),
        ))
    }

    /// Also ends a wait for the next restart. Tells whether there was anything to stop.
    pub async fn stop(&self) -> Result<bool, Fault> {
        if matches!(&*self.property("ActiveState").await?, "inactive" | "failed") {
            return Ok(false);
        }
        self.systemctl(&["stop", &self.name]).await.map(|_| true)
    }

    /// Whether its manager runs while the user is logged out.
    pub fn outlasts_logout(&self) -> bool {
        let lingers = |user| Path::new("/var/lib/systemd/linger").join(user).is_file();
        self.scope == Scope::System || env::var_os("USER").is_some_and(lingers)
    }

    fn own_text(&self) -> Option<String> {
        let option = data_dir_option(&self.data_dir).ok()?;
        fs::read_to_string(&self.file).ok().filter(|text| text.contains(&option))
    }

    fn put(&self, text: Option<&str>) -> Result<(), Fault> {
        let change = || {
            let Some(text) = text else { return unless_missing(fs::remove_file(&self.file)) };
            self.file.parent().map_or(Ok(()), fs::create_dir_all)?;
            write_durably(&self.file, text.as_bytes())?;
            // The user whom a system unit runs as must be able to find it.
            fs::set_permissions(&self.file, fs::Permissions::from_mode(0o644))
        };
        change().or_fault(format_args!("change {}", self.file.display())).map_err(
            |fault| match self.scope {
                Scope::System => Fault { hint: "Use sudo, with --data-dir.".into(), ..fault },
                Scope::User => fault,
            },
        )
    }

    async fn property(&self, name: &str) -> Result<String, Fault> {
        self.systemctl(&["show", "--value", "--property", name, &self.name]).await
    }

    async fn systemctl(&self, arguments: &[&str]) -> Result<String, Fault> {
        let mut command = tokio::process::Command::new("systemctl");
        command.args((self.scope == Scope::User).then_some("--user")).arg("--no-ask-password");
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
        let complaint = match command.args(arguments).stdin(Stdio::null()).output().await {
            Ok(output) if output.status.success() => return Ok(text(&output.stdout)),
            Ok(output) => text(&output.stderr),
            Err(error) => error.to_string(),
        };
        let hint = match self.scope {
            Scope::User => {
                "`systemctl --user status` must work in this shell. Where it cannot, use a unit \
                 from `sarctl service install --system`, or none."
                    .into()
            }
            Scope::System => format!("Try `sudo systemctl {}`.", arguments.join(" ")),
        };
        let message = format!("`systemctl {}` failed: {complaint}", arguments.join(" "));
        Err(Fault::new(Code::HandlerError, message, hint))
    }
}

/// Without links as far as it exists, so that every name of a folder leads to one unit.
fn resolved(path: &Path) -> PathBuf {
    let real = path
        .ancestors()
        .find_map(|known| Some(known.canonicalize().ok()?.join(path.strip_prefix(known).ok()?)));
    real.as_deref().unwrap_or(path).components().collect()
}
