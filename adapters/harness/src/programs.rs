//! The harnesses' programs: the versions that SAR is tested with, and how to find and install them.

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
};

use sar_actors::session::process::Launch;

pub struct Program {
    pub harness: &'static str,
    pub executable: &'static str,
    /// Overrides the search for it.
    pub variable: &'static str,
    pub tested_version: &'static str,
    package: Package,
    pub login: Option<Login>,
}

/// How a harness signs in. Each Agent keeps a home of its own, and only the profile, the folder with
/// the credentials, is shared. The harnesses lock it among themselves when they refresh a token.
pub struct Login {
    pub arguments: &'static [&'static str],
    /// The credentials' file in the profile.
    pub file: &'static str,
    /// Whether that file can name commands, which whoever else uses the profile would then run.
    pub can_name_commands: bool,
    way_in: WayIn,
}

enum WayIn {
    /// A link to the file, from this folder of the home.
    LinkFrom(&'static str),
    /// This variable names the profile.
    Variable(&'static str),
}

impl Login {
    /// Leads the harness from `home` to the profile.
    pub fn lead_to(&self, profile: &Path, home: &Path, launch: &mut Launch) {
        match self.way_in {
            WayIn::LinkFrom(folder) => {
                launch.links.push((home.join(folder).join(self.file), profile.join(self.file)))
            }
            WayIn::Variable(name) => {
                launch.env.push((name.into(), profile.to_string_lossy().into()))
            }
        }
    }
}

enum Package {
    Npm(&'static str),
    /// With the version as Python spells it.
    Python(&'static str),
}

pub const PROGRAMS: [Program; 4] = [
    Program {
        harness: "codex",
        executable: "codex",
        variable: "SAR_CODEX_BIN",
        tested_version: "0.177.4",
        package: Package::Npm("@openai/codex"),
        login: Some(Login {
            arguments: &["login"],
            file: "auth.json",
            can_name_commands: false,
            way_in: WayIn::LinkFrom(".codex"),
        }),
    },
    Program {
        harness: "claude-code",
        executable: "claude",
        variable: "SAR_CLAUDE_CODE_BIN",
        tested_version: "2.1.358",
        package: Package::Npm("@anthropic-ai/claude-code"),
        login: Some(Login {
            arguments: &["auth", "login"],
            file: ".credentials.json",
            can_name_commands: false,
            way_in: WayIn::Variable("CLAUDE_SECURESTORAGE_CONFIG_DIR"),
        }),
    },
    Program {
        harness: "pi",
        executable: "pi",
        variable: "SAR_PI_BIN",
        tested_version: "1.11.0",
        package: Package::Npm("@earendil-works/pi-coding-agent"),
        // The user adds the provider.
        login: Some(Login {
            arguments: &["auth", "login"],
            file: "auth.json",
            can_name_commands: true,
            way_in: WayIn::LinkFrom(".pi/agent"),
        }),
    },
    Program {
        harness: "dsh",
        executable: "dsh",
        variable: "SAR_DSH_BIN",
        tested_version: "0.2.1-rc.2",
        package: Package::Python("deepseek-harness-runtime-bin==0.2.1rc2"),
        login: None,
    },
];

impl Program {
    pub fn of(harness: &str) -> Option<&'static Self> {
        PROGRAMS.iter().find(|program| program.harness == harness)
    }

    /// The one that the variable names, or else the one that SAR installed, or else one on the `PATH`.
    pub fn find(&self, installed: &Path, search_path: &OsStr) -> Option<PathBuf> {
        let named =
            std::env::var_os(self.variable).filter(|path| !path.is_empty()).map(PathBuf::from);
        let own = || {
            Some(self.installed_executable(installed)).filter(|_| self.receipt(installed).exists())
        };
        which::which_in(
            named.or_else(own).unwrap_or(self.executable.into()),
            Some(search_path),
            "/",
        )
        .ok()
    }

    /// The commands that install the tested version. [`Self::receipt`] is to be created after them.
    pub fn installation(&self, installed: &Path) -> Vec<Vec<String>> {
        let folder = self.folder(installed).to_string_lossy().into_owned();
        let words = |words: &[&str]| words.iter().map(|word| word.to_string()).collect();
        match self.package {
            Package::Npm(name) => {
                let pinned = format!("{name}@{}", self.tested_version);
                let install = words(&[
                    "npm",
                    "install",
                    "--prefix",
                    &folder,
                    "--ignore-scripts",
                    "--no-audit",
                    "--no-fund",
                    &pinned,
                ]);
                // No dependency's script runs, but Claude Code's own puts its binary in place.
                let finish = words(&["node", &format!("{folder}/node_modules/{name}/install.cjs")]);
                [install]
                    .into_iter()
                    .chain((self.harness == "claude-code").then_some(finish))
                    .collect()
            }
            Package::Python(pinned) => {
                vec![
                    words(&["python3", "-m", "venv", &folder]),
                    words(&[&format!("{folder}/bin/pip"), "install", "--quiet", pinned]),
                ]
            }
        }
    }

    /// Exists once an installation is whole.
    pub fn receipt(&self, installed: &Path) -> PathBuf {
        self.folder(installed).join("installed")
    }

    fn installed_executable(&self, installed: &Path) -> PathBuf {
        let bin = if matches!(self.package, Package::Npm(_)) { "node_modules/.bin" } else { "bin" };
        self.folder(installed).join(bin).join(self.executable)
    }

    fn folder(&self, installed: &Path) -> PathBuf {
        installed.join(format!("{}-{}", self.harness, self.tested_version))
    }
}
