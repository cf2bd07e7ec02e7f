//! A run's state, which is bounded by its live work, and how each event changes it.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use sar_protocols::{
    Name, Timestamp, TurnId,
    api::{
        Artifact, HistoryEntry, LoopCounters, Need, Status, Text, Usage, UserMessage, Wake,
        control::{Display, StatePatch},
    },
    text::clip,
    workflow::Scope,
};
use sar_runtime::Replayable;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{
    Action, Decision, Event, Exhaustion, GroupRun, Halt, RunSpec, event::TurnOutcome, marks::Marks,
    spending::Spending, stall::Stall, storage::StorageState,
};
use crate::{
    agent::{AgentEvent, AgentState},
    experiment::Experiments,
    lease::Lease,
    repository::RepositoryState,
    session::{Failure, Sessions},
};

const HISTORY_ENTRIES: usize = 12;
const SUMMARY_CHARS: usize = 200;
const EARLIER_MESSAGES: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct PathId(pub u64);

impl std::fmt::Display for PathId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

impl PathId {
    pub const ROOT: Self = Self(0);
}

/// The way of one token through one scope. Loop counters belong to it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Path {
    pub group: Option<Name>,
    /// The group run that it belongs to.
    pub owner: Option<PathId>,
    pub loops: BTreeMap<Name, LoopCounters>,
    pub handoff: Option<(Name, Text)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    #[default]
    Open,
    Cancelling,
    Cancelled,
    Completed {
        rationale: Text,
    },
}

/// What a running turn has been shown, and has staged so far.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct OpenTurn {
    pub agent: Name,
    pub messages: usize,
    pub decision: Option<Decision>,
    pub artifacts: Vec<Artifact>,
    pub display: Option<Display>,
    /// By call, the offset at which it began to append.
    pub appends: BTreeMap<String, u64>,
    /// By call, when its sleep ends.
    pub sleeps: BTreeMap<String, Timestamp>,
    /// By approval, the capability that waits for it.
    #[serde(default)]
    pub approvals: BTreeMap<String, String>,
    pub usage: Usage,
    pub is_proxied: bool,
    /// Why the provider refused its latest request, if it did.
    pub setback: Option<Failure>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Notes {
    pub version: u64,
    pub fields: Map<String, Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub spec: Arc<RunSpec>,
    pub seq: u64,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
    pub reopenings: u32,
    pub is_fork: bool,
    pub stage: Stage,
    pub is_paused: bool,
    pub halt: Option<Halt>,
    pub exhausted: Option<Exhaustion>,
    pub question: Option<(Text, Box<Wake>)>,
    /// What the last `StatusChanged` said.
    pub announced: Option<(Status, Option<Need>)>,
    pub marks: Marks,
    pub stall: Stall,

    pub paths: BTreeMap<PathId, Path>,
    pub groups: BTreeMap<PathId, GroupRun>,
    /// The assignment with which Main last set the team going.
    pub directive: Option<Text>,
    pub agents: BTreeMap<Name, AgentState>,
    pub sessions: Sessions,
    pub lease: Lease,
    pub repository: RepositoryState,
    pub experiments: Experiments,
    pub open_turns: BTreeMap<TurnId, OpenTurn>,
    /// By Agent, what a turn had staged that ended before its work was merged, or to wait for experiments.
    pub undelivered: BTreeMap<Name, OpenTurn>,
    pub last_turn: TurnId,
    pub a_worker_has_finished: bool,
    pub spending: Spending,
    pub storage: StorageState,

    pub messages: Vec<UserMessage>,
    pub is_interrupting: bool,
    pub earlier_messages: VecDeque<UserMessage>,
    pub history: VecDeque<Arc<HistoryEntry>>,
    /// In the order of their publication.
    pub artifacts: Arc<Vec<Artifact>>,
    pub display: Option<Display>,
    pub notes: BTreeMap<String, Notes>,
}

impl Replayable for Run {
    type Event = Event;
    const SNAPSHOT_VERSION: u32 = 8;

    fn apply(&mut self, event: &Event, at: Timestamp) {
        self.seq += 1;
        self.updated_at = at;
        self.marks.apply(event, at);
        self.count_towards_a_stall(event);
        match event {
            Event::Created(spec) => (self.spec, self.created_at) = (spec.clone(), at),
            Event::PathOpened { path, group, owner } => {
                self.open_path(*path, group.clone(), *owner, *owner)
            }
            Event::PathClosed { path } => self.close_path(*path),
            Event::GroupOpened { id, run } => self.open_group(*id, run),
            Event::GroupPlanned { id, plan } => {
                _ = self.groups.entry(*id).and_modify(|group| group.plan = plan.clone())
            }
            Event::GroupClosed { id, output } => self.close_group(*id, output.as_ref()),
            Event::Redirected { directive } => self.directive = Some(directive.clone()),
            Event::Skipped { agent, path, handoff } => self.hand_over(*path, agent, handoff),
            Event::StatusChanged { status, need } => {
                self.announced = Some((*status, need.clone()));
                self.spending.set_clock(need.is_none() && !status.is_finished(), at);
            }

            Event::Agent { name, event } => self.apply_to_agent(name, event, at),
            Event::Session { agent, event } => self.sessions.apply(agent, event),
            Event::Storage(event) => self.apply_to_storage(event),
            Event::Lease(event) => self.lease.apply(event),
            Event::Repository(event) => self.repository.apply(event),
            Event::Experiment { id, event } => self.experiments.apply(*id, event, at),

            Event::TurnOpened { agent, turn, messages } => {
                self.last_turn = *turn;
                self.experiments.open_turn(agent);
                let OpenTurn { artifacts, display, .. } =
                    self.undelivered.get(agent).cloned().unwrap_or_default();
                let (agent, messages) = (agent.clone(), *messages);
                self.open_turns.insert(
                    *turn,
                    OpenTurn { agent, messages, artifacts, display, ..OpenTurn::default() },
                );
            }
            Event::Staged { turn, action, .. } => {
                self.open_turns.entry(*turn).or_default().stage(action)
            }
            Event::AppendBegun { turn, call, offset, .. } => {
                self.open_turns.entry(*turn).or_default().appends.insert(call.clone(), *offset);
            }
            Event::SleepBegun { turn, call, until, .. } => {
                self.open_turns.entry(*turn).or_default().sleeps.insert(call.clone(), *until);
            }
            Event::ApprovalAwaited { turn, id, capability, .. } => {
                self.open_turns
                    .entry(*turn)
                    .or_default()
                    .approvals
                    .insert(id.clone(), capability.clone());
            }
            Event::ApprovalEnded { turn, id, .. } => {
                self.open_turns.entry(*turn).or_default().approvals.remove(id);
            }
            Event::HandoffSaved { agent, turn, path, handoff } => {
                path.inspect(|path| self.hand_over(*path, agent, handoff));
                self.a_worker_has_finished |= !agent.is_main();
                self.add_to_history(agent, *turn, handoff);
            }
            Event::TurnClosed { turn, outcome, .. } => self.close_turn(*turn, *outcome),
            Event::LoopAdvanced { path, id, counters, .. } => {
                self.paths.entry(*path).or_default().loops.insert(id.clone(), *counters);
            }
            Event::Rejected { .. }
            | Event::Decided { .. }
            | Event::Routed { .. }
            | Event::TaskReceipt { .. } => {}

            Event::Published(artifact) => republish(Arc::make_mut(&mut self.artifacts), artifact),
            Event::Displayed { display, .. } => self.display = Some(display.clone()),
            Event::NotesPatched { patch, .. } => {
                self.notes.entry(patch.object.to_string()).or_default().patch(patch)
            }

            Event::RequestOpened { id, request, .. } => {
                self.open_turns.entry(request.turn).or_default().is_proxied = true;
                self.spending.requests.insert(id.clone(), request.clone());
            }
            Event::RequestClosed { agent, turn, id, usage, setback } => {
                self.spending.requests.remove(id);
                let open = self.charge(agent, *turn, *usage);
                // A request that was cut off says nothing about the provider.
                if usage.unknown_requests == 0 || setback.is_some() {
                    open.setback.clone_from(setback);
                }
            }
            Event::UsageCounted { agent, turn, usage } => _ = self.charge(agent, *turn, *usage),
            Event::BudgetSet(budget) => (self.spending.budget, self.exhausted) = (*budget, None),
            Event::BudgetSpent(spent) => self.exhausted = Some(spent.clone()),

            Event::MessageQueued(message) => self.messages.push(message.clone()),
            Event::MessagesDelivered { count } => {
                for message in self.messages.drain(..count) {
                    push_bounded(&mut self.earlier_messages, message, EARLIER_MESSAGES);
                }
            }
            Event::InterruptRequested => self.is_interrupting = true,
            Event::InterruptCompleted { .. } => self.is_interrupting = false,
            Event::Asked { question, wake } => {
                self.question = Some((question.clone(), wake.clone()))
            }
            Event::Answered => self.question = None,

            Event::Recovered(_) | Event::FilesChanged { .. } | Event::Checkpointed { .. } => {}
            Event::ReportInherited { agent, turn, handoff } => {
                self.add_to_history(agent, *turn, handoff)
            }
            Event::ExperimentInherited { id, entry } => self.experiments.inherit(*id, entry),
            Event::Forked(handover) => {
                self.is_fork = true;
                self.take_over(handover)
            }

            Event::Stalled { .. } => self.is_paused = true,
            Event::Paused => self.is_paused = true,
            Event::Halted(halt) => self.halt = Some(halt.clone()),
            Event::Resumed => {
                (self.is_paused, self.halt, self.storage.is_restored) = (false, None, false)
            }
            Event::CancelRequested { .. } => self.enter(Stage::Cancelling),
            Event::Cancelled => self.enter(Stage::Cancelled),
            Event::Completed { rationale } => {
                self.enter(Stage::Completed { rationale: rationale.clone() })
            }
            Event::Reopened => {
                self.enter(Stage::Open);
                self.reopenings += 1;
            }
        }
    }
}

impl Run {
    pub fn scope(&self, path: PathId) -> &Scope {
        self.spec.workflow.scope(self.paths[&path].group.as_ref())
    }

    pub fn turn_awaiting(&self, approval: &str) -> Option<TurnId> {
        self.open_turns
            .iter()
            .find_map(|(turn, open)| open.approvals.contains_key(approval).then_some(*turn))
    }

    /// The artifacts as they will be if `turn` commits.
    pub fn artifacts_with(&self, turn: &OpenTurn) -> Vec<Artifact> {
        let mut artifacts = Vec::clone(&self.artifacts);
        turn.artifacts.iter().for_each(|artifact| republish(&mut artifacts, artifact));
        artifacts
    }

    fn apply_to_agent(&mut self, name: &Name, event: &AgentEvent, at: Timestamp) {
        match event {
            AgentEvent::Queued(task) if !task.is_global_mains() || task.assignment.is_some() => {
                self.follow(task.path, &task.assignment)
            }
            AgentEvent::TaskEnded { .. } => {
                self.undelivered.remove(name);
                self.experiments.end_task(name);
            }
            _ => {}
        }
        self.agents.entry(name.clone()).or_default().apply(event, at);
    }

    /// Takes note of the assignment with which a token is sent on, if Main has just sent it.
    pub(super) fn follow(&mut self, path: PathId, assignment: &Option<Text>) {
        let handoff = self.paths.get(&path).and_then(|path| path.handoff.as_ref());
        if path == PathId::ROOT && handoff.is_some_and(|(from, _)| from.is_main()) {
            self.directive.clone_from(assignment);
        }
    }

    /// It starts with the handoff of the path that it comes `from`.
    pub(super) fn open_path(
        &mut self,
        id: PathId,
        group: Option<Name>,
        owner: Option<PathId>,
        from: Option<PathId>,
    ) {
        let loops = self.spec.workflow.scope(group.as_ref()).loops.iter().map(|cycle| {
            (
                cycle.id.clone(),
                LoopCounters { max_iterations: cycle.max_iterations, ..LoopCounters::default() },
            )
        });
        let handoff = from.and_then(|from| self.paths.get(&from)?.handoff.clone());
        self.paths.insert(id, Path { loops: loops.collect(), group, owner, handoff });
    }

    pub(super) fn hand_over(&mut self, path: PathId, from: &Name, handoff: &Text) {
        self.paths.entry(path).or_default().handoff = Some((from.clone(), handoff.clone()));
    }

    fn add_to_history(&mut self, agent: &Name, turn: TurnId, handoff: &str) {
        let summary = clip(handoff, SUMMARY_CHARS).into();
        let entry = HistoryEntry { turn, agent: agent.clone(), report: self.seq, summary };
        push_bounded(&mut self.history, Arc::new(entry), HISTORY_ENTRIES);
    }

    fn close_turn(&mut self, turn: TurnId, outcome: TurnOutcome) {
        let Some(mut open) = self.open_turns.remove(&turn) else { return };
        if matches!(outcome, TurnOutcome::Failed | TurnOutcome::Interrupted) {
            return;
        }
        self.experiments.acknowledge(&open.agent);
        let earlier = self.undelivered.remove(&open.agent).and_then(|earlier| earlier.decision);
        open.decision = open.decision.or(earlier).filter(|_| outcome == TurnOutcome::Undelivered);
        if outcome != TurnOutcome::Completed {
            self.undelivered.insert(open.agent.clone(), open);
        }
    }

    fn charge(&mut self, agent: &Name, turn: TurnId, usage: Usage) -> &mut OpenTurn {
        self.spending.charge(agent, usage);
        let open = self.open_turns.entry(turn).or_default();
        open.usage += usage;
        open
    }

    fn enter(&mut self, stage: Stage) {
        self.exhausted = None;
        self.storage = StorageState::default();
        (self.stage, self.is_paused, self.halt, self.question) = (stage, false, None, None);
    }
}

impl OpenTurn {
    fn stage(&mut self, action: &Action) {
        match action {
            Action::Decide(decision) => self.decision = Some(decision.clone()),
            Action::Publish(artifact) => republish(&mut self.artifacts, artifact),
            Action::Display(display) => self.display = Some(display.clone()),
        }
    }
}

impl Notes {
    pub fn patch(&mut self, patch: &StatePatch) {
        self.version += 1;
        self.fields.retain(|key, _| !patch.remove.contains(key));
        self.fields.extend(patch.set.clone());
    }
}

fn republish(artifacts: &mut Vec<Artifact>, artifact: &Artifact) {
    artifacts.retain(|earlier| earlier.id != artifact.id);
    artifacts.push(artifact.clone());
}

fn push_bounded<T>(latest: &mut VecDeque<T>, item: T, limit: usize) {
    if latest.len() == limit {
        latest.pop_front();
    }
    latest.push_back(item);
}
