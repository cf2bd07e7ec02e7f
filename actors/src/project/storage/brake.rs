//! What holds a run back for its files' sake: a disk that is nearly full, a backup that has yet to
//! copy them, or their being a restored copy.

use std::{path::Path, sync::Arc, time::Duration};

use sar_protocols::{Fault, OrFault, api::Need, text::size};
use sar_runtime::{
    Draft,
    supervisor::{Address, Timer},
};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::StorageEvent;
use crate::{
    Policy,
    project::{ProjectMessage, Run, Stage},
    services::Services,
};

/// How long enough space is taken to last, and how often a run that lacks it looks again.
const LOOK_EVERY: Duration = Duration::from_secs(1);
const USUAL_FLOOR_BYTES: u64 = 1 << 30;

pub struct Brake {
    services: Arc<Services>,
    project: Address<ProjectMessage>,
    had_space_at: Option<Instant>,
    /// Sends the Project a tick when it may be able to go on.
    reminder: Option<Timer>,
}

pub struct Space {
    pub free: u64,
    pub floor: u64,
}

impl Space {
    pub fn at(path: &Path, policy: &Policy) -> Result<Self, Fault> {
        let disk =
            rustix::fs::statvfs(path).or_fault(format_args!("measure {}", path.display()))?;
        let [free, all] = [disk.f_bavail, disk.f_blocks].map(|it| it.saturating_mul(disk.f_frsize));
        let floor = policy.min_free_bytes.unwrap_or(USUAL_FLOOR_BYTES.min(all / 20));
        // Some filesystems, such as those over FUSE, tell no sizes.
        Ok(Self { free, floor: if all == 0 { 0 } else { floor } })
    }
}

impl Brake {
    pub fn new(services: Arc<Services>, project: Address<ProjectMessage>) -> Self {
        Self { services, project, had_space_at: None, reminder: None }
    }

    /// Comes before the turns of an epoch are started.
    pub fn check_space(&mut self, run: &mut Draft<Run>) {
        let was_short = run.storage.shortage.is_some();
        let is_known = self.had_space_at.is_some_and(|at| at.elapsed() < LOOK_EVERY);
        if run.stage != Stage::Open || is_known && !was_short {
            return;
        }
        let shortage = [self.services.dir.path(), &run.spec.workspace].into_iter().find_map(|path| {
            let Space { free, floor } = Space::at(path, &self.services.policy).ok()?;
            // With a margin, so that a run at the edge does not stop and start all the time.
            let enough = floor.saturating_add(floor / 10);
            (free < if was_short { enough } else { floor }).then(|| Need {
                reason: format!("The disk of {} has less than {} free.", path.display(), size(floor)),
                hint: format!(
                    "With {} free the run goes on by itself. See `sarctl disk`, `gc`, `archive` and \
                     `rm`, or lower `sard --min-free`.",
                    size(enough)
                ),
            })
        });
        self.had_space_at = shortage.is_none().then(Instant::now);
        if shortage != run.storage.shortage {
            run.emit(shortage.map_or(StorageEvent::SpaceReturned, StorageEvent::SpaceShort));
        }
    }

    /// Whether the Project must start nothing now.
    pub fn holds(&mut self, run: &Run) -> bool {
        let (id, hold) = (run.spec.id, &self.services.housekeeping.hold);
        let is_held = hold.borrow().covers(id);
        self.reminder = if is_held {
            let (mut hold, project) = (hold.subscribe(), self.project.clone());
            Some(AbortOnDropHandle::new(tokio::spawn(async move {
                // The sender outlives every Project.
                let _ = hold.wait_for(|hold| !hold.covers(id)).await;
                project.tell(ProjectMessage::Tick);
            })))
        } else {
            let waits = run.storage.shortage.is_some() && !run.is_paused && run.halt.is_none();
            waits.then(|| self.project.tell_after(LOOK_EVERY, ProjectMessage::Tick))
        };
        is_held || run.storage.is_restored
    }
}
