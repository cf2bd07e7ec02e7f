//! All that a run waits for.

use sar_protocols::{
    Name, RunId, Timestamp,
    api::{Need, SlotUse, Wait, WaitKind, Why},
    text::{clip, join},
};

use super::{
    Claim, Run,
    runs::{Circumstances, mark_given_up},
    state::Stage,
};
use crate::{
    agent::{AgentState, Progress},
    repository::PullState,
};

const LISTED: usize = 10;

/// What lies outside the run.
pub struct Surroundings {
    pub now: Timestamp,
    /// For Workers, then for Main.
    pub slots: [SlotUse; 2],
    pub is_live: bool,
}

impl Run {
    pub(super) fn why(&self, circumstances: &Circumstances, around: &Surroundings) -> Why {
        let mut summary = self.summary();
        circumstances.given_up.iter().for_each(|cause| mark_given_up(&mut summary, cause));
        let mut waits = self.waits_for_the_user(summary.needs_user.clone());
        if circumstances.waits_for_workspace {
            let reason = format!("Another run works in {}.", self.spec.workspace.display());
            let hint = "sarctl list, then: sarctl cancel OTHER".into();
            waits.push(wait(WaitKind::Workspace, reason, self.marks.announced_at, hint));
        }
        let claims = self.claims(around.now);
        let is_stopped = !waits.is_empty();
        for (name, agent) in &self.agents {
            let found = self.own_wait(name, agent, around.now).or_else(|| {
                (!is_stopped).then(|| self.wait_for_others(agent, &claims, around)).flatten()
            });
            waits.extend(found.map(|wait| Wait { agent: Some(name.clone()), ..wait }));
        }
        waits.extend(self.waits_of_the_repository());
        waits.extend(self.outage());
        waits.extend(self.ending().filter(|_| around.is_live));
        Why { summary, waits }
    }

    /// The need names only the first of them.
    fn waits_for_the_user(&self, need: Option<Need>) -> Vec<Wait> {
        let (id, since) = (self.spec.id, self.marks.announced_at);
        let halt = self.halt.as_ref().map(|halt| Need::to_resume(halt.reason.clone(), id));
        let pause = if self.stall.reason.is_some() { WaitKind::Stall } else { WaitKind::Pause };
        let known = [
            (WaitKind::Halt, halt),
            (WaitKind::Question, self.question.as_ref().map(|(text, _)| self.need_of_answer(text))),
            (WaitKind::Budget, self.exhausted.as_ref().map(|spent| self.need_of_budget(spent))),
            (pause, (self.is_paused || self.storage.is_restored).then(|| self.need_of_resuming())),
            (WaitKind::Disk, self.storage.shortage.clone().filter(|_| self.stage == Stage::Open)),
        ];
        let mut needs = Vec::from_iter(known.into_iter().filter_map(|it| Some((it.0, it.1?))));
        needs.extend(self.needs_of_approval().map(|need| (WaitKind::Approval, need)));
        if let Some(need) = need.filter(|need| needs.iter().all(|(_, known)| known != need)) {
            needs.insert(0, (WaitKind::User, need));
        }
        needs.into_iter().map(|(kind, need)| wait(kind, need.reason, since, need.hint)).collect()
    }

    fn own_wait(&self, name: &Name, agent: &AgentState, now: Timestamp) -> Option<Wait> {
        let (id, task) = (self.spec.id, agent.task()?);
        let Progress { turn, since, retry_at, deferral, waits_because, notice, .. } =
            &agent.progress;
        let retry_at = retry_at.filter(|at| *at > now);
        let (kind, reason, until, hint) = if let Some(turn) = turn {
            let until = self.open_turns[turn].sleeps.values().max().copied().filter(|at| *at > now);
            let doing = match () {
                () if agent.progress.is_stopping => "is being stopped",
                () if until.is_some() => "sleeps",
                () if self.spending.requests.values().any(|it| it.turn == *turn) => {
                    "waits for its model"
                }
                () => "is running",
            };
            let hint =
                format!("sarctl logs {id} {name} --follow, or to stop it: sarctl pause {id} --now");
            (WaitKind::Turn, format!("Turn {turn} {doing}."), until, hint)
        } else if agent.progress.is_blocked {
            let reason = "Its task has failed, and a Leader or Main is to decide.".into();
            (WaitKind::Leader, reason, None, format!("sarctl send {id} TEXT"))
        } else if let Some(deferral) = deferral {
            let left = Vec::from_iter(self.awaited(deferral).map(|entry| &entry.view));
            let named =
                left.iter().take(LISTED).map(|it| format!("{} ({})", it.experiment_id, it.state));
            let (count, all) = (left.len(), deferral.ids.len());
            let reason = format!("{count} of {all} experiments have not ended: {}.", join(named));
            let hint = format!("sarctl experiments {id} [--cancel ID]");
            (WaitKind::Experiments, reason, deferral.check_at, hint)
        } else if let Some(limit) = waits_because.as_ref().filter(|_| retry_at.is_some()) {
            let hint = format!("To try at once: sarctl resume {id}");
            (WaitKind::Quota, limit.to_string(), retry_at, hint)
        } else if retry_at.is_some() {
            let mishap = notice.as_deref().and_then(|it| it.split(" What it did to").next());
            let reason = clip(mishap.unwrap_or("The last attempt failed."), 500).into();
            (WaitKind::Retry, reason, retry_at, format!("sarctl logs {id} {name}"))
        } else if !self.is_prepared(task.id) && self.stage == Stage::Open {
            let is_made = self.repository.work.contains_key(&task.id);
            let reason = if is_made { "git.setup runs." } else { "Its checkout is being made." };
            (WaitKind::Checkout, reason.into(), None, format!("sarctl events {id} --follow"))
        } else {
            return None;
        };
        Some(Wait { until, ..wait(kind, reason, *since, hint) })
    }

    /// Of a task that could start.
    fn wait_for_others(
        &self,
        agent: &AgentState,
        claims: &[Claim],
        around: &Surroundings,
    ) -> Option<Wait> {
        let (task, since) = (agent.task()?, agent.progress.since);
        let watch = format!("sarctl logs {} --follow", self.spec.id);
        let Some(claim) = claims.iter().find(|claim| claim.task == task.id) else {
            let reason = "Main or its Leader has something to decide first.".into();
            return Some(wait(WaitKind::Leader, reason, since, watch));
        };
        let SlotUse { limit, holders, .. } = &around.slots[usize::from(claim.is_main)];
        if holders.len() < *limit && !self.open_turns.is_empty() {
            let reason = "Another turn of this run has the workspace to itself.".into();
            return Some(wait(WaitKind::Slot, reason, since, watch));
        }
        let pool = if claim.is_main { "main" } else { "worker" };
        let mut runs = holders.clone();
        runs.dedup();
        let reason = format!(
            "It waits for a {pool} slot. {} of {limit} are held, by: {}.",
            holders.len(),
            join(runs.iter().take(LISTED))
        );
        let holder = runs.first().map_or("RUN".into(), RunId::to_string);
        let hint = format!("sarctl pause {holder} --now, or start sard with more --{pool}-slots");
        Some(wait(WaitKind::Slot, reason, since, hint))
    }

    fn waits_of_the_repository(&self) -> impl Iterator<Item = Wait> {
        let id = self.spec.id;
        let queued = self.repository.work.values().filter_map(move |work| {
            let pull = work.pull.as_ref().filter(|pull| pull.state.is_in_queue())?;
            let step = match pull.state {
                PullState::Checking(..) => "is being checked",
                PullState::Passed(_) => "is being merged",
                _ => "is in the merge queue",
            };
            let reason = format!("Pull request #{} {step}.", pull.number);
            let (since, hint) = (pull.queued_by.as_ref()?.1.since, format!("sarctl prs {id}"));
            let agent = Some(work.agent.clone());
            Some(Wait { agent, ..wait(WaitKind::MergeQueue, reason, since, hint) })
        });
        let forge = self.repository.waits_because.clone().zip(self.marks.forge_waits_since);
        queued.chain(forge.map(|(reason, since)| {
            let hint = format!("It is tried again by itself. To give up: sarctl cancel {id}");
            wait(WaitKind::Forge, reason, since, hint)
        }))
    }

    fn outage(&self) -> Option<Wait> {
        let mut jobs = self.experiments.unfinished().map(|(_, entry)| &entry.view);
        let (job, cause) = jobs.find_map(|job| Some((job, job.outage.as_ref()?)))?;
        let reason =
            format!("{} cannot be asked about {}: {cause}", job.backend, job.experiment_id);
        let since = self.marks.outage_since.unwrap_or(self.updated_at);
        Some(wait(WaitKind::Outage, reason, since, "sarctl doctor".into()))
    }

    fn ending(&self) -> Option<Wait> {
        let (id, jobs) = (self.spec.id, self.experiments.unfinished().count());
        let (kind, reason, hint) = match self.stage {
            Stage::Open => return None,
            _ if self.experiments.is_cancelling() => (
                WaitKind::Ending,
                format!("{jobs} experiments are being cancelled."),
                match self.stage {
                    Stage::Completed { .. } => format!("sarctl experiments {id}"),
                    _ => format!("To stop waiting: sarctl cancel {id} --keep-jobs"),
                },
            ),
            _ if jobs > 0 => (
                WaitKind::Experiments,
                format!("{jobs} experiments were kept, and have not ended."),
                format!("sarctl experiments {id} [--cancel ID]"),
            ),
            _ => (
                WaitKind::Ending,
                "Its processes and checkouts are being put away.".into(),
                format!("sarctl wait {id}"),
            ),
        };
        Some(wait(kind, reason, self.marks.announced_at, hint))
    }
}

fn wait(kind: WaitKind, reason: String, since: Timestamp, hint: String) -> Wait {
    Wait { kind, agent: None, reason, since, until: None, hint }
}
