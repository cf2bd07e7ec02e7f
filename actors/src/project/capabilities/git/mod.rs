//! An Agent's Git tools. The repository, the branch and the target are those of its turn.

mod checkout;
mod history;
mod pulls;

use sar_protocols::{
    Fault, TaskId,
    api::delivery::{GitOutcome, Readiness},
};
use sar_runtime::funnel::{Call, Capability};

pub use self::pulls::all_pulls;
use crate::{
    Tree, declare,
    identity::{ActingTurn, DELIVER, READ_GIT},
    project::Command,
    repository::{
        Store, Work,
        git::{Checkout, Repository},
        readiness,
        rules::Step,
    },
};

const LISTED_PATHS: usize = 1000;

pub fn capabilities(tree: &Tree) -> Vec<Capability> {
    declare! { tree;
        write "deliver", DELIVER, pulls::deliver,
            "Commits all your changes, pushes them, opens a pull request, waits for the check, merges it and finishes your task. Call it again after fixing what it reports.";
        read "git_status", READ_GIT, checkout::status,
            "Tells what has changed in your checkout, and what is missing for its delivery.";
        write "git_stage", DELIVER, checkout::stage, "Stages files or folders.";
        write "git_unstage", DELIVER, checkout::unstage, "Unstages files or folders, and keeps their changes.";
        write "git_commit", DELIVER, checkout::commit, "Commits what is staged. No hook runs.";
        write "git_prepare_conflict", DELIVER, checkout::prepare_conflict,
            "Merges the target as it is now into your checkout, and marks the conflicts in the files.";
        write "git_revert", DELIVER, checkout::revert, "Undoes a commit with a new one, or previews that.";
        read "git_log", READ_GIT, history::log, "Lists commits, newest first.";
        read "git_show", READ_GIT, history::show, "Shows a commit and its patch.";
        read "git_diff", READ_GIT, history::diff, "Shows the uncommitted or staged changes, or those between revisions.";
        write "git_push", DELIVER, pulls::push, "Publishes your commits on your branch. It commits nothing.";
        write "github_create_pr", DELIVER, pulls::create, "Opens a pull request from your pushed branch to its target.";
        read "github_get_pr", READ_GIT, pulls::get, "Reads your pull request, or an earlier one.";
        write "github_update_pr", DELIVER, pulls::update, "Changes your pull request's title and body.";
        write "github_merge_pr", DELIVER, pulls::merge,
            "Puts your pull request in the merge queue, and waits until it is merged or refused.";
        write "github_close_pr", DELIVER, pulls::close, "Closes your pull request without merging it.";
        read "git_get_operation", READ_GIT, pulls::operation, "Tells how far a push or a pull request has come.";
        read "git_reconcile_push", DELIVER, pulls::reconcile_push, "Waits until the forge has confirmed a push.";
        read "state_reconcile_pull", crate::identity::RECONCILE, pulls::reconcile_pull,
            "Reads the latest pull request of the task or execution that `object` names.";
    }
}

/// One turn at its checkout.
struct Desk {
    tree: Tree,
    by: ActingTurn,
    store: Store,
}

impl Desk {
    fn of(tree: Tree, call: &Call) -> Result<Self, Fault> {
        let by = ActingTurn::of(call.caller())?;
        Ok(Self { store: Store::new(tree.services.clone(), by.spec.clone()), tree, by })
    }

    /// The task's record once `is_reached` holds. It is refused as soon as the turn has ended.
    async fn work_when(&self, is_reached: fn(&Work) -> bool) -> Result<(TaskId, Work), Fault> {
        let ActingTurn { run, turn, fence, task, .. } = self.by;
        let found = self.tree.until(run, move |run| match run.lease.check(turn, fence) {
            Ok(()) => {
                run.repository.work.get(&task).filter(|work| is_reached(work)).cloned().map(Ok)
            }
            Err(fenced) => Some(Err(fenced)),
        });
        found.await?.map(|work| (task, work))
    }

    async fn settled(&self) -> Result<Work, Fault> {
        self.work_when(Work::is_settled).await.map(|(_, work)| work)
    }

    /// The fence is checked with the checkout in hand, so that no later task can have begun in it.
    async fn with<T: Send + 'static>(
        &self,
        act: impl FnOnce(&dyn Checkout, &dyn Repository, &Work) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Fault> {
        let held = self.store.hold_checkout(&self.by.agent).await;
        let (_, work) = self.work_when(|_| true).await?;
        self.store
            .in_checkout(held, move |checkout, repository| act(checkout, repository, &work))
            .await
    }

    /// Returns when the forge and the queue are done with it.
    async fn take(&self, step: Step) -> Result<Work, Fault> {
        let ActingTurn { run, turn, fence, .. } = self.by;
        self.tree.intend(run, Command::Deliver { turn, fence, step }).await?;
        self.settled().await
    }

    async fn outcome(&self, status: &str) -> Result<GitOutcome, Fault> {
        let (task, status) = (self.by.task, status.to_owned());
        self.with(move |checkout, repository, work| {
            let mut state = checkout.status()?;
            let git_delivery = readiness(&state, work, repository)?;
            state.staged.truncate(LISTED_PATHS);
            state.unstaged.truncate(LISTED_PATHS);
            state.conflicts.truncate(LISTED_PATHS);
            state.in_submodules.truncate(LISTED_PATHS);
            let plain = outcome(&status, task, work, git_delivery);
            Ok(GitOutcome { conflicts: state.conflicts.clone(), checkout: Some(state), ..plain })
        })
        .await
    }
}

fn outcome(status: &str, task: TaskId, work: &Work, git_delivery: Readiness) -> GitOutcome {
    let pull_request = work.pull_request(task);
    GitOutcome {
        status: status.into(),
        operation_id: pull_request.as_ref().map(|pull| pull.operation_id.clone()),
        provider_number: pull_request.as_ref().map(|pull| pull.provider_number),
        pull_request,
        conflicts: Vec::new(),
        checkout: None,
        git_delivery,
    }
}
