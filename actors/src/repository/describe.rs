//! A repository's records as the events that users see.

use sar_protocols::text::join;
use serde_json::{Value, json};

use super::{PullState, RepositoryEvent, Setup};

/// Its type, a sentence and its data.
pub fn describe(event: &RepositoryEvent) -> (&'static str, String, Value) {
    use RepositoryEvent::*;
    let (kind, message, mut data) = match event {
        Founded { remote } => {
            let url = remote.as_ref().map(|remote| &remote.web_url);
            (
                "git.initialization.updated",
                format!("The repository is {}", url.map_or("local", |url| url)),
                json!({"status": "ready", "url": url}),
            )
        }
        BranchOpened { group, commit } => (
            "git.branch.opened",
            format!("groups/{group}"),
            json!({"groupRunId": group, "commit": commit}),
        ),
        BranchLeft { group } => {
            ("git.branch.left", format!("groups/{group}"), json!({"groupRunId": group}))
        }
        Prepared { work, .. } => (
            "git.checkout.prepared",
            format!("{} is on {}", work.agent, work.branch),
            json!({"agent": work.agent, "branch": work.branch, "base": work.base, "rescued": work.rescued}),
        ),
        SetUp { setup: Setup::Failed(log), .. } => {
            ("git.setup.failed", log.to_string(), json!({"output": log}))
        }
        SetUp { setup: Setup::Due(_), .. } => {
            ("git.setup.repeated", "git.setup was cut off".into(), json!({}))
        }
        SetUp { setup: Setup::Done, .. } => {
            ("git.setup.completed", "The checkout is set up".into(), json!({}))
        }
        Pushed { head, .. } => ("git.pushed", head.clone(), json!({"head": head})),
        PullOpened { number, title, .. } => (
            "pull.request.opened",
            format!("#{number} {title}"),
            json!({"number": number, "title": title}),
        ),
        PullEdited { title, .. } => {
            ("pull.request.updated", title.clone(), json!({"title": title}))
        }
        PullQueued { .. } => of_pull(&PullState::Queued),
        PullMoved { state, .. } => of_pull(state),
        Mirrored { head, remote, .. } => (
            "pull.request.observed",
            "The forge is up to date".into(),
            json!({"head": head, "pull": remote}),
        ),
        Receipted { .. } => ("git.task.finished", "The task has its receipt".into(), json!({})),
        Released { .. } => {
            ("git.task.released", "The task's delivery is settled".into(), json!({}))
        }
        Waiting { reason, until } => {
            ("git.waiting", format!("Waits until {until}: {reason}"), json!({"until": until}))
        }
        WrittenBack(Ok(commit)) => {
            ("workspace.synced", "The workspace has the result".into(), json!({"commit": commit}))
        }
        WrittenBack(Err(problem)) => ("workspace.sync.failed", problem.clone(), json!({})),
        LeftUnmerged { refs } => {
            ("git.left_unmerged", format!("main lacks {}", join(refs)), json!({"refs": refs}))
        }
        WrappedUp { rescued } => {
            ("git.wrapped_up", "The checkouts are put away".into(), json!({"rescued": rescued}))
        }
        Reopened => ("git.reopened", "Checkouts are made again".into(), json!({})),
    };
    if let Some(task) = event.task() {
        data["task"] = json!(task);
    }
    (kind, message, data)
}

fn of_pull(state: &PullState) -> (&'static str, String, Value) {
    match state {
        PullState::Open => ("pull.request.updated", "Open".into(), json!({})),
        PullState::Queued => ("pull.request.queued", "In the merge queue".into(), json!({})),
        PullState::Checking(trial, _) => {
            ("pull.request.checking", "The check runs".into(), json!(trial))
        }
        PullState::Passed(trial) => {
            ("pull.request.passed", "It may be merged".into(), json!(trial))
        }
        PullState::Conflicted(paths) => (
            "pull.request.conflicted",
            format!("Conflicts in {}", join(paths)),
            json!({"paths": paths}),
        ),
        PullState::CheckFailed(log) => {
            ("pull.request.check_failed", log.to_string(), json!({"output": log}))
        }
        PullState::Refused(why) => ("pull.request.refused", why.to_string(), json!({})),
        PullState::Merged(commit) => {
            ("pull.request.merged", format!("Merged as {commit:.12}"), json!({"commit": commit}))
        }
        PullState::Closed => ("pull.request.closed", "Closed".into(), json!({})),
    }
}
