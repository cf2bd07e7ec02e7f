//! The git program, without this machine's configuration.

use std::{env, path::Path, process::Command};

pub fn command(dir: &Path) -> Command {
    let mut command = Command::new("git");
    command.current_dir(dir).env_clear().env("PATH", env::var_os("PATH").unwrap());
    command.env("GIT_CONFIG_NOSYSTEM", "1");
    command.args(["-c", "user.name=Tester", "-c", "user.email=tester@example.org"]);
    command
}

/// What it prints, or what it complains of.
pub fn try_git(dir: &Path, arguments: &[&str]) -> Result<String, String> {
    let output = command(dir).args(arguments).output().unwrap();
    let text = |bytes| String::from_utf8_lossy(bytes).trim_end().to_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}

pub fn git(dir: &Path, arguments: &[&str]) -> String {
    try_git(dir, arguments).unwrap_or_else(|complaint| panic!("git {arguments:?}: {complaint}"))
}
