//! A Project's chores, each done by a task of its own.

use sar_runtime::supervisor::Address;
use tokio_util::task::AbortOnDropHandle;

use super::{Benches, Chore, Report, Store, perform::Hand};
use crate::{
    effect,
    project::{Command, ProjectMessage, Run},
};

pub struct Workshop {
    store: Store,
    project: Address<ProjectMessage>,
    benches: Benches<AbortOnDropHandle<()>>,
}

impl Workshop {
    pub fn new(store: Store, project: Address<ProjectMessage>) -> Self {
        Self { store, project, benches: Benches::default() }
    }

    pub fn direct(&mut self, run: &Run, is_dismissed: bool) {
        self.benches.direct(run, is_dismissed, |chore: Chore, called_off| {
            let project = self.project.clone();
            let tell = move |report| project.tell(ProjectMessage::Chore(Box::new(report)));
            let progress = {
                let (tell, chore) = (tell.clone(), chore.clone());
                move |event| tell(Report::Progress(chore.clone(), event))
            };
            let hand = Hand::new(self.store.clone(), run, chore.clone(), called_off, progress);
            effect::spawn("a Git operation", async move { hand.perform().await }, move |outcome| {
                tell(Report::Ended(chore, outcome))
            })
        });
    }

    pub fn hear(&mut self, report: Report) -> Option<Command> {
        self.benches.hear(report)
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn forgive(&mut self) {
        self.benches.forgive();
    }
}
