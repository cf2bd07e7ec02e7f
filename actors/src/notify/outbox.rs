//! The notifications that are still to be delivered, as entries of the journal.

use std::{collections::BTreeMap, time::Duration};

use sar_protocols::{
    Fault, Timestamp,
    api::{Finding, Level, Notification},
};
use sar_runtime::journal::{Batch, Journal};
use serde::{Deserialize, Serialize};

use crate::{Ports, Tree};

const OUTBOX: &str = "outbox/";
/// Written with each new entry, so that there is one key to watch.
pub const BELL: &str = "outbox-bell";
const KEPT_FOR: Duration = Duration::from_hours(7 * 24);
pub const SET_UP: &str = "Start sard with SAR_NOTIFY_WEBHOOK or SAR_NOTIFY_COMMAND set.";

/// A stored format.
#[derive(Clone, Serialize, Deserialize)]
pub struct Letter {
    pub target: String,
    pub notification: Notification,
    pub failures: u32,
    pub due_at: Timestamp,
    pub problem: Option<String>,
}

impl Letter {
    pub fn key(&self) -> String {
        format!("{OUTBOX}{}/{}", self.target, self.notification.id)
    }

    /// It has been tried, or has no target to try, and is too old to matter.
    pub fn has_expired(&self, ports: &Ports, now: Timestamp) -> bool {
        now.since(self.notification.at) > KEPT_FOR
            && (self.failures > 0 || ports.notifiers.iter().all(|it| it.name() != self.target))
    }
}

pub fn post(batch: &mut Batch, ports: &Ports, notification: &Notification) {
    for target in &ports.notifiers {
        let (target, notification, due_at) =
            (target.name().into(), notification.clone(), notification.at);
        let letter = Letter { target, notification, failures: 0, due_at, problem: None };
        batch.put(letter.key(), &letter);
        batch.put(BELL.into(), &());
    }
}

pub fn letters(journal: &Journal) -> Result<Vec<Letter>, Fault> {
    journal.entries(OUTBOX)
}

impl Tree {
    pub(crate) fn examine_outbox(&self) -> Result<Vec<Finding>, Fault> {
        let (ports, now) = (&self.services.ports, Timestamp::now());
        let mut by_target = BTreeMap::<String, Vec<Letter>>::new();
        by_target.extend(ports.notifiers.iter().map(|it| (it.name().into(), Vec::new())));
        for letter in letters(&self.services.journal)? {
            if !letter.has_expired(ports, now) {
                by_target.entry(letter.target.clone()).or_default().push(letter);
            }
        }
        let finding = |level, message: String| Finding::new("notifications", level, message);
        if by_target.is_empty() {
            let message = "Nobody is told when a run ends or needs you.".into();
            return Ok(vec![finding(Level::Info, message).with_hint(SET_UP)]);
        }
        let each = by_target.into_iter().map(|(target, letters)| {
            let is_set = ports.notifiers.iter().any(|it| it.name() == target);
            let waiting = format!("{} undelivered", letters.len());
            let found = match letters.iter().find_map(|letter| letter.problem.as_ref()) {
                _ if !is_set => {
                    finding(Level::Warning, format!("{waiting}: it is not set")).with_hint(SET_UP)
                }
                Some(problem) => finding(Level::Warning, format!("{waiting}: {problem}"))
                    .with_hint(
                        "They are tried again for a week. To try it now: sarctl notify test",
                    ),
                None => finding(Level::Info, waiting),
            };
            found.about(target)
        });
        Ok(each.collect())
    }
}
