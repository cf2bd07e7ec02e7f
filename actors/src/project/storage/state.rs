//! What a run knows of the disk that it lives on.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use sar_protocols::api::Need;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::project::{Event, Run, ServerKind};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StorageState {
    /// Its original may be at work, so it does nothing at all until its user says so.
    pub is_restored: bool,
    /// No turn starts.
    pub shortage: Option<Need>,
}

/// A stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum StorageEvent {
    /// The data directory has another path now.
    Relocated {
        from: PathBuf,
        to: PathBuf,
    },
    Restored,
    SpaceShort(Need),
    SpaceReturned,
}

impl From<StorageEvent> for Event {
    fn from(event: StorageEvent) -> Self {
        Self::Storage(event)
    }
}

impl StorageEvent {
    pub(in crate::project) fn describe(&self) -> (&'static str, String, Value) {
        match self {
            Self::Relocated { from, to } => (
                "project.relocated",
                format!("Moved to {}", to.display()),
                json!({"from": from, "to": to}),
            ),
            Self::Restored => ("project.restored", "Restored from a backup".into(), json!({})),
            Self::SpaceShort(need) => ("disk.low", need.reason.clone(), json!(need)),
            Self::SpaceReturned => ("disk.recovered", "There is space again".into(), json!({})),
        }
    }
}

impl Run {
    pub(in crate::project) fn apply_to_storage(&mut self, event: &StorageEvent) {
        match event {
            StorageEvent::Relocated { from, to } => self.relocate(from, to),
            StorageEvent::Restored => self.storage.is_restored = true,
            StorageEvent::SpaceShort(need) => self.storage.shortage = Some(need.clone()),
            StorageEvent::SpaceReturned => self.storage.shortage = None,
        }
    }

    fn relocate(&mut self, from: &Path, to: &Path) {
        let spec = Arc::make_mut(&mut self.spec);
        let mut paths = vec![&mut spec.workspace];
        paths.extend(spec.workflow_dir.iter_mut().chain(spec.logins.values_mut()));
        paths.extend(self.experiments.live.values_mut().map(|entry| &mut entry.view.dir));
        let mut commands =
            Vec::from_iter(spec.workflow.agents.values_mut().map(|agent| &mut agent.command));
        commands.extend(spec.git.iter_mut().flat_map(|git| [&mut git.setup, &mut git.check]));
        for equipment in spec.equipment.values_mut() {
            paths.extend(equipment.skills.iter_mut().map(|skill| &mut skill.folder));
            for server in &mut equipment.servers {
                if let ServerKind::Program { argv, .. } = &mut server.kind {
                    commands.push(argv);
                }
            }
        }
        paths.into_iter().for_each(|path| relocate(path, from, to));
        for word in commands.into_iter().flatten() {
            if let Some(moved) = relocated(Path::new(word), from, to) {
                *word = moved.to_string_lossy().into();
            }
        }
        // What `git.setup` has built, such as a venv, knows its old path.
        self.repository.set_up.clear();
    }
}

pub fn relocated(path: &Path, from: &Path, to: &Path) -> Option<PathBuf> {
    Some(to.iter().chain(path.strip_prefix(from).ok()?).collect())
}

pub fn relocate(path: &mut PathBuf, from: &Path, to: &Path) {
    if let Some(moved) = relocated(path, from, to) {
        *path = moved;
    }
}
