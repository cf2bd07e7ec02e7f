//! Signing a harness in to a subscription.

use std::path::{Path, PathBuf};

use sar_actors::session::process::Launch;
use sar_harness::programs::{Login, Program};
use sar_protocols::{
    Code, Fault, OrFault,
    api::{Nothing, SetLogin},
};
use sar_runtime::files;

use super::{Context, absolute, daemon, output::Exit};

pub async fn login(
    context: &Context,
    program: &Program,
    existing: Option<PathBuf>,
    arguments: Vec<String>,
) -> Result<Exit, Fault> {
    let harness = program.harness;
    let login = program.login.as_ref().ok_or_else(|| {
        Fault::invalid(format!("{harness} has no login"), "Use `sarctl gateway add`.")
    })?;
    let client = daemon::ensure(context).await?;
    // Refused for anyone but the operator, before a program is run.
    client.call::<serde_json::Value>("daemon.status", Nothing {}).await?;
    let profile = match existing {
        Some(folder) => absolute(&folder)?,
        None => {
            let own = context.dir()?.logins().join(harness);
            sign_in(context, program, login, &own, arguments).await?;
            own
        }
    };
    if !profile.join(login.file).is_file() {
        let message =
            format!("{harness} is not signed in: {} has no {}", profile.display(), login.file);
        return Err(Fault::invalid(
            message,
            format!("Run `sarctl harness login {harness}`, and complete its login."),
        ));
    }
    let saved: Nothing = client
        .call("login.set", SetLogin { harness: harness.into(), profile: Some(profile) })
        .await?;
    Ok(context.output.show(&saved, |_| {
        format!("New runs use this login for {harness}, unless they are given --gateway.")
    }))
}

pub async fn logout(context: &Context, program: &Program) -> Result<Exit, Fault> {
    let forget = SetLogin { harness: program.harness.into(), profile: None };
    let saved: Nothing = daemon::ensure(context).await?.call("login.set", forget).await?;
    Ok(context.output.show(&saved, |_| format!("New runs use gateways for {}.", program.harness)))
}

/// In a scratch home, so that the harness takes nothing from the profile but credentials.
async fn sign_in(
    context: &Context,
    program: &Program,
    login: &Login,
    profile: &Path,
    arguments: Vec<String>,
) -> Result<(), Fault> {
    let (harness, data) = (program.harness, context.dir()?);
    let executable = program
        .find(&data.harnesses(), &std::env::var_os("PATH").unwrap_or_default())
        .ok_or_else(|| {
            Fault::new(
                Code::NotFound,
                format!("cannot find the program {}", program.executable),
                format!("Run `sarctl harness install {harness}`."),
            )
        })?;
    let (home, mut launch) = (
        tempfile::tempdir_in(data.private()).or_fault("create a scratch home")?,
        Launch::default(),
    );
    login.lead_to(profile, home.path(), &mut launch);
    files::create_private_dir(profile).or_fault("create the profile")?;
    launch
        .links
        .iter()
        .try_for_each(|(link, target)| files::relink(link, target))
        .or_fault("link to the profile")?;

    let mut command = tokio::process::Command::new(executable);
    for elsewhere in ["CODEX_HOME", "CLAUDE_CONFIG_DIR", "PI_CODING_AGENT_DIR"] {
        command.env_remove(elsewhere);
    }
    command
        .args(login.arguments)
        .args(arguments)
        .current_dir(home.path())
        .env("HOME", home.path())
        .envs(launch.env);
    if context.output.is_json {
        command.stdout(std::io::stderr());
    }
    match command.status().await.or_fault(format_args!("run {}", program.executable))?.success() {
        true => Ok(()),
        false => Err(Fault::new(
            Code::HandlerError,
            format!("the login of {harness} failed"),
            "Its output says why.",
        )),
    }
}
