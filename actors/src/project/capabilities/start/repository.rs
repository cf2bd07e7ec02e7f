//! A run's Git settings, and the files that it starts from.

use std::{fs, path::Path, sync::Arc};

use sar_protocols::{
    Fault, Issue, Name, OrFault, RunId,
    api::{StartRun, git::CommitId},
    text::join,
    workflow::file::{Forge, Git, Visibility},
};
use sar_runtime::files::unless_missing;

use crate::{
    project::RunSpec,
    repository::{GitSpec, RemoteSpec, by, git::Seed},
    services::Services,
    session::{Purpose, Seat},
    settings::Settings,
};

const TIMEOUT_SECONDS: u64 = 3600;
const NAMED_FILES: usize = 30;

/// Its base is filled in once the repository exists.
pub fn plan(
    git: &Git,
    input: &StartRun,
    run: RunId,
    settings: &Settings,
    warnings: &mut Vec<String>,
) -> Result<Option<GitSpec>, Fault> {
    if input.source.is_some() && input.workspace.is_some() {
        return Err(Fault::invalid(
            "the run has both a source and a workspace",
            "Pass only one of them.",
        ));
    } else if !input.selection.is_empty()
        && input.source.is_none()
        && !(git.enabled && input.workspace.is_some())
    {
        return Err(Fault::invalid("there is nothing to select from", "Pass --source DIR."));
    } else if !git.enabled && input.account.is_some() {
        return Err(Fault::invalid(
            "a run without Git has no use for an account",
            "Set git.enabled in the workflow.",
        ));
    }
    // A file from elsewhere may name a forge, and that alone must not send the user's code there.
    if git.enabled && git.provider != Forge::Local && input.account.is_none() {
        warnings.push(
            "The workflow names a forge, but the repository stays local without --account.".into(),
        );
    }
    let remote = input.account.as_ref().map(|account| {
        let name = Some(git.repository_name.clone()).filter(|name| !name.is_empty());
        Ok::<_, Fault>(RemoteSpec {
            account: settings.account(account)?.account.clone(),
            name: input.repository.clone().or(name).unwrap_or(format!("sar-{run}")),
            is_private: git.repository_visibility == Visibility::Private,
        })
    });
    let remote = remote.transpose()?;
    if let Some(RemoteSpec { name, is_private: false, .. }) = &remote {
        warnings.push(format!("The repository {name} will be public, as the workflow asks."));
    }
    Ok(git.enabled.then(|| GitSpec {
        setup: git.setup.clone(),
        check: git.check.clone(),
        timeout_seconds: git.timeout_seconds.unwrap_or(TIMEOUT_SECONDS),
        remote,
        ..GitSpec::default()
    }))
}

/// A check that can never start would refuse every delivery.
pub fn check_programs(spec: &Arc<RunSpec>, services: &Services) -> Result<(), Fault> {
    let commands =
        spec.git.iter().flat_map(|git| [("git.setup", &git.setup), ("git.check", &git.check)]);
    for (key, command) in commands.filter(|(_, command)| !command.is_empty()) {
        let seat = Seat {
            run: spec.clone(),
            name: Name::main(),
            data_dir: services.dir.clone(),
            purpose: Purpose::Check,
        };
        seat.require_on_path(key, command)?;
        services.ports.processes()?.check(&seat)?;
    }
    Ok(())
}

/// The user's files, as the first commit. Warns of what is left out.
pub fn create(
    services: &Services,
    run: RunId,
    (source, selection): (Option<&Path>, &[String]),
    overlay: Option<&Path>,
    warnings: &mut Vec<String>,
) -> Result<CommitId, Fault> {
    let seed = Seed {
        source: source.map(Into::into),
        selection: selection.into(),
        overlay: overlay.map(Into::into),
        authorship: by("SAR", "Add the files that the run begins with"),
    };
    let (base, issues) = services.ports.git.create(&services.dir.repository(run), &seed)?;
    warnings.extend(named(issues));
    Ok(base)
}

/// Without Git, the repository serves only to take the same snapshot.
pub fn unpack(
    services: &Services,
    run: RunId,
    base: &CommitId,
    workspace: &Path,
) -> Result<(), Fault> {
    let repository = services.dir.repository(run);
    unless_missing(fs::remove_dir_all(workspace)).or_fault("clear the workspace")?;
    services.ports.git.open(&repository)?.export(base, workspace)?;
    fs::remove_dir_all(repository).or_fault("remove the snapshot")
}

fn named(issues: Vec<Issue>) -> impl Iterator<Item = String> {
    let mut by_reason = std::collections::BTreeMap::<_, Vec<_>>::new();
    issues
        .into_iter()
        .for_each(|issue| by_reason.entry(issue.message).or_default().push(issue.path));
    by_reason.into_iter().map(|(reason, paths)| {
        let more =
            paths.len().checked_sub(NAMED_FILES + 1).map(|more| format!(" and {} more", more + 1));
        format!("{}{}: {reason}", join(paths.iter().take(NAMED_FILES)), more.unwrap_or_default())
    })
}
