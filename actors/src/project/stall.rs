//! The stall breaker. Turns that spend tokens are counted, and every few of them the files are
//! looked at, beside the Project.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    os::unix::fs::MetadataExt,
    path::Path,
};

use sar_protocols::{TurnId, api::Usage};
use sar_runtime::{Draft, blocking, supervisor::Address};
use serde::{Deserialize, Serialize};
use tokio_util::task::AbortOnDropHandle;
use walkdir::{DirEntry, WalkDir};

use super::{Command, Event, ProjectMessage, Run, event::TurnOutcome, state::Stage};
use crate::{effect, experiment::ExperimentEvent, lease::MEMORY_FILE, services::Services};

/// How often the files are looked at on the way to the limit.
const LOOKS: u32 = 4;
const NOTES: [&str; 2] = [MEMORY_FILE, "agent-memory"];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stall {
    /// The `seq` at which the count began.
    began: u64,
    /// Turns up to this one may have made the progress that began it.
    spared: TurnId,
    turns: u32,
    /// Of the files, as they were last seen to have changed.
    fingerprint: Option<u64>,
    /// Why the run is paused, if this is why.
    pub reason: Option<String>,
}

/// The files as they were after `turns` of the count that `began` there.
#[derive(Clone, Debug)]
pub struct Look {
    began: u64,
    turns: u32,
    limit: u32,
    fingerprint: u64,
}

impl Run {
    /// Comes before the event's own effect.
    pub(super) fn count_towards_a_stall(&mut self, event: &Event) {
        let is_progress = match event {
            Event::TurnClosed { turn, outcome, .. } => {
                let usage = self.open_turns.get(turn).map(|open| open.usage).unwrap_or_default();
                self.stall.turns += u32::from(*turn > self.stall.spared && counts(*outcome, usage));
                false
            }
            Event::Stalled { reason } => {
                self.stall.reason = Some(reason.clone());
                false
            }
            Event::FilesChanged { fingerprint } => {
                self.stall.fingerprint = Some(*fingerprint);
                true
            }
            Event::Resumed | Event::Reopened => {
                self.stall.reason = None;
                true
            }
            Event::Published(new) => {
                !self.artifacts.iter().any(|old| old.id == new.id && old.sha256 == new.sha256)
            }
            Event::Experiment { event, .. } => {
                matches!(event, ExperimentEvent::Submitted(_) | ExperimentEvent::Ended { .. })
            }
            Event::MessageQueued(_) => true,
            _ => false,
        };
        if is_progress {
            (self.stall.began, self.stall.spared, self.stall.turns) = (self.seq, self.last_turn, 0);
        }
    }
}

/// Neither a provider's outage nor a check on running experiments is a stall.
fn counts(outcome: TurnOutcome, usage: Usage) -> bool {
    match outcome {
        TurnOutcome::Completed | TurnOutcome::Undelivered => !usage.is_nothing(),
        TurnOutcome::Failed => usage.tokens() > 0,
        TurnOutcome::Deferred | TurnOutcome::Interrupted => false,
    }
}

pub fn judge(run: &mut Draft<Run>, Look { began, turns, limit, fingerprint }: Look) {
    if began != run.stall.began || run.stage != Stage::Open {
        return;
    }
    if run.stall.fingerprint != Some(fingerprint) {
        run.emit(Event::FilesChanged { fingerprint });
    } else if turns >= limit && !run.is_paused && run.need().is_none() {
        let reason = format!(
            "The run has stalled: {turns} turns in a row spent tokens and changed no file, \
             artifact or experiment."
        );
        run.emit(Event::Stalled { reason });
    }
}

#[derive(Default)]
pub struct Lookout {
    /// The count at the last look: where it began, and its turns.
    last: (u64, u32),
    looking: Option<AbortOnDropHandle<()>>,
}

impl Lookout {
    pub fn look_if_due(
        &mut self,
        run: &Run,
        services: &Services,
        project: &Address<ProjectMessage>,
    ) {
        let Stall { began, turns, .. } = run.stall;
        let limit = run.spec.stall_turns.unwrap_or(services.policy.stall_turns);
        let seen = if self.last.0 == began { self.last.1 } else { 0 };
        let is_due = turns > seen && (turns - seen >= limit.div_ceil(LOOKS) || turns >= limit);
        let is_busy = self.looking.as_ref().is_some_and(|task| !task.is_finished());
        if limit == 0 || !is_due || is_busy || run.stage != Stage::Open {
            return;
        }
        let agents = run.spec.workflow.agents.keys();
        let mut folders = Vec::from_iter(agents.map(|it| run.spec.workspace_of(it, &services.dir)));
        folders.dedup();
        let sum = move || folders.iter().map(|it| fingerprint(it)).fold(0, u64::wrapping_add);
        let project = project.clone();
        let report = move |seen| {
            if let Ok(fingerprint) = seen {
                let look = Look { began, turns, limit, fingerprint };
                project.tell(ProjectMessage::Observed(Box::new(Command::Looked(look))));
            }
        };
        self.last = (began, turns);
        self.looking =
            Some(effect::spawn("reading a workspace", async { Ok(blocking(sum).await) }, report));
    }
}

/// Of each file's name, size, mode and time of change. No file is read, and no link followed.
fn fingerprint(folder: &Path) -> u64 {
    let is_work = |entry: &DirEntry| {
        let name = entry.file_name();
        name != ".git" && !(entry.depth() == 1 && NOTES.iter().any(|notes| name == *notes))
    };
    let entries = WalkDir::new(folder).min_depth(1).into_iter().filter_entry(is_work).flatten();
    let hashes = entries.filter(|entry| !entry.file_type().is_dir()).map(|entry| {
        let facts = entry.path().symlink_metadata().ok();
        let facts = facts.map(|it| (it.size(), it.mode(), it.mtime(), it.mtime_nsec()));
        let mut hasher = DefaultHasher::new();
        (entry.path().as_os_str(), facts).hash(&mut hasher);
        hasher.finish()
    });
    hashes.fold(0, u64::wrapping_add)
}
