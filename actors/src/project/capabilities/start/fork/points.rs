//! Going through a run's history for the places that it can be forked at.

use std::collections::{BTreeMap, VecDeque};

use sar_protocols::{
    Name, TurnId,
    api::{ForkPoint, Text, experiments::ExperimentState, git::CommitId},
};
use sar_runtime::{Replayable, journal::Record};

use crate::{
    agent::{AgentEvent, TaskOutcome},
    experiment::{Entry, ExperimentId, remember},
    lease::LeaseEvent,
    project::{
        Event, PathId, Run, Saved,
        decide::fork::{Handover, Heritage, Next},
    },
};

/// How many of the latest handoffs a fork takes along, and how much of them.
const REPORTS: usize = 1000;
const REPORTS_BYTES: usize = 16 << 20;

#[derive(Default)]
pub struct Search {
    wanted: Option<u64>,
    pub run: Run,
    step: Step,
    reports: VecDeque<(Name, TurnId, Text)>,
    reports_bytes: usize,
    experiments: BTreeMap<ExperimentId, Entry>,
    pub points: Vec<ForkPoint>,
    /// With the last experiment that had been submitted by then.
    found: Option<(Heritage, ExperimentId)>,
}

/// One commit's records, up to the start of the next turn.
#[derive(Default)]
struct Step {
    epoch: u64,
    first_seq: u64,
    /// Without its commit.
    turn_end: Option<ForkPoint>,
    has_finished_a_task: bool,
    checkpoint: Option<CommitId>,
}

impl Search {
    pub fn for_seq(wanted: Option<u64>) -> Self {
        Self { wanted, ..Self::default() }
    }

    pub fn read(&mut self, record: &Record<Event>) {
        let Record { seq, epoch, at, ref event } = *record;
        if epoch != self.step.epoch || matches!(event, Event::Lease(LeaseEvent::Granted { .. })) {
            self.end_step();
            (self.step.epoch, self.step.first_seq) = (epoch, seq);
        }
        self.run.apply(event, at);
        remember(&mut self.experiments, record);
        match event {
            Event::HandoffSaved { agent, turn, handoff, .. }
            | Event::ReportInherited { agent, turn, handoff } => {
                self.reports_bytes += handoff.len();
                self.reports.push_back((agent.clone(), *turn, handoff.clone()));
                while (self.reports.len() > REPORTS || self.reports_bytes > REPORTS_BYTES)
                    && let Some((.., oldest)) = self.reports.pop_front()
                {
                    self.reports_bytes -= oldest.len();
                }
            }
            Event::TurnClosed { agent, turn, .. } => {
                let summary = self.run.history.back().map(|it| it.summary.clone());
                let (agent, turn, commit) = (agent.clone(), *turn, CommitId::new());
                let summary = summary.unwrap_or_default();
                self.step.turn_end = Some(ForkPoint { seq, at, turn, agent, commit, summary });
            }
            Event::Agent {
                event: AgentEvent::TaskEnded { outcome: TaskOutcome::Completed, .. },
                ..
            } => self.step.has_finished_a_task = true,
            Event::Checkpointed { saved: Saved::Commit { commit, .. }, .. } => {
                self.step.checkpoint = Some(commit.clone())
            }
            _ => {}
        }
    }

    /// An experiment that was still running at the point comes with the result that it had later.
    pub fn conclude(&mut self) -> Option<Heritage> {
        self.end_step();
        let (mut heritage, last) = self.found.take()?;
        heritage.experiments = std::mem::take(&mut self.experiments);
        heritage.experiments.retain(|id, _| *id <= last);
        let unfinished = heritage.experiments.values_mut().filter(|it| !it.view.state.is_final());
        for Entry { view, .. } in unfinished {
            let detail =
                format!("it had not ended in run {} when that was forked", self.run.spec.id);
            (view.state, view.detail, view.outage) = (ExperimentState::Lost, Some(detail), None);
        }
        Some(heritage)
    }

    fn end_step(&mut self) {
        let Step { first_seq, turn_end, has_finished_a_task, checkpoint, .. } =
            std::mem::take(&mut self.step);
        let Some(point) = turn_end.filter(|_| has_finished_a_task) else { return };
        let run = &self.run;
        let main =
            run.spec.git.as_ref().map(|git| run.repository.main.as_ref().unwrap_or(&git.base));
        let Some((commit, next)) = main.cloned().or(checkpoint).zip(next(run, point.seq)) else {
            return;
        };
        if self.wanted.is_some_and(|seq| (first_seq..=run.seq).contains(&seq)) {
            let (handover, reports) = (handover(run, point.seq, &commit), self.reports.clone());
            let heritage =
                Heritage { handover, reports: reports.into(), next, ..Heritage::default() };
            self.found = Some((heritage, run.experiments.last));
        }
        self.points.push(ForkPoint { commit, ..point });
    }
}

/// `None` while any work has begun and not ended. A group that has only just been reached has not.
fn next(run: &Run, turn_end: u64) -> Option<Next> {
    let has_begun = run.groups.keys().any(|id| id.0 < turn_end)
        || run.agents.values().any(|agent| agent.progress.attempts > 0);
    let mut tasks = run.agents.values().filter_map(|agent| agent.task());
    Some(match (run.groups.values().next(), &run.question, tasks.next()) {
        _ if has_begun => return None,
        (Some(group), ..) => Next::Work(group.node.clone(), group.assignment.clone()),
        (_, Some((question, wake)), _) => Next::Ask(question.clone(), wake.clone()),
        (.., Some(task)) => match task.wake.clone() {
            Some(wake) => Next::Decide(task.node.clone(), wake, task.assignment.clone()),
            None => Next::Work(task.node.clone(), task.assignment.clone()),
        },
        (None, None, None) => Next::Nothing,
    })
}

fn handover(run: &Run, seq: u64, commit: &CommitId) -> Handover {
    let root = &run.paths[&PathId::ROOT];
    Handover {
        source: run.spec.id,
        seq,
        commit: commit.clone(),
        loops: root.loops.clone(),
        handoff: root.handoff.clone(),
        directive: run.directive.clone(),
        a_worker_has_finished: run.a_worker_has_finished,
        messages: run.messages.clone(),
        earlier_messages: run.earlier_messages.clone().into(),
        artifacts: Vec::clone(&run.artifacts),
        display: run.display.clone(),
        notes: run.notes.clone(),
    }
}
