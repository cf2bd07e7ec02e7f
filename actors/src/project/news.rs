//! Which changes of a run's status its user is notified of.

use sar_protocols::api::{Need, Notification, Status};

use super::{Run, state::Stage};
use crate::notify;

impl Run {
    /// Just after the `StatusChanged` that has replaced `before`. Nobody is told of their own pause.
    pub(super) fn news(&self, before: Option<&(Status, Option<Need>)>) -> Option<Notification> {
        let ((status, need), (old_status, old_need)) = (self.announced.as_ref()?, before?);
        let is_news = match need {
            Some(need) if self.stall.reason.is_none() && *need == self.need_of_resuming() => false,
            Some(_) => need != old_need,
            None => *status == Status::Completed && *old_status != Status::Completed,
        };
        let rationale =
            if let Stage::Completed { rationale } = &self.stage { &**rationale } else { "" };
        is_news.then(|| {
            let id = format!("{}:{}", self.spec.id, self.seq);
            notify::about(id, self.summary(), rationale, Some(self.spending.total))
        })
    }
}
