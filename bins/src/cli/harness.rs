//! Finding, installing and trying the harnesses' programs.

use std::{path::Path, process::Stdio, time::Duration};

use sar_harness::programs::{PROGRAMS, Program};
use sar_protocols::{Code, Fault, OrFault, text::suggest};
use serde_json::json;
use tokio::process::Command;

use super::{
    Context,
    arguments::HarnessAction,
    daemon, login,
    output::{Exit, table},
    probe,
    start::environment,
};

const VERSION_PATIENCE: Duration = Duration::from_secs(30);

pub async fn execute(context: &Context, action: HarnessAction) -> Result<Exit, Fault> {
    match action {
        HarnessAction::List => list(context).await,
        HarnessAction::Install { harness } => install(context, program(&harness)?).await,
        HarnessAction::Login { harness, profile, arguments } => {
            login::login(context, program(&harness)?, profile, arguments).await
        }
        HarnessAction::Logout { harness } => login::logout(context, program(&harness)?).await,
        HarnessAction::Probe { harness, model, gateway } => {
            probe::one(context, program(&harness)?, model, gateway).await
        }
    }
}

pub fn program(harness: &str) -> Result<&'static Program, Fault> {
    let advice = || suggest(harness, PROGRAMS.iter().map(|program| program.harness));
    Program::of(harness).ok_or_else(|| {
        Fault::invalid(format!("`{harness}` is not a harness with a program of its own"), advice())
    })
}

async fn list(context: &Context) -> Result<Exit, Fault> {
    let (installed, search_path) =
        (context.dir()?.harnesses(), std::env::var_os("PATH").unwrap_or_default());
    let mut found = Vec::new();
    for program in &PROGRAMS {
        let path = program.find(&installed, &search_path);
        let version = match &path {
            Some(path) => version_of(path).await,
            None => None,
        };
        let tested = version.as_deref() == Some(program.tested_version);
        let path = path.map(|path| path.to_string_lossy().into_owned());
        found.push(json!({"name": program.harness, "found": path.is_some(), "path": path, "version": version, "tested": tested, "testedVersion": program.tested_version}));
    }
    Ok(context.output.show(&found, |found| {
        let rows = found.iter().map(|it| {
            let cell = |key: &str, absent: &str| it[key].as_str().unwrap_or(absent).to_owned();
            let tested = if it["tested"] == true {
                "yes".into()
            } else {
                format!("no ({} is)", cell("testedVersion", ""))
            };
            [cell("name", ""), cell("version", "-"), tested, cell("path", "not found")]
        });
        table(
            [["HARNESS", "VERSION", "TESTED", "PROGRAM"].map(String::from)].into_iter().chain(rows),
        )
    }))
}

/// Asked in a scratch home, since some harnesses write there even for this.
async fn version_of(program: &Path) -> Option<String> {
    let home = tempfile::tempdir().ok()?;
    let mut command = Command::new(program);
    command
        .arg("--version")
        .env_clear()
        .envs(environment())
        .env("HOME", home.path())
        .env("DSH_HOME", home.path());
    let output = tokio::time::timeout(
        VERSION_PATIENCE,
        command.stdin(Stdio::null()).kill_on_drop(true).output(),
    )
    .await
    .ok()?
    .ok()?;
    let said = String::from_utf8_lossy(&output.stdout);
    said.split_whitespace()
        .find(|word| word.starts_with(|c: char| c.is_ascii_digit()))
        .map(Into::into)
}

async fn install(context: &Context, program: &Program) -> Result<Exit, Fault> {
    // Only the daemon may set up a data directory.
    daemon::ensure(context).await?;
    let installed = context.dir()?.harnesses();
    // A Python environment remembers its path, so that must be the real one.
    let installed = installed.canonicalize().unwrap_or(installed);
    let receipt = program.receipt(&installed);
    for step in program.installation(&installed).iter().filter(|_| !receipt.exists()) {
        context.output.note(step.join(" "));
        let status = Command::new(&step[0])
            .args(&step[1..])
            .stdin(Stdio::null())
            .stdout(std::io::stderr())
            .status()
            .await;
        if !status
            .or_fault(format_args!("run {}, which installs {}", step[0], program.harness))?
            .success()
        {
            return Err(Fault::new(
                Code::HandlerError,
                format!("{} could not install {}", step[0], program.harness),
                "Its output says why.",
            ));
        }
    }
    std::fs::write(&receipt, "").or_fault("record the installation")?;
    let report = json!({"name": program.harness, "version": program.tested_version});
    Ok(context
        .output
        .show(&report, |_| format!("{} {} is installed.", program.harness, program.tested_version)))
}
