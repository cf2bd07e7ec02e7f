use std::collections::BTreeMap;

use sar_protocols::{Name, TaskId, TurnId};
use serde::{Deserialize, Serialize};

/// What a harness needs to go on with a conversation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// The harness's own id of the conversation.
    pub native_id: Option<String>,
    pub resident: Option<Residence>,
}

/// A process that stays between turns.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Residence {
    /// The turn that launched it, which is also its name.
    pub launched_by: TurnId,
    /// How far its spool has been read.
    pub offset: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Session {
    /// The turn that opened it.
    pub id: TurnId,
    /// The one task that it serves; absent if it lasts for the whole run.
    task: Option<TaskId>,
    pub checkpoint: Checkpoint,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum SessionEvent {
    Started { id: TurnId, task: Option<TaskId> },
    Checkpointed(Checkpoint),
    ResumeFailed { reason: String },
    Replaced,
}

/// The latest session of each Agent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sessions(BTreeMap<Name, Session>);

impl Sessions {
    /// The session that serves the Agent's current task, or awaits its next one.
    pub fn of(&self, agent: &Name, task: Option<TaskId>) -> Option<&Session> {
        self.0.get(agent).filter(|session| session.task.is_none() || session.task == task)
    }

    pub fn owner(&self, id: TurnId) -> Option<&Name> {
        self.0.iter().find_map(|(agent, session)| (session.id == id).then_some(agent))
    }

    pub fn has_had(&self, agent: &Name) -> bool {
        self.0.contains_key(agent)
    }

    pub fn open(
        &self,
        agent: &Name,
        task: TaskId,
        turn: TurnId,
        is_persistent: bool,
    ) -> Option<SessionEvent> {
        let started = SessionEvent::Started { id: turn, task: (!is_persistent).then_some(task) };
        self.of(agent, Some(task)).is_none().then_some(started)
    }

    /// Takes note of where a turn left the conversation.
    pub fn record(
        &self,
        agent: &Name,
        checkpoint: Checkpoint,
        resume_failure: Option<String>,
    ) -> impl Iterator<Item = SessionEvent> + use<> {
        let moved = self.0.get(agent).is_some_and(|session| session.checkpoint != checkpoint);
        let replaced = resume_failure
            .map(|reason| [SessionEvent::ResumeFailed { reason }, SessionEvent::Replaced]);
        replaced
            .into_iter()
            .flatten()
            .chain(moved.then_some(SessionEvent::Checkpointed(checkpoint)))
    }

    pub fn apply(&mut self, agent: &Name, event: &SessionEvent) {
        match (event, self.0.get_mut(agent)) {
            (&SessionEvent::Started { id, task }, _) => {
                self.0
                    .insert(agent.clone(), Session { id, task, checkpoint: Checkpoint::default() });
            }
            (SessionEvent::Checkpointed(checkpoint), Some(session)) => {
                session.checkpoint = checkpoint.clone()
            }
            _ => {}
        }
    }
}
