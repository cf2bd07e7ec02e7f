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

use super::{Action, Decision, Event, Exhaustion, Halt, RunSpec, spending::Spending};
use crate::{
    agent::{AgentEvent, AgentState},
    lease::Lease,
    session::{Failure, Sessions},
};

const HISTORY_ENTRIES: usize = 12;
const SUMMARY_CHARS: usize = 200;
const EARLIER_MESSAGES: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct PathId(pub u32);

impl PathId {
    pub const ROOT: Self = Self(0);
}

/// The way of one token through one scope. Loop counters belong to it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Path {
    pub group: Option<Name>,
    pub loops: BTreeMap<Name, LoopCounters>,
    pub handoff: Option<(Name, Text)>,
    /// The assignment with which the scope's leader last sent it on.
    pub directive: Option<Text>,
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
    pub stage: Stage,
    pub is_paused: bool,
    pub halt: Option<Halt>,
    pub exhausted: Option<Exhaustion>,
    pub question: Option<(Text, Box<Wake>)>,
    /// What the last `StatusChanged` said.
    pub announced: Option<(Status, Option<Need>)>,

    pub paths: BTreeMap<PathId, Path>,
    pub agents: BTreeMap<Name, AgentState>,
    pub sessions: Sessions,
    pub lease: Lease,
    pub open_turns: BTreeMap<TurnId, OpenTurn>,
    pub last_turn: TurnId,
    pub a_worker_has_finished: bool,
    pub spending: Spending,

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
    const SNAPSHOT_VERSION: u32 = 2;

    fn apply(&mut self, event: &Event, at: Timestamp) {
        self.seq += 1;
        self.updated_at = at;
        match event {
            Event::Created(spec) => (self.spec, self.created_at) = (spec.clone(), at),
            Event::PathOpened { path, group } => {
                let loops = self.spec.workflow.scope(group.as_ref()).loops.iter().map(|cycle| {
                    (
                        cycle.id.clone(),
                        LoopCounters {
                            max_iterations: cycle.max_iterations,
                            ..LoopCounters::default()
                        },
                    )
                });
                self.paths.insert(
                    *path,
                    Path { group: group.clone(), loops: loops.collect(), ..Path::default() },
                );
            }
            Event::StatusChanged { status, need } => {
                self.announced = Some((*status, need.clone()));
                self.spending.set_clock(need.is_none() && !status.is_finished(), at);
            }

            Event::Agent { name, event } => self.apply_to_agent(name, event, at),
            Event::Session { agent, event } => self.sessions.apply(agent, event),
            Event::Lease(event) => self.lease.apply(event),

            Event::TurnOpened { agent, turn, messages } => {
                self.last_turn = *turn;
                self.open_turns.insert(
                    *turn,
                    OpenTurn { agent: agent.clone(), messages: *messages, ..OpenTurn::default() },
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
            Event::HandoffSaved { agent, turn, path, handoff } => {
                self.paths.entry(*path).or_default().handoff =
                    Some((agent.clone(), handoff.clone()));
                self.a_worker_has_finished |= !agent.is_main();
                let summary = clip(handoff, SUMMARY_CHARS).into();
                let entry =
                    HistoryEntry { turn: *turn, agent: agent.clone(), report: self.seq, summary };
                push_bounded(&mut self.history, Arc::new(entry), HISTORY_ENTRIES);
            }
            Event::TurnClosed { turn, .. } => drop(self.open_turns.remove(turn)),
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

            Event::Paused => self.is_paused = true,
            Event::Halted(halt) => self.halt = Some(halt.clone()),
            Event::Resumed => (self.is_paused, self.halt) = (false, None),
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

    /// The artifacts as they will be if `turn` commits.
    pub fn artifacts_with(&self, turn: &OpenTurn) -> Vec<Artifact> {
        let mut artifacts = Vec::clone(&self.artifacts);
        turn.artifacts.iter().for_each(|artifact| republish(&mut artifacts, artifact));
        artifacts
    }

    fn apply_to_agent(&mut self, name: &Name, event: &AgentEvent, at: Timestamp) {
        if let AgentEvent::Queued(task) = event {
            let path = self.paths.entry(task.path).or_default();
            if path.handoff.as_ref().is_some_and(|(from, _)| from.is_main()) {
                path.directive.clone_from(&task.assignment);
            }
        }
        self.agents.entry(name.clone()).or_default().apply(event, at);
    }

    fn charge(&mut self, agent: &Name, turn: TurnId, usage: Usage) -> &mut OpenTurn {
        self.spending.charge(agent, usage);
        let open = self.open_turns.entry(turn).or_default();
        open.usage += usage;
        open
    }

    fn enter(&mut self, stage: Stage) {
        self.exhausted = None;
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
