//! Submitting and deferring. A `request_id` makes each submission safe to repeat.

use sar_protocols::{
    Fault,
    api::{
        control::Accepted,
        experiments::{
            BatchOutcome, BatchOutcomes, Defer, Experiment, RegisterExperiment,
            SubmitBatchToInspire, SubmitExperiment, SubmitExperiments, SubmitToInspire, Submitted,
        },
        git::CommitId,
    },
};
use sar_runtime::funnel::Call;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::INSPIRE;
use crate::{
    Tree,
    experiment::{
        Entry,
        backend::{Plan, Work},
        rules::{Wish, replayed},
    },
    identity::ActingTurn,
    lease::normalise,
    project::{Command, Decision, capabilities::control},
    repository::Store,
    session::{Purpose, Seat},
};

/// A backend, or else the default one, and what it is to do.
type Request = (Option<String>, Plan);

pub async fn submit(tree: Tree, call: Call, input: SubmitExperiment) -> Result<Submitted, Fault> {
    Submitter::of(tree, &call).await?.submit(of_command(input)).await
}

pub async fn submit_batch(
    tree: Tree,
    call: Call,
    input: SubmitExperiments,
) -> Result<BatchOutcomes, Fault> {
    Submitter::of(tree, &call)
        .await?
        .submit_each(input.experiments.into_iter().map(of_command))
        .await
}

pub async fn submit_to_inspire(
    tree: Tree,
    call: Call,
    input: SubmitToInspire,
) -> Result<Submitted, Fault> {
    Submitter::of(tree, &call).await?.submit(of_arguments(input)).await
}

pub async fn submit_batch_to_inspire(
    tree: Tree,
    call: Call,
    input: SubmitBatchToInspire,
) -> Result<BatchOutcomes, Fault> {
    Submitter::of(tree, &call)
        .await?
        .submit_each(input.experiments.into_iter().map(of_arguments))
        .await
}

pub async fn register(
    tree: Tree,
    call: Call,
    input: RegisterExperiment,
) -> Result<Submitted, Fault> {
    let RegisterExperiment { request_id, backend, name, kind, workspace, completion_file, .. } =
        input;
    let plan = plan(request_id, Work::Existing { name, kind, workspace }, input.required_for_task);
    Submitter::of(tree, &call).await?.submit((backend, Plan { completion_file, ..plan })).await
}

pub async fn register_at_inspire(
    tree: Tree,
    call: Call,
    input: RegisterExperiment,
) -> Result<Submitted, Fault> {
    register(tree, call, RegisterExperiment { backend: Some(INSPIRE.into()), ..input }).await
}

pub async fn defer(tree: Tree, call: Call, defer: Defer) -> Result<Accepted, Fault> {
    control::decide(tree, call, Decision::Defer(defer)).await
}

fn of_command(input: SubmitExperiment) -> Request {
    let plan = plan(input.request_id, Work::Command(input.command), input.required_for_task);
    (input.backend, Plan { resources: input.resources, ..plan })
}

fn of_arguments(input: SubmitToInspire) -> Request {
    let plan = plan(input.request_id, Work::Native(input.args), input.required_for_task);
    (Some(INSPIRE.into()), Plan { completion_file: input.completion_file, ..plan })
}

fn plan(request_id: String, work: Work, is_required: Option<bool>) -> Plan {
    Plan { request_id, work, is_required: is_required.unwrap_or(true), ..Plan::default() }
}

struct Submitter {
    tree: Tree,
    by: ActingTurn,
    seat: Seat,
    /// With Git, HEAD and whether the checkout differs from it.
    checkout: Option<(CommitId, bool)>,
}

impl Submitter {
    async fn of(tree: Tree, call: &Call) -> Result<Self, Fault> {
        let (by, mut checkout) = (ActingTurn::of(call.caller())?, None);
        if by.spec.git.is_some() {
            let store = Store::new(tree.services.clone(), by.spec.clone());
            let held = store.hold_checkout(&by.agent).await;
            let status = store.in_checkout(held, |checkout, _| checkout.status()).await?;
            checkout = Some((status.head.clone(), !status.is_clean()));
        }
        let (run, name, data_dir) = (by.spec.clone(), by.agent.clone(), tree.services.dir.clone());
        Ok(Self { seat: Seat { run, name, data_dir, purpose: Purpose::Turns }, tree, by, checkout })
    }

    async fn submit_each(
        &self,
        requests: impl Iterator<Item = Request>,
    ) -> Result<BatchOutcomes, Fault> {
        let mut experiments = Vec::new();
        for request in requests {
            let request_id = request.1.request_id.clone();
            let (experiment_id, error) = match self.submit(request).await {
                Ok(submitted) => (Some(submitted.experiment_id), None),
                // The whole call is sent again.
                Err(fault) if fault.is_passing() => return Err(fault),
                Err(fault) => (None, Some(fault)),
            };
            experiments.push(BatchOutcome { request_id, experiment_id, error });
        }
        Ok(BatchOutcomes { experiments })
    }

    async fn submit(&self, (backend, mut plan): Request) -> Result<Submitted, Fault> {
        let ActingTurn { run, turn, fence, task, .. } = self.by;
        let fingerprint = hex::encode(&Sha256::digest(json!([backend, plan]).to_string())[..16]);
        let view =
            Experiment { request_id: plan.request_id.clone(), task, ..Experiment::default() };
        let request = Entry { view, fingerprint, ..Entry::default() };
        if let Some(earlier) = self.find(&request).await? {
            return Ok(earlier);
        }

        let (name, backend) = self.tree.services.ports.backend(backend.as_deref())?;
        let completion_file =
            plan.completion_file.map(|path| normalise(&self.seat.workspace(), &path));
        plan.completion_file = completion_file.transpose()?;
        backend.admit(&self.seat, &mut plan).await?;
        let (commit, has_uncommitted_changes) = self.checkout.clone().unzip();
        let view = Experiment {
            agent: self.by.agent.clone(),
            required_for_task: plan.is_required,
            backend: name.clone(),
            command: match &plan.work {
                Work::Command(words) | Work::Native(words) => words.clone(),
                Work::Existing { .. } => Vec::new(),
            },
            resources: plan.resources.clone(),
            commit,
            has_uncommitted_changes: has_uncommitted_changes.unwrap_or(false),
            dir: self.tree.services.dir.experiments(run),
            ..request.view.clone()
        };
        let wish = Wish::Submit(Box::new(Entry { view, plan, ..request.clone() }));
        self.tree.intend(run, Command::Experiment { turn, fence, wish }).await?;
        self.find(&request)
            .await?
            .ok_or_else(|| Fault::conflict("the task has ended meanwhile", "Submit it again."))
    }

    async fn find(&self, request: &Entry) -> Result<Option<Submitted>, Fault> {
        let request = request.clone();
        let found = self.tree.inspect(self.by.run, move |run, _| {
            Ok(replayed(run, &request)?
                .map(|it| Submitted { experiment_id: it.view.experiment_id.clone() }))
        });
        found.await?
    }
}
