//! The tools that change only the Agent's own checkout.

use sar_protocols::{
    Fault,
    api::{
        Nothing,
        delivery::{Commit, GitOutcome, Paths, Revert, RevertMode},
    },
};
use sar_runtime::funnel::Call;

use super::Desk;
use crate::{
    Tree,
    repository::{by, git::Merge, tip},
};

type Outcome = Result<GitOutcome, Fault>;

pub async fn status(tree: Tree, call: Call, Nothing {}: Nothing) -> Outcome {
    let outcome = Desk::of(tree, &call)?.outcome("clean").await?;
    let is_clean =
        outcome.checkout.as_ref().is_some_and(|it| it.is_clean() && it.in_submodules.is_empty());
    Ok(if is_clean { outcome } else { GitOutcome { status: "changed".into(), ..outcome } })
}

pub async fn stage(tree: Tree, call: Call, Paths { paths }: Paths) -> Outcome {
    let desk = Desk::of(tree, &call)?;
    desk.with(move |checkout, _, _| checkout.stage(&paths)).await?;
    desk.outcome("staged").await
}

pub async fn unstage(tree: Tree, call: Call, Paths { paths }: Paths) -> Outcome {
    let desk = Desk::of(tree, &call)?;
    desk.with(move |checkout, _, _| checkout.unstage(&paths)).await?;
    desk.outcome("unstaged").await
}

pub async fn commit(tree: Tree, call: Call, Commit { message }: Commit) -> Outcome {
    let desk = Desk::of(tree, &call)?;
    let made =
        desk.with(|checkout, _, work| checkout.commit(false, &by(&work.agent, message))).await?;
    desk.outcome(if made.is_some() { "committed" } else { "nothing_to_commit" }).await
}

/// While a merge is under way, it only lists the conflicts again.
pub async fn prepare_conflict(tree: Tree, call: Call, Nothing {}: Nothing) -> Outcome {
    let desk = Desk::of(tree, &call)?;
    let merged = desk.with(|checkout, repository, work| {
        let (target, status) = (work.deliverable()?, checkout.status()?);
        match status.merging {
            Some(_) => Ok(Merge::Conflicts(status.conflicts)),
            None => checkout
                .merge(&tip(repository, target)?, &by(&work.agent, format!("Merge {target}"))),
        }
    });
    let is_clean = matches!(merged.await?, Merge::Clean(_));
    desk.outcome(if is_clean { "merged_cleanly" } else { "conflicted" }).await
}

pub async fn revert(tree: Tree, call: Call, input: Revert) -> Outcome {
    let desk = Desk::of(tree, &call)?;
    let reverted = desk.with(move |checkout, _, work| {
        let status = checkout.status()?;
        if input.expected_head.is_some_and(|expected| expected != status.head) {
            return Err(Fault::conflict(
                format!("HEAD is at {}", status.head),
                "Look at git_log before you try again.",
            ));
        }
        let subject = input.target.or(status.reverting.clone());
        let author = by(&work.agent, format!("Revert {}", subject.as_deref().unwrap_or_default()));
        let is_preview = input.mode == RevertMode::Preview;
        match (input.mode, subject, status.reverting) {
            (RevertMode::Preview | RevertMode::Apply, Some(subject), _) => {
                Ok(match checkout.revert(&subject, input.mainline, is_preview, &author)? {
                    Merge::Clean(_) => (if is_preview { "clean" } else { "reverted" }, Vec::new()),
                    Merge::Conflicts(paths) => ("conflicted", paths),
                })
            }
            (RevertMode::Preview | RevertMode::Apply, None, _) => {
                Err(Fault::invalid("`target` is missing", "Name the commit to undo."))
            }
            (_, _, None) => Ok(("no_revert_under_way", Vec::new())),
            (RevertMode::Status, ..) => Ok(("conflicted", status.conflicts)),
            (RevertMode::Continue, ..) => {
                checkout.commit(true, &author).map(|_| ("reverted", Vec::new()))
            }
            (RevertMode::Abort, ..) => checkout.abort().map(|()| ("aborted", Vec::new())),
        }
    });
    let (status, conflicts) = reverted.await?;
    Ok(GitOutcome { conflicts, ..desk.outcome(status).await? })
}
