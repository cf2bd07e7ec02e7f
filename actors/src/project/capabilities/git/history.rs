use sar_protocols::{
    Code, Fault,
    api::{
        delivery::{DiffMode, Log, Patch, ReadDiff, ReadLog, ShowCommit},
        git::CommitSummary,
    },
};
use sar_runtime::funnel::Call;

use super::Desk;
use crate::{Tree, repository::git::Comparison};

const PAGE_BYTES: usize = 256 << 10;
const PAGE_COMMITS: usize = 20;

pub async fn log(
    tree: Tree,
    call: Call,
    ReadLog { revision, limit, offset }: ReadLog,
) -> Result<Log, Fault> {
    let (desk, limit) = (Desk::of(tree, &call)?, limit.unwrap_or(PAGE_COMMITS));
    let mut commits = desk
        .with(move |checkout, _, _| {
            checkout.log(revision.as_deref().unwrap_or("HEAD"), offset, limit + 1)
        })
        .await?;
    let next_offset = (commits.len() > limit).then_some(offset + limit);
    commits.truncate(limit);
    Ok(Log { commits, next_offset })
}

/// A merge is shown against its first parent.
pub async fn show(
    tree: Tree,
    call: Call,
    ShowCommit { commit, offset }: ShowCommit,
) -> Result<Patch, Fault> {
    let desk = Desk::of(tree, &call)?;
    desk.with(move |checkout, _, _| {
        let unknown =
            || Fault::new(Code::NotFound, format!("`{commit}` names no commit"), "See git_log.");
        let found = checkout.log(&commit, 0, 1)?.pop().ok_or_else(unknown)?;
        let patch = match found.parents.first() {
            Some(parent) => checkout
                .diff(&Comparison::Revisions { from: parent.clone(), to: found.id.clone() })?,
            None => "This is the first commit. It holds the files that the run began with.".into(),
        };
        Ok(page(Some(found), &patch, offset))
    })
    .await
}

pub async fn diff(
    tree: Tree,
    call: Call,
    ReadDiff { mode, from, to, offset }: ReadDiff,
) -> Result<Patch, Fault> {
    let desk = Desk::of(tree, &call)?;
    desk.with(move |checkout, _, work| {
        let comparison = match mode {
            DiffMode::Workspace => Comparison::Workspace,
            DiffMode::Staged => Comparison::Staged,
            DiffMode::Revisions => Comparison::Revisions {
                from: from.unwrap_or(work.base.clone()),
                to: to.unwrap_or("HEAD".into()),
            },
        };
        Ok(page(None, &checkout.diff(&comparison)?, offset))
    })
    .await
}

fn page(commit: Option<CommitSummary>, patch: &str, offset: usize) -> Patch {
    let start = patch.floor_char_boundary(offset);
    let end = patch.floor_char_boundary(start + PAGE_BYTES);
    Patch {
        commit,
        patch: patch[start..end].into(),
        next_offset: (end < patch.len()).then_some(end),
    }
}
