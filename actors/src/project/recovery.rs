//! What a Project finds of the work that was open when the one before it ended.

use sar_protocols::{Name, TurnId, text::join};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Run;
use crate::{
    experiment::{Entry, backend::Job},
    services::Services,
    session::{Purpose, Seat, process::Presence},
};

/// A stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Found {
    pub fate: Fate,
    /// `turn`, `experiment` or `request`.
    pub kind: String,
    pub id: String,
    pub agent: Name,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Fate {
    Adopted,
    Resumed,
    Lost,
}

impl Run {
    pub(super) fn has_open_work(&self) -> bool {
        !self.open_turns.is_empty() || self.experiments.unfinished().next().is_some()
    }

    /// It reads spools, and must come before any work is handed over again.
    pub(super) fn survey(&self, services: &Services) -> Vec<Found> {
        let found = |kind: &str, id: String, agent: &Name, (fate, detail): (Fate, &str)| Found {
            fate,
            kind: kind.into(),
            id,
            agent: agent.clone(),
            detail: detail.into(),
        };
        let turns = self.open_turns.iter().map(|(turn, open)| {
            let presence = self.presence_of_turn(services, &open.agent, *turn);
            found("turn", turn.to_string(), &open.agent, of_turn(presence))
        });
        let jobs = self.experiments.unfinished().map(|(id, entry)| {
            let look = || {
                let purpose = Purpose::Experiment(*id);
                self.presence(services, &entry.view.agent, purpose, Job::PROCESS, 0)
            };
            found("experiment", id.to_string(), &entry.view.agent, of_job(entry, look))
        });
        let requests = self.spending.requests.iter();
        let cut = requests.filter(|(id, _)| !id.starts_with(&services.incarnation));
        let requests = cut.map(|(id, request)| {
            let fate = (Fate::Lost, "its answer was cut off, and it is charged by estimate");
            found("request", id.clone(), &self.open_turns[&request.turn].agent, fate)
        });
        turns.chain(jobs).chain(requests).collect()
    }

    /// A turn runs in a process of its own, or else in the one that its session has kept.
    fn presence_of_turn(&self, services: &Services, agent: &Name, turn: TurnId) -> Presence {
        let session = self.sessions.of(agent, self.agents[agent].task().map(|task| task.id));
        let look = |id, offset| self.presence(services, agent, Purpose::Turns, id, offset);
        match (look(turn, 0), session.and_then(|session| session.checkpoint.resident)) {
            (Presence::Absent, Some(resident)) => look(resident.launched_by, resident.offset),
            (own, _) => own,
        }
    }

    fn presence(
        &self,
        services: &Services,
        agent: &Name,
        purpose: Purpose,
        id: TurnId,
        offset: u64,
    ) -> Presence {
        let (run, name, data_dir) = (self.spec.clone(), agent.clone(), services.dir.clone());
        let seat = Seat { run, name, data_dir, purpose };
        let processes = services.ports.processes.as_ref();
        processes.map_or(Presence::Absent, |processes| processes.presence(&seat, id, offset))
    }
}

fn of_turn(presence: Presence) -> (Fate, &'static str) {
    match presence {
        Presence::Running => (Fate::Adopted, "its keeper lives"),
        Presence::Ended => (Fate::Adopted, "it ended meanwhile, and its keeper recorded how"),
        Presence::Unknown => (Fate::Adopted, "whether its keeper lives cannot be told from here"),
        Presence::Gone => {
            (Fate::Resumed, "its keeper is gone, so it is attempted again unless it had finished")
        }
        Presence::Absent => (Fate::Resumed, "it has no process, so it starts anew"),
    }
}

fn of_job(entry: &Entry, look: impl FnOnce() -> Presence) -> (Fate, &'static str) {
    let unstarted = (Fate::Resumed, "it was not known to have begun, so it is handed over again");
    // Only a job on this machine is granted a share of it.
    match (&entry.granted_gpus, &entry.view.native_id) {
        (None, None) => unstarted,
        (None, Some(_)) => (Fate::Adopted, "its cluster has it, and is asked how it stands"),
        (Some(_), _) => match look() {
            Presence::Gone => (Fate::Lost, "its keeper is gone, and nobody saw how it ended"),
            Presence::Absent => unstarted,
            presence => of_turn(presence),
        },
    }
}

/// Its type, a sentence and its data.
pub fn describe(found: &[Found]) -> (&'static str, String, Value) {
    let (mut parts, mut data) = (Vec::new(), json!({}));
    for (fate, word) in
        [(Fate::Adopted, "adopted"), (Fate::Resumed, "resumed"), (Fate::Lost, "lost")]
    {
        let these = Vec::from_iter(found.iter().filter(|it| it.fate == fate));
        let named = join(these.iter().map(|it| format!("{} {}", it.kind, it.id)));
        parts.extend((!these.is_empty()).then(|| format!("{word} {named}")));
        data[word] = json!(these);
    }
    ("project.recovered", format!("After a restart: {}", parts.join("; ")), data)
}
