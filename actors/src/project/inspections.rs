//! The turns of a run with Git that have ended, and whose checkouts must be read before their ends
//! are journalled. That takes a while in a large one, so it is done beside the Project.

use std::collections::HashMap;

use sar_protocols::TurnId;
use sar_runtime::supervisor::Address;
use tokio_util::task::AbortOnDropHandle;

use super::{ProjectMessage, Run, state::Stage};
use crate::{
    effect,
    repository::{self, Store},
    session::TurnReport,
};

#[derive(Default)]
pub struct Inspections(HashMap<TurnId, Inspection>);

enum Inspection {
    /// For its pull request to leave the queue.
    Waiting(TurnReport),
    Running {
        _task: AbortOnDropHandle<()>,
    },
}

impl Inspections {
    pub fn add(&mut self, turn: TurnId, report: TurnReport) {
        self.0.entry(turn).or_insert(Inspection::Waiting(report));
    }

    pub fn begin_those_due(&mut self, run: &Run, store: &Store, project: &Address<ProjectMessage>) {
        self.0.retain(|turn, _| run.open_turns.contains_key(turn));
        for (&turn, inspection) in &mut self.0 {
            let open = &run.open_turns[&turn];
            let work =
                run.agents[&open.agent].task().and_then(|task| run.repository.work.get(&task.id));
            let work = work.filter(|work| work.is_settled() || run.stage != Stage::Open);
            let (Inspection::Waiting(report), Some(work)) = (&*inspection, work) else { continue };
            let inspected =
                repository::inspect(store.clone(), work.clone(), open.artifacts.clone());
            let (project, report) = (project.clone(), report.clone());
            let _task = effect::spawn("reading a checkout", inspected, move |findings| {
                project.tell(ProjectMessage::Inspected(turn, Box::new((report, findings))))
            });
            *inspection = Inspection::Running { _task };
        }
    }
}
