//! Whether a task is delivered. Code decides that, from the repository, and never the Agent's word.

use sar_protocols::{
    Fault,
    api::{
        Artifact,
        delivery::Readiness,
        git::{CheckoutStatus, CommitId},
    },
    text::join,
};
use sha2::{Digest, Sha256};

use super::{Store, Work, access::tip, git::Repository};
use crate::{lease::MAX_ARTIFACT_BYTES, project::Findings};

const LISTED_PATHS: usize = 20;

pub fn readiness(
    status: &CheckoutStatus,
    work: &Work,
    repository: &dyn Repository,
) -> Result<Readiness, Fault> {
    let mut missing = Vec::new();
    if let Some(target) = &work.target {
        let changed = status.staged.iter().chain(&status.unstaged).map(|change| &change.path);
        let tip = tip(repository, target)?;
        // A commit that was never published is unknown to the repository, and so not merged.
        let is_merged = |commit: &CommitId| {
            *commit == work.base && !work.is_integration
                || repository.holds(&tip, commit).unwrap_or(false)
        };
        if !status.conflicts.is_empty() {
            missing.push(format!(
                "Resolve the conflicts in {}.",
                join(status.conflicts.iter().take(LISTED_PATHS))
            ));
        } else if !status.is_clean() {
            missing.push(format!(
                "Commit or delete the changes in {}.",
                join(changed.take(LISTED_PATHS))
            ));
        }
        if !status.in_submodules.is_empty() {
            missing.push(format!(
                "Move or delete {}: files in a submodule's folder cannot be delivered.",
                join(status.in_submodules.iter().take(LISTED_PATHS))
            ));
        }
        if !is_merged(&status.head) || !is_merged(&work.base) {
            missing.push(format!("Push {}, and merge a pull request into {target}.", work.branch));
        }
        if work.pushed.is_some() && !work.has_receipt {
            missing.push("Call finish_task.".into());
        }
    }
    Ok(Readiness {
        ready: missing.is_empty(),
        head_sha: status.head.clone(),
        missing_actions: missing,
    })
}

/// After a completed turn, whose processes have ended or gone idle.
pub async fn inspect(
    store: Store,
    work: Work,
    artifacts: Vec<Artifact>,
) -> Result<Findings, Fault> {
    if work.target.is_none() && artifacts.is_empty() {
        return Ok(Findings::default());
    }
    let held = store.hold_checkout(&work.agent).await;
    let inspected = store.in_checkout(held, move |checkout, repository| {
        let mut commit = work.base.clone();
        if work.target.is_some() {
            let Readiness { head_sha, missing_actions: gaps, .. } =
                readiness(&checkout.status()?, &work, repository)?;
            if !gaps.is_empty() {
                return Ok(Findings { gaps, ..Findings::default() });
            }
            commit = head_sha;
        }
        let mut committed = Vec::new();
        for artifact in artifacts {
            committed.extend(
                repository.read(&commit, &artifact.path, MAX_ARTIFACT_BYTES).unwrap_or(None).map(
                    |content| Artifact {
                        commit: Some(commit.clone()),
                        size: content.len() as u64,
                        sha256: hex::encode(Sha256::digest(&content)),
                        ..artifact
                    },
                ),
            );
        }
        Ok(Findings { committed: Some(committed), ..Findings::default() })
    });
    inspected.await.or_else(|fault| match fault.is_passing() {
        true => Err(fault),
        false => Ok(Findings {
            gaps: vec![format!("The checkout cannot be read: {fault}. {}", fault.hint)],
            ..Findings::default()
        }),
    })
}
