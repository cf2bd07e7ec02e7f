//! A run's status, all of it derived from its state.

use std::path::PathBuf;

use sar_protocols::{
    Name, Timestamp,
    api::{
        Acknowledged, ActiveTask, Finish, Need, RunStatus, RunSummary, Status, Text,
        delivery::RepositoryStatus,
    },
    text::clip,
};

use super::{Exhaustion, PathId, Run, decide::RESTORED, inbox::assignment, state::Stage};
use crate::agent::{AgentState, Deferral};

impl Run {
    pub fn status(&self) -> Status {
        let is_working = !self.open_turns.is_empty();
        let is_paused =
            self.is_paused || self.exhausted.is_some() || self.storage.shortage.is_some();
        match self.stage {
            Stage::Completed { .. } => Status::Completed,
            Stage::Cancelled => Status::Cancelled,
            Stage::Cancelling => Status::Cancelling,
            Stage::Open if self.halt.is_some() => Status::Interrupted,
            Stage::Open if self.agents.values().any(|agent| agent.progress.is_stopping) => {
                Status::Interrupting
            }
            Stage::Open if is_paused && is_working => Status::Pausing,
            Stage::Open if is_paused => Status::Paused,
            Stage::Open if is_working => Status::Running,
            Stage::Open if self.question.is_some() => Status::Retrying,
            Stage::Open if self.agents.values().any(|agent| agent.progress.retry_at.is_some()) => {
                Status::Retrying
            }
            Stage::Open if self.agents.values().any(|agent| agent.progress.deferral.is_some()) => {
                Status::Running
            }
            Stage::Open => Status::Queued,
        }
    }

    pub fn need(&self) -> Option<Need> {
        let id = self.spec.id;
        let need = |reason: String, hint: String| Some(Need { reason, hint });
        match (&self.halt, &self.question) {
            (Some(halt), _) => Some(Need::to_resume(halt.reason.clone(), id)),
            (None, Some((question, _))) => Some(self.need_of_answer(question)),
            _ if let Some(problem) = self
                .repository
                .write_back_problem
                .as_ref()
                .filter(|_| self.repository.is_wrapped_up) =>
            {
                need(
                    format!("The result is not in the workspace: {problem}"),
                    format!("Remove the cause, then: sarctl sync {id} [--keep PATH]"),
                )
            }
            _ if let Some(need) = self.needs_of_approval().next() => Some(need),
            _ if self.status() != Status::Paused => None,
            _ if self.storage.is_restored => Some(self.need_of_resuming()),
            _ if !self.is_paused && self.exhausted.is_none() => self.storage.shortage.clone(),
            _ => match &self.exhausted {
                Some(spent) => Some(self.need_of_budget(spent)),
                None => Some(self.need_of_resuming()),
            },
        }
    }

    pub(super) fn needs_of_approval(&self) -> impl Iterator<Item = Need> {
        let turns =
            self.open_turns.values().filter(|it| !self.agents[&it.agent].progress.is_stopping);
        turns.flat_map(|turn| {
            turn.approvals.iter().map(|(id, capability)| Need {
                reason: format!("{} waits for approval of {capability}.", turn.agent),
                hint: format!("sarctl approvals {id}, then: sarctl approve {id} (or deny)"),
            })
        })
    }

    pub(super) fn need_of_answer(&self, question: &str) -> Need {
        let hint = format!("sarctl answer {} TEXT", self.spec.id);
        Need { reason: format!("Main asks: {question}"), hint }
    }

    pub(super) fn need_of_budget(&self, spent: &Exhaustion) -> Need {
        let hint = format!("sarctl budget {} --{} MORE", self.spec.id, spent.limit);
        Need { reason: spent.reason.clone(), hint }
    }

    pub(super) fn need_of_resuming(&self) -> Need {
        let restored = self.storage.is_restored.then_some(RESTORED);
        let reason =
            restored.or(self.stall.reason.as_deref()).unwrap_or("The run is paused.").into();
        Need { reason, hint: format!("sarctl resume {}", self.spec.id) }
    }

    pub fn summary(&self) -> RunSummary {
        let (id, title) = (self.spec.id, self.spec.title.clone());
        RunSummary {
            id,
            title,
            status: self.status(),
            needs_user: self.need(),
            created_at: self.created_at,
            finished: self.marks.finished_at.map(|at| Finish { at, usage: self.spending.total }),
            archive: None,
        }
    }

    pub fn acknowledgement(&self) -> Acknowledged {
        Acknowledged { id: self.spec.id, status: self.status(), needs_user: self.need() }
    }

    pub fn full_status(&self, now: Timestamp) -> RunStatus {
        RunStatus {
            summary: self.summary(),
            phase: self.phase(),
            usage: self.spending.total,
            hours: self.spending.hours(now),
            budget: self.spending.budget,
            turns: self.last_turn.0,
            cycle: self.reopenings + 1,
            seq: self.seq,
            updated_at: self.updated_at,
            workspace: self.spec.workspace.clone(),
            active: self
                .agents
                .iter()
                .filter_map(|(name, agent)| self.active_task(name, agent))
                .collect(),
            loops: self.paths.get(&PathId::ROOT).map(|path| path.loops.clone()).unwrap_or_default(),
            groups: self.active_groups(),
            git: None,
            pending_messages: self.messages.len(),
            artifacts: Vec::clone(&self.artifacts),
            display: self.display.clone(),
            rationale: match &self.stage {
                Stage::Completed { rationale } => Some(rationale.clone()),
                _ => None,
            },
            settled: false,
        }
    }

    pub(super) fn repository_status(&self, path: PathBuf) -> Option<RepositoryStatus> {
        let (git, repository) = (self.spec.git.as_ref()?, &self.repository);
        Some(RepositoryStatus {
            path,
            main: repository.main.as_ref().unwrap_or(&git.base).clone(),
            url: repository.remote.as_ref().map(|remote| remote.web_url.clone()),
            pulls: repository
                .work
                .iter()
                .filter_map(|(task, work)| work.pull_request(*task))
                .collect(),
            waits_because: repository.waits_because.clone(),
            rescued: repository.undelivered_refs(),
        })
    }

    fn phase(&self) -> String {
        let status = self.status();
        let busy = self.agents.iter().filter(|(_, agent)| agent.task().is_some());
        let busy = busy
            .min_by_key(|(_, agent)| (agent.progress.turn.is_none(), agent.progress.is_blocked));
        match (&self.halt, busy) {
            (Some(halt), _) => halt.kind.phase().into(),
            _ if status == Status::Completed => "accepted".into(),
            _ if self.question.is_some() => "user-intervention-required".into(),
            _ if self.exhausted.is_some() => "budget-exhausted".into(),
            _ if self.is_paused && self.stall.reason.is_some() => "stalled".into(),
            _ if self.storage.shortage.is_some() && !self.is_paused => "disk-low".into(),
            (None, Some((name, agent))) if agent.progress.waits_because.is_some() => {
                format!("{name}:rate-limited")
            }
            (None, Some((name, agent))) if agent.progress.deferral.is_some() => {
                format!("{name}:waiting-for-experiments")
            }
            (None, Some((name, _))) => format!("{name}:{status}"),
            (None, None) => status.to_string(),
        }
    }

    fn account_of(&self, deferral: &Deferral) -> Text {
        let outage = self.awaited(deferral).find_map(|entry| entry.view.outage.as_ref());
        let outage = outage.map(|cause| format!(", and cannot be watched: {cause}"));
        let (left, all) = (self.awaited(deferral).count(), deferral.ids.len());
        format!("{left} of {all} experiments have not ended{}", outage.unwrap_or_default()).into()
    }

    fn active_task(&self, name: &Name, agent: &AgentState) -> Option<ActiveTask> {
        let progress = &agent.progress;
        Some(ActiveTask {
            agent: name.clone(),
            assignment: clip(&assignment(self, name, agent.task()?), 300).into(),
            turn: progress.turn,
            attempts: progress.attempts,
            blocked: progress.is_blocked,
            since: progress.since,
            retry_at: progress.retry_at,
            waits_because: progress
                .deferral
                .as_ref()
                .map(|it| self.account_of(it))
                .or(progress.waits_because.clone()),
            last_failure: progress.failures.last().cloned(),
            activity: None,
        })
    }
}
