//! Pushing, pull requests and `deliver`. Each step finds what an interrupted call has done already.

use std::collections::BTreeMap;

use sar_protocols::{
    Code, Fault, RunId,
    api::{
        control::FinishTask,
        delivery::{
            CreatePull, Deliver, GitOutcome, OperationRef, PullRef, PullRequest, PullStatus,
            Readiness, Reason, UpdatePull,
        },
        git::CommitId,
        groups::StateRequest,
    },
    text::{clip, join},
};
use sar_runtime::funnel::Call;

use super::{Desk, outcome};
use crate::{
    Tree,
    identity::ActingTurn,
    project::{Command, Event},
    repository::{PullState, RepositoryState, Work, branch_ref, by, rules::Step, tip},
};

const TITLE_CHARS: usize = 200;

type Outcome = Result<GitOutcome, Fault>;

pub async fn deliver(tree: Tree, call: Call, Deliver { message }: Deliver) -> Outcome {
    let desk = Desk::of(tree, &call)?;
    let (mut work, commit_message) = (desk.settled().await?, message.clone());
    desk.with(|checkout, _, work| checkout.commit(true, &by(&work.agent, commit_message))).await?;
    let (head_sha, is_new) = desk.publish().await?;
    if is_new {
        let (title, body) = message.trim().split_once('\n').unwrap_or((message.trim(), ""));
        desk.take(Step::Push(head_sha.clone())).await?;
        desk.take(Step::Open { title: clip(title, TITLE_CHARS).into(), body: body.trim().into() })
            .await?;
        work = desk.merge(&call).await?;
    }
    let status = if work.pull.is_some() { "merged" } else { "nothing_to_deliver" };
    let done = outcome(
        status,
        desk.by.task,
        &work,
        Readiness { ready: true, head_sha, missing_actions: Vec::new() },
    );
    let ActingTurn { run, turn, fence, .. } = desk.by;
    let receipt = FinishTask { summary: Some(message), memory: None };
    desk.tree.command(run, call, Command::FinishTask { turn, fence, receipt }, |_| done).await
}

pub async fn push(tree: Tree, call: Call, _: Reason) -> Outcome {
    let desk = Desk::of(tree, &call)?;
    let before = desk.settled().await?;
    let (head, is_new) = desk.publish().await?;
    let status = match &before.pushed {
        Some(pushed) if *pushed == head || !is_new => "already_published",
        None if !is_new => "not_committed",
        _ => desk.take(Step::Push(head.clone())).await.map(|_| "pushed")?,
    };
    Ok(GitOutcome { operation_id: Some(format!("push-{head}")), ..desk.outcome(status).await? })
}

pub async fn create(
    tree: Tree,
    call: Call,
    CreatePull { base, title, body }: CreatePull,
) -> Outcome {
    let desk = Desk::of(tree, &call)?;
    let work = desk.settled().await?;
    let (target, pushed) = (work.deliverable()?.clone(), work.pushed.clone());
    if base.is_some_and(|base| base != target) {
        return Err(Fault::invalid(
            format!("this task's work goes to {target}"),
            "Leave `base` out.",
        ));
    }
    let has_news = desk.store.with(move |repository| {
        pushed.map_or(Ok(false), |head| Ok(!repository.holds(&tip(repository, &target)?, &head)?))
    });
    if !has_news.await? {
        return Err(Fault::conflict(
            "nothing is pushed that the target lacks",
            "Call git_commit and git_push first.",
        ));
    }
    desk.take(Step::Open { title, body: body.into() }).await?;
    desk.outcome("open").await
}

pub async fn update(tree: Tree, call: Call, input: UpdatePull) -> Outcome {
    let desk = Desk::of(tree, &call)?;
    desk.require_own(input.provider_number).await?;
    desk.take(Step::Edit { title: input.title, body: input.body.into() }).await?;
    desk.outcome("updated").await
}

pub async fn merge(tree: Tree, call: Call, input: PullRef) -> Outcome {
    let desk = Desk::of(tree, &call)?;
    desk.require_own(input.provider_number).await?;
    desk.merge(&call).await?;
    desk.outcome("merged").await
}

pub async fn close(tree: Tree, call: Call, input: PullRef) -> Outcome {
    let desk = Desk::of(tree, &call)?;
    desk.require_own(input.provider_number).await?;
    desk.take(Step::Close).await?;
    desk.outcome("closed").await
}

pub async fn get(tree: Tree, call: Call, input: PullRef) -> Result<PullRequest, Fault> {
    let by = ActingTurn::of(call.caller())?;
    latest(&tree, by.run, |pull| match (&input.source_operation_id, input.provider_number) {
        (Some(id), _) => pull.operation_id == *id,
        (None, Some(number)) => pull.provider_number == number,
        (None, None) => pull.task == by.task,
    })
    .await
}

pub async fn reconcile_pull(
    tree: Tree,
    call: Call,
    input: StateRequest,
) -> Result<PullRequest, Fault> {
    let is_meant = |pull: &PullRequest| {
        input.source_operation_id == pull.operation_id
            || input.object.as_ref().is_some_and(|task| task.id == pull.task.to_string())
    };
    latest(&tree, ActingTurn::of(call.caller())?.run, is_meant).await
}

pub async fn operation(
    tree: Tree,
    call: Call,
    OperationRef { operation_id, .. }: OperationRef,
) -> Outcome {
    let desk = Desk::of(tree, &call)?;
    let (_, work) = desk.work_when(|_| true).await?;
    let (is_done, pull_request) = match operation_id.strip_prefix("push-") {
        Some(head) => (work.is_mirrored() || work.pushed.as_deref() != Some(head), None),
        None => {
            let pull =
                latest(&desk.tree, desk.by.run, |pull| pull.operation_id == operation_id).await?;
            (!matches!(pull.status, PullStatus::Queued | PullStatus::Checking), Some(pull))
        }
    };
    let outcome = desk.outcome(if is_done { "completed" } else { "under_way" }).await?;
    Ok(GitOutcome { operation_id: Some(operation_id), pull_request, ..outcome })
}

pub async fn reconcile_push(tree: Tree, call: Call, input: OperationRef) -> Outcome {
    Desk::of(tree.clone(), &call)?.work_when(Work::is_mirrored).await?;
    operation(tree, call, input).await
}

/// All of a run's pull requests. They are history, so they are read from the journal.
pub async fn all_pulls(tree: &Tree, run: RunId) -> Result<Vec<PullRequest>, Fault> {
    let found =
        tree.fold(run, (RepositoryState::default(), BTreeMap::new()), |(state, pulls), record| {
            if let Event::Repository(event) = &record.event {
                state.apply(event);
                let pull = event.task().and_then(|task| state.work.get(&task)?.pull_request(task));
                pulls.extend(pull.map(|pull| (pull.number, pull)));
            }
        });
    Ok(found.await?.1.into_values().collect())
}

async fn latest(
    tree: &Tree,
    run: RunId,
    is_meant: impl Fn(&PullRequest) -> bool,
) -> Result<PullRequest, Fault> {
    let found = all_pulls(tree, run).await?.into_iter().rev().find(is_meant);
    found.ok_or_else(|| {
        Fault::new(Code::NotFound, "there is no such pull request", "See git_status.")
    })
}

impl Desk {
    /// Puts HEAD on the task's branch. Returns it, and whether the target lacks it.
    async fn publish(&self) -> Result<(CommitId, bool), Fault> {
        self.with(|checkout, repository, work| {
            let (target, name, head) =
                (work.deliverable()?, branch_ref(&work.branch), checkout.publish()?);
            let earlier = repository.head(&name)?;
            let floor = earlier.as_ref().unwrap_or(&work.base);
            if !repository.holds(&head, floor)? {
                let hint = format!(
                    "History is never rewritten here. Run `git merge {floor}`, and try again."
                );
                return Err(Fault::conflict(format!("HEAD does not descend from {floor}"), hint));
            }
            let target = tip(repository, target)?;
            let is_new = !repository.holds(&target, &head)?;
            if is_new {
                checkout.check_markers(&head, &[floor.clone(), target])?;
                repository.move_ref(&name, earlier.as_ref(), &head)?;
            }
            Ok((head, is_new))
        })
        .await
    }

    /// What keeps it from landing is an error, with the facts and the cure.
    async fn merge(&self, call: &Call) -> Result<Work, Fault> {
        let work = self.take(Step::Merge { call: hex::encode(call.key()) }).await?;
        let target = work.deliverable()?;
        Err(match work.pull.as_ref().map(|pull| &pull.state) {
            Some(PullState::Merged(_)) => return Ok(work),
            Some(PullState::Conflicted(paths)) => Fault::conflict(
                format!("your work conflicts with {target} in {}", join(paths)),
                "Call git_prepare_conflict, resolve the conflicts, and deliver again.",
            ),
            Some(PullState::CheckFailed(log)) => Fault::conflict(
                format!("the check fails on your work merged with {target}. {log}"),
                "Fix the cause and deliver again. git_prepare_conflict brings in the others' work.",
            ),
            Some(PullState::Refused(why)) => Fault::conflict(
                format!("the merge is refused: {why}"),
                "Remove the cause, and deliver again.",
            ),
            _ => Fault::conflict("the pull request has changed meanwhile", "Deliver again."),
        })
    }

    async fn require_own(&self, number: Option<u64>) -> Result<(), Fault> {
        let own = self.settled().await?.pull_request(self.by.task).map(|pull| pull.provider_number);
        match number.filter(|_| number != own) {
            Some(other) => Err(Fault::new(
                Code::PermissionDenied,
                format!("#{other} is not this task's pull request"),
                "Leave the number out.",
            )),
            None => Ok(()),
        }
    }
}
