//! Commits of the workspace of a run without Git, which make its turns places to fork from. One is
//! taken beside the Project, between a turn's end and the record of that.

use std::{collections::HashMap, sync::Arc};

use sar_protocols::{Issue, TurnId, api::git::CommitId};
use sar_runtime::{blocking, supervisor::Address};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::{Findings, ProjectMessage, Run};
use crate::{
    effect,
    repository::by,
    services::Services,
    session::{Ending, TurnReport},
};

const NAMED_FILES: usize = 20;

/// A stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Saved {
    Commit {
        commit: CommitId,
        left_out: Vec<Issue>,
    },
    /// The run goes on without it.
    Failed(String),
}

#[derive(Default)]
pub struct Checkpoints(HashMap<TurnId, AbortOnDropHandle<()>>);

impl Run {
    /// Beside another turn the files are in no state to keep.
    pub(super) fn wants_a_checkpoint(&self, turn: TurnId, report: &TurnReport) -> bool {
        self.spec.has_checkpoints
            && matches!(report.ending, Ending::Completed { .. })
            && self.open_turns.keys().eq([&turn])
    }
}

impl Checkpoints {
    /// The Project is then told that the turn is inspected.
    pub fn take(
        &mut self,
        run: &Run,
        (turn, report, findings): (TurnId, TurnReport, Findings),
        services: &Arc<Services>,
        project: &Address<ProjectMessage>,
    ) {
        self.0.retain(|turn, _| run.open_turns.contains_key(turn));
        let (services, spec, project) = (services.clone(), run.spec.clone(), project.clone());
        let by = by(&run.open_turns[&turn].agent, format!("Save the workspace after turn {turn}"));
        let save = blocking(move || {
            services.ports.git.checkpoint(&services.dir.checkpoints(spec.id), &spec.workspace, &by)
        });
        self.0.entry(turn).or_insert_with(|| {
            effect::spawn("taking a checkpoint", save, move |saved| {
                let checkpoint = Some(match saved {
                    Ok((commit, mut left_out)) => {
                        left_out.truncate(NAMED_FILES);
                        Saved::Commit { commit, left_out }
                    }
                    Err(fault) => Saved::Failed(format!("{fault}. {}", fault.hint)),
                });
                let findings = Ok(Findings { checkpoint, ..findings });
                project.tell(ProjectMessage::Inspected(turn, Box::new((report, findings))))
            })
        });
    }
}

/// Its type, a sentence and its data.
pub fn describe(turn: TurnId, saved: &Saved) -> (&'static str, String, Value) {
    match saved {
        Saved::Commit { commit, left_out } => (
            "checkpoint.saved",
            format!("The workspace is saved as {commit:.12}"),
            json!({"turn": turn, "commit": commit, "leftOut": left_out}),
        ),
        Saved::Failed(problem) => ("checkpoint.failed", problem.clone(), json!({"turn": turn})),
    }
}
