//! The first events of a fork: what it takes over, and where its token goes on.

use std::{collections::BTreeMap, sync::Arc};

use sar_protocols::{
    Name, RunId, TaskId, TurnId,
    api::{
        Artifact, Budget, LoopCounters, Text, UserMessage, Wake, WakeReason, control::Display,
        git::CommitId,
    },
};
use sar_runtime::Draft;
use serde::{Deserialize, Serialize};

use super::{routing, to_agent, user};
use crate::{
    agent::AgentEvent,
    experiment::{Entry, ExperimentId, News},
    project::{Event, PathId, Run, RunSpec, state::Notes},
};

/// How many of the latest results are listed again in their Agents' first Inboxes.
const RESULTS_TOLD: usize = 50;

/// The part of a run's state that a fork starts with. A stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Handover {
    pub source: RunId,
    pub seq: u64,
    pub commit: CommitId,
    pub loops: BTreeMap<Name, LoopCounters>,
    pub handoff: Option<(Name, Text)>,
    pub directive: Option<Text>,
    pub a_worker_has_finished: bool,
    pub messages: Vec<UserMessage>,
    pub earlier_messages: Vec<UserMessage>,
    pub artifacts: Vec<Artifact>,
    pub display: Option<Display>,
    pub notes: BTreeMap<String, Notes>,
}

#[derive(Clone, Debug, Default)]
pub struct Heritage {
    pub handover: Handover,
    /// Handoffs, oldest first.
    pub reports: Vec<(Name, TurnId, Text)>,
    /// All have ended.
    pub experiments: BTreeMap<ExperimentId, Entry>,
    pub next: Next,
}

/// What the source was about to do.
#[derive(Clone, Debug, Default)]
pub enum Next {
    /// It was completed.
    #[default]
    Nothing,
    Work(Name, Option<Text>),
    Decide(Name, Box<Wake>, Option<Text>),
    Ask(Text, Box<Wake>),
}

/// Returns a warning if the workflow has no place for what was next.
pub fn begin(
    run: &mut Draft<Run>,
    spec: Arc<RunSpec>,
    budget: Budget,
    Heritage { handover, reports, experiments, next }: Heritage,
) -> Option<String> {
    let notice = format!(
        "This run is a fork of run {}, and has the files, history and experiments of that up to \
         here, but none of its conversations. Do not repeat finished work. Turns count from 1 again.",
        handover.source
    );
    super::open(run, spec, budget);
    for (agent, turn, handoff) in reports {
        run.emit(Event::ReportInherited { agent, turn, handoff });
    }
    let untold = experiments.len().saturating_sub(RESULTS_TOLD);
    for (index, (id, mut entry)) in experiments.into_iter().enumerate() {
        let is_told = index >= untold && run.spec.workflow.agents.contains_key(&entry.view.agent);
        entry.news = if is_told { News::Unseen } else { News::Acknowledged };
        // No task of this run has that id.
        entry.view.task = TaskId(0);
        run.emit(Event::ExperimentInherited { id, entry: Box::new(entry) });
    }
    run.emit(Event::Forked(Box::new(handover)));
    let warning = go_on(run, next);
    user::attend(run, None);
    let busy = run.agents.iter().filter(|(_, agent)| agent.task().is_some());
    for name in Vec::from_iter(busy.map(|(name, _)| name.clone())) {
        to_agent(run, &name, AgentEvent::Woken { notice: notice.as_str().into() });
    }
    warning
}

/// A Loop has counted the arrival already.
fn go_on(run: &mut Draft<Run>, next: Next) -> Option<String> {
    let spec = run.spec.clone();
    let has = |node: &Name| node.is_finish() || spec.workflow.root.nodes.contains_key(node);
    let fits = |wake: &Wake| wake.from.iter().chain(&wake.candidates).all(has);
    let to_main = |run: &mut Draft<Run>, detail: &str| {
        let wake = routing::because(WakeReason::DeterministicRoute);
        routing::wake(run, PathId::ROOT, Wake { details: vec![detail.into()], ..wake });
    };
    match next {
        Next::Work(node, assignment) if has(&node) => {
            routing::assign(run, PathId::ROOT, &node, assignment)
        }
        Next::Decide(leader, wake, assignment)
            if fits(&wake) && spec.workflow.agents.contains_key(&leader) =>
        {
            routing::queue_leader(run, PathId::ROOT, &leader, *wake, assignment)
        }
        Next::Ask(question, wake) if fits(&wake) => run.emit(Event::Asked { question, wake }),
        Next::Nothing => to_main(run, "The run that this one is a fork of was completed here."),
        _ => {
            let warning = "This workflow lacks a node of the step that was next, so Main decides \
                           how to go on.";
            to_main(run, warning);
            return Some(warning.into());
        }
    }
    None
}

impl Run {
    /// Counters go to the Loops of the same id, which keep their own limits.
    pub(in crate::project) fn take_over(&mut self, handover: &Handover) {
        let from = handover.clone();
        let root = self.paths.entry(PathId::ROOT).or_default();
        for (id, own) in &mut root.loops {
            if let Some(theirs) = from.loops.get(id) {
                *own = LoopCounters { max_iterations: own.max_iterations, ..*theirs };
            }
        }
        (root.handoff, self.directive) = (from.handoff, from.directive);
        self.a_worker_has_finished = from.a_worker_has_finished;
        (self.messages, self.earlier_messages) = (from.messages, from.earlier_messages.into());
        (self.artifacts, self.display) = (Arc::new(from.artifacts), from.display);
        self.notes = from.notes;
    }
}
