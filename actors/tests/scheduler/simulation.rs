use std::sync::Arc;

use sar_actors::{
    Policy,
    agent::Task,
    project::{Action, Command, Decision, Event, PathId, Run, RunSpec, begin, decide, dispatch},
    session::{Ending, FailureKind},
};
use sar_protocols::{
    Fault, Timestamp, TurnId,
    api::{
        SendMode, Snapshot, Wake,
        control::{CompleteProject, RequestUser, RouteToAgent},
    },
    workflow,
};
use sar_runtime::Draft;
use serde_json::{Value, json};

/// A workflow from edges such as `a => b` (strong) and `b -> a finish` (weak). It starts at the first.
pub fn graph(edges: &[&str], last: &str) -> Value {
    let (mut roster, mut routes) = (Vec::new(), json!({}));
    for line in edges {
        let words: Vec<_> = line.split(' ').collect();
        let kind = if words[1] == "=>" { "strong" } else { "weak" };
        roster.push(json!({"name": words[0]}));
        routes[words[0]] =
            words[2..].iter().map(|target| json!({"target": target, "kind": kind})).collect();
    }
    json!({"orchestration": {
        "input": {"source": "input", "target": roster.first().map_or(json!("main"), |first| first["name"].clone())},
        "agents": roster,
        "routes": routes,
        "termination": {"agent": last, "condition": "Done.", "decisionBy": "main", "automatic": false},
    }})
}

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

pub fn route_to(target: &str) -> Action {
    let (assignment, rationale) = (Some("Go.".into()), Some("Because.".into()));
    Action::Decide(Decision::Route(RouteToAgent {
        target: target.into(),
        assignment,
        rationale,
        ..RouteToAgent::default()
    }))
}

pub fn complete() -> Action {
    Action::Decide(Decision::Complete(CompleteProject { rationale: "Done.".into() }))
}

pub fn ask() -> Action {
    Action::Decide(Decision::Ask(RequestUser {
        message: "Which?".into(),
        ..RequestUser::default()
    }))
}

#[derive(Default)]
pub struct Simulation {
    pub run: Run,
    pub now: Timestamp,
    events: Vec<Event>,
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
            fence: self.run.lease.fence(),
            action,
            altered: Vec::new(),
        }))
    }

    pub fn end(&mut self, ending: Ending) -> &mut Self {
        self.command(Command::EndTurn {
            turn: self.working().0,
            report: ending.into(),
            altered: Vec::new(),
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

    pub fn working(&self) -> (TurnId, &Task) {
        self.run.agents.values().find_map(|agent| agent.working()).expect("a turn is running")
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

pub fn looping(mut document: Value, from: &str, to: &str, rounds: u32, exit: &str) -> Value {
    document["orchestration"]["loops"] =
        json!([{"id": "l", "from": from, "to": to, "maxIterations": rounds, "exitTo": exit}]);
    document
}
