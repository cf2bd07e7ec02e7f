//! What a watchdog or a monitor asks of the tree.

use std::time::Duration;

use sar_protocols::{Fault, RunId, api::RunSummary};

use crate::{Policy, Tree, root::RootMessage};

#[derive(Clone, Debug, PartialEq)]
pub enum Health {
    Sound,
    /// The journal has answered that it cannot be written. The tree goes on by itself once it can,
    /// and a restart would cure nothing.
    Unwritable(Fault),
    /// The journal's writer or the Root has not answered.
    Silent,
}

/// The turns of Workers, or of Main, over all runs.
#[derive(Clone, Copy, Debug)]
pub struct Load {
    pub running: usize,
    pub queued: usize,
    pub limit: usize,
}

impl Tree {
    /// Sends a message through the writer's queue and one through the Root's. It writes nothing.
    pub async fn health(&self, patience: Duration) -> Health {
        let journal = &self.services.journal;
        let answers = async {
            journal.barrier().await?;
            self.ask(|reply| RootMessage::Locate(RunId::default(), reply)).await.map(drop)
        };
        match (tokio::time::timeout(patience, answers).await, journal.failure()) {
            (_, Some(fault)) => Health::Unwritable(fault),
            (Ok(Ok(())), None) => Health::Sound,
            (_, None) => Health::Silent,
        }
    }

    /// That of Workers, then that of Main.
    pub fn load(&self) -> [Load; 2] {
        self.services.slots.load()
    }

    pub fn policy(&self) -> &Policy {
        &self.services.policy
    }

    pub fn all_runs(&self) -> Result<Vec<RunSummary>, Fault> {
        self.summaries("")
    }
}
