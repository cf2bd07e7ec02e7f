//! Keeping a finished run finished while its files are worked on. The Root grants both reservations
//! and Projects, so a `send` comes either before or after.

use std::{sync::Arc, time::Duration};

use sar_protocols::{Code, Fault, RunId, api::RunSummary};
use tokio::time::{Instant, sleep};

use crate::{Tree, project::runs, root::RootMessage, services::Services};

/// How long the Project of a run that has just finished may take to stop.
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Reservation {
    services: Arc<Services>,
    run: RunId,
}

impl Reservation {
    /// For a run that has no Project.
    pub fn new(services: Arc<Services>, run: RunId) -> Self {
        services.housekeeping.reserved.lock().insert(run);
        Self { services, run }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.services.housekeeping.reserved.lock().remove(&self.run);
    }
}

impl Services {
    /// Refuses a run whose files are gone, or are being worked on.
    pub(crate) fn allow_project(&self, run: RunId) -> Result<(), Fault> {
        if self.housekeeping.reserved.lock().contains(&run) {
            return Err(Fault::unavailable(format!("the files of {run} are being put in order")));
        }
        self.require_files(run)
    }

    pub(crate) fn require_files(&self, run: RunId) -> Result<(), Fault> {
        self.summary(run)?.archive.map_or(Ok(()), |file| {
            Err(Fault::conflict(
                format!("the run's files are archived in {}", file.display()),
                format!("To bring them back: sarctl unarchive {run}"),
            ))
        })
    }

    pub(crate) fn summary(&self, run: RunId) -> Result<RunSummary, Fault> {
        self.journal.entry(&runs::summary_key(run))?.ok_or_else(|| {
            let message = format!("the run {run} has been removed");
            Fault::new(Code::NotFound, message, "`sarctl list` shows the runs.")
        })
    }
}

impl Tree {
    /// Only while it is this operation's turn.
    pub(super) async fn reserve(&self, run: RunId) -> Result<Reservation, Fault> {
        let began = Instant::now();
        loop {
            let reservation = self.ask(|reply| RootMessage::Reserve(run, reply)).await?;
            let is_live = runs::is_live(&self.services.journal, run)?;
            match reservation {
                Some(reservation) if !is_live => return Ok(reservation),
                None if !is_live && began.elapsed() < PATIENCE => sleep(PATIENCE / 1000).await,
                _ => {
                    return Err(Fault::conflict(
                        format!("the run {run} has not finished, or still has jobs"),
                        format!("Wait for it, or end it with: sarctl cancel {run}"),
                    ));
                }
            }
        }
    }
}
