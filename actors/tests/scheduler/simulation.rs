use std::sync::Arc;

use sar_actors::{
    Policy,
    agent::Task,
    project::{Action, Command, Event, PathId, Run, RunSpec, begin, decide, dispatch},
    session::{Ending, FailureKind},
};
use sar_protocols::{
    Fault, Timestamp, TurnId,
    api::{SendMode, Snapshot, Wake},
    workflow,
};
use sar_runtime::Draft;
pub use sar_testkit::{
    decisions::*,
    graphs::{graph, looping},
};
use serde_json::Value;

pub fn spec(document: Value) -> Arc<RunSpec> {
    Arc::new(RunSpec {
        workflow: workflow::check(document, None, &[]).unwrap().workflow,
        ..RunSpec::default()
    })
}

/// One epoch, as a Project makes it, with a slot for everyone.
pub fn epoch(run: &mut Draft<Run>, command: Option<Command>) -> Result<(), Fault> {
    command.map_or(Ok(()), |command| decide(run, command, &Policy::default()))?;
    dispatch(run, |claims| claims.iter().map(|claim| claim.task).collect());
    Ok(())
}

#[derive(Default)]
pub struct Simulation {
    pub run: Run,
    pub now: Timestamp,
    events: Vec<Event>,
    subject: Option<String>,
}

impl Simulation {
    pub fn of(document: Value) -> Self {
        let mut simulation = Self::default();
        let mut draft = Draft::new(&mut simulation.run, simulation.now);
        begin(&mut draft, spec(document), Default::default());
        simulation.step(None).unwrap();
        simulation
    }

    pub fn step(&mut self, command: Option<Command>) -> Result<(), Fault> {
        let mut draft = Draft::new(&mut self.run, self.now);
        let outcome = epoch(&mut draft, command);
        self.events.extend(draft.into_events());
        outcome
    }

    pub fn command(&mut self, command: Command) -> &mut Self {
        self.step(Some(command)).unwrap();
        self
    }

    pub fn send(&mut self, mode: SendMode) -> &mut Self {
        self.command(Command::Send { message: "Listen.".into(), mode })
    }

    pub fn stage(&mut self, action: Action) -> Result<(), Fault> {
        self.step(Some(Command::Stage {
            turn: self.working().0,
            fence: self.run.lease.fence_of(self.working().0),
            action,
            altered: Vec::new(),
        }))
    }

    pub fn end(&mut self, ending: Ending) -> &mut Self {
        self.command(Command::EndTurn {
            turn: self.working().0,
            report: ending.into(),
            findings: Default::default(),
        })
    }

    pub fn finish(&mut self) -> &mut Self {
        self.end(Ending::Completed { handoff: "Did it.".into() })
    }

    pub fn finish_with(&mut self, action: Action) -> &mut Self {
        self.stage(action).unwrap();
        self.finish()
    }

    /// Fails the turn, and lets the wait for its retry pass. Returns that wait in seconds.
    pub fn fail(&mut self, kind: FailureKind) -> f64 {
        let failed_at = self.end(Ending::failed(kind, "It broke.")).now;
        self.now =
            self.run.agents.values().find_map(|agent| agent.progress.retry_at).unwrap_or(failed_at);
        self.step(None).unwrap();
        self.now.since(failed_at).as_secs_f64()
    }

    /// Whose turn the following calls are about, where several are running.
    pub fn by(&mut self, agent: &str) -> &mut Self {
        self.subject = Some(agent.into());
        self
    }

    pub fn working(&self) -> (TurnId, &Task) {
        let is_meant = |name: &str| self.subject.as_ref().is_none_or(|subject| subject == name);
        let mut meant = self.run.agents.iter().filter(|(name, _)| is_meant(name));
        let found = meant.find_map(|(_, agent)| agent.working());
        found.unwrap_or_else(|| panic!("{:?} is not among: {}", self.subject, self.running()))
    }

    pub fn running(&self) -> String {
        let running = self.run.agents.iter().filter(|(_, agent)| agent.working().is_some());
        running.map(|(name, _)| &**name).collect::<Vec<_>>().join(" ")
    }

    pub fn snapshot(&self) -> Snapshot {
        self.working().1.snapshot().into_owned()
    }

    pub fn wake(&self) -> &Wake {
        self.working().1.wake.as_ref().expect("Main is working")
    }

    /// Who took each turn, and for Main, why.
    pub fn turns(&self) -> String {
        let mut queued = None;
        let turns = self.events.iter().filter_map(|event| match event {
            Event::Agent { event: sar_actors::agent::AgentEvent::Queued(task), .. } => {
                queued = task.wake.as_ref().map(|wake| wake.reason);
                None
            }
            Event::TurnOpened { agent, .. } if agent.is_main() => {
                Some(queued.map_or("main".into(), |why| format!("main:{why}")))
            }
            Event::TurnOpened { agent, .. } => Some(agent.to_string()),
            _ => None,
        });
        turns.collect::<Vec<_>>().join(" ")
    }

    /// Batch, iterations and total iterations of the only Loop.
    pub fn counters(&self) -> (u64, u32, u64) {
        let counters = self.run.paths[&PathId::ROOT].loops.values().next().unwrap();
        (counters.batch, counters.iterations, counters.total_iterations)
    }

    pub fn phase(&self) -> String {
        self.run.full_status(self.now).phase
    }
}
