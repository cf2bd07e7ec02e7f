//! The jobs in which placed Agents run.

use async_trait::async_trait;
use futures_util::FutureExt;
use sar_actors::session::process::Allocator;
use sar_protocols::{Fault, api::experiments::Resources};

use super::{
    SlurmOptions,
    commands::{self, Row},
};
use crate::{Setback, poller::Poller};

pub struct SlurmAllocations {
    options: SlurmOptions,
    /// By name, nothing while a job is active, and then whether it has failed.
    poller: Poller<String, Option<bool>>,
}

impl SlurmAllocations {
    pub fn new(options: SlurmOptions) -> Self {
        let poller = Poller::new(|names: Vec<String>| {
            let answers = commands::queue().map(move |queue| {
                let jobs = queue?.by_name;
                Ok(names
                    .iter()
                    .map(|name| {
                        let rows = jobs.get(name).map_or(&[][..], Vec::as_slice);
                        (!rows.iter().any(Row::is_active))
                            .then(|| rows.iter().any(|row| row.state == "FAILED"))
                    })
                    .collect())
            });
            answers.boxed()
        });
        Self { options, poller }
    }
}

#[async_trait]
impl Allocator for SlurmAllocations {
    fn check(&self, resources: &Resources) -> Result<(), Fault> {
        self.options.complete(&mut resources.clone())
    }

    async fn submit(
        &self,
        name: &str,
        script: &str,
        resources: &Resources,
    ) -> Result<Result<(), String>, Fault> {
        let mut resources = resources.clone();
        if let Err(fault) = self.options.complete(&mut resources) {
            return Ok(Err(fault.message));
        } else if commands::queue().await.map_err(Fault::unavailable)?.by_name.contains_key(name) {
            return Ok(Ok(()));
        }
        match commands::submit(name, script, &resources).await {
            Ok(()) => Ok(Ok(())),
            Err(Setback::Refused(said)) => Ok(Err(said)),
            Err(Setback::Outage(cause)) => Err(Fault::unavailable(cause)),
        }
    }

    async fn ended(&self, name: &str) -> bool {
        let mut answers = self.poller.watch(name.into());
        let ended = answers.wait_for(|answer| matches!(answer, Some(Ok(Some(_))))).await;
        ended.is_ok_and(|answer| *answer == Some(Ok(Some(true))))
    }

    fn expect_an_end(&self) {
        self.poller.hurry()
    }

    async fn cancel(&self, name: &str) -> Result<(), Fault> {
        commands::cancel(&format!("--name={name}"))
            .await
            .map_err(Fault::unavailable)
            .inspect(|()| self.poller.hurry())
    }
}
