//! An Agent's call that needs approval waits for it, and meanwhile its run says that it needs the user.

use futures_util::{FutureExt, future::BoxFuture};
use sar_protocols::{
    Fault, RunId,
    api::{Invocation, Outcome},
};
use sar_runtime::{
    funnel::{Caller, Middleware, Next},
    random_hex,
};

use super::Command;
use crate::{Tree, identity::ActingTurn};

pub struct AwaitApprovals(pub Tree);

impl Middleware for AwaitApprovals {
    fn around<'a>(
        &'a self,
        caller: &'a Caller,
        mut invocation: Invocation,
        next: Next<'a>,
    ) -> BoxFuture<'a, Outcome> {
        if caller.subject.is_none() && !invocation.id.starts_with("approval.") {
            return next.run(invocation);
        }
        invocation.key.get_or_insert_with(random_hex);
        async move {
            let (outcome, id) = (next.run(invocation.clone()).await, invocation.id.clone());
            let concluded = match (ActingTurn::of(caller), outcome.approval_id.clone()) {
                (Ok(turn), Some(approval)) => self.wait(turn, &approval, invocation, next).await,
                // So that the run has stopped asking by the time the one who decides is answered.
                _ if let Some(approval) =
                    invocation.input["id"].as_str().filter(|_| id.starts_with("approval.")) =>
                {
                    self.stop_asking(approval, next).await.map(|()| outcome)
                }
                _ => Ok(outcome),
            };
            concluded.unwrap_or_else(|fault| Outcome::new(id, Err(fault)))
        }
        .boxed()
    }
}

impl AwaitApprovals {
    async fn wait(
        &self,
        by: ActingTurn,
        approval: &str,
        invocation: Invocation,
        next: Next<'_>,
    ) -> Result<Outcome, Fault> {
        let (turn, fence, id, capability) =
            (by.turn, by.fence, approval.into(), invocation.id.clone());
        self.0.intend(by.run, Command::AwaitApproval { turn, fence, id, capability }).await?;
        next.funnel().settled_approval(approval).await?;
        self.stop_asking(approval, next).await?;
        Ok(next.run(invocation).await)
    }

    async fn stop_asking(&self, approval: &str, next: Next<'_>) -> Result<(), Fault> {
        let settled = next.funnel().approval(approval).ok().filter(|it| it.is_settled());
        let of_run = settled.and_then(|it| Some((RunId::try_from(it.run_id?).ok()?, it.id)));
        let Some((run, id)) = of_run else { return Ok(()) };
        let sought = id.clone();
        match self.0.inspect(run, move |run, _| run.turn_awaiting(&sought).is_some()).await? {
            true => self.0.intend(run, Command::EndApproval(id)).await,
            false => Ok(()),
        }
    }
}
